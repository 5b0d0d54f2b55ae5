fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libgpuacct_mpi.so");
    println!("cargo::rerun-if-changed=build.rs");
}
