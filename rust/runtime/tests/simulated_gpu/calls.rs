//! Described calls, as XLA's handlers run them.

use tilecall_ir::DType;
use tilecall_runtime::{
    Alias, Binding, Buffer, BufferType, CallBuffer, CallDescription, Candidate, Digest, Error,
    Invocation, Stream, Winner, cache_info, clear_caches, pin, tunings,
};

use crate::common::{Arrays, accumulate};
use crate::rig::{DeviceArrays, Gpu, count, take_turn};

fn load(call: Invocation) {
    // SAFETY: the default stream is always alive.
    unsafe { call.load(Stream { handle: 0, device: Some(0) }) }.unwrap();
}

#[test]
fn a_described_call_loads_ahead_and_is_captured_with_its_zeroing() {
    let _turn = take_turn();
    let gpu = Gpu::new(0);
    let arrays = gpu.upload(&Arrays::before());
    let [operands, results] = [(0, 8), (2, 1)].map(|(position, elements)| {
        let ty = BufferType { dtype: DType::I32, elements };
        [CallBuffer { address: arrays.buffers[position].address, ty, dims: &[] }]
    });
    let description = include_bytes!("../golden/total.json");
    let digest = &Digest::of(description).to_string().into_bytes();
    let call =
        Invocation { description, digest, operands: &operands, results: &results, may_tune: false };
    let [x, total] = [operands, results].map(|[buffer]| [CallBuffer { address: 0, ..buffer }]);
    load(Invocation { operands: &x, results: &total, ..call });
    let modules = count("modules");
    // SAFETY: the buffers are that GPU's, and large enough.
    let replay = gpu.capture(|| unsafe { call.run(gpu.backend()) }.unwrap());
    assert_eq!((count("modules"), arrays.download()), (modules, Arrays::before()));
    for _ in 0..2 {
        replay();
        assert_eq!(arrays.download().total, [21]);
    }
}

#[test]
fn a_batch_is_captured_with_the_copy_of_an_alias_that_xla_dropped() {
    let _turn = take_turn();
    let gpu = Gpu::new(0);
    let (arrays, others) = (gpu.upload(&Arrays::before()), gpu.upload(&Arrays::before()));
    let ints = |elements| BufferType { dtype: DType::I32, elements };
    let bindings =
        [Binding::Operand(0), Binding::Scalar(5), Binding::Operand(1), Binding::Result(1)];
    // Two examples of five elements. The totals go to the start of the others' `x`.
    let call = CallDescription {
        name: "accumulate".into(),
        metadata: Vec::new(),
        tuning_key: None,
        operands: vec![ints(5), ints(5)],
        results: vec![ints(5), ints(1)],
        aliases: vec![Alias { operand: 1, result: 0 }],
        batch: Vec::new(),
        candidates: vec![Candidate {
            config: String::new(),
            program: accumulate(4),
            options: Default::default(),
            grid: [2, 1, 1],
            bindings: bindings.into(),
            zeroed: vec![1],
        }],
    };
    let description = &call.batched(&[0]).unwrap().encode().unwrap();
    let digest = &Digest::of(description).to_string().into_bytes();
    let rows =
        |buffer: &Buffer| CallBuffer { address: buffer.address, ty: ints(10), dims: &[2, 5] };
    let totals = CallBuffer { ty: ints(2), dims: &[2], ..rows(&others.buffers[0]) };
    let operands = &[rows(&arrays.buffers[0]), rows(&arrays.buffers[1])];
    let results = &[rows(&others.buffers[1]), totals];
    let call = Invocation { description, digest, operands, results, may_tune: false };
    load(call);
    let modules = count("modules");
    // SAFETY: the buffers are that GPU's, and large enough.
    let replay = gpu.capture(|| unsafe { call.run(gpu.backend()) }.unwrap());
    for _ in 0..2 {
        replay();
        let Arrays { x: totals, y: sums, .. } = others.download();
        assert_eq!((&totals[..2], sums), (&[510, 535][..], Arrays::after(0).y));
    }
    assert_eq!((count("modules"), arrays.download()), (modules, Arrays::before()));
}

