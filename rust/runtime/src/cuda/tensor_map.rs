//! Has the driver encode a tensor map.

use std::ffi::c_void;

use cudarc::driver::sys::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle,
};
use tilecall_codegen::TensorMap;

use super::driver::cu;
use crate::Error;

pub fn encode(map: &TensorMap) -> Result<CUtensorMap, Error> {
    use CUtensorMapDataType::*;
    use CUtensorMapSwizzle::*;
    let element = match map.element_bytes {
        1 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        4 => CU_TENSOR_MAP_DATA_TYPE_UINT32,
        _ => CU_TENSOR_MAP_DATA_TYPE_UINT64,
    };
    let swizzle = match map.swizzle_bytes {
        32 => CU_TENSOR_MAP_SWIZZLE_32B,
        64 => CU_TENSOR_MAP_SWIZZLE_64B,
        128 => CU_TENSOR_MAP_SWIZZLE_128B,
        _ => CU_TENSOR_MAP_SWIZZLE_NONE,
    };
    let (mut encoded, every_element) = (CUtensorMap { opaque: [0; 16] }, map.block.map(|_| 1));
    // SAFETY: each list has as many entries as the rank asks for, and no address is followed.
    unsafe {
        cu!(cuTensorMapEncodeTiled(
            &mut encoded,
            element,
            map.lengths.len() as u32,
            map.address as *mut c_void,
            map.lengths.as_ptr(),
            map.strides.as_ptr(),
            map.block.as_ptr(),
            every_element.as_ptr(),
            CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        ))
    }?;
    Ok(encoded)
}
