//! A signature as a custom call whose lengths are dynamic.
//!
//! Its description has a placeholder for each size that varies. The program computes those sizes, and passes
//! them as the shape of one more operand, which has no elements.

use tilecall_runtime::{
    self as runtime, Alias, BufferType, CallTemplate, Candidate, Placeholder, PlaceholderTarget,
};

use super::custom_call::{CustomCall, TensorType, function, joined, module, quoted};
use super::sizes::Sizes;
use crate::prepared::Planner;
use crate::prepared::formula::Formula;
use crate::prepared::interface::{DeclaredArray, Interface};
use crate::prepared::plan::{ArgumentSource, Plan, Recipe};
use crate::prepared::tracer::Strides;
use crate::{DType, Error, Result, Signature};

/// A StableHLO function with dynamic lengths, round one custom call, as `jax.export` writes for
/// symbolic shapes.
///
/// Its parameters are the signature's inputs and its results are the outputs, all dense. XLA compiles
/// only static shapes, so refine the program first: with StableHLO's passes `stablehlo-refine-shapes`
/// and `stablehlo-canonicalize-dynamism`. All lengths then share one description, and one winner.
#[derive(Clone, Debug)]
pub struct DynamicCall {
    call: CustomCall,
    inputs: usize,
    steps: Vec<String>,
    operation: String,
}

impl Signature {
    /// The call for an XLA program, in which the named lengths of shapes are dynamic.
    ///
    /// Every array needs a shape, and every number must be an input's length, follow from those or be
    /// `set`. No constant may depend on a dynamic length.
    pub fn custom_call(&self) -> Result<DynamicCall> {
        self.with_planner(|planner| DynamicCall::new(&planner))
    }
}

impl DynamicCall {
    /// A `func.func` of this name, for a program to call.
    pub fn function(&self, name: &str) -> String {
        let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let name = if is_plain { name.to_owned() } else { quoted(name) };
        let parameters = &self.call.operands[..self.inputs];
        function(&name, parameters, &self.steps, &self.operation, &self.call.results)
    }

    /// A whole StableHLO module, whose `main` is this call alone.
    pub fn module(&self) -> String {
        module(&self.function("main"))
    }

    /// The custom call inside the function. If any size is dynamic, its last operand carries them.
    pub fn custom_call(&self) -> &CustomCall {
        &self.call
    }

    fn new(planner: &Planner) -> Result<Self> {
        let interface = &*planner.interface;
        interface.arrays.iter().try_for_each(check_array)?;
        let mut sizes = Sizes::new(interface)?;
        let (template, carried) = planner.try_samples(|slots| template(planner, slots))?;

        let tensor = |array: &DeclaredArray| TensorType {
            dtype: array.dtype,
            dims: array.lengths().iter().map(known).collect(),
        };
        let mut operands = Vec::from_iter(interface.inputs().map(tensor));
        let results = Vec::from_iter(interface.outputs().map(tensor));
        let mut values = Vec::from_iter((0..operands.len()).map(|at| format!("%in{at}")));
        sizes.read_lengths(&operands);
        let inputs = operands.len();
        if !carried.is_empty() {
            let lengths = [&[Formula::Number(0)], &carried[..]].concat();
            let carrier =
                TensorType { dtype: DType::Bool, dims: lengths.iter().map(known).collect() };
            values.push(sizes.empty_array(&lengths, &carrier)?);
            operands.push(carrier);
        }
        let has_shapes = results.iter().any(|result| result.dims.contains(&None));
        for array in interface.outputs().filter(|_| has_shapes) {
            values.push(sizes.shape(array.lengths())?);
        }
        let described = tilecall_xla::CustomCall::from_template(&template);
        let described = described.map_err(|error| Error::invalid(error.to_string()))?;
        let call = CustomCall::new(&template.call, described, operands, results);
        let operation = call.operation(&joined(values.into_iter()), has_shapes);
        Ok(Self { call, inputs, steps: sizes.steps, operation })
    }
}

fn known(length: &Formula) -> Option<usize> {
    if let Formula::Number(length) = *length { length.try_into().ok() } else { None }
}

fn check_array(array: &DeclaredArray) -> Result<()> {
    array.require_shape()?;
    match array.lengths() {
        // Nothing would check its rows' alignment when the program runs.
        [_, .., last] if array.padding.is_some() && known(last).is_none() => Err(Error::invalid(
            format!("`{}` has a descriptor, so its last length cannot be dynamic", array.name),
        )),
        _ => Ok(()),
    }
}

/// The placeholders of a description.
#[derive(Default)]
struct Placeholders {
    /// Each with a position in `sizes`.
    places: Vec<(PlaceholderTarget, usize)>,
    sizes: Vec<Formula>,
}

