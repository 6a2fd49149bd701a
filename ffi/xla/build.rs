fn main() {
    cxx_build::bridge("src/bridge.rs")
        .file("../../cpp/handlers.cc")
        .include("../../cpp")
        .std("c++17")
        .flag("-fvisibility=hidden")
        .flag("-fvisibility-inlines-hidden")
        .compile("tilecall_handlers");
    println!("cargo::rerun-if-changed=src/bridge.rs");
    println!("cargo::rerun-if-changed=../../cpp");
}