/// `accumulate` as the first release let it be described: `y` has no alias, and `total` is not zeroed.
fn careless(blocks: &[u32]) -> CallDescription {
    let ints = |elements| BufferType { dtype: DType::I32, elements };
    let candidate = |&block: &u32| Candidate {
        config: block.to_string(),
        program: accumulate(block),
        options: Default::default(),
        grid: [10u32.div_ceil(block), 1, 1],
        bindings: vec![
            Binding::Operand(0),
            Binding::Scalar(10),
            Binding::Operand(1),
            Binding::Result(0),
        ],
        zeroed: Vec::new(),
    };
    CallDescription {
        name: "careless".into(),
        metadata: Vec::new(),
        tuning_key: Some("n=10".into()),
        operands: vec![ints(10), ints(10)],
        results: vec![ints(1)],
        aliases: Vec::new(),
        batch: Vec::new(),
        candidates: blocks.iter().map(candidate).collect(),
    }
}

fn invoke<T>(
    call: &CallDescription,
    arrays: &DeviceArrays,
    work: impl FnOnce(Invocation) -> T,
) -> T {
    let types = call.operands.iter().chain(&call.results);
    let buffer = |(it, &ty): (&Buffer, _)| CallBuffer { address: it.address, ty, dims: &[1] };
    let buffers = Vec::from_iter(arrays.buffers.iter().zip(types).map(buffer));
    let (operands, results) = buffers.split_at(2);
    let description = &call.encode().unwrap();
    let digest = &Digest::of(description).to_string().into_bytes();
    work(Invocation { description, digest, operands, results, may_tune: true })
}

fn run(call: &CallDescription, arrays: &DeviceArrays, gpu: &Gpu) -> Result<(), Error> {
    // SAFETY: the buffers are that GPU's, and large enough.
    invoke(call, arrays, |call| unsafe { call.run(gpu.backend()) })
}

#[test]
fn a_stored_call_that_writes_an_operand_gets_a_copy_or_is_refused() {
    let _turn = take_turn();
    let (gpu, call) = (Gpu::new(0), careless(&[4]));
    let (arrays, allocations) = (gpu.upload(&Arrays::before()), count("allocations"));
    for _ in 0..2 {
        run(&call, &arrays, &gpu).unwrap();
        assert_eq!(arrays.download(), Arrays { total: vec![1045], ..Arrays::before() });
    }
    assert_eq!(count("allocations"), allocations);

    let refusal = |call: &CallDescription| run(call, &arrays, &gpu).unwrap_err().to_string();
    let _replay = gpu.capture(|| assert!(refusal(&call).contains("copied in a CUDA graph")));
    assert!(
        refusal(&call.clone().batched(&[0]).unwrap()).contains("for each example that shares it")
    );
}

#[test]
fn a_call_that_tunes_loads_every_candidate_ahead() {
    let _turn = take_turn();
    let (gpu, call) = (Gpu::new(0), careless(&[2, 8, 16]));
    let arrays = gpu.upload(&Arrays::before());
    invoke(&call, &arrays, load);
    let assembled = count("assembled");
    assert_eq!((cache_info().compiles, tunings().len()), (3, 0));
    run(&call, &arrays, &gpu).unwrap();
    assert_eq!((count("assembled"), arrays.download().total), (assembled, vec![1045]));

    // With a winner, the others are not needed.
    pin([Winner::from(&*tunings()[0])]);
    clear_caches();
    invoke(&call, &arrays, load);
    assert_eq!(cache_info().compiles, 1);
}

#[test]
fn code_that_is_evicted_while_a_program_loads_goes_when_the_next_one_does() {
    let _turn = take_turn();
    let gpu = Gpu::new(0);
    let arrays = gpu.upload(&Arrays::before());
    let calls = [2, 4, 8].map(|block| careless(&[block]));
    let evict_load_and_run = || {
        clear_caches();
        calls.iter().for_each(|call| invoke(call, &arrays, load));
        calls.iter().for_each(|call| run(call, &arrays, &gpu).unwrap());
        gpu.wait();
        count("modules")
    };
    evict_load_and_run();
    let steady = evict_load_and_run();
    assert_eq!([evict_load_and_run(), evict_load_and_run()], [steady; 2]);
    invoke(&calls[0], &arrays, load);
    assert_eq!(count("modules"), steady - 3);
}
