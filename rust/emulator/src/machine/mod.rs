//! Runs a launch: its clusters in turn, and the blocks and warps of each as the schedule picks them.

mod access;
mod admission;
mod barrier;
mod bulk;
mod cell;
mod clock;
mod cluster;
mod collective;
mod copy;
mod history;
mod mbarrier;
mod memory;
mod mma;
mod order;
mod paths;
mod pool;
mod print;
mod registers;
mod shadow;
mod step;
mod stop;
mod wgmma;

use std::hash::{Hash, Hasher};

use fastrand::Rng;
use rustc_hash::{FxHashSet, FxHasher};

use self::admission::check_launch;
use self::barrier::Barriers;
use self::bulk::BulkStores;
use self::cluster::{Cluster, Member};
use self::copy::Copies;
use self::mbarrier::Mbarriers;
use self::memory::Memory;
use self::order::Order;
use self::paths::{Paths, Status};
use self::pool::Pool;
use self::registers::Registers;
use self::shadow::Shadow;
use self::stop::{Result, Stop};
use self::wgmma::Products;
use crate::lanes::{low_bits, ones};
use crate::program::{Entry, Fixed, Program};
use crate::{Fault, FaultKind, Launch};

/// The most instructions that a warp runs before another gets a turn.
const TURN: u64 = 1024;

/// How many instructions pass between looks at cancellation and at spinning.
const WATCH_INTERVAL: u64 = 1 << 16;

/// What the warps of a block share.
struct Block<'a> {
    program: &'a Program,
    launch: &'a Launch<'a>,
    threads: usize,
    /// Absent if the block is a cluster of its own.
    member: Option<Member>,
    memory: Memory<'a>,
    shadow: Shadow,
    order: Order,
    barriers: Barriers,
    mbarriers: Mbarriers,
    pool: Pool,
    /// Each warp's unfinished asynchronous operations.
    copies: Vec<Copies>,
    products: Products,
    bulk_stores: BulkStores,
    /// Warp instructions since the launch began.
    steps: u64,
}

struct Warp<'a> {
    index: usize,
    registers: Registers<'a>,
    paths: Paths,
    /// The lanes that the block has, and those of them that have not exited.
    present: u32,
    live: u32,
    /// Backward branches taken while the warp was split.
    laps: u32,
}

struct Machine<'a> {
    block: Block<'a>,
    warps: Vec<Warp<'a>>,
    random: Rng,
    next_watch: u64,
    /// Digests of the block's state since memory last changed.
    states: FxHashSet<u64>,
    /// The warps that have had a turn since the last digest.
    ran: u32,
}

pub fn launch(program: &Program, launch: &Launch<'_>) -> std::result::Result<(), Fault> {
    let entry = check_launch(program, launch)
        .map_err(|why| Stop::new(FaultKind::BadLaunch, why).into_fault(program, [0; 3]))?;
    let (memory, blocks) = (Memory::new(program, entry, launch), entry.cluster_blocks);
    let machine = |_| Machine::new(program, launch, memory.clone());
    let mut machines: Vec<Machine> = (0..blocks).map(machine).collect();
    let [width, height, depth] = launch.grid;
    for z in 0..depth {
        for y in 0..height {
            for x in (0..width).step_by(blocks as usize) {
                for (machine, rank) in machines.iter_mut().zip(0..) {
                    machine.start_block(entry, [x + rank, y, z]);
                }
                run_cluster(&mut machines)
                    .map_err(|(rank, stop)| stop.into_fault(program, [x + rank as u32, y, z]))?;
            }
        }
    }
    Ok(())
}

