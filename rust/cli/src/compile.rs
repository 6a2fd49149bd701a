//! `tilecall compile`

use std::path::PathBuf;

use serde_json::json;
use tilecall_codegen::{
    GpuKernel, GpuOptions, LaunchParam, Optimisation, Optimisations, Target, compile_gpu_and_llvm,
};
use tilecall_ir::{ArgFacts, LaunchFacts};
use tilecall_passes::Doubts;
use tilecall_runtime::{Binding, Candidate, Options, libdevice_bytes, parse_target};

use crate::invocation::{Invocation, Prepared};
use crate::ptxas::{self, Assembled};
use crate::{Result, output, output_json, remark};

#[derive(clap::Args)]
pub struct Compile {
    #[command(flatten)]
    invocation: Invocation,
    #[command(flatten)]
    gpu: Gpu,
    /// What to write
    #[arg(short, long, value_enum, default_value = "ptx")]
    emit: Emit,
    /// Where to write it, if not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print the report as JSON on standard output, which needs --output
    #[arg(long, requires = "output")]
    json: bool,
}

#[derive(clap::Args)]
pub struct Gpu {
    /// sm_80, sm_86, sm_89 or sm_90
    #[arg(short, long, default_value = "sm_90", value_parser = parse_target)]
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Emit {
    Ptx,
    /// The tile IR, as the front end made it
    Ir,
    /// The LLVM IR that the PTX is printed from
    Llvm,
    /// Machine code for cuModuleLoad. It needs ptxas
    Cubin,
    /// A call with all its configurations, for any device, which the Rust and C APIs load
    Call,
    /// A StableHLO module that makes that call
    Stablehlo,
}

impl Gpu {
    pub fn capability(&self) -> Option<u32> {
        self.target.to_string().trim_start_matches("sm_").parse().ok()
    }

