//! Builds the web apps.

fn main() {
    println!("cargo::rerun-if-changed=embed/build.rs");
}
