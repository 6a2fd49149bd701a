//! Keeps trials from leaving traces outside their arguments, as through a table of pointers.
//!
//! The host's back ends check each such address anyway, so they note the old bytes in a journal. A
//! GPU runs a [predicated](tilecall_passes::predicate_foreign_writes) kernel instead.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::program::TrialForm;
use crate::threads::lock;
use crate::{Arg, Error, Launch};

const LINE_BYTES: u64 = 64;
/// Workers seldom want one lock at the same time.
const SHARDS: usize = 64;

thread_local!(static CURRENT: RefCell<Option<Arc<Journal>>> = const { RefCell::new(None) });

/// What the host's memory held before trials first wrote it. Bytes beside those may be another
/// thread's, and are not touched.
pub struct Journal([Mutex<FxHashMap<u64, Line>>; SHARDS]);

struct Line {
    /// A bit for each of `bytes`.
    saved: u64,
    bytes: [u8; LINE_BYTES as usize],
}

impl Journal {
    /// The journal of the trials that this thread is in.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Call it before each write.
    ///
    /// # Safety
    /// The bytes must be readable and writable until the trials end.
    pub unsafe fn save(&self, address: u64, bytes: u64) {
        let mut at = address;
        let end = address + bytes;
        while at < end {
            let number = at / LINE_BYTES;
            let mut lines = lock(&self.0[number as usize % SHARDS]);
            let line = lines.entry(number).or_insert(Line { saved: 0, bytes: [0; _] });
            while at < end && at / LINE_BYTES == number {
                let offset = at % LINE_BYTES;
                if line.saved & 1 << offset == 0 {
                    line.saved |= 1 << offset;
                    // SAFETY: the caller vouches for the byte, and its first writer is yet to write.
                    line.bytes[offset as usize] = unsafe { (at as *const u8).read() };
                }
                at += 1;
            }
        }
    }

    /// No trial may be running.
    pub fn put_back(&self) {
        for shard in &self.0 {
            for (number, line) in lock(shard).iter() {
                for offset in (0..LINE_BYTES).filter(|offset| line.saved & 1 << offset != 0) {
                    let address = (number * LINE_BYTES + offset) as *mut u8;
                    // SAFETY: the caller of `save` vouched for the byte.
                    unsafe { address.write(line.bytes[offset as usize]) };
                }
            }
        }
    }
}

/// While it lives, this thread's launches are trials.
pub struct Trials {
    pub journal: Arc<Journal>,
    outer: Option<Arc<Journal>>,
}

impl Trials {
    pub fn begin() -> Self {
        let journal = Arc::new(Journal(std::array::from_fn(|_| Mutex::default())));
        Self { outer: CURRENT.replace(Some(journal.clone())), journal }
    }
}

impl Drop for Trials {
    fn drop(&mut self) {
        CURRENT.set(self.outer.take());
    }
}

/// Whether a GPU must run [`predicated`] in place of this launch.
pub fn needs_predication(launch: &Launch) -> bool {
    let program = launch.program;
    let reaches_further =
        !program.keeps_to_its_arguments() || program.effects().by_address().writes();
    reaches_further && CURRENT.with_borrow(Option::is_some)
}

/// Gives `work` the launch that a trial on a GPU runs.
pub fn predicated<T>(
    launch: &Launch,
    work: impl FnOnce(&Launch) -> Result<T, Error>,
) -> Result<T, Error> {
    match launch.program.trial_form() {
        TrialForm::Itself => work(launch),
        TrialForm::Predicated(program) => {
            let args: SmallVec<[Arg; 16]> =
                launch.args.iter().copied().chain([Arg::Scalar(0)]).collect();
            work(&Launch { program, args: &args, ..*launch })
        }
        TrialForm::None => Err(no_trial(launch)),
    }
}

/// Fails if the launch could go astray on a copy of its arguments.
pub fn refuse_a_copy(launch: &Launch) -> Result<(), Error> {
    if launch.program.needs_its_own_arguments() { Err(no_trial(launch)) } else { Ok(()) }
}

pub fn no_trial(launch: &Launch) -> Error {
    Error::Resources {
        kernel: launch.program.name().to_owned(),
        reason: "a trial of it would leave traces in memory that is none of its arguments".into(),
    }
}
