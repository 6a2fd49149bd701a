//! Turns arguments into what the front end and a launch take.

use tilecall_frontend::{Argument, Constant, Number};
use tilecall_ir::Element;
use tilecall_runtime::{Binding, Program};

use crate::args::Entry;
use crate::{Args, Call, DType, Error, Parameter, Result, Shape, Value};

/// One for each run-time part of the arguments. A number's bits depend on the compiled kernel.
#[derive(Default)]
pub struct Bindings {
    all: Vec<Binding>,
    numbers: Vec<(usize, Number)>,
}

impl Bindings {
    pub fn for_program(mut self, program: &Program) -> Vec<Binding> {
        let kernel = program.kernel();
        for (position, number) in self.numbers {
            let parameter = kernel.ty(kernel.params()[position].value).element;
            self.all[position] = Binding::Scalar(number.bits_for(parameter));
        }
        self.all
    }
}

/// An argument for each of the function's parameters, and a binding for each run-time part of them.
pub fn pass(call: &Call, args: &Args) -> Result<(Vec<Argument>, Bindings)> {
    if let Some(stray) = call.descriptors.iter().find(|it| args.shape(&it.array).is_err()) {
        return Err(Error::invalid(format!("`{}` has a descriptor, and is no array", stray.array)));
    }
    let mut bindings = Bindings::default();
    let parameters = call.kernel.parameters().iter();
    let arguments = parameters
        .map(|parameter| Passing { call, args, parameter, bindings: &mut bindings }.whole());
    Ok((arguments.collect::<Result<_>>()?, bindings))
}

struct Passing<'a> {
    call: &'a Call,
    args: &'a Args,
    parameter: &'a Parameter,
    bindings: &'a mut Bindings,
}

impl Passing<'_> {
    fn whole(&mut self) -> Result<Argument> {
        let (args, name) = (self.args, &self.parameter.name);
        let is_item = |own: &str| own.strip_prefix(name).is_some_and(|rest| rest.starts_with('['));
        let items = args.items(name);
        let given = args.entries.iter().filter(|it| is_item(&it.0)).count();
        match (args.entry(name), given) {
            (Some(entry), 0) => self.entry(name, entry),
            (None, 0) => {
                let default = args.default(name).ok_or_else(|| self.missing())?;
                self.entry(name, &Entry::Value(default.clone()))
            }
            (None, _) if given == items.len() => {
                let items = items.into_iter().enumerate();
                let items = items.map(|(at, item)| self.entry(&format!("{name}[{at}]"), item));
                items.collect::<Result<_>>().map(Argument::Tuple)
            }
            _ => Err(Error::invalid(format!(
                "give `{name}` whole, or `{name}[0]` and on with no gap"
            ))),
        }
    }

    fn missing(&self) -> Error {
        let reasons = self.call.kernel.unevaluated().iter().map(|reason| format!("; {reason}"));
        let (name, reasons) = (&self.parameter.name, String::from_iter(reasons));
        Error::invalid(format!("`{name}` has no value{reasons}"))
    }

    fn entry(&mut self, name: &str, entry: &Entry) -> Result<Argument> {
        let argument = match entry {
            Entry::Array(shape, binding) => self.array(name, shape, *binding),
            Entry::Value(value) if self.parameter.is_constexpr => {
                Ok(Argument::Constant(value.constant.clone()))
            }
            Entry::Value(value) => self.value(value),
        };
        argument.map_err(|error| error.about(format_args!("argument `{name}`")))
    }

    fn array(&mut self, name: &str, shape: &Shape, binding: Binding) -> Result<Argument> {
        let descriptor = self.call.descriptors.iter().rfind(|it| it.array == name);
        let element = match (self.parameter, descriptor) {
            (Parameter { is_constexpr: true, .. }, _) => {
                return Err(Error::invalid("it is a `tl.constexpr`, so it cannot be an array"));
            }
            (Parameter { dtype: Some(dtype), .. }, _) => {
                let (dtype, held) = (dtype.to_ir(), shape.dtype().to_ir());
                let is_one_input = matches!(binding, Binding::Operand(_)) && shape.elements() == 1;
                let problem = match is_one_input && descriptor.is_none() {
                    false => "only an input of one element can give it".into(),
                    true if held.is_float() && !dtype.is_float() => {
                        format!("{held} cannot give it")
                    }
                    true => return Ok(self.at_run_time(Element::Number(dtype), binding)),
                };
                return Err(Error::invalid(format!("it is a number ({dtype}), so {problem}")));
            }
            (_, Some(descriptor)) => {
                let (argument, numbers) = descriptor.describe(self.args, shape)?;
                self.bindings.all.push(binding);
                self.bindings.all.extend(numbers.into_iter().map(|it| Binding::Scalar(it as u64)));
                return Ok(argument);
            }
            _ => Element::Pointer(shape.dtype().to_ir()),
        };
        Ok(self.at_run_time(element, binding))
    }

    fn value(&mut self, value: &Value) -> Result<Argument> {
        if let Some(items) = value.as_tuple() {
            let items = items.iter().map(|item| self.value(item));
            return items.collect::<Result<_>>().map(Argument::Tuple);
        }
        let dtype = match (self.parameter.dtype, value.dtype) {
            (Some(own), Some(asked)) if own != asked => {
                let problem = format!("it has the type {own}, so it cannot be passed as {asked}");
                return Err(Error::invalid(problem));
            }
            (own, asked) => own.or(asked).map(DType::to_ir),
        };
        let number = match value.constant {
            Constant::Float(number) if self.parameter.is_plain_float && value.dtype.is_none() => {
                Number::from_float(number, None)
            }
            Constant::Bool(value) => Number::from_bool(value, dtype),
            Constant::Int(value) => Number::from_int(value, dtype),
            Constant::Float(value) => Number::from_float(value, dtype),
            ref other => return Ok(Argument::Constant(other.clone())),
        };
        let number = number.map_err(Error::invalid)?;
        self.bindings.numbers.push((self.bindings.all.len(), number));
        let argument = self.at_run_time(number.dtype.into(), Binding::Scalar(number.bits));
        Ok(if number.double.is_some() { Argument::Float } else { argument })
    }

    fn at_run_time(&mut self, element: Element, binding: Binding) -> Argument {
        self.bindings.all.push(binding);
        let lists = [&self.call.kernel.definition().unspecialized, &self.call.extras.unspecialized];
        let specialize = !lists.iter().any(|names| names.contains(&self.parameter.name));
        Argument::Scalar { element, specialize }
    }
}
