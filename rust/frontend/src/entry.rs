//! The way in: from a function and its arguments to a kernel.

use std::sync::Arc;

use tilecall_ir::limits::with_enough_stack;
use tilecall_ir::{DType, DotPrecision, Element, ExactFloats, Kernel, Type};

use crate::builtins::Encoding;
use crate::emit::{Emitter, Window};
use crate::eval::Evaluator;
use crate::object::Object;
use crate::{Constant, Error, Fields, Function};

/// What a kernel is given for one parameter. The run-time leaves of all arguments become the
/// kernel's parameters, depth first and in order, with names such as `x`, `x[0]` and `x.field`.
#[derive(Clone, Debug)]
pub enum Argument {
    /// Becomes no parameter. `None` and functions are passed this way.
    Constant(Constant),
    /// A run-time number or pointer. The caller chooses the type, annotations considered.
    /// `specialize` is passed on to [`tilecall_ir::Param`].
    Scalar {
        element: Element,
        specialize: bool,
    },
    /// A run-time float of no chosen type. The source sees a `float32`, but the parameter is a
    /// `float64` if the kernel has a use for the other bits: see [`crate::Number::bits_for`].
    Float,
    /// A pointer to this dtype in memory of unknown extent. The parameter is a `u64`, so accesses
    /// are treated as those through a table of pointers are.
    Address(DType),
    Tuple(Vec<Argument>),
    /// If its one field is a pointer called `float8e4b15`, the kernel sees a pointer to that dtype.
    NamedTuple(Arc<Fields>, Vec<Argument>),
    /// A tensor descriptor made on the host. With `n` axes in `block_shape`, it becomes `1 + 2n`
    /// parameters: the base pointer, `n` lengths (`i32`) and `n` strides in elements (`i64`).
    /// The caller checks that the last stride is 1, and that the base and the other strides are
    /// multiples of 16 bytes.
    Descriptor {
        dtype: DType,
        block_shape: Vec<u32>,
        padding: Padding,
        /// Whether what is loaded, which must be `f32`, is rounded to the nearest tf32.
        rounds: bool,
    },
}

/// What a descriptor reads outside its tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Padding {
    #[default]
    Zero,
    Nan,
}

/// Choices that change the IR.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// Whether `assert` and `tl.device_assert` are compiled.
    pub debug: bool,
    /// Whether, with `debug`, arithmetic on integers of under 64 bits asserts that it fits.
    pub overflow_checks: bool,
    /// For a `tl.dot` of `float32` tiles that chooses none.
    pub dot_precision: DotPrecision,
    /// For a `tl.dot` of fp8 tiles that gives no `max_num_imprecise_acc`.
    pub fp8_run: Option<u32>,
    /// What `tl.target_info` reports: a CUDA compute capability such as 90, or `None` off the GPU.
    pub capability: Option<u32>,
    /// What `tl.extra.cuda.num_warps` reports.
    pub num_warps: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            debug: false,
            overflow_checks: true,
            dot_precision: DotPrecision::Tf32,
            fp8_run: None,
            capability: None,
            num_warps: tilecall_ir::DEFAULT_WARPS,
        }
    }
}

/// Compiles `function` with the default [`Options`].
///
/// `arguments` has one entry for each parameter, in the order that they are declared: keyword-only
/// ones count, and `*args` takes a tuple. Trailing parameters with defaults may be left out.
pub fn compile(function: &Function, arguments: &[Argument]) -> Result<Kernel, Error> {
    compile_with(function, arguments, &Options::default())
}

/// As [`compile`], with options.
pub fn compile_with(
    function: &Function,
    arguments: &[Argument],
    options: &Options,
) -> Result<Kernel, Error> {
    let _mode = ExactFloats::enter();
    crate::script::compiling_for(options.capability, || {
        with_enough_stack(|| translate(function, arguments, options))
    })
}

fn translate(
    function: &Function,
    arguments: &[Argument],
    options: &Options,
) -> Result<Kernel, Error> {
    let code = function.code()?;
    let _profile = tracing::debug_span!("front end", kernel = code.name).entered();
    let at_header = |error: Error| error.at(|| code.header());
    if arguments.len() > code.parameters.len() {
        let given = arguments.len();
        let wanted = code.parameters.len();
        let message = format!("`{}` has {wanted} parameters but got {given} arguments", code.name);
        return Err(at_header(Error::invalid(message, "pass one argument for each parameter")));
    }
    let mut evaluator = Evaluator::new(&code.name, options, function.scope.clone());
    let objects = (code.parameters.iter().zip(arguments).enumerate())
        .map(|(position, (parameter, argument))| {
            let first = evaluator.ir.kernel.params().len();
            let object = declare(&mut evaluator.ir, &parameter.name, argument);
            evaluator.ir.kernel.set_argument(first, position);
            object
        })
        .collect::<Result<_, _>>()
        .map_err(at_header)?;
    evaluator.kernel(function, objects)
}

/// Adds the kernel parameters that `argument` needs, and returns what the source sees.
fn declare(ir: &mut Emitter, name: &str, argument: &Argument) -> Result<Object, Error> {
    match argument {
        Argument::Constant(constant) => Object::for_kernel(constant),
        Argument::Scalar { element, specialize } => {
            Ok(ir.kernel.add_param(name, Type::scalar(*element), *specialize).into())
        }
        Argument::Float => Ok(ir.float_argument(name).into()),
        &Argument::Address(dtype) => {
            let address = ir.kernel.add_param(name, Type::scalar(DType::U64), true);
            Ok(ir.convert(address, Element::Pointer(dtype))?.into())
        }
        Argument::Tuple(items) => {
            let items = items.iter().enumerate();
            let items = items.map(|(at, item)| declare(ir, &format!("{name}[{at}]"), item));
            Object::tuple(items.collect::<Result<_, _>>()?)
        }
        Argument::NamedTuple(fields, items) => {
            let items = fields.names.iter().zip(items);
            let items = items.map(|(field, item)| declare(ir, &format!("{name}.{field}"), item));
            let items: Vec<_> = items.collect::<Result<_, _>>()?;
            match (&fields.names[..], &items[..]) {
                ([field], &[Object::Tensor(array)]) if field == "float8e4b15" => {
                    Encoding::FP8E4B15.pointer()?.reinterpret(ir, array)
                }
                _ => Object::named_tuple(Some(fields.clone()), items),
            }
        }
        Argument::Descriptor { dtype, block_shape, padding, rounds } => {
            let base = Type::scalar(Element::Pointer(*dtype));
            let base = ir.kernel.add_param(format!("{name}.base"), base, true);
            let position = ir.kernel.params().len() - 1;
            ir.kernel.set_descriptor_base(position);
            let mut each_axis = |field: &str, dtype: DType| -> Vec<_> {
                let names = (0..block_shape.len()).map(|axis| format!("{name}.{field}[{axis}]"));
                names.map(|name| ir.kernel.add_param(name, Type::scalar(dtype), true)).collect()
            };
            let lengths = each_axis("shape", DType::I32);
            let mut strides = each_axis("strides", DType::I64);
            if let Some(last) = strides.last_mut() {
                *last = ir.constant(DType::I64, 1);
            }
            let block = crate::typing::shape(block_shape.iter().map(|&length| length.into()))?;
            let window = ir.descriptor(base, lengths, strides, block, *padding)?;
            Ok(Window { rounds: *rounds, ..window }.into())
        }
    }
}
