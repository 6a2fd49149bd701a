//! What a refusal looks like. The messages themselves are checked in `cases/`.

use tilecall_frontend::{Error, ErrorKind};

use crate::{IMPORTS, compile, file_with};

fn refusal(body: &str) -> Error {
    compile(&file_with("p, length", body), "*fp32,i32", &[]).unwrap_err()
}

#[test]
fn a_report_has_the_place_the_source_the_calls_and_a_remedy() {
    let source = format!(
        "{IMPORTS}@tc.jit\ndef lanes(size):\n    return tl.arange(0, size) + 1\n\n\
         @tc.jit\ndef kernel(p):\n    tl.store(p + lanes(100), 0)\n"
    );
    let expected = "\
error: the block size 100 is not a power of two
  --> <source>:6:12
   |
 6 |     return tl.arange(0, size) + 1
   |            ^^^^^^^^^^^^^^^^^^ in lanes
   |
note: called from here
  --> <source>:10:18
   |
10 |     tl.store(p + lanes(100), 0)
   |                  ^^^^^^^^^^ in kernel
help: use the next size up, 128, and mask the rest";
    assert_eq!(compile(&source, "*fp32", &[]).unwrap_err().to_string(), expected);
}

#[test]
fn unknown_names_get_the_nearest_known_one() {
    for (body, suggestion) in [
        ("lenght", "length"),
        ("tl.lod(p)", "load"),
        ("arange(0, 4)", "tl.arange"),
        ("tl.math.tanh(1.0)", "tl.extra.libdevice.tanh"),
        ("tl.load(p, msk=True)", "mask"),
        ("length.dtpye", "dtype"),
    ] {
        let error = refusal(body);
        assert_eq!(error.kind(), ErrorKind::Name);
        assert_eq!(error.remedy(), Some(&format!("did you mean `{suggestion}`?")[..]));
    }
}

#[test]
fn only_the_users_static_assert_has_that_kind() {
    assert_eq!(refusal("tl.static_assert(False)").kind(), ErrorKind::StaticAssert);
    let in_library = refusal("tl.rand(0.5, length)");
    assert_eq!(
        (in_library.kind(), in_library.message()),
        (ErrorKind::Invalid, "the seed must be an integer")
    );
    assert_eq!(in_library.frames().iter().map(|frame| frame.line).collect::<Vec<_>>(), [6]);
}

#[test]
fn a_syntax_error_has_its_line() {
    let error = refusal("pass\nx = = 1");
    assert_eq!((error.kind(), error.frames()[0].line), (ErrorKind::Syntax, 7));
}

#[test]
fn a_long_call_chain_is_cut_short() {
    let report = refusal("def again():\n    again()\nagain()").to_string();
    assert!(report.contains("note: and 92 more calls") && report.lines().count() < 60, "{report}");
}
