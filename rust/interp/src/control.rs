//! Blocks, loops and branches.
//!
//! A program that waits is suspended: each level notes where it stands as it returns, and takes
//! that note back when the program is resumed.

use tilecall_ir::{Block, Inst, InstData, Op, Value};

use crate::RunError;
use crate::machine::Machine;

/// A wait that keeps changing something lets other programs run after this many iterations.
const ITERATIONS_PER_TURN: u32 = 256;
/// Any large odd number.
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Done,
    Suspended,
}

/// Where one level stands.
pub enum Resumption {
    /// At the instruction with this position.
    Block(usize),
    /// In the arm with this position.
    If(usize),
    /// In the iteration with this index.
    For(i128),
    While(Inst, Round),
}

pub struct Round {
    stage: Stage,
    /// The program's signature when this iteration began.
    start: u64,
    /// What the iteration before added to it.
    previous: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Start,
    Test,
    Body,
}

type Outcome = Result<Flow, RunError>;

impl Machine<'_, '_> {
    pub fn run_block(&mut self, block: Block) -> Outcome {
        let kernel = self.kernel;
        let first = match self.path.pop() {
            Some(Resumption::Block(position)) => position,
            _ => {
                self.observe(&kernel[block].params);
                0
            }
        };
        for (position, &inst) in kernel[block].insts.iter().enumerate().skip(first) {
            let plan = &mut self.plans[inst.index()];
            if !plan.is_computed {
                let steers = plan.steers;
                plan.is_computed = plan.invariant;
                self.work += plan.work;
                if self.run_inst(inst)? == Flow::Suspended {
                    return self.suspend(Resumption::Block(position));
                }
                if steers {
                    self.sign(kernel[inst].result());
                }
            }
            self.observe(&kernel[inst].results);
            if let Some(lifetimes) = &self.lifetimes {
                for value in &lifetimes.endings[inst.index()] {
                    self.registers[value.index()] = Default::default();
                }
            }
        }
        Ok(Flow::Done)
    }

    fn suspend(&mut self, place: Resumption) -> Outcome {
        self.path.push(place);
        Ok(Flow::Suspended)
    }

    fn run_inst(&mut self, id: Inst) -> Outcome {
        let inst = &self.kernel[id];
        match inst.op {
            Op::For { .. } => self.run_for(inst),
            Op::While => self.run_while(id),
            Op::If => self.run_if(inst),
            _ => self.run_plain(id).map(|()| Flow::Done),
        }
    }

    fn run_if(&mut self, inst: &InstData) -> Outcome {
        let arm = match self.path.pop() {
            Some(Resumption::If(arm)) => arm,
            _ => usize::from(self.scalar(inst.condition()) == 0),
        };
        if self.run_block(inst.blocks[arm])? == Flow::Suspended {
            return self.suspend(Resumption::If(arm));
        }
        self.assign(&inst.results, &self.kernel[inst.blocks[arm]].yields);
        Ok(Flow::Done)
    }

    /// The results hold the carried values between iterations, so a block may yield its own
    /// parameters in any order.
    fn run_for(&mut self, inst: &InstData) -> Outcome {
        let bounds @ [start, ..] = inst.bounds();
        let dtype = self.kernel.ty(start).element.storage();
        let [mut index, stop, step] = bounds.map(|bound| dtype.int_value(self.scalar(bound)));
        let body = &self.kernel[inst.blocks[0]];
        if let Some(Resumption::For(current)) = self.path.pop() {
            index = current;
        } else {
            self.assign(&inst.results, inst.inits());
            // The index inherits the marks of the start.
            self.assign(&body.params[..1], &[start]);
        }
        while (step > 0 && index < stop) || (step < 0 && index > stop) {
            if self.path.is_empty() {
                self.poll()?;
                let counter = &mut self.registers[body.params[0].index()];
                counter.data.set_scalar(dtype.bytes() as usize, index as u64);
                for (param, result) in body.params[1..].iter().zip(&inst.results) {
                    self.registers.swap(param.index(), result.index());
                }
            }
            if self.run_block(inst.blocks[0])? == Flow::Suspended {
                return self.suspend(Resumption::For(index));
            }
            self.assign(&inst.results, &body.yields);
            index += step;
        }
        Ok(Flow::Done)
    }

    fn run_while(&mut self, id: Inst) -> Outcome {
        let inst = &self.kernel[id];
        let is_wait = self.waits.is_wait(id);
        let (test, body) = (&self.kernel[inst.blocks[0]], &self.kernel[inst.blocks[1]]);
        let mut round = match self.path.pop() {
            Some(Resumption::While(_, round)) => round,
            _ => {
                self.assign(&inst.results, &inst.args);
                Round { stage: Stage::Start, start: self.signature, previous: None }
            }
        };
        let mut iterations = 0_u32;
        loop {
            if round.stage == Stage::Start {
                self.poll()?;
                self.assign(&test.params, &inst.results);
                for &param in &test.params {
                    if is_wait && self.waits.steers(param) {
                        self.sign(param);
                    }
                }
                round.stage = Stage::Test;
            }
            if round.stage == Stage::Test {
                self.waiting += 1;
                let flow = self.run_block(inst.blocks[0])?;
                self.waiting -= 1;
                if flow == Flow::Suspended {
                    break;
                }
                if self.scalar(test.yields[0]) == 0 {
                    self.has_advanced |= is_wait;
                    return Ok(Flow::Done);
                }
                self.assign(&body.params, &inst.results);
                round.stage = Stage::Body;
            }
            if self.run_block(inst.blocks[1])? == Flow::Suspended {
                break;
            }
            self.assign(&inst.results, &body.yields);
            let added = Some(self.signature.wrapping_sub(round.start));
            let is_stuck = added == round.previous;
            round = Round { stage: Stage::Start, start: self.signature, previous: added };
            if is_wait {
                iterations += 1;
                self.has_advanced |= !is_stuck;
                if is_stuck || iterations == ITERATIONS_PER_TURN {
                    break;
                }
            }
        }
        self.suspend(Resumption::While(id, round))
    }

    /// Adds a value to the signature of [`tilecall_passes::Waits`].
    fn sign(&mut self, value: Value) {
        let lanes = &self.registers[value.index()].data;
        for lane in 0..self.kernel.ty(value).size() {
            let place = ((value.index() as u64) << 32) + lane as u64;
            let mixed = (lanes.bits(lane) ^ place.wrapping_mul(MIXER)).wrapping_mul(MIXER);
            self.signature = self.signature.wrapping_add(mixed ^ (mixed >> 32));
        }
    }
}
