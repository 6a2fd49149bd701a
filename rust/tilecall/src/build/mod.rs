//! Kernels written in Rust, for frameworks that generate them.
//!
//! [`Kernel::build`](crate::Kernel::build) runs a closure once, and each operation on a [`Tile`]
//! meanwhile adds a step to the kernel. Rust's own `if`, `for` and functions therefore work at build
//! time, while [`fold`], [`branch`] and [`when`] are the kernel's.
//!
//! Rust checks the dtypes: nothing converts but [`Tile::cast`]. Shapes broadcast as in Triton, may
//! depend on a configuration, and are checked when a call is resolved.
//!
//! ```
//! use tilecall::build::{arange, program_id};
//! use tilecall::{Call, Kernel, Shape};
//!
//! let softmax = Kernel::build("softmax", |parameters| {
//!     let (x, n) = (parameters.pointer::<f32>("x"), parameters.scalar::<i32>("n"));
//!     let columns = arange(parameters.constant("WIDTH"));
//!     let (row, live) = (x + program_id(0) * n + columns, columns.lt(n));
//!     let values = row.load_if(live, f32::NEG_INFINITY);
//!     let weights = (values - values.reduce_max(0)).exp();
//!     row.store_if(live, weights / weights.sum(0));
//! })?;
//! let call = Call::new(&softmax)
//!     .in_place("x")
//!     .heuristic("n", |args| Ok(args.dims::<2>("x")?[1]))
//!     .heuristic("WIDTH", |args| Ok(args.size("n")?.next_power_of_two()))
//!     .grid(|args| Ok([args.dims::<2>("x")?[0]]));
//!
//! let mut x = [3.0_f32; 10];
//! call.resolve(&[Shape::of::<f32>([2, 5])])?.on_host().output(&mut x).run()?;
//! assert!(x.iter().all(|weight| (weight - 0.2).abs() < 1e-6));
//! # Ok::<(), tilecall::Error>(())
//! ```
//!
//! The builder writes the kernel language, which a kernel's `Display` shows, so its operations mean
//! what Triton's do. For those that it lacks, [`call`] a function from a [`Source`](crate::Source).

mod control;
mod math;
mod memory;
mod operators;
mod shape;
mod trace;
mod types;

use std::marker::PhantomData;

pub use control::{Argument, Closure, Tiles, branch, call, fold, when};
pub use shape::{arange, full, num_programs, program_id};
use tilecall_frontend::Function;
use trace::Var;
pub use types::{Bits, Const, Float, Integer, Item, Offset, Operand, Ptr, Scalar};

use crate::{Error, Result};

/// A scalar or a tile of `T`s, in the kernel that is being built. It is only a handle.
///
/// It has Rust's operators, with a number or a tile on either side. Integers wrap, and dividing one
/// by zero gives some value.
pub struct Tile<T> {
    var: Var,
    /// Not `Send`: a tile means something only on the thread that is building.
    item: PhantomData<*const T>,
}

/// Declares the parameters of the kernel that is being built, in order.
pub struct Parameters(PhantomData<*const ()>);

impl Parameters {
    /// An array, as a pointer to its first element.
    #[track_caller]
    pub fn pointer<T: Scalar>(&mut self, name: &str) -> Tile<Ptr<T>> {
        trace::parameter(name, "");
        Tile::checked(name, &format!("`{name}`"))
    }

    /// A number that is passed at run time.
    #[track_caller]
    pub fn scalar<T: Scalar>(&mut self, name: &str) -> Tile<T> {
        trace::parameter(name, &format!(": {}", T::type_text()));
        Tile::checked(name, &format!("`{name}`"))
    }

    /// An integer that is known when compiling, such as a block's length.
    #[track_caller]
    pub fn constant(&mut self, name: &str) -> Const {
        trace::parameter(name, ": tl.constexpr");
        Const::named(name)
    }
}

impl<T> Tile<T> {
    fn of(var: Var) -> Self {
        Self { var, item: PhantomData }
    }

    #[track_caller]
    fn new(expression: impl std::fmt::Display) -> Self {
        Self::of(trace::assign(expression))
    }
}

impl<T: Item> Tile<T> {
    /// A value from outside the builder, whose type Rust has to take on trust.
    #[track_caller]
    fn checked(expression: &str, subject: &str) -> Self {
        let (Self { var, .. }, ty) = (Self::new(expression), T::type_text());
        let message = format!("f\"{subject} must be {{{ty}}}, and is {{{var}.dtype}}\"");
        trace::statement(format_args!("tl.static_assert({var}.dtype == {ty}, {message})"));
        Self::of(var)
    }
}

impl<T> Clone for Tile<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Tile<T> {}

impl<T: Item> std::fmt::Debug for Tile<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "Tile<{}>", T::type_text())
    }
}

pub(crate) fn trace_kernel(name: &str, body: impl FnOnce(&mut Parameters)) -> Result<Function> {
    if !trace::is_identifier(name) {
        return Err(Error::invalid(format!("a kernel's name must be an identifier, not `{name}`")));
    }
    trace::function(name, || body(&mut Parameters(PhantomData)))
}

pub(crate) fn trace_closure<A>(closure: impl Closure<A>) -> Result<Function> {
    trace::function("closure", || closure.trace())
}
