//! The GPU back end's steps, each as text in and text out. A test is a file in the step's folder:
//!
//! ```text
//! // What the case shows.
//! // run: pipeline dead
//! kernel k warps=8 { ... }
//! ----
//! what comes out
//! ```
//!
//! The input is scheduled IR, which can use the layouts of `layouts.txt`. Under `select` it is the
//! source of a kernel `k`. What comes out is scheduled IR, `unchanged`, or `error:` and a message.
//! These comments set a case up:
//!
//! | comment | gives | by default |
//! | --- | --- | --- |
//! | `run:` | the passes | the folder's |
//! | `target:` | a compute capability | 90 |
//! | `disable:` | the optimisations to switch off | none |
//! | `registers:` | the most that a thread can have | what the warps leave |
//! | `blocks:` | under `select`, `num_ctas` | 1 |
//! | `signature:` | under `select`, the types of the arguments, which are aligned and disjoint | |
//!
//! Whatever comes out must also read back, and be valid once the remaining passes have run.
//!
//! `TILECALL_REFRESH=1 cargo test --test gpu` rewrites what is expected. Read the difference.

mod round_trip;

use std::fs;
use std::path::Path;

use tilecall_codegen::{GpuOptions, Target, run_passes, selection_text};
use tilecall_frontend::compile_source;
use tilecall_ir::{ArgFacts, Kernel, LaunchFacts};

const LAYOUTS: &str = include_str!("layouts.txt");
const DIVIDER: &str = "----\n";
const PASSES: [&str; 10] = [
    "ptxas",
    "pipeline",
    "schedule",
    "stores",
    "partition",
    "inboxes",
    "allocate",
    "barriers",
    "turns",
    "loads",
];

macro_rules! folders {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check_folder(stringify!($name));
        }
    )*};
}

folders!(
    select, invariants, persist, ptxas, pipeline, producer, schedule, stores, partition, pairs,
    turns, inboxes, allocate, barriers, loads, dead, verify, parse
);

fn check_folder(folder: &str) {
    let entries =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gpu").join(folder));
    let mut paths = Vec::from_iter(entries.unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    assert!(!paths.is_empty());
    let report = |path: &Path| Some(format!("{}: {}", path.display(), check(folder, path).err()?));
    let failures = Vec::from_iter(paths.iter().filter_map(|path| report(path)));
    assert!(failures.is_empty(), "\n{}", failures.join("\n\n"));
}

fn check(folder: &str, path: &Path) -> Result<(), String> {
    let text = fs::read_to_string(path).unwrap();
    let (input, expected) = text.split_once(DIVIDER).unwrap_or((&text, ""));
    let found = Case { folder, input }.outcome()?;
    if found == expected {
        return Ok(());
    }
    if std::env::var_os("TILECALL_REFRESH").is_some() {
        return fs::write(path, [input, DIVIDER, &found].concat()).map_err(|it| it.to_string());
    }
    let same = found.lines().zip(expected.lines()).take_while(|(a, b)| a == b).count();
    let line = input.lines().count() + same + 2;
    Err(format!("differs from line {line} on, and TILECALL_REFRESH=1 would write\n{found}"))
}

struct Case<'a> {
    folder: &'a str,
    input: &'a str,
}

impl Case<'_> {
    fn setting(&self, name: &str) -> Option<&str> {
        self.input.lines().find_map(|line| line.strip_prefix(&format!("// {name}: ")))
    }

    fn options(&self) -> GpuOptions {
        let number = |name| self.setting(name).map(|text| text.parse().unwrap());
        let target = Target::for_capability(number("target").unwrap_or(90)).unwrap();
        GpuOptions {
            disabled: self.setting("disable").unwrap_or("").parse().unwrap(),
            max_registers: number("registers"),
            num_ctas: number("blocks").unwrap_or(1),
            ..GpuOptions::new(target)
        }
    }

    /// What is to stand after the divider. An error is a fault that no refresh mends.
    fn outcome(&self) -> Result<String, String> {
        let (options, text) = (self.options(), [LAYOUTS, self.input].concat());
        let passes = Vec::from_iter(self.setting("run").unwrap_or(self.folder).split(' '));
        let output = match self.folder {
            "select" => self.selection(&options)?,
            "parse" => match run_passes(self.input, &[], &options) {
                Ok(output) => output,
                Err(problem) => return Ok(format!("error: {problem}\n")),
            },
            _ => match (run_passes(&text, &[], &options)?, run_passes(&text, &passes, &options)) {
                (_, Err(problem)) if self.folder == "verify" => {
                    return Ok(format!("error: {problem}\n"));
                }
                (input, Ok(output)) if input == output => {
                    return finish(&output, &passes, &options).map(|()| "unchanged\n".into());
                }
                (_, output) => output?,
            },
        };
        finish(&output, &passes, &options)?;
        let is_own = |line: &&str| !LAYOUTS.lines().any(|common| common == *line);
        Ok(output.lines().filter(is_own).flat_map(|line| [line, "\n"]).collect())
    }

    fn selection(&self, options: &GpuOptions) -> Result<String, String> {
        let code = self.input.lines().filter(|line| !line.starts_with("//"));
        let start = ["import tilecall as tc", "import tilecall.language as tl", "@tc.jit"];
        let source = Vec::from_iter(start.into_iter().chain(code)).join("\n");
        let signature = self.setting("signature").ok_or("no signature is given")?;
        let kernel = compile_source(&source, "k", signature, &[]).map_err(|it| it.to_string())?;
        selection_text(&kernel, &aligned_and_disjoint(&kernel), options)
            .map_err(|it| it.to_string())
    }
}

fn aligned_and_disjoint(kernel: &Kernel) -> LaunchFacts {
    let aligned = ArgFacts { one: false, zeros: ArgFacts::ALIGNED, small: true };
    let args = vec![aligned; kernel.params().len()];
    LaunchFacts { args, grid_limit: 1 << 16, disjoint: true, proven: u64::MAX }
}

/// Reads `output` back, runs the passes that come after those `done`, and verifies the result.
fn finish(output: &str, done: &[&str], options: &GpuOptions) -> Result<(), String> {
    if run_passes(output, &[], options)? != output {
        return Err(format!("this does not read back:\n{output}"));
    }
    // Only some kernels have pairs, which are made after `partition`.
    let is_done =
        |pass: &&str| done.contains(pass) || (*pass == "partition" && done.contains(&"pairs"));
    let next = PASSES.iter().rposition(is_done).map_or(0, |last| last + 1);
    let rest = if done == ["verify"] { &[] } else { &PASSES[next..] };
    let finished = run_passes(output, &[rest, &["verify"]].concat(), options);
    finished.map(drop).map_err(|problem| format!("{problem}, after the rest has run on\n{output}"))
}
