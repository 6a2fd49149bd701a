//! The derivative of a call, as more calls.
//!
//! `tilecall_autodiff` plans launches that change buffers. Here each becomes a call from operands
//! to results, which a front runs in order. The derivative is that of one example: a front that has
//! a batch maps over it.

mod tuning;

use std::collections::hash_map::{Entry, HashMap};

use tilecall_autodiff::{self as autodiff, Arg, Array, Plan, Size, Source, Step, StepArg};
use tilecall_ir::{BinaryOp, DType, Kernel, Op};

use super::{
    Alias, Binding, BufferType, CallDescription, CallTemplate, Candidate, Placeholder,
    PlaceholderTarget,
};
use crate::{Error, Options, Program};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// From the tangents of some operands to those of some results.
    Forward,
    /// From the cotangents of some results to the gradients of some operands.
    Reverse,
}

#[derive(Clone, Debug)]
pub struct Derivative {
    /// What must run in place of the call, if the steps need more than its operands. It has the
    /// same operands, and its results are followed by the tapes.
    pub forward: Option<CallTemplate>,
    /// Whether each program of `forward` saves its values once, and not in every iteration.
    pub saves_little: bool,
    pub arrays: Vec<DerivedArray>,
    pub steps: Vec<DerivedStep>,
    /// For each derivative that was asked for, its position in `arrays`, unless it is zero.
    pub outputs: Vec<Option<usize>>,
    /// Sentences on where atomics or tapes remain.
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DerivedArray {
    pub name: String,
    pub ty: BufferType,
    /// The call's buffer whose shape it has. Otherwise it is flat.
    pub like: Option<Binding>,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Operand(usize),
    /// The tangent of this operand, or the cotangent of this result.
    Seed(usize),
    /// This result of [`Derivative::forward`].
    Tape(usize),
    Table(Vec<i32>),
    /// A step makes it.
    Step,
}

#[derive(Clone, Debug)]
pub struct DerivedStep {
    pub call: CallTemplate,
    /// Positions in [`Derivative::arrays`]. An array that is among both is updated.
    pub operands: Vec<usize>,
    pub results: Vec<usize>,
}

impl CallTemplate {
    /// The float results that may depend on these operands.
    pub fn varied_results(&self, operands: &[usize]) -> Vec<usize> {
        let arrays = (0..self.call.candidates.len()).flat_map(|candidate| {
            let launch = self.launch(candidate);
            autodiff::varied_outputs(&launch, &self.floats(candidate, operands, Binding::Operand))
        });
        let mut results = Vec::from_iter(arrays.map(|array| array - self.call.operands.len()));
        results.sort();
        results.dedup();
        results
    }

    /// The call with one configuration, if its results may differ between them by more than their
    /// rounding. A derivative belongs to the results only if both come from one configuration.
    pub fn settled(&self) -> Option<Self> {
        // Random numbers are made of high products, and usually depend on the size of a block.
        let is_random = |candidate: &Candidate| {
            let kernel = candidate.program.kernel();
            let mut insts = kernel.walk(Kernel::BODY).into_iter();
            insts.any(|inst| kernel[inst].op == Op::Binary(BinaryOp::MulHigh))
        };
        let kinds = Vec::from_iter(
            (0..self.call.candidates.len()).filter(|&at| self.representative(at) == at),
        );
        let may_differ = kinds.len() > 1
            && kinds.iter().any(|&at| {
                is_random(&self.call.candidates[at]) || !autodiff::fills_outputs(&self.launch(at))
            });
        may_differ.then(|| self.only(self.lead()))
    }

    /// The tangents of `results` or the gradients of `operands`, given a seed for each of the others.
    pub fn derivative(
        &self,
        mode: Mode,
        operands: &[usize],
        results: &[usize],
    ) -> Result<Derivative, Error> {
        let lead = self.lead();
        let mut plans = HashMap::new();
        let mut derive = |candidate| {
            let plan = match plans.entry(self.representative(candidate)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.plan(candidate, mode, operands, results)?),
            };
            self.wired(plan, candidate, mode, operands, results)
        };
        let mut derivative = derive(lead)?;
        if self.settled().is_some() {
            return Ok(derivative);
        }
        // Another kernel would change both the call that saves a tape and the one that reads it.
        let has_tape = derivative.forward.is_some();
        let may_mix = |&at: &usize| {
            at != lead && (!has_tape || self.representative(at) == self.representative(lead))
        };
        let mut varied = None;
        for candidate in (0..self.call.candidates.len()).filter(may_mix) {
            if let Ok(other) = derive(candidate) {
                derivative.add_candidates(&other, &mut varied, &self.call);
            }
        }
        Ok(derivative)
    }

