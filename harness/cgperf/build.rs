//! Links the program with `layout.ld`, if the linker can read it. mold and gold cannot.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    // Cargo corrects a path into OUT_DIR when the checkout is moved, and no other.
    let script = format!("{}/layout.ld", from_cargo("OUT_DIR"));
    std::fs::write(&script, include_str!("layout.ld")).expect("OUT_DIR is writable");
    let argument = format!("-T{script}");
    if links_with(&argument) {
        println!("cargo::rustc-link-arg-bins={argument}");
    } else {
        println!("cargo::warning=the linker refuses layout.ld, so `cgperf serve` will keep more code resident");
    }
}

/// Whether an empty program links, with this build's linker and flags and with `argument`.
fn links_with(argument: &str) -> bool {
    let source = Path::new(&from_cargo("OUT_DIR")).join("probe.rs");
    std::fs::write(&source, "fn main() {}").expect("OUT_DIR is writable");
    let mut rustc = Command::new(from_cargo("RUSTC"));
    rustc.arg(&source).args(["--out-dir", &from_cargo("OUT_DIR"), "--target", &from_cargo("TARGET")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(from_cargo("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.arg(format!("-Clink-arg={argument}")).stdout(Stdio::null()).status().is_ok_and(|status| status.success())
}

fn from_cargo(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("cargo's {name}: {error}"))
}
