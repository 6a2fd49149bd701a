//! Resources, options and inline assembly.

use tilecall_codegen::{CompileError, GpuKernel, GpuOptions, Target};
use tilecall_frontend::Constant;

use crate::{compile, matmul, run};

#[test]
fn equal_inputs_give_equal_bytes() {
    for target in Target::ALL {
        let [first, second] =
            [(); 2].map(|()| matmul(64, 32, &GpuOptions::new(target)).unwrap().ptx);
        assert_eq!(first, second);
    }
}

#[test]
fn stages_that_do_not_fit_are_dropped() {
    let stage_bytes = 2 * 128 * 64 * 2;
    let options = GpuOptions { num_stages: 8, ..GpuOptions::new(Target::Sm86) };
    assert_eq!(matmul(128, 64, &options).unwrap().shared_bytes, 3 * stage_bytes);
}

#[test]
fn too_much_shared_memory_names_both_amounts() {
    let error = matmul(128, 128, &GpuOptions::new(Target::Sm86)).unwrap_err();
    assert!(
        matches!(error, CompileError::SharedMemory { needed: 131_072, available: 101_376 }),
        "{error}"
    );
}

#[test]
fn warp_counts_are_powers_of_two_up_to_32() {
    for num_warps in [0, 3, 64] {
        let error =
            matmul(64, 32, &GpuOptions { num_warps, ..GpuOptions::new(Target::Sm80) }).unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("num_warps must be 1, 2, 4, 8, 16 or 32, not {num_warps}")
        );
    }
}

#[test]
fn a_missing_libdevice_names_the_function() {
    let error = compile("logarithm", "*fp32", &[], &GpuOptions::new(Target::Sm80)).unwrap_err();
    assert!(
        matches!(&error, CompileError::NoLibdevice { symbol } if symbol == "__nv_logf"),
        "{error}"
    );
}

fn assembled(text: &str, constraints: &str) -> Result<GpuKernel, CompileError> {
    let constants =
        [("TEXT", Constant::Str(text.into())), ("CONSTRAINTS", Constant::Str(constraints.into()))];
    compile("assembled", "*u8", &constants, &GpuOptions::new(Target::Sm80))
}

#[test]
fn assembly_gets_packed_elements_even_if_a_thread_has_fewer() {
    let x: Vec<u8> = (0..=255).collect();
    let kernel = assembled("and.b32 $0, $1, 0x0f0f0f0f;", "=r,r").unwrap();
    assert_eq!(run(&kernel, &[&x], &[]).unwrap(), x.iter().map(|x| x % 16).collect::<Vec<_>>());
}

#[test]
fn malformed_assembly_is_an_error() {
    for (text, constraints, words) in [
        ("mov.b32 $0, $1;", "=r,r,r", "should name 1 output and 1 input"),
        ("mov.b32 $0, $1;", "=r,q", "`q` is none of"),
        ("mov.b32 $0, $2;", "=r,r", "`$2` is not one of its 2 operands"),
        ("mov.b32 $0, $1;", "=r,&r", "`&r` is none of"),
        ("mov.b32 $0, $1;", "==r,r", "`==r` is none of"),
        ("mov.b32 $0, $1;", "=r,+0", "`+0` is none of"),
        ("mov.b32 $0, ${+1};", "=r,r", "`$+1` is not one of"),
        ("mov.b32 $0, ${x;", "=r,r", "is not one of"),
    ] {
        let error = assembled(text, constraints).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