impl Placeholders {
    /// The size if it is known, and otherwise `stand_in`.
    fn size(&mut self, place: PlaceholderTarget, size: &Formula, stand_in: usize) -> usize {
        known(size).unwrap_or_else(|| {
            let position = self.sizes.iter().position(|own| own == size);
            self.places.push((place, position.unwrap_or(self.sizes.len())));
            self.sizes.extend(position.is_none().then(|| size.clone()));
            stand_in
        })
    }

    fn buffer(&mut self, place: PlaceholderTarget, array: &DeclaredArray) -> BufferType {
        let elements = self.size(place, &Formula::product(array.lengths()), 0) as u64;
        BufferType { dtype: array.dtype.to_ir(), elements }
    }

    fn candidate(&mut self, position: usize, label: &str, recipe: Recipe) -> Result<Candidate> {
        let mut candidate = Candidate { config: label.to_owned(), ..recipe.candidate };
        for (param, source) in recipe.sources.iter().enumerate() {
            if let ArgumentSource::Integer(size, _) | ArgumentSource::Untyped(size, _) = source
                && known(size).is_none()
            {
                self.size(PlaceholderTarget::Scalar { candidate: position, param }, size, 0);
                candidate.bindings[param] = runtime::Binding::Scalar(0);
            }
        }
        let grid = recipe.grid.ok_or_else(|| Error::invalid("it has no grid"))?;
        let place = |axis| PlaceholderTarget::Grid { candidate: position, axis };
        let lengths = grid.iter().enumerate().map(|(axis, size)| self.size(place(axis), size, 1));
        candidate.grid = crate::resolve::grid_of(&Vec::from_iter(lengths))?;
        Ok(candidate)
    }
}

/// With the sizes that its last operand must carry.
fn template(planner: &Planner, slots: &[i128]) -> Result<(CallTemplate, Vec<Formula>)> {
    let (interface, mut placeholders) = (&*planner.interface, Placeholders::default());
    let inputs = interface.inputs().enumerate();
    let mut operands = Vec::from_iter(
        inputs.map(|(at, it)| placeholders.buffer(PlaceholderTarget::Operand(at), it)),
    );
    let outputs = interface.outputs().enumerate();
    let results = Vec::from_iter(
        outputs.map(|(at, it)| placeholders.buffer(PlaceholderTarget::Result(at), it)),
    );
    let (mut candidates, mut key, mut failure) = (Vec::new(), None, None);
    for (config, label) in planner.labels.iter().enumerate() {
        let plan = only_plan(planner, config, slots)?;
        key.get_or_insert_with(|| plan.key.text_with(|_, size| interface.text(size)));
        match plan.recipe {
            Ok(recipe) => {
                candidates.push(placeholders.candidate(candidates.len(), label, recipe)?)
            }
            Err(reason) => drop(failure.get_or_insert(reason)),
        }
    }
    if let Some(failure) = failure.filter(|_| candidates.is_empty()) {
        return Err(failure);
    }
    let operand = operands.len();
    let carrier = BufferType { dtype: DType::Bool.to_ir(), elements: 0 };
    operands.extend((!placeholders.sizes.is_empty()).then_some(carrier));
    let mut call = runtime::CallDescription {
        name: interface.name.clone(),
        metadata: Vec::new(),
        tuning_key: key.filter(|_| candidates.len() > 1),
        operands,
        results,
        aliases: aliases(interface),
        batch: Vec::new(),
        candidates,
    };
    call.zero_accumulated_results();
    let placeholder = |(place, position)| Placeholder { place, operand, axis: 1 + position };
    Ok((
        CallTemplate {
            call,
            placeholders: placeholders.places.into_iter().map(placeholder).collect(),
        },
        placeholders.sizes,
    ))
}

/// The plan that serves all lengths.
fn only_plan(planner: &Planner, config: usize, slots: &[i128]) -> Result<Plan> {
    let draft = planner.draft(config, slots, Strides::Dense)?;
    let Some(test) = &draft.test else { return draft.plan };
    Err(draft.untraced.unwrap_or_else(|| {
        let test = planner.interface.text(test);
        Error::invalid(format!(
            "what is compiled depends on `{test}`, which is dynamic; `set` the constant that it decides"
        ))
    }))
}

fn aliases(interface: &Interface) -> Vec<Alias> {
    let aliases = interface.inputs().enumerate().filter_map(|(operand, input)| {
        Some(Alias { operand, result: interface.outputs().position(|it| it.name == input.name)? })
    });
    aliases.collect()
}
