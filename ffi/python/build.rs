fn main() {
    // The module exports its entry point alone. Without this the bridge's symbols are exported
    // too, and another library built with `cxx` could take their place.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
    }
}
