//! How the shared library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libonrush.so.1");
    // The library's threads and thread-local destructors may outlive a `dlclose`, so its code must stay.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
