//! Where the lanes of a warp are.
//!
//! Lanes at one instruction form a path. The path that is furthest behind runs first, so lanes
//! that split at a branch usually meet where its arms join. Where they do not, a path parks at the
//! next instruction that needs the others.

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Status {
    Ready,
    /// The path let the others go first, in case it is spinning on one of them.
    Yielded,
    /// The path waits for more lanes to reach its instruction.
    Parked,
    /// The path has found that an mbarrier or the pool of registers is not ready for it.
    Waiting,
}

#[derive(Clone, Copy, Hash)]
pub struct Path {
    pub pc: u32,
    pub lanes: u32,
    pub status: Status,
}

#[derive(Default, Hash)]
pub struct Paths(Vec<Path>);

impl Paths {
    pub fn all(&self) -> &[Path] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, status: Status) -> bool {
        self.0.iter().any(|path| path.status == status)
    }

    pub fn add(&mut self, pc: u32, lanes: u32, status: Status) {
        match self.0.iter_mut().find(|path| path.pc == pc) {
            _ if lanes == 0 => {}
            Some(path) => *path = Path { pc, lanes: path.lanes | lanes, status },
            None => self.0.push(Path { pc, lanes, status }),
        }
    }

    /// Removes the path to run next. There is none if all are parked or waiting.
    pub fn take(&mut self) -> Option<Path> {
        if !self.has(Status::Ready) && self.has(Status::Yielded) {
            self.wake(Status::Yielded);
            self.wake(Status::Waiting);
        }
        let ready = self.0.iter().enumerate().filter(|(_, path)| path.status == Status::Ready);
        let (index, _) = ready.min_by_key(|(_, path)| path.pc)?;
        Some(self.0.swap_remove(index))
    }

    pub fn wake(&mut self, status: Status) {
        let sleeping = self.0.iter_mut().filter(|path| path.status == status);
        sleeping.for_each(|path| path.status = Status::Ready);
    }
}
