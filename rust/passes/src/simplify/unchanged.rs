//! Bypasses the carried values that no iteration changes, and the results that both arms agree on.

use rustc_hash::FxHashMap;
use tilecall_ir::{Kernel, Value};

use super::rewrite::{Slot, inside_out, slots};

pub(super) fn run(mut kernel: Kernel) -> Kernel {
    let mut roots = Roots::default();
    inside_out(&kernel, Kernel::BODY, &mut |inst| {
        for slot in slots(&kernel, inst) {
            roots.see_through(&slot);
        }
    });
    kernel.replace_uses(Kernel::BODY, |value| roots.of(value));
    kernel
}

/// A forest in which each value points at one that it was derived from.
#[derive(Default)]
pub(super) struct Roots(FxHashMap<Value, Value>);

impl Roots {
    pub fn of(&self, mut value: Value) -> Value {
        while let Some(&parent) = self.0.get(&value) {
            value = parent;
        }
        value
    }

    pub fn derive(&mut self, value: Value, from: Value) {
        self.0.insert(value, self.of(from));
    }

    /// Derives a slot's values from what enters it, if every path through it keeps that root.
    pub fn see_through(&mut self, slot: &Slot) {
        let entering = slot.initial.unwrap_or(slot.yields[0]);
        let keeps = |root: Value| root == self.of(entering) || slot.params.last() == Some(&root);
        if slot.yields.iter().all(|&value| keeps(self.of(value))) {
            for &value in slot.params.iter().chain([&slot.result]) {
                self.derive(value, entering);
            }
        }
    }
}
