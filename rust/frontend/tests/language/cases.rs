//! Runs the files under `cases/`.
//!
//! A case is some statements, then a line `expression => outcome`. The outcome is a type and the
//! elements (after `~`, within 1e-5), a constant as `str` shows it, or `error:` and the exact
//! message. Every case sees the names in [`PRELUDE`].

use fastrand::Rng;
use tilecall_interp::{Buffer, Hooks, float_value};
use tilecall_ir::Op;

use crate::{compile, file_with, int};

/// `p` points at the int32s 0 to 63, `f` at those as fp32, and `n` is a run-time 5.
const PRELUDE: &str = "\
i = tl.arange(0, 4)
v = tl.arange(0, 8) * 10
m = tl.arange(0, 16).reshape(4, 4)
t = tl.arange(0, 32).reshape(2, 4, 4)
x = i.to(tl.float32)
";
const SIGNATURE: &str = "*i32,*fp32,i32";

const FILES: [(&str, &str); 7] = [
    ("constants", include_str!("cases/constants.txt")),
    ("functions", include_str!("cases/functions.txt")),
    ("indexing", include_str!("cases/indexing.txt")),
    ("library", include_str!("cases/library.txt")),
    ("memory", include_str!("cases/memory.txt")),
    ("scopes", include_str!("cases/scopes.txt")),
    ("types", include_str!("cases/types.txt")),
];

/// Each case's source, and its expected outcome.
fn cases(file: &str) -> Vec<(String, &str)> {
    let (mut cases, mut body) = (Vec::new(), String::from(PRELUDE));
    for line in file.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let Some((expression, expected)) = line.split_once(" => ") else {
            body += &format!("{line}\n");
            continue;
        };
        body += &format!("OUT: tl.constexpr = {expression}\n");
        body += "print(OUT if isinstance(OUT, tl.tensor) else f'{OUT}')";
        cases.push((file_with("p, f, n", &body), expected));
        body = PRELUDE.into();
    }
    cases
}

fn outcome(source: &str) -> String {
    let kernel = match compile(source, SIGNATURE, &[]) {
        Ok(kernel) => kernel,
        Err(error) => {
            assert!(error.remedy().is_some() && !error.frames().is_empty(), "{error}");
            return format!("error: {}", error.message());
        }
    };
    let mut insts = kernel.walk(tilecall_ir::Kernel::BODY).into_iter().map(|inst| &kernel[inst]);
    let print = insts.rfind(|inst| matches!(inst.op, Op::Print { .. })).unwrap();
    let shown = match (&print.op, &print.args[..]) {
        (Op::Print { prefix, .. }, []) => return prefix.clone(),
        (_, args) => args[0],
    };
    let mut ints: Vec<i32> = (0..64).collect();
    let mut floats: Vec<f32> = ints.iter().map(|&int| int as f32).collect();
    let args = [Buffer::writable(&mut ints).into(), Buffer::writable(&mut floats).into(), int(5)];
    let mut elements = Vec::new();
    let mut observe = |value, bits: &[u64]| {
        if value == shown {
            elements = bits.to_vec();
        }
    };
    let hooks = Hooks { observe: Some(&mut observe), print: Some(&mut |_| {}), ..Hooks::default() };
    if let Err(error) = tilecall_interp::run(&kernel, [1; 3], &args, hooks) {
        return error.to_string();
    }
    let (ty, dtype) = (kernel.ty(shown), kernel.ty(shown).element.storage());
    let show = |&bits: &u64| match dtype.is_float() {
        true => format!(" {}", float_value(dtype, bits)),
        false => format!(" {}", dtype.int_value(bits)),
    };
    format!("{ty}{}", elements.iter().map(show).collect::<String>())
}

fn agrees(got: &str, expected: &str) -> bool {
    let Some(expected) = expected.strip_prefix("~ ") else { return got == expected };
    let close = |(a, b): (&str, &str)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(got), Ok(expected)) => (got - expected).abs() <= 1e-5 * expected.abs().max(1.0),
        _ => a == b,
    };
    got.split(' ').count() == expected.split(' ').count()
        && got.split(' ').zip(expected.split(' ')).all(close)
}

#[test]
fn every_case_has_its_expected_outcome() {
    let mut failures = String::new();
    for (name, file) in FILES {
        for (source, expected) in cases(file) {
            let got = outcome(&source);
            if !agrees(&got, expected) {
                let lines: Vec<_> = source.lines().skip(5 + PRELUDE.lines().count()).collect();
                let case = lines[..lines.len() - 1].join("\n");
                failures +=
                    &format!("{name}.txt:\n{case}\n  expected {expected}\n  got      {got}\n");
            }
        }
    }
    assert!(failures.is_empty(), "\n{failures}");
}

/// A mutant is refused with a report or compiles to valid IR. It never panics.
#[test]
fn mutated_cases_are_refused_or_valid() {
    const REPLACEMENTS: &str = "i m t x p f n v None True 0 1 2 3 64 0.5 1e300 4294967296 \
        (2**100) () (i,x) (i<2) (p+i) i.to(tl.float8e5) x.to(tl.bfloat16) i.to(tl.uint8) \
        'a' ... tl.int1 -1 [1,1]";
    let replacements: Vec<_> = REPLACEMENTS.split_whitespace().collect();
    let start = file_with("p, f, n", PRELUDE).len();
    let (mut random, mut valid, mut refused) = (Rng::with_seed(1), 0, 0);
    for (source, _) in FILES.into_iter().flat_map(|(_, file)| cases(file)) {
        let in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
        let case = &source[start..source.rfind("print(").unwrap()];
        let is_operand =
            |word: &&str| word.len() == 1 || word.parse::<f64>().is_ok() || word.starts_with("tl.");
        let operands: Vec<_> = case.split(|c| !in_word(c)).filter(is_operand).collect();
        for _ in 0..12 {
            let word = operands[random.usize(..operands.len())];
            let at = word.as_ptr().addr() - source.as_ptr().addr();
            let mut mutant = source.clone();
            mutant.replace_range(
                at..at + word.len(),
                replacements[random.usize(..replacements.len())],
            );
            match compile(&mutant, SIGNATURE, &[]) {
                Ok(_) => valid += 1,
                Err(error) => refused += usize::from(error.to_string().contains("-->")),
            }
        }
    }
    assert!(valid > 500 && refused > 500, "{valid} compiled and {refused} were refused");
}
