//! Loads, stores and atomics. Every access passes [`Memory::check`] before it touches anything,
//! so that is the one place that sees each address with its argument.

use std::ptr::with_exposed_provenance_mut;

use tilecall_ir::{AtomicOp, DType, Kernel};

use crate::float::{float_bits, float_value};
use crate::lanes::{Lanes, NO_ORIGIN, Register, widen, with_width};
use crate::{Access, Argument, Buffer, FaultKind};

pub struct Memory<'a> {
    pub kernel: &'a Kernel,
    pub args: &'a [Argument<'a>],
}

/// One instruction's `len` accesses to elements of `dtype`.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub pointer: &'a Register,
    pub mask: &'a Lanes,
    pub dtype: DType,
    pub len: usize,
}

/// A fault and its lane.
pub type Outcome = Result<(), (usize, FaultKind)>;

impl Buffer<'_> {
    #[inline]
    fn holds(&self, address: u64, bytes: u64) -> bool {
        let starts = (self.extent.end.saturating_sub(self.extent.start) + 1).saturating_sub(bytes);
        address.wrapping_sub(self.extent.start) < starts
    }

    #[inline]
    fn allows(&self, access: Access, address: u64, bytes: u64) -> bool {
        let aligned = address & (bytes - 1) == 0;
        self.holds(address, bytes) & aligned & (self.writable | (access == Access::Load))
    }
}

impl Memory<'_> {
    fn buffer(&self, param: usize) -> Option<&Buffer<'_>> {
        match self.args.get(param)? {
            Argument::Buffer(buffer) => Some(buffer),
            Argument::Scalar(_) => None,
        }
    }

    fn check(&self, access: Access, request: Request<'_>) -> Outcome {
        let Request { pointer, mask, dtype, len } = request;
        let bytes = u64::from(dtype.bytes());
        if let &[origin] = pointer.origin.slice::<u32>()
            && let Some(buffer) = self.buffer(origin as usize)
            && (pointer.data.slice().iter())
                .fold(true, |all, &address| all & buffer.allows(access, address, bytes))
        {
            return Ok(());
        }
        let (addresses, origins) = (pointer.data.reader(), pointer.origin.reader::<u32>());
        let mask = mask.reader::<u8>();
        for lane in (0..len).filter(|&lane| mask(lane) != 0) {
            let (address, origin) = (addresses(lane), origins(lane));
            let mut candidates = match origin {
                NO_ORIGIN => 0..self.args.len(),
                param => param as usize..param as usize + 1,
            };
            let allows = |buffer: &Buffer<'_>| buffer.allows(access, address, bytes);
            if !candidates.any(|param| self.buffer(param).is_some_and(allows)) {
                return Err((lane, self.explain(access, address, bytes, origin)));
            }
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, access: Access, address: u64, bytes: u64, origin: u32) -> FaultKind {
        let mut buffers = (0..self.args.len()).filter_map(|at| Some((at, self.buffer(at)?)));
        let Some((position, buffer)) = buffers.find(|&(position, buffer)| match origin {
            NO_ORIGIN => buffer.holds(address, bytes),
            _ => position == origin as usize,
        }) else {
            return FaultKind::Stray { access, address };
        };
        let param = self.kernel.params()[position].name.clone();
        let byte_offset = |address: u64| address.wrapping_sub(buffer.address) as i64;
        let offset = |address: u64| byte_offset(address).div_euclid(bytes as i64);
        if !buffer.holds(address, bytes) {
            let valid = offset(buffer.extent.start + bytes - 1)..offset(buffer.extent.end);
            FaultKind::OutOfBounds { access, param, offset: offset(address), valid }
        } else if !address.is_multiple_of(bytes) {
            let (byte_offset, bytes) = (byte_offset(address), bytes as u32);
            FaultKind::Misaligned { access, param, byte_offset, bytes }
        } else {
            FaultKind::ReadOnly { access, param, offset: offset(address) }
        }
    }

    pub fn load(&self, out: &mut Lanes, request: Request<'_>, other: &Lanes) -> Outcome {
        self.check(Access::Load, request)?;
        let (addresses, mask) = (request.pointer.data.reader(), request.mask.reader::<u8>());
        with_width!(request.dtype.bytes(), T => {
            // SAFETY: only unmasked lanes are read, which `check` found aligned and in a buffer.
            let read = |address| unsafe { place::<T>(address).read() };
            if all_set(request.mask) {
                out.map(&request.pointer.data, read);
            } else {
                let other = other.reader();
                out.fill(request.len, |lane| {
                    if mask(lane) != 0 { read(addresses(lane)) } else { other(lane) }
                });
            }
        });
        if request.dtype == DType::Bool {
            out.expand::<u8>(out.len()).iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(())
    }

    pub fn store(&self, request: Request<'_>, values: &Lanes) -> Outcome {
        self.check(Access::Store, request)?;
        let (addresses, mask) = (request.pointer.data.reader(), request.mask.reader::<u8>());
        with_width!(request.dtype.bytes(), T => {
            let values = values.reader::<T>();
            for lane in (0..request.len).filter(|&lane| mask(lane) != 0) {
                // SAFETY: `check` found this unmasked lane aligned and in a writable buffer.
                unsafe { place::<T>(addresses(lane)).write(values(lane)) };
            }
        });
        Ok(())
    }

    pub fn atomic(
        &self,
        out: &mut Lanes,
        op: AtomicOp,
        request: Request<'_>,
        values: &Lanes,
        expected: Option<&Lanes>,
    ) -> Outcome {
        self.check(Access::Atomic, request)?;
        let (addresses, mask) = (request.pointer.data.reader(), request.mask.reader::<u8>());
        with_width!(request.dtype.bytes(), T => out.fill(request.len, |lane| {
            if mask(lane) == 0 {
                return 0;
            }
            // SAFETY: `check` found this unmasked lane aligned and in a writable buffer, which no
            // other thread uses.
            let cell = unsafe { &mut *place::<T>(addresses(lane)) };
            let old = *cell;
            if expected.is_none_or(|expected| expected.bits(lane) == widen(old)) {
                *cell = updated(op, request.dtype, widen(old), values.bits(lane)) as T;
            }
            old
        }));
        Ok(())
    }
}

fn all_set(mask: &Lanes) -> bool {
    mask.slice::<u8>().iter().fold(1, |all, on| all & on) != 0
}

fn place<T>(address: u64) -> *mut T {
    with_exposed_provenance_mut(address as usize)
}

fn updated(op: AtomicOp, dtype: DType, old: u64, value: u64) -> u64 {
    let number = |&bits: &u64| dtype.int_value(bits);
    match op {
        AtomicOp::Add if dtype.is_float() => {
            float_bits(dtype, float_value(dtype, old) + float_value(dtype, value))
        }
        AtomicOp::Add => old.wrapping_add(value),
        AtomicOp::Min => std::cmp::min_by_key(old, value, number),
        AtomicOp::Max => std::cmp::max_by_key(old, value, number),
        AtomicOp::And => old & value,
        AtomicOp::Or => old | value,
        AtomicOp::Xor => old ^ value,
        AtomicOp::Exchange | AtomicOp::CompareExchange => value,
    }
}
