//! Works out from a signature what its launches must give.

use tilecall_frontend::Constant;

use super::formula::Formula;
use super::interface::{DeclaredArray, Interface, Kind, Number};
use super::tracer::{Strides, Tracer, Traces, integer_of};
use crate::error::list;
use crate::{Config, DType, Error, Result, Signature};

pub fn interface(signature: &Signature, configs: &[Config]) -> Result<Interface> {
    check_names(signature)?;
    let numbers = numbers(signature, configs)?;
    let arrays = signature.arrays.iter().map(|(name, dtype, role)| DeclaredArray {
        name: name.clone(),
        dtype: *dtype,
        role: *role,
        is_zeroed: signature.call.zeroed.contains(name),
        padding: signature.descriptors.iter().rfind(|it| it.0 == *name).map(|it| it.1),
        shape: None,
        first_slot: 0,
    });
    let (name, slots) = (signature.call.name.clone(), numbers.len());
    let mut interface = Interface { name, numbers, arrays: arrays.collect(), slots };
    for (name, text) in &signature.shapes {
        let shape = shape(signature, &interface, text);
        let shape = shape.map_err(|error| error.about(format_args!("the shape of `{name}`")))?;
        let array = interface.arrays.iter_mut().find(|array| array.name == *name);
        array.expect("the names have been checked").shape = Some(shape);
    }
    for array in &mut interface.arrays {
        array.first_slot = interface.slots;
        interface.slots += 2 * array.lengths().len();
    }
    Ok(interface)
}

fn check_names(signature: &Signature) -> Result<()> {
    let Signature { call, arrays, shapes, descriptors, .. } = signature;
    let is_array = |name: &String| arrays.iter().any(|(own, ..)| own == name);
    if let Some((stray, _)) = shapes.iter().find(|(name, _)| !is_array(name)) {
        return Err(Error::invalid(format!("`{stray}` has a shape, and is no array")));
    }
    let has_shape = |name: &String| shapes.iter().any(|(own, _)| own == name);
    if let Some((stray, ..)) = descriptors.iter().find(|(name, ..)| !has_shape(name)) {
        return Err(Error::invalid(format!("`{stray}` has a descriptor, and has no shape")));
    }
    let typed = signature.scalars.iter().map(|(name, _)| name);
    let typed = typed.filter(|name| !named_lengths(signature).any(|own| own == *name));
    for name in typed.chain(&call.extras.unspecialized) {
        if call.kernel.parameter(whole(name)).is_none() {
            let known = list(call.kernel.parameters().iter().map(|parameter| &parameter.name));
            return Err(Error::invalid(format!("there is no parameter `{name}`, only {known}")));
        }
    }
    Ok(())
}

/// The numbers that a launch gives. Parameters come first, in the kernel's order.
fn numbers(signature: &Signature, configs: &[Config]) -> Result<Vec<Number>> {
    let Signature { call, arrays, scalars, heuristics, .. } = signature;
    let settled = call.values.iter().map(|(name, _)| name);
    let settled = Vec::from_iter(settled.chain(heuristics.iter().map(|(name, _)| name.as_str())));
    let tuned = Vec::from_iter(configs.iter().flat_map(Config::iter).map(|(name, _)| name));
    let declared = scalars.iter().map(|(name, _)| name.as_str()).chain(named_lengths(signature));
    let mut names = Vec::from_iter(declared.filter(|name| !settled.contains(name)));
    if let Some(name) = names.iter().find(|name| tuned.contains(name)) {
        let problem = "comes from a configuration, so a launch cannot give it";
        return Err(Error::invalid(format!("`{name}` {problem}")));
    }

    let mentioned = arrays.iter().map(|(name, ..)| name.as_str());
    let mentioned = mentioned.chain(settled).chain(tuned).chain(call.kernel.heuristics());
    let mentioned = Vec::from_iter(mentioned.chain(names.clone()).map(whole));
    let parameters = call.kernel.parameters();
    // A decorator that was left out may have been meant to replace a default.
    let has_defaults = call.kernel.unevaluated().is_empty();
    let open =
        parameters.iter().filter(|it| !(it.is_constexpr || it.default.is_some() && has_defaults));
    names.extend(open.map(|it| it.name.as_str()).filter(|name| !mentioned.contains(name)));
    let position = |name| parameters.iter().position(|it| it.name == whole(name));
    names.sort_by_key(|&name| (position(name).unwrap_or(usize::MAX), name));
    names.dedup();

    let number = |name: &str| {
        let dtype = scalars.iter().find(|(own, _)| own == name).map(|&(_, dtype)| dtype);
        let kind = match dtype.or(call.kernel.parameter(whole(name)).and_then(|it| it.dtype)) {
            Some(DType::Bool) => Kind::Bool,
            Some(dtype) if dtype.to_ir().is_float() => Kind::Float,
            _ => Kind::Integer,
        };
        Number { name: name.to_owned(), kind, dtype }
    };
    Ok(names.into_iter().map(number).collect())
}

