//! Bundles. This process has a compiler, so `tests/test_bundles.py` has what happens without one.

use tilecall::cudarc::driver::CudaContext;
use tilecall::{Bundle, Call, DType, Error, ErrorKind, Shape, Signature};
use tilecall_formats::saved_call::SavedCall;
use tilecall_runtime::Digest;

use crate::{assert_refused, kernel, rig};

const GOLDEN: &str = include_str!("../../../../tests/golden/digits.bundle");

fn load(text: impl AsRef<[u8]>) -> Result<Bundle, Error> {
    // SAFETY: these are tilecall's bundles, and one that was changed is refused or is not run.
    unsafe { Bundle::load(text.as_ref()) }
}

/// The bundle with other contents, and their digest.
fn edited(bundle: &str, old: &str, new: &str) -> String {
    let body = bundle.lines().nth(1).unwrap();
    assert!(body.contains(old), "{old}");
    let body = body.replace(old, new);
    format!("tilecall-bundle 1 {}\n{body}\n", Digest::of(body.as_bytes()))
}

#[test]
fn a_bundle_gives_its_calls_however_its_lines_end() {
    for text in [GOLDEN, GOLDEN.trim_end(), &format!("\u{feff}{}", GOLDEN.replace('\n', "\r\n"))] {
        let bundle = load(text).unwrap();
        let inputs = Vec::from_iter(bundle.call("sorted_digits").unwrap().inputs());
        assert_eq!(inputs, [("x", &Shape::of::<f32>([3, 32]))]);
        assert_refused(bundle.call("other"), ErrorKind::Invalid, "only `sorted_digits`");
    }
}

#[test]
fn a_released_bundle_is_written_back_with_the_same_bytes() {
    for text in [GOLDEN, include_str!("../../../../tests/golden/matmul.bundle")] {
        let read = tilecall_formats::bundle::read::<SavedCall>(text.as_bytes());
        let Ok((_, contents)) = read else { panic!("the bundle was refused") };
        assert!(tilecall_formats::bundle::write(&contents).unwrap() == text.as_bytes());
    }
}

#[test]
fn any_damage_is_refused() {
    let mut random = fastrand::Rng::with_seed(0);
    let places =
        (0..90).chain(std::iter::repeat_with(|| random.usize(..GOLDEN.len() - 1)).take(50));
    for place in places {
        let mut bytes = GOLDEN.as_bytes().to_vec();
        assert_refused(load(&bytes[..place]), ErrorKind::DamagedBundle, "damaged bundle: ");
        bytes[place] ^= 0x40;
        assert_refused(load(&bytes), ErrorKind::DamagedBundle, "damaged bundle: ");
    }
    for (old, new, words) in [
        ("\"kernel\":0,\"fp", "\"kernel\":9,\"fp", "no kernel 9"),
        ("\"entry\":", "\"entry\":999999", "too short"),
        ("\"of\":16", "\"of\":12", "a multiple of 12"),
        ("{\"value\":", "{\"value\":9999", "is no integer"),
    ] {
        assert_refused(load(edited(GOLDEN, old, new)), ErrorKind::DamagedBundle, words);
    }
}

#[test]
fn what_a_later_release_may_write_is_refused_by_name() {
    assert_refused(load("tilecall-bundle 2 anything"), ErrorKind::NewerBundle, "has format 2");
    for (old, new, words) in [
        ("\"grid_limit\":", "\"clusters\":2,\"grid_limit\":", "`clusters`"),
        ("\"poll\"", "\"yield\"", "`yield`"),
        ("x86-64-v3", "x86-64-v5", "`x86-64-v5`"),
        ("\"floorf\"", "\"roundf\"", "`roundf`"),
        ("\"op\":\"sort\"", "\"op\":\"shuffle\"", "`shuffle`"),
    ] {
        assert_refused(load(edited(GOLDEN, old, new)), ErrorKind::NewerBundle, words);
    }
}

