//! Loops, branches and calls that happen when the kernel runs.

use super::trace::{self, Var};
use super::types::sealed::Written;
use super::{Const, Integer, Item, Operand, Tile};
use crate::{Kernel, Value};

mod sealed {
    use super::Var;

    pub trait Flat: Sized {
        const COUNT: usize;

        fn vars(&self) -> Vec<Var>;

        /// Takes an expression for each tile. With a subject, their types are checked.
        fn take(from: &mut dyn Iterator<Item = String>, subject: Option<&str>) -> Self;
    }

    pub trait Traced<A> {
        /// Writes the parameters and the body of a function.
        fn trace(self);
    }
}

use sealed::{Flat, Traced};

/// A tile, or a tuple of up to six of these. `()` is none.
pub trait Tiles: Flat {}

/// A closure that takes up to four [`Tiles`], and returns some.
pub trait Closure<A>: Traced<A> {}

/// What [`call`] can pass: a [`Tile`], a [`Const`] or a [`Value`].
pub trait Argument: Written {}

/// A loop over `start`, `start + step` and so on, up to `end`. `body` takes the index and the
/// state, and gives the next state, whose tiles must keep their shapes.
///
/// ```
/// use tilecall::build::{Tile, fold};
///
/// let fibonacci = tilecall::Kernel::build("fibonacci", |parameters| {
///     let (out, n) = (parameters.pointer::<i32>("out"), parameters.scalar::<i32>("n"));
///     let (last, _) = fold(0, n, 1, (Tile::from(0), Tile::from(1)), |_, (a, b)| (b, a + b));
///     out.store(last);
/// })?;
/// # Ok::<(), tilecall::Error>(())
/// ```
#[track_caller]
pub fn fold<I: Integer, S: Tiles>(
    start: impl Operand<I>,
    end: impl Operand<I>,
    step: impl Operand<I>,
    initial: S,
    body: impl FnOnce(Tile<I>, S) -> S,
) -> S {
    let state = variables::<S>();
    set(&state, &initial);
    let bounds = [start.typed_text(), end.typed_text(), step.typed_text()].join(", ");
    trace::block(
        1,
        |index| format!("for {} in tl.range({bounds}):", index[0]),
        |index| {
            let index = Tile::new(format!("{}.to({})", index[0], I::type_text()));
            set(&state, &body(index, copied(&state)));
        },
    );
    copied(&state)
}

/// Runs one of two closures' steps, by a scalar condition. Their results must have equal shapes.
#[track_caller]
pub fn branch<S: Tiles>(
    condition: Tile<bool>,
    yes: impl FnOnce() -> S,
    no: impl FnOnce() -> S,
) -> S {
    let results = variables::<S>();
    trace::block(0, |_| format!("if {}:", condition.var), |_| set(&results, &yes()));
    trace::block(0, |_| "else:".into(), |_| set(&results, &no()));
    copied(&results)
}

/// Runs a closure's steps only if a scalar condition holds.
#[track_caller]
pub fn when(condition: Tile<bool>, body: impl FnOnce()) {
    trace::block(0, |_| format!("if {}:", condition.var), |_| body());
}

/// Calls another kernel function, which may use all of the language. The types of its results are
/// checked when a call is resolved.
///
/// ```
/// use tilecall::build::{Tile, arange, call};
/// use tilecall::{Kernel, Source};
///
/// let text = "import triton\n@triton.jit\ndef noise(seed, at): return triton.language.rand(seed, at)";
/// let noise = Source::parse("noise.py", text)?.kernel("noise")?;
/// let fill = Kernel::build("fill", |parameters| {
///     let (out, at) = (parameters.pointer::<f32>("out"), arange(64));
///     let values: Tile<f32> = call(&noise, &[&parameters.scalar::<i32>("seed"), &at]);
///     (out + at).store(values);
/// })?;
/// # Ok::<(), tilecall::Error>(())
/// ```
#[track_caller]
pub fn call<R: Tiles>(function: &Kernel, arguments: &[&dyn Argument]) -> R {
    let arguments: Vec<String> = arguments.iter().map(|argument| argument.text()).collect();
    let result =
        trace::assign(format!("{}({})", Value::from(function).text(), arguments.join(", ")));
    let subject = format!("a result of `{}`", function.name());
    R::take(&mut items::<R>(result.to_string()), Some(&subject))
}

