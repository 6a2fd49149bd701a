//! A jit function, with what its decorators say about launching it.

use ruff_python_ast::{self as ast, Expr};
use ruff_text_size::Ranged;

use super::bindings::Bound;
use super::calls::apply;
use super::dictionary::{Dictionary, Items, dictionary, items_of};
use super::known::Known;
use super::reader::Reader;
use super::reason::{Reason, Remedy};
use super::values::{Partial, Plain, downcast, host, is_true, known, map_functions, map_items};
use crate::syntax::last_name;
use crate::{Constant, Function, HostError, HostObject};

/// Triton's. Those that are not read here only steer its timing.
pub const AUTOTUNE_PARAMETERS: &str = "configs key prune_configs_by= reset_to_zero= restore_value= \
    pre_hook= post_hook= warmup= rep= use_cuda_graph= do_bench= cache_results=";

#[derive(Clone)]
pub struct Decorated {
    pub function: Function,
    /// The parameters in `do_not_specialize`.
    pub unspecialized: Vec<String>,
    /// Whether assertions are compiled.
    pub debug: bool,
    pub autotune: Option<Autotune>,
    /// In the order that they run. Each is a host object to call on a [`crate::dictionary`].
    pub heuristics: Vec<(String, Constant)>,
    /// Why each of the other decorators was left out.
    pub left_out: Vec<Reason>,
    /// The compute capability of the GPU that its file was read for.
    pub capability: Option<u32>,
}

#[derive(Clone)]
pub struct Autotune {
    /// The values of each configuration, with options such as `num_warps` among them.
    pub configs: Vec<Vec<(String, Constant)>>,
    pub key: Vec<String>,
    pub reset_to_zero: Vec<String>,
    /// How many of the kernel's heuristics, from the last, are inside this decorator.
    pub inner_heuristics: usize,
    /// `early_config_prune`, and the `Config` objects that it takes.
    pruning: Option<(Constant, Vec<Constant>)>,
}

impl From<Function> for Decorated {
    fn from(function: Function) -> Self {
        let (unspecialized, debug, autotune, heuristics, left_out, capability) = Default::default();
        Self { function, unspecialized, debug, autotune, heuristics, left_out, capability }
    }
}

impl Decorated {
    pub fn of(value: &Constant) -> Option<Self> {
        match value {
            Constant::Function(function) => Some(function.clone().into()),
            _ => downcast(value).cloned(),
        }
    }

    /// Kernels use plain functions in more ways than objects of the host's.
    fn into_value(self) -> Constant {
        let is_bare = self.unspecialized.is_empty() && !self.debug && self.autotune.is_none();
        let is_bare = is_bare && self.heuristics.is_empty() && self.left_out.is_empty();
        if is_bare { self.function.into() } else { host(self) }
    }

    /// The host functions that run when the kernel is launched.
    pub(super) fn host_functions(&self) -> impl Iterator<Item = &Constant> {
        let pruning = self.autotune.iter().flat_map(|autotune| &autotune.pruning);
        self.heuristics.iter().map(|(_, heuristic)| heuristic).chain(pruning.map(|(hook, _)| hook))
    }

    pub(super) fn map_functions(&self, change: &dyn Fn(&Function) -> Function) -> Self {
        let mut mapped = self.clone();
        mapped.function = change(&self.function);
        mapped.heuristics = map_items(&self.heuristics, change);
        if let Some(Autotune { configs, pruning, .. }) = &mut mapped.autotune {
            configs.iter_mut().for_each(|config| *config = map_items(config, change));
            if let Some((hook, objects)) = pruning {
                [hook].into_iter().chain(objects).for_each(|it| *it = map_functions(it, change));
            }
        }
        mapped
    }
}

impl Autotune {
    pub fn prunes(&self) -> bool {
        self.pruning.is_some()
    }

    /// What `early_config_prune` makes of the configurations at these positions.
    pub fn prune(&self, positions: &[usize], arguments: Items) -> Result<Vec<Items>, Reason> {
        let Some((hook, objects)) = &self.pruning else {
            return Ok(positions.iter().map(|&at| self.configs[at].clone()).collect());
        };
        let configs = Constant::list(positions.iter().map(|&at| objects[at].clone()).collect());
        // In Python an argument is in one of the two, as the launch passes it. Here it is in both.
        let takes_keywords = downcast::<Plain>(hook)
            .is_none_or(|it| it.function.host_code().is_ok_and(|code| code.keywords.is_some()));
        let keywords = if takes_keywords { arguments.clone() } else { Vec::new() };
        configurations(&items(apply(hook, &[configs, dictionary(arguments)], &keywords)?))
    }
}

