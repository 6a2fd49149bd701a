//! `tilecall check`

use std::fmt::Write;

use tilecall::{Kernel, Source};

use crate::gpu::{Gpu, resources};
use crate::invocation::Invocation;
use crate::{Result, output};

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    invocation: Invocation,
    #[command(flatten)]
    gpu: Gpu,
}

impl Check {
    pub fn run(&self) -> Result<()> {
        if self.invocation.has_arguments() { self.compile() } else { self.list() }
    }

    fn list(&self) -> Result<()> {
        let source = Source::open(&self.invocation.file)?;
        let names = self.invocation.kernel.clone().map_or(source.kernel_names(), |name| vec![name]);
        let mut text = String::new();
        for name in &names {
            text += &describe(name, &source.kernel(name)?);
        }
        for (name, reason) in source.unevaluated() {
            writeln!(text, "not evaluated: {name}: {reason}")?;
        }
        if names.is_empty() {
            output(text)?;
            return Err(format!("{} has no jit function", self.invocation.file.display()).into());
        }
        output(text + "A kernel's body is checked only for given types: add --signature.\n")
    }

    /// A configuration that does not fit is no failure while another does: the tuner skips it.
    fn compile(&self) -> Result<()> {
        let prepared =
            self.invocation.prepare(&self.invocation.open()?, Some(self.gpu.capability()))?;
        let (name, target, mut fits) = (prepared.resolved.name(), &self.gpu, false);
        for candidate in &prepared.call.candidates {
            let outcome = match self.gpu.compile(&prepared, candidate, Default::default(), None) {
                Ok(code) => resources(&code, self.gpu.assemble(&code)?.as_ref()),
                Err(error) if error.is_out_of_resources() => {
                    output(format!("{name}({}) for {target}: {error}\n", candidate.config))?;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            fits = true;
            output(format!("{name}({}) for {target}: ok, {outcome}\n", candidate.config))?;
        }
        if fits {
            Ok(())
        } else {
            Err(format!("no configuration of `{name}` fits {target}").into())
        }
    }
}

fn describe(name: &str, kernel: &Kernel) -> String {
    let parameters = kernel.parameters().iter().map(|parameter| {
        let constexpr = parameter.is_constexpr.then(|| "constexpr".to_owned());
        let ty = constexpr.or(parameter.dtype.map(|dtype| dtype.to_string()));
        let ty = ty.map_or(String::new(), |ty| format!(": {ty}"));
        let default = parameter.default.as_ref().map_or(String::new(), |it| format!(" = {it}"));
        format!("{}{ty}{default}", parameter.name)
    });
    let header = format!("{name}({})\n", Vec::from_iter(parameters).join(", "));
    let configs = kernel.configs().into_iter().map(|config| format!("  config: {config}\n"));
    let heuristics = kernel.heuristics().into_iter().map(|name| format!("  heuristic: {name}\n"));
    let unevaluated = kernel.unevaluated().iter().map(|reason| format!("  warning: {reason}\n"));
    [header].into_iter().chain(configs).chain(heuristics).chain(unevaluated).collect()
}