    fn placeholder(&self, place: PlaceholderTarget) -> Option<&Placeholder> {
        self.placeholders.iter().find(|placeholder| placeholder.place == place)
    }

    /// The arrays are the operands and then the results. An aliased operand is its result.
    fn array(&self, binding: Binding) -> Option<usize> {
        let CallDescription { operands, aliases, .. } = &self.call;
        match binding {
            Binding::Scalar(_) => None,
            Binding::Result(result) => Some(operands.len() + result),
            Binding::Operand(operand) => match aliases.iter().find(|it| it.operand == operand) {
                Some(alias) => Some(operands.len() + alias.result),
                None => Some(operand),
            },
        }
    }

    fn binding(&self, array: usize) -> Binding {
        array.checked_sub(self.call.operands.len()).map_or(Binding::Operand(array), Binding::Result)
    }

    /// The operand whose values an array starts with.
    fn operand(&self, candidate: usize, array: usize) -> Option<usize> {
        let Binding::Result(result) = self.binding(array) else { return Some(array) };
        let alias = self.call.aliases.iter().find(|alias| alias.result == result)?;
        (!self.call.candidates[candidate].zeroed.contains(&result)).then_some(alias.operand)
    }

    fn buffer_type(&self, array: usize) -> BufferType {
        *self.call.operands.iter().chain(&self.call.results).nth(array).expect("one of the arrays")
    }

    fn size_placeholder(&self, array: usize) -> Option<&Placeholder> {
        self.placeholder(match self.binding(array) {
            Binding::Result(result) => PlaceholderTarget::Result(result),
            _ => PlaceholderTarget::Operand(array),
        })
    }

    /// The arrays of those buffers that hold floats and are not wiped.
    fn floats(
        &self,
        candidate: usize,
        buffers: &[usize],
        kind: fn(usize) -> Binding,
    ) -> Vec<usize> {
        let arrays = buffers.iter().filter_map(|&buffer| {
            let array = self.array(kind(buffer))?;
            let counts = matches!(kind(buffer), Binding::Result(_))
                || self.operand(candidate, array).is_some();
            (counts && self.buffer_type(array).dtype.is_float()).then_some(array)
        });
        arrays.collect()
    }

    fn launch(&self, candidate: usize) -> autodiff::Launch {
        let Candidate { program, grid, bindings, .. } = &self.call.candidates[candidate];
        let args = bindings.iter().enumerate().map(|(param, &binding)| match binding {
            Binding::Scalar(bits) => Arg::Number(
                self.placeholder(PlaceholderTarget::Scalar { candidate, param })
                    .is_none()
                    .then_some(bits),
            ),
            _ => Arg::Array(self.array(binding).expect("a buffer")),
        });
        let args = Vec::from_iter(args);
        let arrays = (0..self.call.operands.len() + self.call.results.len()).map(|array| {
            let BufferType { dtype, elements } = self.buffer_type(array);
            let param = args.iter().position(|&arg| arg == Arg::Array(array));
            Array {
                name: param.map_or(format!("array{array}"), |it| {
                    program.kernel().params()[it].name.clone()
                }),
                dtype,
                elements: self.size_placeholder(array).is_none().then_some(elements),
                is_input: self.operand(candidate, array).is_some(),
                is_output: array >= self.call.operands.len(),
            }
        });
        let is_known = (0..3)
            .all(|axis| self.placeholder(PlaceholderTarget::Grid { candidate, axis }).is_none());
        let kernel = program.kernel().clone();
        let grid = is_known.then_some(*grid);
        autodiff::Launch { kernel, grid, arrays: arrays.collect(), args }
    }

