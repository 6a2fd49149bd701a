//! How a kernel is launched, for any shapes.

use std::fmt;
use std::sync::Arc;

use tilecall_frontend::Constant;

use crate::descriptor::Descriptor;
use crate::{Args, Config, Kernel, Padding, Resolved, Result, Shape, Value};

pub(crate) type Rule<T> = Arc<dyn Fn(&Args) -> Result<T> + Send + Sync>;
pub(crate) type Bucket = Arc<dyn Fn(usize) -> usize + Send + Sync>;

/// How a kernel is launched, for any shapes: its arrays, its other arguments and its grid.
///
/// Everything is named after the kernel's parameters. The items of a parameter that takes a tuple
/// of arrays are named `xs[0]`, `xs[1]` and so on. Mistakes are reported by [`Call::resolve`].
///
/// For each configuration, the closures run in the order that they were added. They see the inputs,
/// the values from [`set`](Call::set), the configuration, and what earlier closures gave. Then come
/// the kernel's own `heuristics`, and last the descriptors and the grid.
///
/// What a heuristic computes replaces a configuration's value. One of the kernel's own gives way to
/// a [`heuristic`](Call::heuristic) of the call's, and to a value from `set` unless it reads that.
///
/// ```
/// use tilecall::{Call, Config, Shape, Source};
///
/// let source = Source::parse("total.py", "
/// import triton, triton.language as tl
///
/// @triton.jit
/// def total(x, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
///     at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
///     tl.atomic_add(out, tl.sum(tl.load(x + at, None if EVEN else at < n)))
/// ")?;
/// let call = Call::new(&source.kernel("total")?)
///     .input("x")
///     .output("out", |args| Ok(Shape::new(args.shape("x")?.dtype(), [])))
///     .zeroed("out")
///     .heuristic("n", |args| Ok(args.shape("x")?.elements()))
///     .heuristic("EVEN", |args| Ok(args.size("n")? % args.size("BLOCK")? == 0))
///     .configs([128, 512].map(|block| Config::new().set("BLOCK", block)))
///     .grid(|args| Ok([args.blocks("n", "BLOCK")?]));
///
/// let mut out = [-1];
/// call.resolve(&[Shape::of::<i32>([640])])?.on_host().input(&[2; 640]).output(&mut out).run()?;
/// assert_eq!(out, [1280]);
/// # Ok::<(), tilecall::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Call {
    pub(crate) kernel: Kernel,
    pub(crate) name: String,
    pub(crate) inputs: Vec<String>,
    pub(crate) values: Config,
    pub(crate) steps: Vec<(String, Step)>,
    pub(crate) zeroed: Vec<String>,
    pub(crate) descriptors: Vec<Descriptor>,
    pub(crate) grid: Option<Rule<Vec<usize>>>,
    pub(crate) configs: Option<Vec<Config>>,
    pub(crate) key: Option<Vec<String>>,
    pub(crate) buckets: Vec<(String, Bucket)>,
    pub(crate) extras: Extras,
}

/// What only a call that comes from a [`Signature`](crate::Signature) has.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    /// The named lengths that are not parameters.
    pub lengths: Config,
    /// What Python code sees in place of each array.
    pub arrays: Vec<(String, Constant)>,
    pub unspecialized: Vec<String>,
    /// For the key's run-time integers and arrays that have no bucket of their own.
    pub bucket: Option<Bucket>,
    /// Which of the kernel's own heuristics run, if that is known already.
    pub heuristics: Option<Vec<String>>,
}

#[derive(Clone)]
pub(crate) enum Step {
    Output(Rule<Shape>),
    /// The output that the input of this name becomes.
    InPlace,
    Heuristic(Rule<Value>),
}

impl Call {
    /// A call that has, so far, only what the kernel's decorators say.
    pub fn new(kernel: &Kernel) -> Self {
        Self {
            kernel: kernel.clone(),
            name: kernel.name().to_owned(),
            inputs: Vec::new(),
            values: Config::new(),
            steps: Vec::new(),
            zeroed: Vec::new(),
            descriptors: Vec::new(),
            grid: None,
            configs: None,
            key: None,
            buckets: Vec::new(),
            extras: Extras::default(),
        }
    }