/// Each block runs until it must wait for the others. A fault comes with its block's rank.
fn run_cluster(machines: &mut [Machine<'_>]) -> std::result::Result<(), (usize, Stop)> {
    let mut ranks = Vec::from_iter(0..machines.len());
    if let [first, _, ..] = machines {
        let members = Cluster::members(ranks.len(), first.warps.len());
        if first.block.launch.schedule.seed != 0 {
            first.random.shuffle(&mut ranks);
        }
        machines.iter_mut().zip(members).for_each(|(it, member)| it.block.member = Some(member));
    }
    let steps = |machines: &[Machine<'_>]| machines.iter().map(|it| it.block.steps).sum::<u64>();
    loop {
        let before = steps(machines);
        ranks.iter().try_for_each(|&rank| machines[rank].run_warps().map_err(|it| (rank, it)))?;
        if ranks.len() == 1 {
            break;
        }
        // Waits time out only when no block can run.
        if steps(machines) == before {
            let woken = machines.iter_mut().map(|it| usize::from(it.block.barriers.time_out()));
            if woken.sum::<usize>() == 0 {
                break;
            }
        }
    }
    // A warp that sleeps for good is the cause of whatever else is left undone, in any block.
    for (rank, Machine { block, .. }) in machines.iter().enumerate() {
        block.barriers.check_awake(&block.mbarriers).map_err(|stop| (rank, stop))?;
    }
    (machines.iter().enumerate())
        .try_for_each(|(rank, machine)| machine.check_finished().map_err(|stop| (rank, stop)))
}

impl<'a> Machine<'a> {
    fn new(program: &'a Program, launch: &'a Launch<'a>, memory: Memory<'a>) -> Self {
        let threads = launch.threads.iter().product::<u32>() as usize;
        let warp = |index: usize| Warp {
            index,
            registers: Registers::new(&program.register_names),
            paths: Paths::default(),
            present: low_bits((threads - 32 * index) as u32) as u32,
            live: 0,
            laps: 0,
        };
        let block = Block {
            program,
            launch,
            threads,
            member: None,
            memory,
            shadow: Shadow::default(),
            order: Order::default(),
            barriers: Barriers::default(),
            mbarriers: Mbarriers::default(),
            pool: Pool::default(),
            bulk_stores: BulkStores::default(),
            copies: Vec::new(),
            products: Products::default(),
            steps: 0,
        };
        Self {
            block,
            warps: (0..threads.div_ceil(32)).map(warp).collect(),
            random: Rng::with_seed(launch.schedule.seed),
            next_watch: 0,
            states: FxHashSet::default(),
            ran: 0,
        }
    }

    fn start_block(&mut self, entry: &Entry, position: [u32; 3]) {
        let (block, count) = (&mut self.block, self.warps.len());
        block.memory.start_block(block.threads);
        block.memory.changed = true;
        block.shadow.clear();
        block.order.reset(count);
        block.barriers = Barriers::new(count);
        block.copies = (0..count).map(|_| Copies::default()).collect();
        block.mbarriers = Mbarriers::default();
        block.pool = Pool::new(entry, count);
        block.bulk_stores = BulkStores::new(count);
        block.products = Products::new(count);
        for warp in &mut self.warps {
            warp.live = warp.present;
            warp.paths.add(entry.start, warp.live, Status::Ready);
            warp.registers.reset(&block.program.fixed);
            let changes =
                |fixed| block.steps == 0 || matches!(fixed, Fixed::Block(_) | Fixed::Cluster(_));
            for &(reg, fixed) in block.program.fixed.iter().filter(|&&(_, fixed)| changes(fixed)) {
                let first = 32 * warp.index;
                warp.registers
                    .preset(reg, |lane| block.fixed(fixed, entry, position, first + lane));
            }
        }
    }

    /// Goes on until no warp of the block can.
    fn run_warps(&mut self) -> Result<()> {
        self.block.catch_up()?;
        let mut next = 0;
        while let ready @ 1.. = self.next_ready()? {
            let (first, turn) = match self.block.launch.schedule.seed {
                0 => (next, TURN),
                _ => (self.random.usize(..self.warps.len()), TURN >> self.random.u32(..8)),
            };
            let index = (first + ready.rotate_right(first as u32).trailing_zeros() as usize) % 32;
            self.watch(index)?;
            step::run(&mut self.block, &mut self.warps[index], turn)?;
            self.ran |= 1 << index;
            next = index + 1;
        }
        Ok(())
    }

    fn check_finished(&self) -> Result<()> {
        let block = &self.block;
        block.check_cluster_finished()?;
        block.barriers.check_finished()?;
        block.check_visits_ended()?;
        block.products.check_finished()?;
        block.pool.check_finished()?;
        block.bulk_stores.check_finished()?;
        block.check_copies_landed()
    }

    /// The warps that can run. While there are none, late copies complete and waits time out.
    fn next_ready(&mut self) -> Result<u32> {
        while self.block.barriers.ready() == 0 {
            match self.block.mbarriers.in_flight() {
                // Another block may yet send what they wait for.
                0 if self.block.member.is_none() && self.block.barriers.time_out() => {}
                0 => break,
                _ if self.block.launch.schedule.seed == 0 => self.block.land(0)?,
                count => {
                    let index = self.random.usize(..count);
                    self.block.land(index)?;
                }
            }
        }
        Ok(self.block.barriers.ready())
    }

    /// Stops a launch that is cancelled, over its limit or going round in circles.
    fn watch(&mut self, next_warp: usize) -> Result<()> {
        let Block { launch, steps, .. } = self.block;
        let due = steps >= self.next_watch;
        if due {
            self.next_watch = steps + WATCH_INTERVAL;
        }
        let stop = if steps > launch.step_limit {
            let message = format!("the launch ran past {} instructions", launch.step_limit);
            Stop::new(FaultKind::StepLimit, message)
        } else if due && launch.cancelled.is_some_and(|cancelled| cancelled()) {
            Stop::new(FaultKind::Cancelled, "the launch was cancelled")
        } else if due && self.is_spinning() {
            let message = "deadlock: the block loops without changing anything (blocks run one \
                           after another, so it cannot wait for a later one)";
            self.block.barriers.list_waiting(Stop::new(FaultKind::Deadlock, message))
        } else {
            // Warps that spin on memory must not keep the others from ever being served.
            while due && self.block.mbarriers.in_flight() > 0 {
                self.block.land(0)?;
            }
            if due {
                self.block.barriers.wake();
            }
            return Ok(());
        };
        let path = self.warps[next_warp].paths.all()[0];
        Err(stop.at(path.pc, next_warp, path.lanes))
    }

    /// Whether the block has been in exactly this state before.
    fn is_spinning(&mut self) -> bool {
        if std::mem::take(&mut self.block.memory.changed) {
            self.states.clear();
            return false;
        }
        // A warp that the schedule has passed over may be the one that the others wait for.
        if self.block.barriers.ready() & !self.ran != 0 {
            return false;
        }
        self.ran = 0;
        let mut hasher = FxHasher::default();
        self.block.memory.local_bits().hash(&mut hasher);
        for warp in &self.warps {
            warp.paths.hash(&mut hasher);
            warp.registers.hash_values(&mut hasher);
        }
        !self.states.insert(hasher.finish())
    }
}

impl Block<'_> {
    #[inline]
    fn fixed(&self, fixed: Fixed, entry: &Entry, position: [u32; 3], thread: usize) -> u64 {
        let Launch { threads, grid, shared_bytes, .. } = *self.launch;
        let (thread, lane) = (thread as u32, thread % 32);
        let cluster = [entry.cluster_blocks, 1, 1];
        u64::from(match fixed {
            Fixed::Constant(value) => return value,
            Fixed::Thread(axis) => thread / threads[..axis].iter().product::<u32>() % threads[axis],
            Fixed::Threads(axis) => threads[axis],
            Fixed::Block(axis) => position[axis],
            Fixed::Blocks(axis) => grid[axis],
            Fixed::Cluster(axis) => position[axis] / cluster[axis],
            Fixed::Clusters(axis) => grid[axis] / cluster[axis],
            Fixed::Rank => position[0] % cluster[0],
            Fixed::Lane => lane as u32,
            Fixed::Warp => thread / 32,
            Fixed::Multiprocessor => 0,
            Fixed::LaneMask(sides) => ones(u32::MAX)
                .filter(|other| sides[(other.cmp(&lane) as isize + 1) as usize])
                .fold(0, |mask, other| mask | 1 << other),
            Fixed::DynamicSharedStart => self.program.dynamic_shared_start,
            Fixed::DynamicSharedBytes => shared_bytes,
        })
    }
}