/// The expressions for the tiles in `whole`, which is a tuple unless there is one.
#[track_caller]
fn items<S: Tiles>(whole: String) -> impl Iterator<Item = String> {
    let count = S::COUNT;
    if count > 1 {
        let message = format!("f\"{count} tiles are wanted, and there are {{len({whole})}}\"");
        trace::statement(format!("tl.static_assert(len({whole}) == {count}, {message})"));
    }
    (0..count).map(move |at| if count == 1 { whole.clone() } else { format!("{whole}[{at}]") })
}

fn variables<S: Tiles>() -> Vec<Var> {
    (0..S::COUNT).map(|_| trace::variable()).collect()
}

fn joined(vars: &[Var]) -> String {
    Vec::from_iter(vars.iter().map(Var::to_string)).join(", ")
}

#[track_caller]
fn set(vars: &[Var], values: &impl Tiles) {
    if !vars.is_empty() {
        trace::statement(format!("{} = {}", joined(vars), joined(&values.vars())));
    }
}

/// A tile never changes, and these variables may.
#[track_caller]
fn copied<S: Tiles>(vars: &[Var]) -> S {
    S::take(&mut vars.iter().map(Var::to_string), None)
}

impl<T: Item> Tiles for Tile<T> {}

impl<T: Item> Flat for Tile<T> {
    const COUNT: usize = 1;

    fn vars(&self) -> Vec<Var> {
        vec![self.var]
    }

    #[track_caller]
    fn take(from: &mut dyn Iterator<Item = String>, subject: Option<&str>) -> Self {
        let expression = from.next().expect("there is one for each tile");
        match subject {
            Some(subject) => Self::checked(&expression, subject),
            None => Self::new(expression),
        }
    }
}

macro_rules! tuples {
    ($(($($item:ident $position:tt),*))*) => {$(
        impl<$($item: Tiles),*> Tiles for ($($item,)*) {}

        #[allow(unused_variables, clippy::unused_unit)]
        impl<$($item: Tiles),*> Flat for ($($item,)*) {
            const COUNT: usize = 0 $(+ $item::COUNT)*;

            fn vars(&self) -> Vec<Var> {
                let parts: &[Vec<Var>] = &[$(self.$position.vars()),*];
                parts.concat()
            }

            #[track_caller]
            fn take(from: &mut dyn Iterator<Item = String>, subject: Option<&str>) -> Self {
                ($($item::take(from, subject),)*)
            }
        }
    )*};
}

tuples! {
    () (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

macro_rules! closures {
    ($(($($item:ident $name:literal),*))*) => {$(
        impl<F: FnOnce($($item),*) -> R, R: Tiles, $($item: Tiles),*> Closure<($($item,)*)> for F {}

        impl<F: FnOnce($($item),*) -> R, R: Tiles, $($item: Tiles),*> Traced<($($item,)*)> for F {
            fn trace(self) {
                let result = self($({
                    trace::parameter($name, "");
                    $item::take(&mut items::<$item>($name.into()), Some("a closure's argument"))
                }),*);
                trace::statement(format!("return {}", joined(&result.vars())));
            }
        }
    )*};
}

closures! { () (A "a") (A "a", B "b") (A "a", B "b", C "c") (A "a", B "b", C "c", D "d") }

impl<T: Item> Argument for Tile<T> {}
impl Argument for Const {}
impl Argument for Value {}

impl Written for Value {
    fn text(&self) -> String {
        trace::constant(self.constant.clone())
    }
}
