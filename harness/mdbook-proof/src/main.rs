//! The `mdbook-proof` command.

fn main() -> std::process::ExitCode {
    mdbook_proof::cli::main()
}
