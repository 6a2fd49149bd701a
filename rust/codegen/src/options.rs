//! What goes into a GPU compilation, and what comes out.

use serde::{Deserialize, Serialize};
use tilecall_ir::Span;

use crate::gpu::{MOST_BLOCKS, REGISTER_FILE};
use crate::layout::LANE_BITS;
use crate::{Capabilities, Optimisations, Remark, Target, Window};

/// Deeper pipelines are cut to this.
pub const MAX_STAGES: u32 = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuOptions {
    pub target: Target,
    /// A power of two, up to 32.
    pub num_warps: u32,
    /// The blocks to spread a program over, where it can be: 1, 2, 4 or 8. Each has `num_warps`.
    pub num_ctas: u32,
    /// How many iterations' loads are in flight. Stages that do not fit are dropped, though a
    /// pipeline of three or more keeps two. A long loop may get more, where they cost nothing.
    pub num_stages: u32,
    /// Whether a multiplication may be fused into an addition.
    pub fp_fusion: bool,
    pub max_registers: Option<u32>,
    /// The shared memory that the device gives one program, in bytes.
    pub shared_limit: u32,
    pub disabled: Optimisations,
}

impl GpuOptions {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            num_warps: tilecall_ir::DEFAULT_WARPS,
            num_ctas: 1,
            num_stages: tilecall_ir::DEFAULT_STAGES,
            fp_fusion: true,
            max_registers: None,
            shared_limit: target.shared_limit(),
            disabled: Optimisations::default(),
        }
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.target.capabilities().without(self.disabled)
    }

    /// How many a thread can have.
    pub(crate) fn registers(&self) -> u32 {
        (REGISTER_FILE / (self.num_warps << LANE_BITS))
            .min(self.max_registers.unwrap_or(256))
            .min(256)
    }

    pub(crate) fn check(&self) -> Result<(), CompileError> {
        let problem = match (self.num_warps, self.max_registers) {
            (warps, _) if !warps.is_power_of_two() || warps > tilecall_ir::limits::WARPS => {
                format!("num_warps must be 1, 2, 4, 8, 16 or 32, not {warps}")
            }
            (_, Some(registers @ (..24 | 257..))) => {
                format!("maxnreg must be from 24 to 256, not {registers}")
            }
            _ if !self.num_ctas.is_power_of_two() || self.num_ctas > MOST_BLOCKS => {
                format!("a cluster has 1, 2, 4 or 8 blocks, not {}", self.num_ctas)
            }
            _ => return Ok(()),
        };
        Err(CompileError::Options(problem))
    }
}

/// Supplies the bytes of `libdevice.10.bc`. It is called only for a kernel that needs them.
pub type Libdevice<'a> = &'a dyn Fn() -> Option<&'a [u8]>;

/// One parameter of the PTX entry point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaunchParam {
    /// The kernel parameter at this position, as its bytes in memory.
    Argument(usize),
    /// A `u32` added to the block index along axis 1 or 2. CUDA limits those axes to 65,535
    /// blocks, so a longer grid is launched in parts.
    GridOffset(u8),
    /// The `u32` length of the whole grid along axis 1 or 2.
    GridLength(u8),
    /// The `u32` length along an axis of the part of the grid that is launched. Only persistent
    /// code has these.
    PartLength(u8),
    /// The 128 bytes of the map of the window at this position.
    TensorMap(usize),
    /// The `u64` address that the maps start at.
    Anchor,
}

/// The disk cache stores it whole, under a hash of the [`GpuOptions`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuKernel {
    pub ptx: String,
    /// The name of the entry point in `ptx`.
    pub entry: String,
    pub params: Vec<LaunchParam>,
    /// The code serves only launches for which each of these has a map.
    pub windows: Vec<Window>,
    /// Threads per block, all along x.
    pub threads: u32,
    /// The blocks of one program. They are adjacent along x, and the grid is that much wider.
    pub blocks: u32,
    /// Dynamic shared memory per block.
    pub shared_bytes: u32,
    /// In the order of their sites.
    pub remarks: Vec<Remark>,
}

impl GpuKernel {
    /// The blocks to launch for a grid of programs. Code has several blocks only for grids that fit.
    pub fn grid_of_blocks(&self, [x, y, z]: [u32; 3], multiprocessors: u32) -> [u32; 3] {
        let x = x.saturating_mul(self.blocks);
        if !self.is_persistent() {
            return [x, y, z];
        }
        // The blocks may be paired.
        let pairs = x.saturating_mul(y).saturating_mul(z).div_ceil(2);
        [2 * pairs.min(multiprocessors / 2).max(1), 1, 1]
    }

    /// Whether each block runs one program after another, so that any even number can be launched.
    pub fn is_persistent(&self) -> bool {
        self.params.contains(&LaunchParam::PartLength(0))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CompileError {
    #[error(
        "the kernel needs {needed} bytes of shared memory and the GPU has {available}; \
         use smaller blocks or fewer stages"
    )]
    SharedMemory { needed: u32, available: u32 },
    /// It is past one of [`tilecall_ir::limits`].
    #[error("{0}")]
    TooLarge(String),
    #[error("the GPU back end does not support {what}")]
    Unsupported { what: String, span: Option<Span> },
    #[error("the CPU back end does not support {what}")]
    UnsupportedOnCpu { what: String, span: Option<Span> },
    #[error(
        "`{symbol}` needs NVIDIA's libdevice.10.bc, which was not found; \
         run `pip install nvidia-nvvm` or set CUDA_HOME"
    )]
    NoLibdevice { symbol: String },
    #[error("{0}")]
    Options(String),
    #[error("the process has too little memory left to compile it")]
    OutOfMemory,
    #[error("internal compiler error: {0}")]
    Internal(String),
}
