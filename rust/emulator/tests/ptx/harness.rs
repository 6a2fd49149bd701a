//! Wraps a kernel's body in a module, and runs it.

use tilecall_emulator::{Completion, Fault, FaultKind, Launch, Module, Region, Schedule};

pub const OUTPUT_WORDS: usize = 4096;

pub const SCHEDULES: [Schedule; 4] = [
    Schedule { seed: 0, completion: Completion::Late },
    Schedule { seed: 1, completion: Completion::Early },
    Schedule { seed: 2, completion: Completion::Late },
    Schedule { seed: 3, completion: Completion::Early },
];

/// The body finds its thread in `%t`, the buffers in `%in` and `%out`, 16 KiB of shared memory at
/// `%s`, and the thread's own word of each at `%my_in`, `%my_out` and `%my_s`.
pub fn module(target: &str, declarations: &str, body: &str) -> String {
    format!(
        ".version 8.7
        .target {target}
        .address_size 64
        .extern .shared .align 1024 .b8 smem[];
        {declarations}
        .visible .entry test(.param .u64 input, .param .u64 .ptr .global .align 16 output) {{
            .reg .pred %p<8>;
            .reg .b16 %h<8>;
            .reg .b32 %t, %s, %my_s, %r<64>;
            .reg .b64 %in, %out, %my_in, %my_out, %d<16>;
            ld.param.u64 %in, [input];
            ld.param.u64 %out, [output];
            mov.u32 %t, %tid.x;
            mov.u32 %s, smem;
            mad.lo.u32 %my_s, %t, 4, %s;
            mad.wide.u32 %my_in, %t, 4, %in;
            mad.wide.u32 %my_out, %t, 4, %out;
            {body}
            ret;
        }}"
    )
}

pub fn parse(declarations: &str, body: &str) -> Module {
    Module::parse(&module("sm_90a", declarations, body)).unwrap_or_else(|error| panic!("{error}"))
}

/// Runs with `settings`, whose buffers this fills in, and returns the output.
pub fn launch(module: &Module, input: &[u32], settings: Launch<'_>) -> Result<Vec<u32>, Fault> {
    let input: Vec<u8> = input.iter().flat_map(|word| word.to_le_bytes()).collect();
    let mut output = vec![0; 4 * OUTPUT_WORDS];
    let memory = [Region::read_only(&input), Region::writable(&mut output)];
    let [first, second] = memory.map(|region| region.address().to_le_bytes());
    let params = [&first[..], &second[..]];
    module.launch(&Launch {
        params: &params,
        memory: &memory,
        shared_bytes: 16 << 10,
        ..settings
    })?;
    Ok(output.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

pub fn block(threads: u32) -> Launch<'static> {
    Launch::new("test", [1, 1, 1], threads)
}

/// The output, which must be the same under every schedule.
#[track_caller]
pub fn run(threads: u32, input: &[u32], body: &str) -> Vec<u32> {
    let module = parse("", body);
    let [first, others @ ..] = SCHEDULES.map(|schedule| {
        launch(&module, input, Launch { schedule, ..block(threads) })
            .unwrap_or_else(|fault| panic!("{fault}"))
    });
    assert!(others.iter().all(|other| *other == first), "the schedule changed the result");
    first
}

/// Checks that each thread ends with `expected(thread)` in `%r0`.
#[track_caller]
pub fn each_thread(threads: u32, body: &str, expected: impl Fn(u32) -> u32) {
    let output = run(threads, &counting(), &format!("{body}\nst.global.u32 [%my_out], %r0;"));
    assert_eq!(output[..threads as usize], Vec::from_iter((0..threads).map(expected)), "{body}");
}

/// An input whose word `i` is `1000 + i`.
pub fn counting() -> Vec<u32> {
    (1000..5096).collect()
}

/// Checks that every schedule ends in a fault of this kind, and returns the first's.
#[track_caller]
pub fn fault(kind: FaultKind, threads: u32, body: &str) -> Fault {
    let module = parse("", body);
    let [first, ..] = SCHEDULES.map(|schedule| {
        let Err(fault) = launch(&module, &counting(), Launch { schedule, ..block(threads) }) else {
            panic!("no fault under {schedule:?} in\n{body}");
        };
        assert_eq!(fault.kind, kind, "{fault}");
        fault
    });
    first
}

/// `body` with the first `from` replaced.
#[track_caller]
pub fn edit(body: &str, from: &str, to: &str) -> String {
    assert!(body.contains(from), "no `{from}` to replace");
    body.replacen(from, to, 1)
}

/// A seeded stream of bits.
pub fn random(mut state: u64) -> impl FnMut() -> u32 {
    move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 32) as u32
    }
}
