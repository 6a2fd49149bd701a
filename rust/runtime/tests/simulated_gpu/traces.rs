//! Tuning loses none of the caller's data, and leaves none of its own.

use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::Relaxed};

use tilecall_runtime::{
    Arg, Buffer, CandidateLaunch, Elements, interruptible, with_elements_kept, with_gaps_untouched,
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