#[test]
fn a_prepared_kernel_runs_bundled_code_at_any_length() {
    let _turn = rig::take_turn();
    let kernel = kernel(
        "@triton.jit\ndef k(out, n):\n    at = tl.program_id(0) * 64 + tl.arange(0, 64)\n    \
         tl.store(out + at, 23456, at < n)\n",
    );
    let signature =
        Signature::new(&kernel).in_place("out", DType::I32).shape("out", "n").grid("cdiv(n, 64)");
    let prepared = signature.prepare().unwrap();
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let fill = |length: usize| {
        let mut out = stream.clone_htod(&vec![0; length]).unwrap();
        let launch = prepared.on_stream(&stream).output("out", &mut out).set("n", length);
        // SAFETY: the kernel masks its stores by the array's length.
        unsafe { launch.run() }.unwrap();
        stream.clone_dtoh(&out).unwrap()
    };
    assert_eq!(fill(32), [23456; 32]);

    let example = signature.resolve(&[Shape::of::<i32>([256])]).unwrap();
    let bytes = Bundle::builder().target("sm_90").call(&example).varying("n").build().unwrap();
    // Only the bundle's code stores this number.
    load(edited(str::from_utf8(&bytes).unwrap(), " 23456;", " 50000;")).unwrap();
    for length in [32, 1, 77, 32, 100] {
        assert_eq!(fill(length), vec![50000; length]);
    }

    // The kernel has kept that code, and a later bundle comes first.
    load(edited(str::from_utf8(&bytes).unwrap(), " 23456;", " 60000;")).unwrap();
    assert_eq!(fill(77), [60000; 77]);
}

#[test]
fn a_prepared_kernel_checks_the_guards_of_the_code_that_it_keeps() {
    let _turn = rig::take_turn();
    let kernel = kernel("@triton.jit\ndef k(out, n):\n    tl.store(out, 34567, n > 0)\n");
    let signature = Signature::new(&kernel).in_place("out", DType::I32).shape("out", "").grid("1");
    let example = signature.clone().set("n", 32).resolve(&[Shape::of::<i32>([])]).unwrap();
    let bytes = Bundle::builder().target("sm_90").call(&example).build().unwrap();
    // Only the bundle's code stores this number, and the compiler's is taken before its fallback.
    load(edited(str::from_utf8(&bytes).unwrap(), " 34567;", " 50000;")).unwrap();

    let prepared = signature.prepare().unwrap();
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let mut out = stream.clone_htod(&[0]).unwrap();
    for (n, expected) in [(32, 50000), (7, 34567), (64, 50000)].repeat(3) {
        // SAFETY: the kernel touches one element.
        unsafe { prepared.on_stream(&stream).output("out", &mut out).set("n", n).run() }.unwrap();
        assert_eq!(stream.clone_dtoh(&out).unwrap(), [expected]);
    }
}

#[test]
fn a_gpu_gets_tensor_copies_from_a_bundle_and_then_the_variant_without() {
    let _turn = rig::take_turn();
    let kernel = kernel(
        "@triton.jit\ndef k(a, out, steps):\n    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)\n    \
         acc = tl.full([64, 64], 12345, tl.int32)\n    for i in range(steps):\n        \
         acc += tl.dot(tl.load(a + i * 4096 + at), tl.load(a + i * 4096 + at).T)\n    \
         tl.store(out + at, acc)\n",
    );
    let call = Call::new(&kernel).input("a").in_place("out").set("steps", 3).grid(|_| Ok([1]));
    let resolved = call.resolve(&[Shape::of::<i8>([3, 4096]), Shape::of::<i32>([4096])]).unwrap();
    let bytes =
        Bundle::builder().target("sm_90").call(&resolved).without_fallback().build().unwrap();
    // Only the bundle's code starts from this number.
    let bundle = load(edited(str::from_utf8(&bytes).unwrap(), " 12345;", " 50000;")).unwrap();

    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let (a, before) = (stream.clone_htod(&[2_i8; 3 * 4096]).unwrap(), rig::count("refused_maps"));
    for call in [&bundle.calls()[0], &resolved, &resolved] {
        let mut out = stream.clone_htod(&[0; 4096]).unwrap();
        // SAFETY: the kernel stays inside both arrays.
        unsafe { call.on_stream(&stream).input(&a).output(&mut out).run() }.unwrap();
        assert_eq!(stream.clone_dtoh(&out).unwrap(), [50000 + 3 * 64 * 4; 4096]);
    }
    let signature = Signature::new(&kernel).input("a", DType::I8).in_place("out", DType::I32);
    let prepared = signature.grid("1").prepare().unwrap();
    for _ in 0..3 {
        let mut out = stream.clone_htod(&[0; 4096]).unwrap();
        let launch = prepared.on_stream(&stream).input("a", &a).output("out", &mut out);
        // SAFETY: as above.
        unsafe { launch.set("steps", 3).run() }.unwrap();
        assert_eq!(stream.clone_dtoh(&out).unwrap(), [50000 + 3 * 64 * 4; 4096]);
    }
    assert_eq!(rig::count("refused_maps"), before + 1);
}