    fn plan(
        &self,
        candidate: usize,
        mode: Mode,
        operands: &[usize],
        results: &[usize],
    ) -> Result<Plan, Error> {
        let launch = self.launch(candidate);
        let inputs = self.floats(candidate, operands, Binding::Operand);
        let outputs = self.floats(candidate, results, Binding::Result);
        let plan = match mode {
            Mode::Forward => autodiff::tangents(&launch, &inputs, &outputs),
            Mode::Reverse => autodiff::gradients(&launch, &inputs, &outputs),
        };
        plan.map_err(|autodiff::Refusal { reason, trace }| Error::Derivative {
            kernel: launch.kernel.name.clone(),
            reason,
            trace,
        })
    }

    fn wired(
        &self,
        plan: &Plan,
        candidate: usize,
        mode: Mode,
        operands: &[usize],
        results: &[usize],
    ) -> Result<Derivative, Error> {
        let (asked, kind): (_, fn(usize) -> Binding) = match mode {
            Mode::Forward => (results, Binding::Result),
            Mode::Reverse => (operands, Binding::Operand),
        };
        let buffers = vec![None; plan.buffers.len()];
        let mut wiring =
            Wiring { source: self, candidate, mode, plan, buffers, arrays: Vec::new() };
        let forward = wiring.forward()?;
        let steps = plan.steps.iter().map(|step| wiring.step(step)).collect::<Result<_, _>>()?;
        let outputs =
            asked.iter().map(|&it| wiring.existing(plan.derivatives[self.array(kind(it))?]?));
        Ok(Derivative {
            forward,
            saves_little: plan.recording.as_ref().is_none_or(|it| it.is_small),
            outputs: outputs.collect(),
            arrays: wiring.arrays,
            steps,
            remarks: plan.remarks.clone(),
        })
    }
}

/// Turns one candidate's plan into calls.
struct Wiring<'a> {
    source: &'a CallTemplate,
    candidate: usize,
    mode: Mode,
    plan: &'a Plan,
    /// The position in `arrays` of each buffer that has been met.
    buffers: Vec<Option<usize>>,
    arrays: Vec<DerivedArray>,
}

