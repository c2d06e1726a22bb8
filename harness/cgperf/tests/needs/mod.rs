//! What a test needs of the host, decided exactly as for the book's snippets.
//!
//! Every requirement is an entry of `[preprocessor.proof.needs]` in `book/book.toml`, and its probe runs in the same
//! wrapper as theirs. A test with an unmet requirement is listed as ignored, with the reason, unless `PROOF_REQUIRE`
//! names that requirement: then it fails. A probe asks what the host offers, never whether the code under test works.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use libtest_mimic::{Arguments, Trial};

/// From the package's folder, where cargo starts a test.
const BOOK: &str = "../../book";

/// The cgperf under test. `CGPERF_BIN` names it where cargo's path does not hold, as in a lab guest.
pub(crate) fn program() -> PathBuf {
    std::env::var_os("CGPERF_BIN").map_or(env!("CARGO_BIN_EXE_cgperf").into(), PathBuf::from)
}

#[derive(serde::Deserialize)]
struct Requirement {
    probe: String,
    reason: String,
}

/// Makes tests that run, skip or fail by what this host offers.
pub(crate) struct Needs<'a> {
    arguments: &'a Arguments,
    requirements: BTreeMap<String, Requirement>,
    wrapper: String,
    /// The names in `PROOF_REQUIRE`.
    required: Vec<String>,
    /// The result of each probe that has run.
    probed: BTreeMap<String, bool>,
}

impl<'a> Needs<'a> {
    pub(crate) fn new(arguments: &'a Arguments) -> Self {
        let text = std::fs::read_to_string(Path::new(BOOK).join("book.toml"));
        let book: toml::Table = text.expect("tests start in harness/cgperf").parse().unwrap();
        let settings = &book["preprocessor"]["proof"];
        let needs = Self {
            arguments,
            requirements: settings["needs"].clone().try_into().unwrap(),
            wrapper: settings["live"]["wrapper"].as_str().unwrap().to_owned(),
            required: mdbook_proof::Options::from_env().unwrap().require,
            probed: BTreeMap::new(),
        };
        for name in &needs.required {
            assert!(needs.requirements.contains_key(name), "PROOF_REQUIRE names `{name}`, which book.toml does not");
        }
        needs
    }

    /// `test`, if the host meets all of `needs`, and otherwise a skip or a failure under its name.
    pub(crate) fn trial(&mut self, name: String, needs: &[&str], test: impl FnOnce() + Send + 'static) -> Trial {
        let trial = Trial::test(&name, || {
            test();
            Ok(())
        });
        // Probes take time, so a test that the command line leaves out gets none.
        if self.arguments.is_filtered_out(&Trial::test(&name, || Ok(())).with_ignored_flag(true)) {
            return trial;
        }
        let unmet: Vec<&str> = needs.iter().copied().filter(|need| !self.is_met(need)).collect();
        if unmet.is_empty() {
            return trial;
        }
        let reasons: Vec<_> =
            unmet.iter().map(|&need| format!("{need} ({})", self.requirements[need].reason)).collect();
        let message = format!("needs {}", reasons.join(", "));
        let is_required = self.required.iter().any(|name| unmet.contains(&name.as_str()));
        if !is_required && !self.arguments.list {
            eprintln!("skipped {name}: {message}");
        }
        Trial::test(name, || Err(message.into())).with_ignored_flag(!is_required)
    }

    fn is_met(&mut self, name: &str) -> bool {
        if !self.probed.contains_key(name) {
            self.probed.insert(name.to_owned(), self.probe(name));
        }
        self.probed[name]
    }

    fn probe(&self, name: &str) -> bool {
        let requirement = self.requirements.get(name).unwrap_or_else(|| panic!("book.toml has no need `{name}`"));
        // The answer is printed, so that a wrapper that fails or a probe that does not parse cannot pass for a skip.
        let script = r#"bash -nc "$0" && if (eval "$0") >&2; then echo met; else echo unmet; fi"#;
        let output = Command::new("bash")
            .args(["-c", &format!(r#"PATH=$0:$PATH; {} bash -c "$@""#, self.wrapper)])
            .arg(program().parent().unwrap())
            .args([script, &requirement.probe])
            .env("PROOF_BOOK", std::path::absolute(BOOK).unwrap())
            .env_remove("CGPERF_ROOT")
            .stdin(Stdio::null())
            .output()
            .unwrap();
        match output.stdout.trim_ascii() {
            b"met" => true,
            b"unmet" => false,
            _ => panic!("the probe for `{name}` is broken: {}", String::from_utf8_lossy(&output.stderr)),
        }
    }
}
