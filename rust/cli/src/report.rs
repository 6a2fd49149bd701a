//! What `tilecall compile` says about what it wrote.

use serde_json::json;
use tilecall_codegen::{GpuKernel, LaunchParam};

use crate::gpu::{Gpu, resources};
use crate::invocation::Prepared;
use crate::ptxas::Assembled;

/// What a launcher needs to know about what was written.
pub struct Report<'a> {
    pub gpu: &'a Gpu,
    pub prepared: &'a Prepared,
    pub code: Option<&'a GpuKernel>,
    pub assembled: Option<&'a Assembled>,
}

impl Report<'_> {
    /// The entry point's parameters, in order.
    fn parameters(&self, code: &GpuKernel) -> Vec<String> {
        let kernel = self.prepared.call.candidates[0].program.kernel();
        let describe = |param: &LaunchParam| match *param {
            LaunchParam::Argument(position) => {
                let param = &kernel.params()[position];
                format!("{}: {}", param.name, kernel.ty(param.value))
            }
            LaunchParam::GridOffset(axis) => {
                format!("<added to the block index of axis {axis}>: u32")
            }
            LaunchParam::GridLength(axis) | LaunchParam::PartLength(axis) => {
                format!("<length of grid axis {axis}>: u32")
            }
            LaunchParam::TensorMap(_) => "<a tensor map that tilecall makes>: CUtensorMap".into(),
            LaunchParam::Anchor => "<the address that the tensor maps start at>: u64".into(),
        };
        code.params.iter().map(describe).collect()
    }

    pub fn json(&self) -> serde_json::Value {
        let (resolved, candidates) = (&self.prepared.resolved, &self.prepared.call.candidates);
        let Some(code) = self.code else {
            let configs = Vec::from_iter(candidates.iter().map(|it| &it.config));
            let (inputs, outputs) = (arrays(resolved.inputs()), arrays(resolved.outputs()));
            return json!({
                "kernel": resolved.name(),
                "configs": configs,
                "inputs": inputs,
                "outputs": outputs,
            });
        };
        json!({
            "kernel": resolved.name(),
            "config": candidates[0].config,
            "target": self.gpu.to_string(),
            "entry": code.entry,
            "parameters": self.parameters(code),
            "threads": code.threads,
        "blocks": code.blocks,
            "shared_bytes": code.shared_bytes,
            "registers": self.assembled.map(|it| it.registers),
            "spilled_bytes": self.assembled.map(|it| it.spilled_bytes),
        })
    }

    pub fn text(&self) -> Option<String> {
        let resolved = &self.prepared.resolved;
        let config = &self.prepared.call.candidates[0].config;
        let Some(code) = self.code else {
            let (inputs, outputs) = (arrays(resolved.inputs()), arrays(resolved.outputs()));
            let text =
                format!("{}({}) -> ({})", resolved.name(), inputs.join(", "), outputs.join(", "));
            return self.prepared.is_complete.then_some(text);
        };
        let config = if config.is_empty() { String::new() } else { format!(" with {config}") };
        let (entry, parameters) = (&code.entry, self.parameters(code).join(", "));
        let (target, resources) = (self.gpu, resources(code, self.assembled));
        Some(format!("{entry}({parameters})\n  for {target}{config}\n  {resources}"))
    }
}

fn arrays<'a>(arrays: impl Iterator<Item = (&'a str, &'a tilecall::Shape)>) -> Vec<String> {
    arrays.map(|(name, shape)| format!("{name}: {shape}")).collect()
}
