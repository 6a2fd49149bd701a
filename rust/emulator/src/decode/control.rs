//! Branches, calls, barriers, and instructions that work across a warp.

use super::{Decoder, binary, unary};
use crate::parse::{Operand, Result, Slot, Symbol};
use crate::program::{Barrier, Fixed, Guard, Op, Reduction, Shuffle, ShuffleMode, Spread};
use crate::types::{Int, Type};

impl<'a> Decoder<'_, 'a> {
    fn name_operand(&mut self) -> Result<&'a str> {
        match self.operand()? {
            Operand::Name(name) => Ok(name),
            _ => Err("expected a name".into()),
        }
    }

    pub(super) fn jump(&mut self) -> Result<()> {
        self.take("uni");
        let op = match self.name {
            "bra" => {
                let name = self.name_operand()?;
                Op::Branch(self.builder.use_label(name))
            }
            "brx" => {
                self.require_all(&["idx"])?;
                let (index, name) = (self.source(Type::B32)?, self.name_operand()?);
                let Some(Symbol::BranchTargets(labels)) = self.builder.lookup(name) else {
                    return Err(format!("`{name}` is not a list of branch targets"));
                };
                Op::BranchIndexed { index, labels }
            }
            "ret" if !self.builder.in_entry => {
                Op::Return { link: self.builder.functions[self.builder.current].link }
            }
            "trap" => Op::Trap,
            _ => Op::Exit,
        };
        self.emit(op);
        Ok(())
    }

    /// `(a, b)`, a list of `.param` variables, if one is next.
    fn call_params(&mut self) -> Result<Vec<Slot>> {
        let Some(Operand::List(names)) = self.peek().cloned() else { return Ok(Vec::new()) };
        self.operands.next();
        let slot = |operand: Operand<'a>| match operand {
            Operand::Name(name) if let Some(Symbol::Param(slot)) = self.builder.lookup(name) => {
                Ok(slot)
            }
            _ => Err("the emulator passes only `.param` variables".into()),
        };
        names.into_iter().map(slot).collect()
    }

    pub(super) fn call(&mut self) -> Result<()> {
        self.take("uni");
        let (results, name) = (self.call_params()?, self.name_operand()?);
        let arguments = self.call_params()?;
        let builder = &mut *self.builder;
        let index = builder.functions.iter().position(|function| function.name == name);
        let index = index.ok_or_else(|| format!("`{name}` is not a declared function"))?;
        let callee = &builder.functions[index];
        let sizes = |slots: &[Slot]| slots.iter().map(|slot| slot.bytes).collect::<Vec<_>>();
        if sizes(&arguments) != sizes(&callee.params) || sizes(&results) != sizes(&callee.results) {
            return Err(format!("the call does not match the declaration of `{name}`"));
        }
        let offsets: Vec<u32> = arguments.iter().map(|slot| slot.offset).collect();
        let system_call = match (name, &offsets[..]) {
            ("vprintf", &[format, arguments]) => {
                let result = results.first().map(|slot| slot.offset);
                Some(Op::Print { format, arguments, result })
            }
            ("__assertfail", &[message, file, line, function, _]) => {
                Some(Op::AssertFail { message, file, line, function })
            }
            _ => None,
        };
        if let Some(op) = system_call {
            self.emit(op);
            return Ok(());
        }

        let pass = |(from, to): (&Slot, &Slot)| Op::Pass {
            from: from.offset,
            to: to.offset,
            bytes: to.bytes,
        };
        let mut before: Vec<Op> = arguments.iter().zip(&callee.params).map(pass).collect();
        let after: Vec<Op> = callee.results.iter().zip(&results).map(pass).collect();
        let (start, link) = (callee.start, callee.link);
        builder.functions[builder.current].calls.push((index, builder.line));
        let (back, end) = (builder.new_label(), builder.new_label());
        if let Some(guard) = self.guard {
            builder.emit(Some(Guard { negated: !guard.negated, ..guard }), Op::Branch(end));
        }
        let src = builder.fixed(Fixed::Constant(back.0.into()));
        before.extend([Op::Move { dst: link, src }, Op::Branch(start)]);
        for (ops, label) in [(before, back), (after, end)] {
            ops.into_iter().for_each(|op| builder.emit(None, op));
            builder.place(label);
        }
        Ok(())
    }

    pub(super) fn barrier(&mut self) -> Result<()> {
        if self.name == "bar" && self.take("warp") {
            self.require_all(&["sync"])?;
            let members = self.source(Type::B32)?;
            self.emit(Op::WarpSync { members });
            return Ok(());
        }
        self.take("cta");
        let waits = self.require_any(&["sync", "arrive"])? == "sync";
        let aligned = self.name == "bar" || self.take("aligned");
        let id = self.source(Type::B32)?;
        let counted = !waits || self.peek().is_some();
        let threads = counted.then(|| self.source(Type::B32)).transpose()?;
        self.emit(Op::Barrier(Barrier { id, threads, waits, aligned }));
        Ok(())
    }

    pub(super) fn shuffle(&mut self) -> Result<()> {
        self.require_all(&["sync", "b32"])?;
        let mode = match self.require_any(&["up", "down", "bfly", "idx"])? {
            "up" => ShuffleMode::Up,
            "down" => ShuffleMode::Down,
            "bfly" => ShuffleMode::Butterfly,
            _ => ShuffleMode::Index,
        };
        let (dst, in_range) = self.destination_pair()?;
        let mut source = || self.source(Type::B32);
        let (src, lane, clamp, members) = (source()?, source()?, source()?, source()?);
        self.emit(Op::Shuffle(Shuffle { mode, dst, in_range, src, lane, clamp, members }));
        Ok(())
    }

    pub(super) fn across_lanes(&mut self) -> Result<()> {
        if self.name == "activemask" {
            self.require_all(&["b32"])?;
            let dst = self.destination()?;
            self.emit(Op::ActiveMask { dst });
            return Ok(());
        }
        self.require_all(&["sync"])?;
        let name = self.name;
        let (reduction, ty) = match name {
            "elect" => return self.elect(),
            "vote" => {
                let mode = self.require_any(&["all", "any", "uni", "ballot"])?;
                self.require_all(&[if mode == "ballot" { "b32" } else { "pred" }])?;
                let reduction = match mode {
                    "all" => Reduction::And,
                    "any" => Reduction::Or,
                    "uni" => Reduction::Uniform,
                    _ => Reduction::Ballot,
                };
                (reduction, Type::Pred)
            }
            _ if self.take("b32") => match self.require_any(&["and", "or", "xor"])? {
                "and" => (Reduction::And, Type::B32),
                "or" => (Reduction::Or, Type::B32),
                _ => (Reduction::Xor, Type::B32),
            },
            _ => {
                let int = Int::new(32, self.require_any(&["u32", "s32"])? == "s32");
                match self.require_any(&["add", "min", "max"])? {
                    "add" => (Reduction::Add, Type::B32),
                    "min" => (Reduction::Min(int), Type::B32),
                    _ => (Reduction::Max(int), Type::B32),
                }
            }
        };
        let (dst, mut src) = (self.destination()?, self.source(ty)?);
        if ty == Type::Pred {
            src = self.derive(&[src], Spread::Bitwise, unary(|p| p & 1));
        }
        let members = self.source(Type::B32)?;
        self.emit(Op::Reduce { dst, src, members, reduction });
        Ok(())
    }

    fn elect(&mut self) -> Result<()> {
        self.needs(true, 90)?;
        let (dst, Some(elected)) = self.destination_pair()? else {
            return Err("expected `d|p`".into());
        };
        let (members, lane) = (self.source(Type::B32)?, self.builder.fixed(Fixed::Lane));
        self.emit(Op::Reduce { dst, src: lane, members, reduction: Reduction::Leader });
        self.emit_compute(elected, &[dst, lane], Spread::Whole(32), binary(|a, b| (a == b).into()));
        Ok(())
    }
}
