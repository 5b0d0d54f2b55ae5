fn main() {
    // Handlers for fork, exit and the end of threads point into the library, so it must outlast dlclose.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libgpuacct.so,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
