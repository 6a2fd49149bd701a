//! Tensor maps: what `cuTensorMapEncodeTiled` accepts, and the emulator's own encoding of it.

/// `CUtensorMapDataType`, without the types that convert or pack their elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataType {
    U8,
    U16,
    U32,
    I32,
    U64,
    I64,
    F16,
    F32,
    F64,
    Bf16,
}

impl DataType {
    fn bytes(self) -> u64 {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }
}

/// `CUtensorMapSwizzle`, as sm_90 has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Swizzle {
    None,
    Bytes32,
    Bytes64,
    Bytes128,
}

/// Where a swizzle within `span` bytes puts the 16 bytes at a shared address. It works on the address
/// itself, in tensor copies as in `wgmma`, which is why buffers must be aligned.
#[inline]
pub fn swizzled(address: u64, span: u64) -> u64 {
    address ^ (address >> 3 & (span - 16))
}

/// The arguments of `cuTensorMapEncodeTiled`. The innermost dimension comes first.
///
/// There is no interleaving, elements out of bounds read as zero, and the L2 promotion bears only
/// on speed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub data_type: DataType,
    pub global_address: u64,
    /// In elements. Its length is the rank.
    pub global_dim: Vec<u64>,
    /// In bytes, for each dimension but the first.
    pub global_strides: Vec<u64>,
    pub box_dim: Vec<u32>,
    pub element_strides: Vec<u32>,
    pub swizzle: Swizzle,
}

/// Arguments that the driver would refuse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid tensor map: {0}")]
pub struct TensorMapError(String);

const MAGIC: u64 = u64::from_le_bytes(*b"tensormp");

impl TensorMap {
    /// The bytes to pass as a `.param .align 64 .b8 name[128]`. Only the emulator can read them.
    pub fn encode(&self) -> Result<[u8; 128], TensorMapError> {
        self.check().map_err(TensorMapError)?;
        let rank = self.global_dim.len();
        let mut words = [0; 16];
        let format = rank as u64 | self.data_type.bytes() << 8 | self.span() << 16;
        words[..3].copy_from_slice(&[MAGIC, self.global_address, format]);
        for axis in 0..rank {
            let steps = u64::from(self.box_dim[axis] | self.element_strides[axis] << 16);
            words[3 + axis] = self.global_dim[axis] | steps << 32;
        }
        words[9..8 + rank].copy_from_slice(&self.global_strides);
        Ok(std::array::from_fn(|byte| words[byte / 8].to_le_bytes()[byte % 8]))
    }

    fn span(&self) -> u64 {
        16 << self.swizzle as u32
    }

    /// The requirements in the driver API's reference.
    fn check(&self) -> Result<(), String> {
        let Self { global_address, global_dim, global_strides, box_dim, element_strides, .. } =
            self;
        let rank = global_dim.len();
        if !(1..=5).contains(&rank) {
            return Err(format!("the rank must be from 1 to 5, not {rank}"));
        }
        if [global_strides.len() + 1, box_dim.len(), element_strides.len()] != [rank; 3] {
            return Err(format!("the strides and the box do not fit the rank {rank}"));
        }
        let row = u64::from(box_dim[0]) * self.data_type.bytes();
        Err(if global_address % 16 != 0 {
            format!("the address {global_address:#x} is not aligned to 16 bytes")
        } else if global_dim.iter().any(|size| !(1..=1 << 31).contains(size)) {
            format!("the sizes {global_dim:?} must be from 1 to 2^31")
        } else if global_strides.iter().any(|stride| stride % 16 != 0 || stride >> 40 != 0) {
            format!("the strides {global_strides:?} must be multiples of 16 below 2^40")
        } else if box_dim.iter().any(|size| !(1..=256).contains(size)) {
            format!("the box's sizes {box_dim:?} must be from 1 to 256")
        } else if element_strides.iter().any(|step| !(1..=8).contains(step)) {
            format!("the element strides {element_strides:?} must be from 1 to 8")
        } else if !row.is_multiple_of(16) {
            format!("a row of the box has {row} bytes, which is no multiple of 16")
        } else if self.swizzle != Swizzle::None && row > self.span() {
            format!("a row of the box has {row} bytes, more than the swizzle's {}", self.span())
        } else {
            return Ok(());
        })
    }
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub size: i64,
    /// In bytes.
    pub stride: u64,
    /// How many indices a box visits, and how far apart they are.
    pub count: u64,
    pub step: u64,
}

/// A tensor map, as a copy reads it.
pub struct Tiling {
    pub address: u64,
    /// The bytes within which the swizzle moves pieces: 16 if there is none.
    pub span: u64,
    pub axes: Vec<Axis>,
}

impl Tiling {
    pub fn decode(words: [u64; 16]) -> Option<Self> {
        let [rank, element, span] = [0, 8, 16].map(|at| words[2] >> at & 0xff);
        let axis = |axis: usize| {
            let word = words[3 + axis];
            let (stride, step) =
                if axis == 0 { (element, 1) } else { (words[8 + axis], word >> 48) };
            let count = (word >> 32 & 0x1ff).div_ceil(step.max(1));
            Axis { size: (word as u32).into(), stride, count, step }
        };
        (words[0] == MAGIC && (1..=5).contains(&rank) && span >= 16).then(|| Self {
            address: words[1],
            span,
            axes: (0..rank as usize).map(axis).collect(),
        })
    }
}