/// A kernel that calls it gets the function alone.
impl HostObject for Decorated {
    fn describe(&self) -> String {
        self.function.name()
    }

    fn attribute(&self, name: &str) -> Result<Option<Constant>, HostError> {
        Ok((name == "fn").then(|| self.function.clone().into()))
    }

    fn function(&self, _: bool) -> Result<Option<Function>, HostError> {
        Ok(Some(self.function.clone()))
    }

    fn equals(&self, other: &Constant) -> Result<bool, HostError> {
        Ok(Self::of(other).is_some_and(|other| other.function == self.function))
    }
}

impl Reader<'_> {
    /// Which of tilecall's decorators this is, with or without arguments.
    pub(super) fn decorator_kind(&mut self, decorator: &Expr) -> Option<Known> {
        let name = decorator.as_call_expr().map_or(decorator, |call| &call.func);
        let known = match self.dotted_value(name) {
            Some(value) => downcast(&value).copied(),
            // The module may have come by a way that only Python can follow. `jax.jit` is another's.
            None => {
                let root = last_name(name.as_attribute_expr().map_or(name, |it| &it.value))?;
                let is_ours = matches!(root, "triton" | "tilecall") || !self.binds(root);
                Known::in_tilecall(last_name(name)?).filter(|_| is_ours)
            }
        };
        use Known::*;
        known.filter(|known| matches!(known, Jit | Autotune | Heuristics | ConstexprFunction))
    }

    /// In a file, a decorator of a kernel that needs Python is left out, with the reason.
    pub(super) fn decorate(&mut self, decorator: &Expr, value: Constant) -> Bound {
        let kind = self.decorator_kind(decorator);
        let kernel = Decorated::of(&value);
        let reason = match self.apply_decorator(decorator, kind, &value) {
            Ok(result) => return Ok(result),
            Err(reason) if self.in_function() => return Err(reason),
            Err(reason) => Reason { exception: None, ..reason },
        };
        let line = self.text.line_number(decorator.range());
        let mut kernel = match (kernel, downcast::<Plain>(&value)) {
            (Some(kernel), _) => kernel,
            (_, Some(plain)) if kind == Some(Known::Jit) => plain.function.clone().into(),
            _ => return Err(reason.after(format_args!("the decorator on line {line}"))),
        };
        let name = decorator.as_call_expr().map_or(decorator, |call| &call.func);
        let name = &self.text.text[name.range()];
        kernel.left_out.push(reason.after(format_args!("`{name}` on line {line} was left out")));
        Ok(kernel.into_value())
    }

    fn apply_decorator(
        &mut self,
        decorator: &Expr,
        kind: Option<Known>,
        value: &Constant,
    ) -> Bound {
        let call = decorator.as_call_expr();
        let name = call.map_or(decorator, |call| &call.func);
        let is_kernel = Decorated::of(value).is_some();
        // Whatever else goes wrong in a library's own decorator, replacing it is the way out.
        let in_wrapper = |reason: Reason| match (&reason.remedy, last_name(name)) {
            (None | Some(Remedy::Name(_)), Some(name)) if kind.is_none() && is_kernel => {
                let remedy = match call {
                    Some(_) => Remedy::Wrapper(name.to_owned()),
                    None => Remedy::Name(name.to_owned()),
                };
                Reason { remedy: Some(remedy), ..reason }
            }
            _ => reason,
        };
        let callee =
            kind.map_or_else(|| self.value(name).map_err(in_wrapper), |it| Ok(host(it)))?;
        let made = match call {
            Some(call) => {
                let (args, keywords) = self.arguments(call)?;
                apply(&callee, &args, &keywords).map_err(in_wrapper)?
            }
            None => callee,
        };
        let result = apply(&made, std::slice::from_ref(value), &[]).map_err(in_wrapper)?;
        if is_kernel && Decorated::of(&result).is_none() {
            return Err(in_wrapper("it gives no kernel".into()));
        }
        Ok(result)
    }

    fn arguments(&mut self, call: &ast::ExprCall) -> Result<(Vec<Constant>, Items), Reason> {
        let (mut args, mut keywords) = (Vec::new(), Vec::new());
        for argument in &call.arguments.args {
            match argument {
                Expr::Starred(spread) => args.extend(self.items(&spread.value)?),
                _ => args.push(self.value(argument)?),
            }
        }
        for ast::Keyword { arg, value, .. } in &call.arguments.keywords {
            let value = self.value_or_unknown(value)?;
            match arg {
                Some(name) => keywords.push((name.to_string(), value)),
                None => keywords.extend(items_of(&known(&value)?)?),
            }
        }
        Ok((args, keywords))
    }
}

