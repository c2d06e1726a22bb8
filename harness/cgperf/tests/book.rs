//! Runs every snippet of the book that this host can.

use mdbook_proof::Suite;

fn main() -> std::process::ExitCode {
    let cgperf = env!("CARGO_BIN_EXE_cgperf");
    Suite::new("../../book").program(cgperf).run()
}
