//! The environment variables that a snippet's shell starts with.
//!
//! Output must not depend on who runs the check, or on whether cargo or a CI service started it.

use std::env;
use std::process::Command;

use crate::book::program::find_on_path;
use crate::compare::pattern::{ANY_TEXT, glob};

/// The caller's variables that a snippet gets, besides `PATH` and those that `env` lists.
const KEPT: [&str; 6] = ["USER", "LOGNAME", "TMPDIR", "PROOF_TIMEOUT_SCALE", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"];

/// Leaves a shell only what every reader has, and the variables that match `listed`.
pub(crate) fn restrict_environment(command: &mut Command, listed: &[String]) {
    // Python would hold back its stdout, and so print it after its stderr, as no reader sees it.
    command.env_clear().env("PYTHONUNBUFFERED", "1");
    // Its newer prompt indents what is typed by itself.
    command.env("PYTHON_BASIC_REPL", "1");
    // Bash would look up the caller's login shell, which takes time too.
    command.envs(env::var_os("PATH").and_then(|path| find_on_path("bash", &path)).map(|bash| ("SHELL", bash)));
    // rustup looks for its toolchains in the home folder.
    if let Some(rustup) = env::home_dir().map(|home| home.join(".rustup")).filter(|folder| folder.is_dir()) {
        command.env("RUSTUP_HOME", rustup);
    }
    let patterns: Vec<String> = listed.iter().map(|name| name.replace('*', ANY_TEXT)).collect();
    for (name, value) in env::vars_os() {
        let text = name.to_string_lossy();
        if KEPT.contains(&&*text) || patterns.iter().any(|pattern| glob(pattern, &text)) {
            command.env(name, value);
        }
    }
}

/// Keeps the caller's locale, terminal and CI service out of the output, and keeps this run's
/// settings from a run that a snippet starts.
pub(crate) fn normalize_environment(command: &mut Command) {
    const REMOVED: &str = "LANGUAGE COLUMNS LINES CLICOLOR_FORCE FORCE_COLOR CDPATH BASH_ENV \
                           SHELLOPTS BASHOPTS POSIXLY_CORRECT GITHUB_ACTIONS PROOF_REQUIRE PROOF_LABEL";
    for name in REMOVED.split(' ') {
        command.env_remove(name);
    }
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LC_")) {
        command.env_remove(name);
    }
    remove_cargo_variables(command);
    command.envs([("LANG", "C.UTF-8"), ("TZ", "UTC"), ("TERM", "dumb"), ("NO_COLOR", "1")]);
}

/// Removes what cargo tells a test about its package. Some build scripts watch these variables, so
/// a cargo that inherited them would rebuild those crates, and the next one would do so again.
pub(crate) fn remove_cargo_variables(command: &mut Command) {
    let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_", "CARGO_CRATE_", "OUT_DIR"];
    for (name, _) in env::vars_os() {
        if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
}