    /// Names the call in messages and in XLA's programs. By default it has the kernel's name.
    pub fn name(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    /// Adds an input: an array that the kernel only reads. A store to it is refused.
    ///
    /// For a parameter that is annotated as a number, the array has one element, which the kernel
    /// gets as that number. It can then change between launches, and within a CUDA graph.
    pub fn input(mut self, name: &str) -> Self {
        self.inputs.push(name.to_owned());
        self
    }

    /// Adds an output. It holds nothing meaningful until the kernel writes it.
    pub fn output(
        self,
        name: &str,
        shape: impl Fn(&Args) -> Result<Shape> + Send + Sync + 'static,
    ) -> Self {
        self.step(name, Step::Output(Arc::new(shape)))
    }

    /// Adds an input that the kernel updates, and an output that is an alias of it.
    ///
    /// [`Call::resolve`] and XLA count it among both. A launch takes its one buffer as an output.
    pub fn in_place(self, name: &str) -> Self {
        self.input(name).step(name, Step::InPlace)
    }

    /// Has an output set to zero before each launch.
    pub fn zeroed(mut self, name: &str) -> Self {
        self.zeroed.push(name.to_owned());
        self
    }

    /// Passes one of the arrays as a tensor descriptor of all of it, with blocks of these lengths.
    ///
    /// The array must be aligned to 16 bytes, and so must each of its rows.
    ///
    /// ```
    /// # use tilecall::{Call, Padding, Shape, Source};
    /// let text = "import triton\n@triton.jit\ndef shift(x): x.store([0, 0], x.load([1, 0]))";
    /// let call = Call::new(&Source::parse("shift.py", text)?.kernel("shift")?)
    ///     .in_place("x")
    ///     .descriptor("x", Padding::Zero, |_| Ok([2, 4]))
    ///     .grid(|_| Ok([1]));
    /// call.resolve(&[Shape::of::<f32>([2, 4])])?;
    /// # Ok::<(), tilecall::Error>(())
    /// ```
    pub fn descriptor<B: AsRef<[usize]>>(
        mut self,
        name: &str,
        padding: Padding,
        block: impl Fn(&Args) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        self.descriptors.push(Descriptor { array: name.to_owned(), padding, block: sizes(block) });
        self
    }

    /// Gives a parameter or an option a value, in place of any that it had.
    ///
    /// | option | default |
    /// | --- | --- |
    /// | `num_warps`, `num_stages` | 4, 3 |
    /// | `maxnreg` | none |
    /// | `num_ctas` | 1 |
    /// | `launch_cooperative_grid`, which has all programs run at once | false |
    /// | `enable_fp_fusion` | true |
    /// | `debug`, which compiles assertions | false |
    /// | `default_dot_input_precision` | `"tf32"`; or `"tf32x3"` or `"ieee"` |
    /// | `max_num_imprecise_acc_default`, for dots of fp8 | 128 |
    /// | `compute_capability`, which `tl.target_info` reports | none; or a number such as 90 |
    ///
    /// If configurations set it too, only those that agree are kept. If none does, the value
    /// replaces theirs.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.values = self.values.set(name, value);
        self
    }

    /// Computes a parameter or an option from the arguments before it.
    pub fn heuristic<V: Into<Value>>(
        self,
        name: &str,
        value: impl Fn(&Args) -> Result<V> + Send + Sync + 'static,
    ) -> Self {
        self.step(name, Step::Heuristic(Arc::new(move |args| value(args).map(Into::into))))
    }

    /// Computes the grid: up to three lengths. If one is 0, no program runs.
    pub fn grid<G: AsRef<[usize]>>(
        mut self,
        grid: impl Fn(&Args) -> Result<G> + Send + Sync + 'static,
    ) -> Self {
        self.grid = Some(sizes(grid));
        self
    }

    /// The configurations to choose from, in place of those of the kernel's `autotune`. The first
    /// launch times them. One that fails a `tl.static_assert` or does not fit the GPU is skipped.
    pub fn configs(mut self, configs: impl IntoIterator<Item = Config>) -> Self {
        self.configs = Some(configs.into_iter().collect());
        self
    }

    /// The arguments that the best configuration depends on. Calls that agree on those, and on
    /// their dtypes and constants, share a winner. By default it is the `key` of the kernel's
    /// `autotune`, or else the shapes of the arrays and the values of the integers.
    pub fn tuning_key(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.key = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Has the tuning key hold `bucket` of an integer in its place, or of each length of an array.
    /// The first launch in a bucket is timed, and the others take its winner.
    pub fn bucket(
        mut self,
        name: &str,
        bucket: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.buckets.push((name.to_owned(), Arc::new(bucket)));
        self
    }

    /// Fixes the shapes of the inputs, in the order that they were added, and checks the kernel.
    /// Code is generated later, by the first launch on each kind of device.
    pub fn resolve(&self, inputs: &[Shape]) -> Result<Resolved> {
        crate::resolve::resolve(self, inputs)
            .map_err(|error| error.about(format_args!("call `{}`", self.name)))
    }

    /// Whether the parameter `name` is computed, or is an output.
    pub(crate) fn has_step(&self, name: &str) -> bool {
        self.steps.iter().any(|(own, _)| own == name)
    }

    fn step(mut self, name: &str, step: Step) -> Self {
        self.steps.push((name.to_owned(), step));
        self
    }
}

fn sizes<S: AsRef<[usize]>>(
    rule: impl Fn(&Args) -> Result<S> + Send + Sync + 'static,
) -> Rule<Vec<usize>> {
    Arc::new(move |args| Ok(rule(args)?.as_ref().to_vec()))
}

impl fmt::Debug for Call {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut call = out.debug_struct("Call");
        call.field("name", &self.name).field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
