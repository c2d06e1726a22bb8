//! The `cgperf` program.

fn main() -> std::process::ExitCode {
    cgperf::cli::main()
}
