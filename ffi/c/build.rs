fn main() {
    // Only the C API is exported, so this library can share a process with another LLVM or `cxx`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
    // The number changes only if a program built for an earlier release could break: so never.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtilecall.so.1");
    // XLA keeps the handlers' addresses, and worker threads outlive any call.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
