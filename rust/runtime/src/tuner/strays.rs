//! Finds out whether a kernel leaves the copy of its arguments that a GPU's trials run on.
//!
//! Some kernels reach one array by its distance from another, or the rest of a storage from a view.
//! From a copy such an offset leads anywhere. Most launches are proven to stay near their arguments by
//! the values of their scalars. The others first run once in a [confined](confine) form, which is not timed.
//! A bundle carries that form beside the candidates. Where it cannot run, there are no trials.

use tilecall_ir::Inst;
use tilecall_passes::{accesses_through, confine, stays_within};

use super::device::{DeviceBench, MARGIN_BYTES, Workspace};
use crate::cuda::{Memory, Queue};
use crate::relocation::{ALIGNMENT, Layout};
use crate::{Access, Arg, Buffer, Error, Launch, Program};

/// A launch's confined form.
pub struct Probe {
    program: Program,
    args: Vec<Arg>,
}

impl Probe {
    /// The first launch's, if these need one, on no memory. It can only be loaded.
    pub fn to_load(launches: &[Launch]) -> Option<Self> {
        let layout = &DeviceBench::layout(launches);
        let first = launches.first().filter(|_| may_stray(launches, layout))?;
        Self::on_no_memory(first, layout).ok()
    }

    /// For a bundle, which cannot know whether its launches will need one.
    pub fn to_bundle(launch: &Launch) -> Result<Self, Error> {
        Self::on_no_memory(launch, &DeviceBench::layout(&[*launch]))
    }

    fn on_no_memory(launch: &Launch, layout: &Layout) -> Result<Self, Error> {
        Self::new(launch, &moved_accesses(launch, layout), (0, 0), ALIGNMENT)
    }

    fn new(
        launch: &Launch,
        accesses: &[Inst],
        range: (u64, u64),
        flag: u64,
    ) -> Result<Self, Error> {
        let flag = Arg::Buffer(Buffer::contiguous(flag, 4, Access::ReadWrite));
        let args = [launch.args, &[Arg::Scalar(range.0), Arg::Scalar(range.1), flag]].concat();
        Ok(Self { program: Program::new(confine(launch.program.kernel(), accesses))?, args })
    }

    pub fn launch<'a>(&'a self, original: &Launch<'a>) -> Launch<'a> {
        Launch { program: &self.program, args: &self.args, ..*original }
    }
}

/// The accesses through the arguments that the layout moves.
fn moved_accesses(launch: &Launch, layout: &Layout) -> Vec<Inst> {
    let is_moved = |it: &Buffer| it.is_empty() || layout.offset_of(it.start).is_some();
    accesses_through(launch.program.kernel(), |at| launch.args[at].buffer().is_some_and(is_moved))
}

/// The launches are configurations of one kernel, which reach the same arrays, so one proof does for all.
pub fn may_stray(launches: &[Launch], layout: &Layout) -> bool {
    let mut launches = launches.iter().filter(|launch| !launch.is_empty()).peekable();
    launches.peek().is_some()
        && !launches.any(|launch| {
            let kernel = launch.program.kernel();
            let accesses = moved_accesses(launch, layout);
            let pointers = accesses.iter().map(|&inst| kernel[inst].access().pointer);
            let allowed = |at: usize| {
                let own = launch.args[at].buffer().expect("a pointer's argument is a buffer");
                let [start, end] =
                    [own.start, own.end].map(|it| i128::from(it) - i128::from(own.address));
                start - i128::from(MARGIN_BYTES)..=end + i128::from(MARGIN_BYTES) - 8
            };
            stays_within(kernel, pointers, (launch.grid, |at| launch.bits(at)), allowed)
        })
}

/// Whether the launches may leave the copy, as the first whose confined form can run shows. `moved` are
/// the same launches on that copy.
///
/// # Safety
/// As for [`Queue::run`], for each of those.
pub unsafe fn leaves_the_copy(
    queue: &Queue,
    [launches, moved]: [&[Launch]; 2],
    layout: &Layout,
    copy: &Workspace,
    refresh: impl Fn() -> Result<(), Error>,
) -> Result<bool, Error> {
    if !may_stray(launches, layout) {
        return Ok(false);
    }
    let flag = Memory::new(queue, 4)?;
    for (launch, moved) in launches.iter().zip(moved).filter(|(launch, _)| !launch.is_empty()) {
        let probe = Probe::new(moved, &moved_accesses(launch, layout), copy.range(), flag.address)?;
        let probe = probe.launch(moved);
        if queue.function(&probe).is_err() {
            continue;
        }
        refresh()?;
        let mut raised = [0; 4];
        // SAFETY: the flag is ours, and the caller vouches for the rest.
        unsafe {
            queue.zero(flag.address, flag.bytes)?;
            match queue.run(&probe) {
                Err(error) if error.is_out_of_resources() => continue,
                outcome => outcome?,
            }
            queue.download(flag.address, &mut raised)?;
        }
        return Ok(raised != [0; 4]);
    }
    // A launch that cannot run either is left to fail with its own error.
    Ok(moved.iter().any(|launch| queue.function(launch).is_ok()))
}
