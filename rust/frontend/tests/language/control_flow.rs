//! Random programs with branches, loops and every kind of exit, against a direct evaluation.

use fastrand::Rng;
use tilecall_interp::Buffer;

use crate::{IMPORTS, compiled, int, run};

const VARIABLES: [&str; 3] = ["a", "b", "c"];

enum Statement {
    /// `target = source * 3 + constant`, which is also added into memory.
    Update {
        target: usize,
        source: usize,
        constant: i32,
    },
    If {
        test: Test,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    Loop {
        kind: LoopKind,
        body: Vec<Statement>,
    },
    Break,
    Continue,
    Return(usize),
}

#[derive(Clone, Copy)]
enum Test {
    Constant(bool),
    Bit { variable: usize, bit: usize },
}

#[derive(Clone, Copy)]
enum LoopKind {
    Up,
    Down,
    Unrolled,
    While,
}

#[derive(PartialEq)]
enum Exit {
    Break,
    Continue,
    Return(i32),
}

fn generate(random: &mut Rng, depth: usize, in_loop: bool) -> Vec<Statement> {
    let statement = |random: &mut Rng| match random.usize(..12) {
        0..4 if depth > 0 => Statement::If {
            test: match random.usize(..5) {
                0 => Test::Constant(random.usize(..2) == 0),
                _ => Test::Bit { variable: random.usize(..3), bit: random.usize(..4) },
            },
            then: generate(random, depth - 1, in_loop),
            otherwise: if random.usize(..2) == 0 {
                generate(random, depth - 1, in_loop)
            } else {
                Vec::new()
            },
        },
        4..6 if depth > 0 => Statement::Loop {
            kind: [LoopKind::Up, LoopKind::Down, LoopKind::Unrolled, LoopKind::While]
                [random.usize(..4)],
            body: generate(random, depth - 1, true),
        },
        6 if in_loop => Statement::Break,
        7 if in_loop => Statement::Continue,
        8 if depth < 3 => Statement::Return(random.usize(..3)),
        _ => Statement::Update {
            target: random.usize(..3),
            source: random.usize(..3),
            constant: random.usize(..9) as i32,
        },
    };
    (0..=random.usize(..3)).map(|_| statement(random)).collect()
}

fn write(source: &mut String, body: &[Statement], depth: usize) {
    let indent = "    ".repeat(depth);
    let line = |source: &mut String, text: &str| *source += &format!("{indent}{text}\n");
    for statement in body {
        match statement {
            Statement::Update { target, source: from, constant } => {
                let (target, from) = (VARIABLES[*target], VARIABLES[*from]);
                line(source, &format!("fresh{depth} = {from} * 3"));
                line(source, &format!("{target} = fresh{depth} + {constant}"));
                line(source, &format!("tl.store(out, tl.load(out) * 5 + {target})"));
            }
            Statement::If { test, then, otherwise } => {
                line(
                    source,
                    &match test {
                        Test::Constant(holds) => format!("if {}:", i32::from(*holds)),
                        Test::Bit { variable, bit } => {
                            format!("if {} >> {bit} & 1:", VARIABLES[*variable])
                        }
                    },
                );
                write(source, then, depth + 1);
                if !otherwise.is_empty() {
                    line(source, "else:");
                    write(source, otherwise, depth + 1);
                }
            }
            Statement::Loop { kind, body } => {
                let index = format!("k{}", source.len());
                match kind {
                    LoopKind::Up => line(source, &format!("for {index} in range(b & 3):")),
                    LoopKind::Down => {
                        line(source, &format!("for {index} in range(4, 0, -1 - (b & 1)):"))
                    }
                    LoopKind::Unrolled => {
                        line(source, &format!("for {index} in tl.static_range(2):"))
                    }
                    LoopKind::While => {
                        line(source, &format!("{index} = 0"));
                        line(source, &format!("while {index} < 3:"));
                        line(source, &format!("    {index} += 1"));
                    }
                }
                line(source, &format!("    c += {index}"));
                write(source, body, depth + 1);
            }
            Statement::Break => line(source, "break"),
            Statement::Continue => line(source, "continue"),
            Statement::Return(variable) => {
                line(source, &format!("return {}", VARIABLES[*variable]))
            }
        }
    }
}

fn evaluate(body: &[Statement], values: &mut [i32; 3], memory: &mut i32) -> Result<(), Exit> {
    body.iter().try_for_each(|statement| match statement {
        Statement::Update { target, source, constant } => {
            values[*target] = values[*source].wrapping_mul(3).wrapping_add(*constant);
            *memory = memory.wrapping_mul(5).wrapping_add(values[*target]);
            Ok(())
        }
        Statement::If { test, then, otherwise } => {
            let holds = match *test {
                Test::Constant(holds) => holds,
                Test::Bit { variable, bit } => values[variable] >> bit & 1 == 1,
            };
            evaluate(if holds { then } else { otherwise }, values, memory)
        }
        Statement::Loop { kind, body } => {
            let indices = match kind {
                LoopKind::Up => (0..values[1] & 3).collect(),
                LoopKind::Down if values[1] & 1 == 1 => vec![4, 2],
                LoopKind::Down => vec![4, 3, 2, 1],
                LoopKind::Unrolled => vec![0, 1],
                LoopKind::While => vec![1, 2, 3],
            };
            for index in indices {
                values[2] = values[2].wrapping_add(index);
                match evaluate(body, values, memory) {
                    Ok(()) | Err(Exit::Continue) => {}
                    Err(Exit::Break) => break,
                    returned => return returned,
                }
            }
            Ok(())
        }
        Statement::Break => Err(Exit::Break),
        Statement::Continue => Err(Exit::Continue),
        Statement::Return(variable) => Err(Exit::Return(values[*variable])),
    })
}

#[test]
fn random_programs_do_what_python_would() {
    for seed in 0..1500 {
        let mut random = Rng::with_seed(seed);
        let mut program = generate(&mut random, 4, false);
        program.push(Statement::Return(random.usize(..3)));
        let mut source = format!("{IMPORTS}@tc.jit\ndef program(out, a, b, c):\n");
        write(&mut source, &program, 1);
        source +=
            "@tc.jit\ndef kernel(out, a, b, c):\n    tl.store(out + 1, program(out, a, b, c))\n";
        let kernel = compiled(&source, "*i32,i32,i32,i32", &[]);
        for _ in 0..6 {
            let inputs = [(); 3].map(|()| random.usize(..16) as i32);
            let (mut memory, mut got) = (0, [0i32; 2]);
            let Err(Exit::Return(result)) = evaluate(&program, &mut inputs.clone(), &mut memory)
            else {
                panic!("the program ends in a return");
            };
            let [a, b, c] = inputs.map(int);
            run(&kernel, 1, &[Buffer::writable(&mut got).into(), a, b, c]);
            assert_eq!(got, [memory, result], "seed {seed}, inputs {inputs:?}:\n{source}");
        }
    }
}