    /// The code holds for every launch that keeps the promises and values given. Given a whole launch,
    /// it is the code that that launch would run.
    pub fn compile(
        &self,
        prepared: &Prepared,
        candidate: &Candidate,
        disabled: Optimisations,
        llvm_ir: Option<&mut String>,
    ) -> Result<GpuKernel, tilecall_runtime::Error> {
        let kernel = candidate.program.kernel();
        let bits =
            |at: usize| if let Binding::Scalar(bits) = candidate.bindings[at] { bits } else { 0 };
        let mut facts = LaunchFacts::unknown(kernel.params().len());
        for (position, param) in kernel.params().iter().enumerate() {
            let element = kernel.ty(param.value).element;
            let item = prepared.items.iter().find(|(name, _)| *name == param.name);
            let has_value = element.number().is_some() && item.is_none_or(|it| it.1.is_complete());
            if param.specialize && (has_value || prepared.is_complete) {
                facts.args[position] = ArgFacts::of(element, bits(position));
            } else if item.is_some_and(|(_, item)| item.is_aligned) {
                facts.args[position].multiple_of_16 = ArgFacts::of(element, 0).multiple_of_16;
            }
        }
        if prepared.is_complete {
            (facts.disjoint, facts.grid_limit) = (true, LaunchFacts::grid_limit_of(candidate.grid));
            facts.proven = Doubts::new(kernel).settle(candidate.grid, bits);
        }
        let Options { num_warps, num_stages, fp_fusion, max_registers, .. } = candidate.options;
        let options = GpuOptions {
            num_warps,
            num_stages,
            fp_fusion,
            max_registers,
            disabled,
            ..GpuOptions::new(self.target)
        };
        let compile = || {
            compile_gpu_and_llvm(kernel, &facts, &options, &|| libdevice_bytes(), llvm_ir)
                .map_err(|error| tilecall_runtime::locate(kernel, error))
        };
        tilecall_runtime::on_large_stack(compile)
    }
}

impl Compile {
    pub fn run(&self) -> Result<()> {
        let prepared = self.invocation.prepare(&self.invocation.open()?, self.gpu.capability())?;
        let candidates = &prepared.call.candidates;
        let (candidate, mut llvm_ir) = (&candidates[0], String::new());
        if matches!(self.emit, Emit::Call | Emit::Stablehlo) {
            prepared.require_complete("a call")?;
        } else if candidates.len() > 1 {
            let count = candidates.len();
            remark(format_args!(
                "note: this is the first of {count} configurations; choose with -D"
            ));
        }
        // Other launchers cannot make the tensor maps, and not every launch has them.
        let disabled = match self.emit == Emit::Cubin || !prepared.is_complete {
            true => Optimisations::default().with(Optimisation::Tma),
            false => Optimisations::default(),
        };
        let code = match self.emit {
            Emit::Ir | Emit::Call | Emit::Stablehlo => None,
            _ => Some(self.gpu.compile(&prepared, candidate, disabled, Some(&mut llvm_ir))?),
        };
        let assembled = code.as_ref().map(|code| ptxas::assemble(&code.ptx)).transpose()?.flatten();
        let bytes = match (self.emit, &code) {
            (Emit::Ptx, Some(code)) => code.ptx.clone().into_bytes(),
            (Emit::Llvm, _) => llvm_ir.into_bytes(),
            (Emit::Cubin, _) => assembled.as_ref().ok_or(ptxas::MISSING)?.cubin.clone(),
            (Emit::Call, _) => {
                format!("{}\n", serde_json::to_string(&prepared.resolved)?).into_bytes()
            }
            (Emit::Stablehlo, _) => prepared.resolved.custom_call()?.module().into_bytes(),
            _ => format!("{}\n", candidate.program.kernel().to_string().trim_end()).into_bytes(),
        };
        match &self.output {
            Some(path) => std::fs::write(path, bytes)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?,
            None if self.emit == Emit::Cubin => return Err("a cubin needs --output".into()),
            None => output(bytes)?,
        }
        let report =
            Report { prepared: &prepared, code: code.as_ref(), assembled: assembled.as_ref() };
        if self.json {
            return output_json(&report.json(self.gpu.target));
        }
        report.text(self.gpu.target).into_iter().for_each(remark);
        Ok(())
    }
}

/// What a launcher needs to know about what was written.
struct Report<'a> {
    prepared: &'a Prepared,
    code: Option<&'a GpuKernel>,
    assembled: Option<&'a Assembled>,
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
            LaunchParam::GridLength(axis) => format!("<length of grid axis {axis}>: u32"),
            LaunchParam::TensorMap(_) => "<a tensor map that tilecall makes>: CUtensorMap".into(),
            LaunchParam::Anchor => "<the address that the tensor maps start at>: u64".into(),
        };
        code.params.iter().map(describe).collect()
    }

    fn json(&self, target: Target) -> serde_json::Value {
        let (resolved, candidates) = (&self.prepared.resolved, &self.prepared.call.candidates);
        let Some(code) = self.code else {
            let configs = Vec::from_iter(candidates.iter().map(|it| &it.config));
            let (inputs, outputs) = (arrays(resolved.inputs()), arrays(resolved.outputs()));
            return json!({ "kernel": resolved.name(), "configs": configs, "inputs": inputs, "outputs": outputs });
        };
        json!({
            "kernel": resolved.name(),
            "config": candidates[0].config,
            "target": target.to_string(),
            "entry": code.entry,
            "parameters": self.parameters(code),
            "threads": code.threads,
            "shared_bytes": code.shared_bytes,
            "registers": self.assembled.map(|it| it.registers),
            "spilled_bytes": self.assembled.map(|it| it.spilled_bytes),
        })
    }

    fn text(&self, target: Target) -> Option<String> {
        let (resolved, config) =
            (&self.prepared.resolved, &self.prepared.call.candidates[0].config);
        let Some(code) = self.code else {
            let (inputs, outputs) = (arrays(resolved.inputs()), arrays(resolved.outputs()));
            let text =
                format!("{}({}) -> ({})", resolved.name(), inputs.join(", "), outputs.join(", "));
            return self.prepared.is_complete.then_some(text);
        };
        let config = if config.is_empty() { String::new() } else { format!(" with {config}") };
        let (entry, parameters) = (&code.entry, self.parameters(code).join(", "));
        let resources = resources(code, self.assembled);
        Some(format!("{entry}({parameters})\n  for {target}{config}\n  {resources}"))
    }
}

fn arrays<'a>(arrays: impl Iterator<Item = (&'a str, &'a tilecall::Shape)>) -> Vec<String> {
    arrays.map(|(name, shape)| format!("{name}: {shape}")).collect()
}

pub fn resources(code: &GpuKernel, assembled: Option<&Assembled>) -> String {
    let registers = match assembled {
        Some(Assembled { registers, spilled_bytes: 0, .. }) => format!("{registers} registers"),
        Some(it) => format!("{} registers ({} bytes spilled)", it.registers, it.spilled_bytes),
        None => "registers unknown without ptxas".into(),
    };
    format!("{} threads, {registers}, {} bytes of shared memory", code.threads, code.shared_bytes)
}