/// `None` if it is not given.
fn argument(keywords: &[(String, Constant)], name: &str) -> Bound {
    keywords.iter().find(|(own, _)| own == name).map_or(Ok(Constant::None), |(_, it)| known(it))
}

fn kernel_of(value: &Constant) -> Result<Decorated, Reason> {
    Ok(Decorated::of(value).ok_or("it takes a jit function")?)
}

pub fn jit(function: &Constant, keywords: &[(String, Constant)]) -> Bound {
    let mut kernel = match downcast::<Plain>(function) {
        Some(plain) if plain.captured.is_empty() => plain.function.clone().into(),
        Some(_) => return Err("a kernel that reads a function's variables needs Python".into()),
        None => kernel_of(function)?,
    };
    kernel.debug = is_true(&argument(keywords, "debug")?)?;
    for item in items(argument(keywords, "do_not_specialize")?) {
        let code = kernel.function.code()?;
        let named = match item {
            Constant::Str(name) => Some(name),
            Constant::Int(at) => code.parameters.get(at as usize).map(|it| it.name.to_string()),
            _ => None,
        };
        kernel.unspecialized.push(named.ok_or("`do_not_specialize` must name parameters")?);
    }
    Ok(kernel.into_value())
}

pub fn autotune(kernel: &Constant, keywords: &[(String, Constant)]) -> Bound {
    let mut kernel = kernel_of(kernel)?;
    if kernel.autotune.is_some() {
        return Err("a second `autotune` needs Python".into());
    }
    for name in ["pre_hook", "post_hook"] {
        if is_true(&argument(keywords, name)?)? {
            return Err(format!("`{name}` needs Python").into());
        }
    }
    // A `perf_model` only saves time, but this hook may keep out what would be wrong.
    let hook = match argument(keywords, "prune_configs_by")? {
        Constant::None => Constant::None,
        pruning => argument(&items_of(&pruning)?, "early_config_prune")?,
    };
    let objects = items(argument(keywords, "configs")?);
    kernel.autotune = Some(Autotune {
        configs: configurations(&objects)?,
        key: names(argument(keywords, "key")?)?,
        reset_to_zero: names(argument(keywords, "reset_to_zero")?)?,
        inner_heuristics: kernel.heuristics.len(),
        pruning: (is_true(&hook)? && objects.len() > 1).then_some((hook, objects)),
    });
    Ok(kernel.into_value())
}

pub fn heuristics(kernel: &Constant, keywords: &[(String, Constant)]) -> Bound {
    let mut kernel = kernel_of(kernel)?;
    let outer = items_of(&argument(keywords, "values")?)?;
    for (_, heuristic) in &outer {
        let heuristic = known(heuristic)?;
        if downcast::<Plain>(&heuristic).is_none() && downcast::<Partial>(&heuristic).is_none() {
            return Err("it takes a dict of functions".into());
        }
    }
    kernel.heuristics.splice(..0, outer);
    Ok(kernel.into_value())
}

fn configurations(objects: &[Constant]) -> Result<Vec<Items>, Reason> {
    let config = |value: &Constant| {
        let config = downcast::<Dictionary>(value).filter(|it| it.kwargs.is_some());
        Ok(config.ok_or("`configs` must hold `Config` objects")?.items.clone())
    };
    objects.iter().map(config).collect()
}

fn items(value: Constant) -> Vec<Constant> {
    match value {
        Constant::None => Vec::new(),
        Constant::Tuple(items) | Constant::Sequence(_, items) => items,
        one => vec![one],
    }
}

fn names(value: Constant) -> Result<Vec<String>, Reason> {
    let name = |item| if let Constant::Str(name) = item { Some(name) } else { None };
    let names = items(value).into_iter().map(name).collect::<Option<_>>();
    Ok(names.ok_or("parameters must be named by strings")?)
}
