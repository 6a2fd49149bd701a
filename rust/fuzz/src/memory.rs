//! A case's buffers in host memory, and the comparison of two outcomes.

use std::ops::Range;

use tilecall_interp::float_value;
use tilecall_ir::DType;

use crate::case::{Agreement, Arg, Buffer, Case};

/// Bytes on each side of a buffer, which no run may change.
pub const GUARD: u64 = 64;
const GUARD_BYTE: u8 = 0xa5;

/// Where a buffer lies.
pub struct Placed {
    pub address: u64,
    pub extent: Range<u64>,
    pub writable: bool,
}

pub struct Memory<'a> {
    case: &'a Case,
    /// Each buffer's allocation, and where in it the buffer starts.
    blocks: Vec<(Vec<u8>, usize)>,
}

impl<'a> Memory<'a> {
    /// The memory before a launch.
    pub fn new(case: &'a Case) -> Self {
        let place = |buffer: &Buffer| {
            let mut block = vec![GUARD_BYTE; buffer.bytes.len() + 2 * GUARD as usize + 16];
            let pointer = block.as_ptr().addr() + buffer.origin * buffer.dtype.bytes() as usize;
            let start = GUARD as usize + buffer.misalignment.wrapping_sub(pointer) % 16;
            block[start..][..buffer.bytes.len()].copy_from_slice(&buffer.bytes);
            (block, start)
        };
        Self { case, blocks: case.buffers.iter().map(place).collect() }
    }

    /// The addresses are valid, [`GUARD`] included, until this memory is next used.
    pub fn placed(&mut self) -> Vec<Placed> {
        let placed =
            self.blocks.iter_mut().zip(&self.case.buffers).map(|((block, start), buffer)| {
                let start = (block.as_mut_ptr().expose_provenance() + *start) as u64;
                Placed {
                    address: start + buffer.origin as u64 * u64::from(buffer.dtype.bytes()),
                    extent: start..start + buffer.bytes.len() as u64,
                    writable: buffer.agreement.is_some(),
                }
            });
        placed.collect()
    }

    pub fn bytes(&self, buffer: usize) -> &[u8] {
        let (block, start) = &self.blocks[buffer];
        &block[*start..][..self.case.buffers[buffer].bytes.len()]
    }

    /// Describes the first buffer that does not agree with `expected`.
    pub fn compare(&self, expected: &Self) -> Result<(), String> {
        for (&arg, param) in self.case.args.iter().zip(self.case.kernel.params()) {
            let Arg::Pointer(position) = arg else { continue };
            let (buffer, name) = (&self.case.buffers[position], &param.name);
            let (block, start) = &self.blocks[position];
            let mut guards = block[..*start].iter().chain(&block[start + buffer.bytes.len()..]);
            if guards.any(|&byte| byte != GUARD_BYTE) {
                return Err(format!("memory next to `{name}` was overwritten"));
            }
            let (found, expected) = (self.bytes(position), expected.bytes(position));
            if found == expected {
                continue;
            }
            let (dtype, agreement) = (buffer.dtype, buffer.agreement.unwrap_or(Agreement::Bits));
            let pairs = elements(dtype, found).zip(elements(dtype, expected)).enumerate();
            let wrong: Vec<_> = pairs.filter(|&(_, pair)| !agree(dtype, agreement, pair)).collect();
            let lines = wrong.iter().take(6).map(|&(at, (found, expected))| {
                let offset = at as i64 - buffer.origin as i64;
                let [found, expected] = [found, expected].map(|bits| show(dtype, bits));
                format!("\n  {name}[{offset}] is {found}, expected {expected}")
            });
            if !wrong.is_empty() {
                let (count, lines) = (wrong.len(), lines.collect::<String>());
                return Err(format!(
                    "{count} elements of `{name}` are wrong ({agreement:?}){lines}"
                ));
            }
        }
        Ok(())
    }
}

fn elements(dtype: DType, bytes: &[u8]) -> impl Iterator<Item = u64> {
    let little_endian =
        |element: &[u8]| element.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
    bytes.chunks_exact(dtype.bytes() as usize).map(little_endian)
}

fn agree(dtype: DType, agreement: Agreement, (found, expected): (u64, u64)) -> bool {
    if found == expected || !dtype.is_float() {
        return found == expected;
    }
    let [found, expected] = [found, expected].map(|bits| float_value(dtype, bits));
    match agreement {
        _ if expected.is_nan() => found.is_nan(),
        Agreement::Within { absolute, relative } if expected.is_finite() => {
            (found - expected).abs() <= absolute + relative * expected.abs()
        }
        _ => false,
    }
}

fn show(dtype: DType, bits: u64) -> String {
    match dtype {
        DType::Bool => bits.to_string(),
        _ if dtype.is_float() => format!("{:?} ({bits:#x})", float_value(dtype, bits)),
        _ => dtype.int_value(bits).to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_agree_only_as_far_as_allowed() {
        let same = |agreement, found: f32, expected: f32| {
            agree(DType::F32, agreement, (found.to_bits().into(), expected.to_bits().into()))
        };
        let near = Agreement::Within { absolute: 0.25, relative: 0.5 };
        assert!(same(Agreement::Bits, -f32::NAN, f32::NAN) && !same(Agreement::Bits, -0.0, 0.0));
        assert!(same(Agreement::EQUAL, -0.0, 0.0) && !same(Agreement::EQUAL, 1e-45, 0.0));
        assert!(same(near, 3.25, 2.0) && !same(near, 3.5, 2.0));
        assert!(!same(near, f32::NAN, 2.0) && !same(near, 2.0, f32::NAN));
        assert!(!same(near, f32::MAX, f32::INFINITY));
    }

    #[test]
    fn a_changed_element_and_a_changed_guard_are_noticed() {
        let is_integer =
            |case: &Case| case.buffers.first().is_some_and(|first| first.dtype.is_int());
        let case = (0..).map(Case::from_seed).find(is_integer).unwrap();
        let (original, mut changed) = (Memory::new(&case), Memory::new(&case));
        assert_eq!(changed.compare(&original), Ok(()));
        let start = changed.blocks[0].1;
        changed.blocks[0].0[start] ^= 1;
        assert!(changed.compare(&original).unwrap_err().starts_with("1 elements of"));
        changed.blocks[0].0[start - 1] ^= 1;
        assert!(changed.compare(&original).unwrap_err().ends_with("was overwritten"));
    }
}
