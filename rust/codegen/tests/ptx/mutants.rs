//! Fuzzes the front end with mutated kernels. A mutant is refused with a report, or else it
//! verifies and every back end compiles it or refuses it by name. Nothing panics or hangs.
//!
//! `TILECALL_MUTANTS=5000..200000` runs those seeds in place of the usual few.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use fastrand::Rng;
use tilecall_codegen::{
    CompileError, CpuOptions, GpuOptions, Processor, Target, compile_cpu, compile_gpu,
};
use tilecall_frontend::compile_source;
use tilecall_ir::{LaunchFacts, verify};

const USUAL_SEEDS: &str = "0..2500";
/// The slowest mutant takes a few seconds.
const HANG: Duration = Duration::from_secs(300);

/// The front end's own cases, which between them use the whole language.
const CORPUS: &str = concat!(
    include_str!("../../../frontend/tests/language/cases/constants.txt"),
    include_str!("../../../frontend/tests/language/cases/functions.txt"),
    include_str!("../../../frontend/tests/language/cases/indexing.txt"),
    include_str!("../../../frontend/tests/language/cases/library.txt"),
    include_str!("../../../frontend/tests/language/cases/memory.txt"),
    include_str!("../../../frontend/tests/language/cases/scopes.txt"),
    include_str!("../../../frontend/tests/language/cases/types.txt"),
);

const PRELUDE: &str = "\
import math
import tilecall as tc
import tilecall.language as tl
@tc.jit
def kernel(p, f, n):
    i = tl.arange(0, 4)
    v = tl.load(p + tl.arange(0, 8))
    m = tl.load(p + tl.arange(0, 16)).reshape(4, 4)
    t = tl.arange(0, 32).reshape(2, 4, 4) + n
    x = tl.load(f + i)
    y = n
";

const OPERANDS: &str = "i m t x p f n v y None True 0 1 2 3 -1 64 0.5 1e300 2**31 -2**63 2**64-1 \
    2**127-1 -2**127 () (i,x) (n,) (i<2) (n>2) (p+i) (f+m) i[:1] m.T x[None,:] 'a' '' ... \
    x.to(tl.float8e5) x.to(tl.float8e4b15) m.to(tl.bfloat16) m.to(tl.float16) m.to(tl.float64) \
    m.to(tl.int8) i.to(tl.uint8) n.to(tl.uint64) n.to(tl.int16) (m>n) tl.int1 tl.float64 \
    tl.float8e4nv p.dtype m.type range(n) tl.sum x.to kernel (lambda*a:a[0]) {1:2} (y:=i) \
    tl.zeros((64,64),tl.float16) tl.arange(0,4096) tl.make_block_ptr(f,(n,),(1,),(0,),(4,),(0,))";
const OPERATORS: &str = "+ - * / // % ** << >> & | ^ < == != , .";
const HEADERS: [&str; 9] = [
    "if n > 2:",
    "if y:",
    "if True:",
    "for k in range(n):",
    "for y in range(n, 0, -2):",
    "for k in tl.static_range(3):",
    "for x in (x, -x):",
    "while y < n:",
    "while True:",
];
const STATEMENTS: [&str; 9] = [
    "if y > 1: break",
    "if n == 3: continue",
    "if tl.sum(v) > 0: return",
    "else: x = x * 2",
    "y += 1",
    "m += i",
    "p += n",
    "v[y] = k",
    "tl.store(f + i, x)",
];