/// The parameter that `xs[0]` is an item of.
pub fn whole(name: &str) -> &str {
    name.split_once('[').map_or(name, |(whole, _)| whole)
}

/// The lengths of shapes that are plain names.
fn named_lengths(signature: &Signature) -> impl Iterator<Item = &str> {
    let items = signature.shapes.iter().flat_map(|(_, text)| {
        let mut depth = 0;
        unbracketed(text).split(move |letter| {
            depth += nesting(letter);
            letter == ',' && depth == 0
        })
    });
    items.map(str::trim).filter(|item| {
        let is_word = item.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        is_word && item.starts_with(|first: char| !first.is_numeric())
    })
}

/// `rows, n` of `(rows, n)` or `[rows, n]`.
fn unbracketed(text: &str) -> &str {
    let Some(inner) =
        text.trim().strip_prefix(['(', '[']).and_then(|it| it.strip_suffix([')', ']']))
    else {
        return text;
    };
    // In `(a + b) * (c + d)` the first bracket closes before the end.
    let mut depth = 0;
    let stays_open = inner.chars().all(|letter| {
        depth += nesting(letter);
        depth >= 0
    });
    if stays_open { inner } else { text }
}

/// What a letter adds to the depth of brackets.
fn nesting(letter: char) -> i32 {
    i32::from("([".contains(letter)) - i32::from(")]".contains(letter))
}

fn shape(signature: &Signature, interface: &Interface, text: &str) -> Result<Vec<Formula>> {
    // A shape that is kept has no guards, so these values decide nothing.
    let tracer = Tracer::new(&vec![1; interface.slots], Traces::IntegersAndFloats);
    let values = signature.call.values.iter().map(|(name, it)| (name.into(), it.constant.clone()));
    let numbers = interface.numbers.iter().enumerate().filter(|(_, it)| it.kind == Kind::Integer);
    let numbers = numbers.map(|(slot, it)| (it.name.clone(), tracer.slot(slot, it.kind)));
    let arrays =
        interface.arrays.iter().map(|it| (it.name.clone(), tracer.array(it, Strides::Dense)));
    let locals = values.chain(numbers).chain(arrays).collect();
    let lengths = match signature.call.kernel.evaluate_with(text, text, locals)?.constant {
        Constant::Tuple(lengths) | Constant::Sequence(_, lengths) => lengths,
        length => vec![length],
    };
    if let Some((test, _)) = tracer.take_notes().guards.first() {
        let test = interface.text(test);
        return Err(Error::invalid(format!("`{text}` cannot depend on the test `{test}`")));
    }
    let length = |it| integer_of(it).filter(|it| !matches!(it, Formula::Number(..0)));
    (lengths.iter().map(length).collect::<Option<_>>())
        .ok_or_else(|| Error::invalid(format!("`{text}` must be made of sizes")))
}