impl Wiring<'_> {
    fn buffer_type(&self, buffer: usize) -> BufferType {
        let it = &self.plan.buffers[buffer];
        let elements = match it.size {
            Size::Like(array) => self.source.buffer_type(array).elements,
            Size::Elements(elements) => elements,
        };
        BufferType { dtype: it.dtype, elements }
    }

    fn add(&mut self, buffer: usize, origin: Origin) -> usize {
        let it = &self.plan.buffers[buffer];
        let like =
            if let Size::Like(array) = it.size { Some(self.source.binding(array)) } else { None };
        self.arrays.push(DerivedArray {
            name: it.name.clone(),
            ty: self.buffer_type(buffer),
            like,
            origin,
        });
        *self.buffers[buffer].insert(self.arrays.len() - 1)
    }

    /// A buffer's array, if it has its values by now.
    fn existing(&mut self, buffer: usize) -> Option<usize> {
        if let Some(array) = self.buffers[buffer] {
            return Some(array);
        }
        let operand = |array| self.source.operand(self.candidate, array);
        let origin = match (&self.plan.buffers[buffer].source, self.mode) {
            (&Source::Input(array), _) => Origin::Operand(operand(array)?),
            (&Source::Seed(array), Mode::Forward) => Origin::Seed(operand(array)?),
            (&Source::Seed(array), Mode::Reverse) => {
                Origin::Seed(array - self.source.call.operands.len())
            }
            (Source::Table(numbers), _) => Origin::Table(numbers.clone()),
            (Source::Tape | Source::Zeros | Source::Nothing, _) => return None,
        };
        Some(self.add(buffer, origin))
    }

    fn forward(&mut self) -> Result<Option<CallTemplate>, Error> {
        let Some(recording) = &self.plan.recording else { return Ok(None) };
        let mut forward = self.source.only(self.candidate);
        let call = &mut forward.call;
        call.candidates[0].program = program(&recording.kernel)?;
        call.candidates[0].grid = recording.grid.unwrap_or(call.candidates[0].grid);
        for &tape in &recording.tapes {
            self.add(tape, Origin::Tape(call.results.len()));
            call.candidates[0].bindings.push(Binding::Result(call.results.len()));
            call.results.push(self.buffer_type(tape));
        }
        call.batch.clear();
        Ok(Some(forward))
    }

    fn step(&mut self, step: &Step) -> Result<DerivedStep, Error> {
        let (source, candidate) = (self.source, self.candidate);
        let (own, program) = (&source.call.candidates[candidate], program(&step.kernel)?);
        let (mut operands, mut results) = (Vec::new(), Vec::new());
        let (mut aliases, mut zeroed, mut bindings) = (Vec::new(), Vec::new(), Vec::new());
        let mut placeholders = Vec::new();
        let mut copy_placeholder = |old: Option<&Placeholder>, place| {
            placeholders.extend(old.map(|&it| Placeholder { place, ..it }))
        };
        for (param, &arg) in step.args.iter().enumerate() {
            let scalar = PlaceholderTarget::Scalar { candidate: 0, param };
            let buffer = match arg {
                StepArg::Buffer(buffer) => buffer,
                StepArg::Number(param) => {
                    copy_placeholder(
                        source.placeholder(PlaceholderTarget::Scalar { candidate, param }),
                        scalar,
                    );
                    bindings.push(own.bindings[param]);
                    continue;
                }
                StepArg::Elements(array) => {
                    copy_placeholder(source.size_placeholder(array), scalar);
                    bindings.push(Binding::Scalar(source.buffer_type(array).elements));
                    continue;
                }
            };
            let it = &self.plan.buffers[buffer];
            let size =
                if let Size::Like(array) = it.size { source.size_placeholder(array) } else { None };
            let existing = self.existing(buffer);
            let operand = operands.len();
            let result = results.len();
            if let Some(array) = existing {
                copy_placeholder(size, PlaceholderTarget::Operand(operand));
                operands.push(array);
            }
            if existing.is_some() && !program.effects().by_pointer(param).writes() {
                bindings.push(Binding::Operand(operand));
                continue;
            }
            copy_placeholder(size, PlaceholderTarget::Result(result));
            bindings.push(Binding::Result(result));
            aliases.extend(existing.map(|_| Alias { operand, result }));
            zeroed.extend((existing.is_none() && it.source == Source::Zeros).then_some(result));
            results.push(existing.unwrap_or_else(|| self.add(buffer, Origin::Step)));
        }
        for axis in (0..3).filter(|_| step.grid.is_none()) {
            let place = PlaceholderTarget::Grid { candidate: 0, axis };
            copy_placeholder(
                source.placeholder(PlaceholderTarget::Grid { candidate, axis }),
                place,
            );
        }
        for placeholder in &mut placeholders {
            let carrier = self.carrier(placeholder.operand);
            placeholder.operand =
                operands.iter().position(|&it| it == carrier).unwrap_or(operands.len());
            operands.extend((placeholder.operand == operands.len()).then_some(carrier));
        }

        // A kernel with no line of the source is one of the small passes, which are not tuned.
        let (config, options) = match step.kernel.locations() {
            [] => (String::new(), Options::default()),
            _ => {
                let num_warps = step.warps(own.options.num_warps);
                (
                    own.config.clone(),
                    Options {
                        num_warps,
                        num_ctas: 1,
                        max_registers: None,
                        cooperative: false,
                        ..own.options
                    },
                )
            }
        };
        let grid = step.grid.unwrap_or(own.grid);
        let types = |arrays: &[usize]| arrays.iter().map(|&array| self.arrays[array].ty).collect();
        let call = CallDescription {
            name: step.kernel.name.clone(),
            metadata: Vec::new(),
            tuning_key: None,
            operands: types(&operands),
            results: types(&results),
            aliases,
            batch: Vec::new(),
            candidates: vec![Candidate { config, program, options, grid, bindings, zeroed }],
        };
        Ok(DerivedStep { call: CallTemplate { call, placeholders }, operands, results })
    }

    /// The array for an operand whose shape fills placeholders.
    fn carrier(&mut self, operand: usize) -> usize {
        let known = self.arrays.iter().position(|it| it.origin == Origin::Operand(operand));
        known.unwrap_or_else(|| {
            let ty = BufferType { dtype: DType::Bool, elements: 0 };
            let like = Some(Binding::Operand(operand));
            self.arrays.push(DerivedArray {
                name: "sizes".into(),
                ty,
                like,
                origin: Origin::Operand(operand),
            });
            self.arrays.len() - 1
        })
    }
}

fn program(kernel: &Kernel) -> Result<Program, Error> {
    Program::new(kernel.clone())
        .map_err(|error| Error::Internal(format!("the derived kernel `{}`: {error}", kernel.name)))
}
