//! What a winner is remembered by. It is in Python's words, so that one file of winners serves both.

use crate::args::Entry;
use crate::{Args, Call, Config, Parameter, Result, Value};

pub fn tuning_key(call: &Call, configs: &[Config], args: &Args) -> Result<String> {
    let mut names = names(call, args);
    let is_pinned =
        |name: &&str| configs.iter().any(|it| it.get(name).is_some()) && !names.contains(name);
    let mut pinned = Vec::from_iter(call.values.iter().map(|(name, _)| name).filter(is_pinned));
    pinned.sort_unstable();
    names.extend(pinned);
    let values = names.into_iter().map(|name| match (args.shape(name), args.value(name)) {
        (Ok(shape), _) => Ok(format!("{name}=array{:?}", shape.dims())),
        (_, Ok(value)) => Ok(format!("{name}={value}")),
        // Triton ignores a name that is no parameter, and published kernels have them.
        _ if call.key.is_none() => Ok(format!("{name}={}", Value::NONE)),
        (_, Err(error)) => Err(error.about("the tuning key")),
    });
    let pointers = call.kernel.parameters().iter().filter_map(|Parameter { name, .. }| {
        let items = Vec::from_iter(args.items(name).into_iter().filter_map(pointer));
        let tuple = (!items.is_empty()).then(|| format!("({})", items.join(", ")));
        Some(Ok(format!("{name}={}", args.entry(name).and_then(pointer).or(tuple)?)))
    });
    Ok(values.chain(pointers).collect::<Result<Vec<_>>>()?.join(", "))
}

fn names<'a>(call: &'a Call, args: &'a Args) -> Vec<&'a str> {
    let autotune = call.kernel.definition().autotune.as_ref().filter(|_| call.configs.is_none());
    if let Some(names) = call.key.as_ref().or(autotune.map(|autotune| &autotune.key)) {
        return names.iter().map(String::as_str).collect();
    }
    let is_run_time = |name: &str| call.kernel.parameter(name).is_some_and(|it| !it.is_constexpr);
    let matters = |(name, entry): &&(String, Entry)| match entry {
        Entry::Array(..) => true,
        Entry::Value(value) => value.as_int().is_some() && is_run_time(name),
    };
    args.entries.iter().filter(matters).map(|(name, _)| name.as_str()).collect()
}

fn pointer(entry: &Entry) -> Option<String> {
    let Entry::Array(shape, _) = entry else { return None };
    Some(format!("*{}", shape.dtype().numpy_name()))
}
