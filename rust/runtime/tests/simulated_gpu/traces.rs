//! Tuning loses none of the caller's data, and leaves none of its own.

use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::Relaxed};

use tilecall_ir::{
    AtomicOp, Builder, Comparison, DType, Element, Kernel, MemoryOrder, MemoryScope, Op, Type,
};
use tilecall_runtime::{
    Arg, Binding, Buffer, BufferType, CallBuffer, CallDescription, Candidate, CandidateLaunch,
    Digest, Elements, Invocation, Program, Recipe, cache_info, clear_caches, forget_bundles,
    interruptible, load_bundle, tune, undoing, with_elements_kept, with_gaps_untouched,
};

use crate::common::{Arrays, accumulate, launch};
use crate::rig::{Gpu, take_turn, with_memory_full};
use crate::{run, tune_on};

#[test]
fn what_another_stream_writes_to_the_rest_of_a_buffer_survives_tuning() {
    static SPARE: AtomicPtr<i32> = AtomicPtr::new(std::ptr::null_mut());
    static WRITES: AtomicI32 = AtomicI32::new(0);
    // The tuner asks this between its trials.
    fn write_to_the_spare_element() -> bool {
        // SAFETY: simulated device memory is host memory, and no trial is running.
        unsafe { *SPARE.load(Relaxed) += 1 };
        WRITES.fetch_add(1, Relaxed);
        false
    }

    let _turn = take_turn();
    let gpu = Gpu::new(0);
    let programs = [2, 4].map(accumulate);
    let mut arrays = gpu.upload(&Arrays::before());
    arrays.args[1] = Arg::Scalar(9);
    SPARE.store((arrays.buffers[1].address as *mut i32).wrapping_add(9), Relaxed);
    let candidates = [("slow", 0, 5), ("fast", 1, 3)].map(|(config, at, grid)| CandidateLaunch {
        config,
        launch: launch(&programs[at], grid, &arrays.args),
    });
    interruptible(write_to_the_spare_element, || tune_on(&candidates, gpu.backend())).unwrap();

    let mut expected = Arrays::before();
    expected.y[9] += WRITES.load(Relaxed);
    assert!(WRITES.load(Relaxed) > 2);
    assert_eq!(arrays.download(), expected);
}

#[test]
fn a_hooks_writes_are_undone_on_a_gpu_that_has_no_room_for_a_copy() {
    let _turn = take_turn();
    let gpu = Gpu::new(0);
    let program = accumulate(4);
    let arrays = gpu.upload(&Arrays::before());
    let hook = || {
        run(launch(&program, 3, &arrays.args), gpu.backend()).unwrap();
        gpu.wait();
        arrays.download()
    };
    let dense = arrays.buffers.map(Elements::dense);
    // SAFETY: the buffers are on that GPU, and are never freed.
    let seen = with_memory_full(|| unsafe { with_elements_kept(&dense, gpu.backend(), hook) });
    gpu.wait();
    assert_eq!([seen.unwrap(), arrays.download()], [Arrays::after(5), Arrays::before()]);
}

#[test]
fn only_a_views_own_elements_are_put_back() {
    let _turn = take_turn();
    let gpu = Gpu::new(0);
    let program = accumulate(4);
    for is_full in [false, true] {
        let arrays = gpu.upload(&Arrays::before());
        let even = [Elements::strided(arrays.buffers[1], 4, &[(5, 8)])];
        let write_all = || run(launch(&program, 3, &arrays.args), gpu.backend()).unwrap();
        // SAFETY: the buffers are on that GPU, and are never freed.
        let kept = || unsafe { with_elements_kept(&even, gpu.backend(), write_all) }.unwrap();
        if is_full {
            with_memory_full(kept)
        } else {
            kept()
        }
        gpu.wait();
        let of = |at: usize| [Arrays::before(), Arrays::after(5)][at % 2].y[at];
        assert_eq!(arrays.download().y[..10], std::array::from_fn::<_, 10, _>(of));
    }
}

#[test]
fn a_users_trial_writes_only_a_views_own_elements() {
    let _turn = take_turn();
    let gpu = Gpu::new(0);
    let program = accumulate(4);
    let arrays = gpu.upload(&Arrays::before());
    let odd = Buffer { address: arrays.buffers[1].address + 4, ..arrays.buffers[1] };
    let odd = [Elements::strided(odd, 4, &[(5, 8)])];
    let write_all = || run(launch(&program, 3, &arrays.args), gpu.backend()).unwrap();
    // SAFETY: the buffers are on that GPU, and are never freed.
    unsafe { with_gaps_untouched(&odd, gpu.backend(), write_all) }.unwrap();
    gpu.wait();
    let of = |at: usize| [Arrays::before(), Arrays::after(5)][at % 2].y[at];
    assert_eq!(arrays.download().y[..10], std::array::from_fn::<_, 10, _>(of));
}