/// Each case's lines. The last prints its result, which keeps the code alive.
fn cases() -> Vec<Vec<String>> {
    let lines = CORPUS.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let as_code = |line: &&str| match line.split_once(" => ") {
        Some((expression, _)) => format!("print(({expression}), x, y)"),
        None => line.to_string(),
    };
    let lines = Vec::from_iter(lines);
    let cases = lines.split_inclusive(|line| line.contains(" => "));
    cases.map(|case| case.iter().map(as_code).collect()).collect()
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn replaced(line: &str, part: &str, new: &str) -> String {
    let at = part.as_ptr().addr() - line.as_ptr().addr();
    format!("{}{new}{}", &line[..at], &line[at + part.len()..])
}

fn mutate(lines: &mut Vec<String>, other: &[String], random: &mut Rng) {
    let at = random.usize(..lines.len());
    let line = lines[at].clone();
    let indent = &line[..line.len() - line.trim_start().len()];
    let whole = || [&line[line.len()..]];
    match random.usize(..12) {
        0..4 => {
            let is_operand = |word: &&str| word.len() == 1 || word.parse::<u64>().is_ok();
            let old = random
                .choice(Vec::from_iter(words(&line).filter(is_operand).chain(whole())))
                .unwrap();
            lines[at] = replaced(
                &line,
                old,
                random.choice(Vec::from_iter(OPERANDS.split_whitespace())).unwrap(),
            );
        }
        4 => {
            let old = random.choice(Vec::from_iter(words(&line).chain(whole()))).unwrap();
            let new =
                random.choice(Vec::from_iter(other.iter().flat_map(|line| words(line)))).unwrap();
            lines[at] = replaced(&line, old, new);
        }
        5 => {
            let old = random
                .choice(Vec::from_iter(line.matches(|c| "+-*/%&|^<>,".contains(c)).chain(whole())))
                .unwrap();
            lines[at] = replaced(
                &line,
                old,
                random.choice(Vec::from_iter(OPERATORS.split_whitespace())).unwrap(),
            );
        }
        6 | 7 => {
            let end = at + 1 + random.usize(..lines.len() - at);
            lines[at..end].iter_mut().for_each(|line| line.insert_str(0, "    "));
            lines.insert(end, format!("{indent}    {}", random.choice(STATEMENTS).unwrap()));
            lines.insert(at, format!("{indent}{}", random.choice(HEADERS).unwrap()));
        }
        8 => drop(lines.splice(at..at, other.iter().map(|line| format!("{indent}{line}")))),
        9 => {
            let target = random.choice(["x", "y", "m", "v", "i", "p", "x, y", "m[n]"]).unwrap();
            lines[at] = line.replacen("print(", &format!("{target}, _, _ = ("), 1);
            lines.push(format!("print({target})"));
        }
        10 => lines.insert(random.usize(..at + 1), line.clone()),
        _ => {
            let old = random.choice(Vec::from_iter(line.matches(|_| true).chain(whole()))).unwrap();
            lines[at] = replaced(
                &line,
                old,
                random.choice(["", "é", "\0", "\r", "\\", "'", "(", "\t"]).unwrap(),
            );
        }
    }
}

fn mutant(cases: &[Vec<String>], seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    let mut lines = random.choice(cases).unwrap().clone();
    for _ in 0..=random.usize(..3) {
        mutate(&mut lines, random.choice(cases).unwrap(), &mut random);
    }
    lines.iter().fold(PRELUDE.into(), |source, line| source + "    " + line + "\n")
}

/// Whether the front end accepts it.
fn check(source: &str, seed: u64) -> bool {
    let kernel = match compile_source(source, "kernel", "*i32,*fp32,i32", &[]) {
        Ok(kernel) => kernel,
        Err(error) => {
            assert!(error.to_string().starts_with("error: ") && error.remedy().is_some());
            return false;
        }
    };
    verify(&kernel).unwrap();
    let facts = LaunchFacts::unknown(kernel.params().len());
    let on_gpu = |target| compile_gpu(&kernel, &facts, &GpuOptions::new(target), &|| None).err();
    let on_cpu = CpuOptions { processor: Processor::Host, fp_fusion: true };
    let refusal = match seed % 3 {
        0 => on_gpu(Target::Sm80),
        1 => on_gpu(Target::Sm90),
        _ => compile_cpu(&kernel, &facts, on_cpu).err(),
    };
    assert!(!matches!(refusal, Some(CompileError::Internal(_))), "{refusal:?}");
    true
}

#[test]
fn mutants_are_refused_or_compile() {
    let seeds = std::env::var("TILECALL_MUTANTS").unwrap_or(USUAL_SEEDS.into());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    let (seeds, cases) = (first.parse().unwrap()..end.parse().unwrap(), cases());
    let (mut accepted, mut failures) = (0, String::new());
    for seed in seeds.clone() {
        let (source, (sender, receiver)) = (mutant(&cases, seed), mpsc::channel());
        let body = source[PRELUDE.len()..].to_owned();
        std::thread::spawn(move || sender.send(check(&source, seed)));
        match receiver.recv_timeout(HANG) {
            Ok(is_accepted) => accepted += usize::from(is_accepted),
            Err(RecvTimeoutError::Timeout) => panic!("seed {seed} hangs:\n{body}"),
            Err(_) => failures += &format!("seed {seed} panics:\n{body}"),
        }
    }
    assert!(failures.is_empty(), "{failures}");
    println!("{accepted} of {} were accepted", seeds.clone().count());
    assert!(accepted > seeds.count() / 10, "only {accepted} were accepted");
}
