//! Rewrites a kernel into the form that the back ends plan on.

use tilecall_ir::{Kernel, LaunchFacts};

/// An equivalent kernel, with the same parameters, for launches that satisfy `facts`.
pub fn simplify(kernel: &Kernel, _facts: &LaunchFacts) -> Kernel {
    kernel.clone()
}