/// `y[offset + i] += 1` for four elements, and then a wait for the first of those writes.
fn bump_at_an_offset(block: u32) -> Program {
    let mut kernel = Kernel::new("bump");
    let y = kernel.add_param("y", Type::scalar(Element::Pointer(DType::I32)), true);
    let offset = kernel.add_param("offset", Type::scalar(DType::I64), false);
    let b = &mut Builder::new(kernel);
    // A loaded zero, so that no launch's numbers bound the address.
    let (never, zero) = (b.constant(DType::Bool, 0), b.constant(DType::I32, 0));
    let loaded = b.value(Op::Load(Default::default()), &[y, never, zero], Type::scalar(DType::I32));
    let start = b.add_ptr(y, loaded);
    let (shape, first) = ([block], b.add_ptr(start, offset));
    let (lanes, all) = (b.arange(0, block), b.broadcast(first, &shape));
    let [one, four] = [1, 4].map(|it| b.full(DType::I32, it, &shape));
    let (pointers, mask) = (b.add_ptr(all, lanes), b.compare(Comparison::Lt, lanes, four));
    let add =
        Op::Atomic { op: AtomicOp::Add, order: MemoryOrder::Relaxed, scope: MemoryScope::Device };
    b.value(add, &[pointers, one, mask], Type::tile(DType::I32, &shape));
    let test = b.nested(&[], |b, _| {
        let (always, zero) = (b.constant(DType::Bool, 1), b.constant(DType::I32, 0));
        let seen =
            b.value(Op::Load(Default::default()), &[first, always, zero], Type::scalar(DType::I32));
        [b.compare(Comparison::Eq, seen, zero)].into_iter().collect()
    });
    let body = b.nested(&[], |_, _| Default::default());
    b.inst(Op::While, &[], &[test, body], &[]);
    Program::new(b.kernel.clone()).unwrap()
}

/// Tunes with an offset into another array, and then with one into the kernel's own.
fn tune_at_offsets(programs: &[Program; 2], can_probe: bool) {
    let gpu = Gpu::new(0);
    let before = Arrays { x: vec![0; 1 << 18], y: vec![100; 1 << 18], total: vec![5] };
    let arrays = gpu.upload(&before);
    let [x, y, _] = arrays.buffers;
    for (key, offset, is_timed) in
        [("x", x.address.wrapping_sub(y.address) as i64 / 4, false), ("y", 8, can_probe)]
    {
        // Only the first elements are the argument, so no margin of its copy is as far away as `x`.
        let own = Buffer { end: y.start + 64, ..y };
        let args = [Arg::Buffer(own), Arg::Scalar(offset as u64)];
        let candidates = [("four", 0), ("eight", 1)].map(|(config, at)| CandidateLaunch {
            config,
            launch: launch(&programs[at], 1, &args),
        });
        // SAFETY: the buffers are on that GPU, and are never freed.
        let (_, tuning) = unsafe { tune(key, &candidates, gpu.backend()) }.unwrap();
        assert_eq!(tuning.trials.iter().any(|trial| trial.outcome.is_ok()), is_timed);
        let first = candidates[0].launch;
        // SAFETY: as above.
        let users_trial = unsafe { undoing(first, gpu.backend(), || run(first, gpu.backend())) };
        gpu.wait();
        assert_eq!(users_trial.is_ok_and(|ran| ran.is_ok()), is_timed);
        assert!(arrays.download() == before);
    }
}

#[test]
fn a_kernel_that_reaches_another_array_by_an_offset_has_no_trials() {
    let _turn = take_turn();
    tune_at_offsets(&[4, 8].map(bump_at_an_offset), true);
}

/// Loads a bundle with a call for each list of candidates, and forbids compiling.
fn load_only(calls: &[&[Program]]) {
    let mut recipe = Recipe::default();
    recipe.targets.push("sm_90".parse().unwrap());
    let ty = BufferType { dtype: DType::I32, elements: 16 };
    for programs in calls {
        let candidate = |(at, program): (usize, &Program)| Candidate {
            config: at.to_string(),
            program: program.clone(),
            options: Default::default(),
            grid: [1; 3],
            bindings: vec![Binding::Result(0), Binding::Scalar(0)],
            zeroed: vec![0],
        };
        let call = CallDescription {
            name: "bump".into(),
            metadata: Vec::new(),
            tuning_key: Some(String::new()),
            operands: Vec::new(),
            results: vec![ty],
            aliases: Vec::new(),
            batch: Vec::new(),
            candidates: programs.iter().enumerate().map(candidate).collect(),
        };
        let description = &call.encode().unwrap();
        let digest = &Digest::of(description).to_string().into_bytes();
        let results = &[CallBuffer { address: 0, ty, dims: &[16] }];
        let call = Invocation { description, digest, operands: &[], results, may_tune: true };
        recipe.add(&call).unwrap();
    }
    let bytes = recipe.make::<()>(Vec::new()).unwrap();
    // SAFETY: the bundle is ours, and no other test runs during this one's turn.
    unsafe {
        std::env::set_var("TILECALL_BUNDLES_ONLY", "1");
        let loaded = load_bundle::<()>(&bytes);
        std::env::remove_var("TILECALL_BUNDLES_ONLY");
        loaded.unwrap();
    }
    clear_caches();
}

#[test]
fn without_a_compiler_trials_need_the_bundles_probe() {
    let _turn = take_turn();
    let programs = [4, 8].map(bump_at_an_offset);
    // Calls with one candidate each get no probe.
    for (calls, can_probe) in
        [(&[&programs[..]][..], true), (&[&programs[..1], &programs[1..]], false)]
    {
        load_only(calls);
        tune_at_offsets(&programs, can_probe);
        forget_bundles();
        assert_eq!(cache_info().compiles, 0);
    }
}
