//! Has the driver encode tensor maps.

use std::cell::RefCell;
use std::ffi::c_void;

use smallvec::SmallVec;
use tilecall_codegen::{TensorMap, Window};

use super::api::CUtensorMap;
use super::driver::cu;
use crate::parts::{anchor, argument};
use crate::{Error, Launch};

const INTERLEAVE_NONE: u32 = 0;
const L2_PROMOTION_128_BYTES: u32 = 2;
const FILL_WITH_ZEROS: u32 = 0;

pub type Encoded = SmallVec<[CUtensorMap; 4]>;

pub fn encode_all(
    mut maps: impl Iterator<Item = TensorMap>,
    encoded: &mut Encoded,
) -> Result<(), Error> {
    maps.try_for_each(|map| encode(&map).map(|map| encoded.push(map)))
}

/// The maps of one function's latest launch. They seldom depend on lengths, so most launches have
/// the same, and are spared the driver's time.
#[derive(Default)]
pub struct Latest {
    /// None unless `encoded` has every map.
    anchor: Option<u64>,
    /// Each argument that the maps were made from, with its position.
    arguments: Vec<(usize, i128)>,
    encoded: Vec<CUtensorMap>,
}

impl Latest {
    /// Nothing if the launch cannot have a map, or the driver refuses one.
    #[inline]
    pub fn maps(&mut self, launch: &Launch, windows: &[Window]) -> Option<&mut [CUtensorMap]> {
        self.update(windows, anchor(launch)?, |at| argument(launch, at), |map| encode(map).ok())
    }

    #[inline]
    fn update(
        &mut self,
        windows: &[Window],
        anchor: u64,
        argument: impl Fn(usize) -> i128,
        mut encode: impl FnMut(&TensorMap) -> Option<CUtensorMap>,
    ) -> Option<&mut [CUtensorMap]> {
        if self.anchor != Some(anchor) || self.arguments.iter().any(|it| argument(it.0) != it.1) {
            self.anchor = None;
            self.arguments.clear();
            self.encoded.clear();
            let read = RefCell::new(&mut self.arguments);
            let noted = |at| {
                let (mut read, entry) = (read.borrow_mut(), (at, argument(at)));
                if !read.contains(&entry) {
                    read.push(entry);
                }
                entry.1
            };
            for window in windows {
                self.encoded.push(encode(&window.map(anchor, noted)?)?);
            }
            self.anchor = Some(anchor);
        }
        Some(&mut self.encoded)
    }
}

fn encode(map: &TensorMap) -> Result<CUtensorMap, Error> {
    // The unsigned types of `CUtensorMapDataType`.
    let element = match map.element_bytes {
        1 => 0,
        2 => 1,
        4 => 2,
        _ => 4,
    };
    // `CUtensorMapSwizzle`.
    let swizzle = match map.swizzle_bytes {
        32 => 1,
        64 => 2,
        128 => 3,
        _ => 0,
    };
    let mut encoded = CUtensorMap([0; 16]);
    let every_element = map.block.map(|_| 1);
    // SAFETY: each list has as many entries as the rank asks for, and no address is followed.
    unsafe {
        cu!(cuTensorMapEncodeTiled(
            &mut encoded,
            element,
            map.rank as u32,
            map.address as *mut c_void,
            map.lengths.as_ptr(),
            map.strides.as_ptr(),
            map.block.as_ptr(),
            every_element.as_ptr(),
            INTERLEAVE_NONE,
            swizzle,
            L2_PROMOTION_128_BYTES,
            FILL_WITH_ZEROS,
        ))
    }?;
    Ok(encoded)
}

#[cfg(test)]
mod tests {
    use tilecall_codegen::{Condition, Polynomial};

    use super::*;

    #[test]
    fn maps_are_encoded_again_if_anything_that_they_read_has_changed() {
        const REFUSED: u64 = 48;
        let window = |stride| Window {
            array: None,
            element_bytes: 2,
            columns: 8,
            rows: 8,
            swizzle_bytes: 0,
            row_stride: Polynomial::argument(stride),
            conditions: vec![Condition { number: Polynomial::argument(2), low: 0, high: 9 }],
        };
        let (windows, mut latest) = ([0, 1].map(window), Latest::default());
        let mut launch = |anchor, args: [i128; 4]| {
            let mut calls = 0;
            let encode = |map: &TensorMap| {
                calls += 1;
                (map.strides[0] != REFUSED)
                    .then_some(CUtensorMap([map.address + map.strides[0]; 16]))
            };
            let encoded = latest.update(&windows, anchor, |at| args[at], encode);
            (encoded.map(|it| [it[0].0[0], it[1].0[0]]), calls)
        };
        assert_eq!(launch(100, [16, 32, 0, 5]), (Some([116, 132]), 2));
        assert_eq!(launch(100, [16, 32, 0, 6]), (Some([116, 132]), 0));
        assert_eq!(launch(200, [16, 32, 0, 6]), (Some([216, 232]), 2));
        assert_eq!(launch(200, [16, 64, 0, 6]), (Some([216, 264]), 2));
        for _ in 0..2 {
            assert_eq!(launch(200, [16, 64, 10, 6]), (None, 0));
        }
        for _ in 0..2 {
            assert_eq!(launch(200, [16, REFUSED.into(), 0, 6]), (None, 2));
        }
        assert_eq!(launch(200, [16, 64, 0, 6]), (Some([216, 264]), 2));
    }
}
