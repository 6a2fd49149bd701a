//! The program under construction, and what its names stand for.

use rustc_hash::FxHashMap;

use super::Result;
use crate::program::{Barrier, Fixed, Guard, Instruction, Label, Op, Program, Reg};

/// A variable in local memory: `.local`, or a `.param` of a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot {
    pub offset: u32,
    pub bytes: u32,
}

#[derive(Clone)]
pub enum Symbol {
    Register {
        reg: Reg,
        bits: u32,
    },
    /// A variable, by its address in its own state space.
    Variable(Fixed),
    Param(Slot),
    BranchTargets(Box<[Label]>),
}

pub struct DeviceFunction<'a> {
    pub name: &'a str,
    pub results: Vec<Slot>,
    pub params: Vec<Slot>,
    pub start: Label,
    pub link: Reg,
    pub defined: bool,
    /// The functions that it calls, each with the line of the call.
    pub calls: Vec<(usize, u32)>,
}

#[derive(Default)]
struct Scope<'a> {
    symbols: FxHashMap<&'a str, Symbol>,
    /// `%r<9>` as its prefix, count and width. A member gets a register when first named.
    families: Vec<(&'a str, u32, u32)>,
    labels: FxHashMap<&'a str, u32>,
    /// Uses of labels that are not yet resolved, each with its line.
    wanted: Vec<(&'a str, Label, u32)>,
    local_top: u32,
}

#[derive(Default)]
pub struct Builder<'a> {
    pub program: Program,
    /// Whether the target has the `a` suffix.
    pub arch_specific: bool,
    pub functions: Vec<DeviceFunction<'a>>,
    /// The function being built, whose index is this.
    pub current: usize,
    pub in_entry: bool,
    pub line: u32,
    module: Scope<'a>,
    scopes: Vec<Scope<'a>>,
    fixed: FxHashMap<Fixed, Reg>,
    carry: Option<Reg>,
    local_top: u32,
}

impl<'a> Builder<'a> {
    pub fn emit(&mut self, guard: Option<Guard>, op: Op) {
        self.program.has_roles |= matches!(
            op,
            Op::Mbarrier(..)
                | Op::SetRegisters { .. }
                | Op::ClusterArrive { aligned: false, .. }
                | Op::Barrier(Barrier { threads: Some(_), .. })
        );
        self.program.signals_peers |= match &op {
            Op::CopyTensor(copy) => copy.multicast.is_some(),
            op => matches!(op, Op::ArriveInCluster { .. }),
        };
        self.program.code.push(Instruction { op, guard, line: self.line });
    }

    pub fn here(&self) -> u32 {
        self.program.code.len() as u32
    }

    pub fn new_register(&mut self, name: &str) -> Reg {
        self.program.register_names.push(name.into());
        Reg(self.program.register_names.len() as u32 - 1)
    }

    pub fn fixed(&mut self, fixed: Fixed) -> Reg {
        if let Some(&reg) = self.fixed.get(&fixed) {
            return reg;
        }
        let reg = self.new_register("a constant");
        self.fixed.insert(fixed, reg);
        self.program.fixed.push((reg, fixed));
        reg
    }

    pub fn carry(&mut self) -> Reg {
        let carry = self.carry.unwrap_or_else(|| self.new_register("the carry flag"));
        *self.carry.insert(carry)
    }

    /// Takes local memory until the innermost scope closes.
    pub fn new_slot(&mut self, bytes: u32, align: u32) -> Result<Slot> {
        let offset = self.local_top.next_multiple_of(align);
        self.local_top = offset + bytes;
        if self.local_top > 512 << 10 {
            return Err("a thread has at most 512 KiB of local memory".into());
        }
        self.program.local_bytes = self.program.local_bytes.max(self.local_top);
        Ok(Slot { offset, bytes })
    }

    pub fn new_label(&mut self) -> Label {
        self.program.labels.push(0);
        Label(self.program.labels.len() as u32 - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.program.labels[label.0 as usize] = self.here();
    }

    pub fn use_label(&mut self, name: &'a str) -> Label {
        let (label, line) = (self.new_label(), self.line);
        self.innermost().wanted.push((name, label, line));
        label
    }

    pub fn define_label(&mut self, name: &'a str) -> Result<()> {
        let here = self.here();
        match self.innermost().labels.insert(name, here) {
            None => Ok(()),
            Some(_) => Err(format!("the label `{name}` is defined twice")),
        }
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().unwrap_or(&mut self.module)
    }

    pub fn in_function(&self) -> bool {
        !self.scopes.is_empty()
    }

    pub fn open_scope(&mut self) {
        self.scopes.push(Scope { local_top: self.local_top, ..Scope::default() });
    }

    pub fn close_scope(&mut self) -> Result<()> {
        let scope = self.scopes.pop().unwrap_or_default();
        // A function's memory stays its own while it calls others.
        self.local_top =
            if self.in_function() { scope.local_top } else { self.program.local_bytes };
        for (name, label, line) in scope.wanted {
            if let Some(&position) = scope.labels.get(name) {
                self.program.labels[label.0 as usize] = position;
            } else if let Some(outer) = self.scopes.last_mut() {
                outer.wanted.push((name, label, line));
            } else {
                self.line = line;
                return Err(format!("the label `{name}` is not defined"));
            }
        }
        Ok(())
    }

    pub fn declare(&mut self, name: &'a str, symbol: Symbol) -> Result<()> {
        match self.innermost().symbols.insert(name, symbol) {
            None => Ok(()),
            Some(_) => Err(format!("`{name}` is declared twice")),
        }
    }

    pub fn declare_family(&mut self, prefix: &'a str, count: u32, bits: u32) {
        self.innermost().families.push((prefix, count, bits));
    }

    pub fn lookup(&mut self, name: &'a str) -> Option<Symbol> {
        for depth in (0..self.scopes.len()).rev() {
            let scope = &self.scopes[depth];
            if let Some(symbol) = scope.symbols.get(name) {
                return Some(symbol.clone());
            }
            let family = scope.families.iter().find(|(prefix, count, _)| {
                let index = name.strip_prefix(prefix).and_then(|index| index.parse::<u32>().ok());
                index.is_some_and(|index| index < *count)
            });
            if let Some(&(_, _, bits)) = family {
                let symbol = Symbol::Register { reg: self.new_register(name), bits };
                self.scopes[depth].symbols.insert(name, symbol.clone());
                return Some(symbol);
            }
        }
        self.module.symbols.get(name).cloned()
    }

    /// Refuses a call of a function that has no body, or that leads back to its caller.
    pub fn check_calls(&mut self) -> Result<()> {
        for (caller, function) in self.functions.iter().enumerate() {
            let mut reached = vec![false; self.functions.len()];
            let mut calls = function.calls.clone();
            while let Some((index, line)) = calls.pop() {
                let callee = &self.functions[index];
                if index == caller || !callee.defined {
                    self.line = line;
                    let why = if callee.defined { "is recursive" } else { "has no body" };
                    return Err(format!("the function `{}` {why}", callee.name));
                }
                if !std::mem::replace(&mut reached[index], true) {
                    calls.extend(&callee.calls);
                }
            }
        }
        Ok(())
    }
}
