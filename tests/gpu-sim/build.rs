//! Once a library with this soname is loaded by its path, `dlopen("libcuda.so")` finds it. The file has another name,
//! or every program that Cargo starts would find it in the target folder.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so");
}
