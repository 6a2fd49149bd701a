//! Cuts a launch into parts that CUDA accepts, and gives each its entry point's parameters.

use tilecall_codegen::{GpuKernel, LaunchParam, TensorMap};

use crate::{Arg, Buffer, Launch};

/// CUDA's limit on a grid's second and third axes.
const MAX_BLOCKS: u32 = 65_535;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub offset: [u32; 3],
    pub grid: [u32; 3],
}

pub fn parts([x, y, z]: [u32; 3]) -> impl Iterator<Item = Part> {
    let cuts = |length: u32| {
        let starts = (0..length.div_ceil(MAX_BLOCKS)).map(|cut| cut * MAX_BLOCKS);
        starts.map(move |start| (start, MAX_BLOCKS.min(length - start)))
    };
    cuts(z).flat_map(move |(z_start, z)| {
        cuts(y).map(move |(y_start, y)| Part { offset: [0, y_start, z_start], grid: [x, y, z] })
    })
}

impl Part {
    /// The only part of a grid that needs no cut.
    pub fn whole(grid: [u32; 3]) -> Option<Self> {
        let fits = |length| (1..=MAX_BLOCKS).contains(length);
        grid[1..].iter().all(fits).then_some(Self { offset: [0; 3], grid })
    }

    /// A parameter's value, little-endian, and how many of those bytes it takes. A tensor map is
    /// too large, and has none.
    #[inline(always)]
    pub fn param(&self, launch: &Launch, param: LaunchParam) -> (u64, usize) {
        match param {
            LaunchParam::Argument(position) => {
                let element = launch.program.params()[position].element;
                (launch.bits(position).to_le(), element.storage().bytes() as usize)
            }
            LaunchParam::GridOffset(axis) => (u64::from(self.offset[usize::from(axis)]).to_le(), 4),
            LaunchParam::GridLength(axis) => (u64::from(launch.grid[usize::from(axis)]).to_le(), 4),
            LaunchParam::PartLength(axis) => (u64::from(self.grid[usize::from(axis)]).to_le(), 4),
            LaunchParam::Anchor => (anchor(launch).unwrap_or(0).to_le(), 8),
            LaunchParam::TensorMap(_) => (0, 0),
        }
    }
}

/// The maps of the kernel's windows, each unless this launch's strides rule it out.
#[inline]
pub fn tensor_maps(launch: &Launch, kernel: &GpuKernel) -> impl Iterator<Item = Option<TensorMap>> {
    let anchor = if kernel.windows.is_empty() { None } else { anchor(launch) };
    kernel.windows.iter().map(move |window| window.map(anchor?, |at| argument(launch, at)))
}

/// Whether the launch would have all its maps if its arrays had memory.
pub fn could_have_maps(launch: &Launch, kernel: &GpuKernel) -> bool {
    const SOME_ADDRESS: u64 = 256;
    let stand_in = |at: usize| match launch.args[at].buffer() {
        Some(buffer) if buffer.is_empty() => SOME_ADDRESS.into(),
        _ => argument(launch, at),
    };
    kernel.windows.iter().all(|window| window.map(SOME_ADDRESS, stand_in).is_some())
}

/// The integer or the address that the parameter at a position receives.
#[inline]
pub fn argument(launch: &Launch, position: usize) -> i128 {
    launch.program.params()[position].value(&launch.args[position])
}

/// The address that the tensor maps start at.
pub fn anchor(launch: &Launch) -> Option<u64> {
    TensorMap::anchor(launch.args.iter().filter_map(Arg::buffer).map(Buffer::extent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_axes_are_cut() {
        let cut = |grid| parts(grid).map(|part| (part.offset, part.grid)).collect::<Vec<_>>();
        assert_eq!(cut([1 << 30, 65_535, 2]), [([0; 3], [1 << 30, 65_535, 2])]);
        assert_eq!(
            cut([3, 65_536, 70_000]),
            [
                ([0, 0, 0], [3, 65_535, 65_535]),
                ([0, 65_535, 0], [3, 1, 65_535]),
                ([0, 0, 65_535], [3, 65_535, 4_465]),
                ([0, 65_535, 65_535], [3, 1, 4_465]),
            ]
        );
        assert_eq!(Part::whole([9, 65_535, 2]), parts([9, 65_535, 2]).next());
        assert_eq!([[1, 65_536, 1], [1, 1, 65_536], [1, 0, 1]].map(Part::whole), [None; 3]);
        let longest = i32::MAX as u32;
        assert_eq!(parts([1, longest, 1]).map(|part| part.grid[1]).sum::<u32>(), longest);
    }
}
