//! Runs the probes of requirements, and tells a host that lacks something from a probe that is broken.
//!
//! A broken probe would skip its snippets everywhere, in silence. But a program that is missing can
//! also be just what a probe is for, so that counts as unmet if the requirement names the program.
//! Probes are about the host, so they see all of the caller's variables.

use std::collections::{BTreeMap, BTreeSet};

use crate::book::config::{Config, Requirement};
use crate::book::part::{Pasting, Stage};
use crate::error::{Error, Result};
use crate::run::faults::describe_bad_ending;
use crate::run::options::Options;
use crate::run::output::{End, Output};
use crate::run::pipelines::is_not_started;
use crate::run::session::{Session, Variables, last_lines};
use crate::run::shell::quote;

const MISSING: &str = "the probe calls a missing program: ";

/// The reason for each requirement that this host does not meet.
pub(crate) type Unmet<'a> = BTreeMap<&'a str, &'a str>;

pub(crate) fn probe<'a>(config: &'a Config, names: &BTreeSet<&String>, options: &Options) -> Result<Unmet<'a>> {
    let mut unmet = Unmet::new();
    if names.is_empty() {
        return Ok(unmet);
    }
    // They ask about the place where the snippets will run.
    let stage = match options.pasting {
        Pasting::Fixtures => Stage::Live,
        Pasting::Everything => Stage::Pasted(Vec::new(), Pasting::Everything),
    };
    let mut session = Session::start(config, &stage, options, Variables::OfCaller, false, &mut None)?;
    for (name, need) in config.needs.iter().filter(|(name, _)| names.contains(name)) {
        let broken = |why: &str| format!("the probe for `{name}` is broken: {why}");
        let probe = quote(&need.probe);
        // The handler speaks on a descriptor of its own, since probes often discard their errors.
        let handler = format!("command_not_found_handle() {{ printf '\\n{MISSING}%s\\n' \"$1\" >&96; return 127; }}");
        let output = session.run_code(&format!("bash -nc {probe} || exit; ({handler}; eval {probe}) 96>&1"))?;
        let status = match output.endings[0].end {
            End::Status(status) => status,
            End::ShellExited(_) => return Err(Error::Setup(broken(&last_lines(&output.lines)))),
            _ => return Err(Error::Setup(broken(&describe_bad_ending(&output).unwrap_or_default()))),
        };
        if let Some(why) = find_defect(name, need, status, &output) {
            return Err(Error::Setup(broken(&why)));
        }
        if status != 0 {
            unmet.insert(name, &need.reason);
        }
    }
    session.finish(&mut Vec::new(), &mut None).map(|()| unmet)
}

fn find_defect(name: &str, need: &Requirement, status: u8, output: &Output) -> Option<String> {
    let words = format!("{name} {}", need.reason).to_lowercase();
    let is_named = |program: &str| {
        let program = program.rsplit('/').next().unwrap_or(program).to_lowercase();
        let mut words = words.split(|c: char| !c.is_alphanumeric() && !"-_.+".contains(c));
        words.any(|word| word.trim_end_matches('.') == program)
    };
    let missing: Vec<&str> = output.lines.iter().filter_map(|line| line.strip_prefix(MISSING)).collect();
    if let Some(program) = missing.iter().find(|program| !is_named(program)) {
        let is_close = |usual: &&str| strsim::damerau_levenshtein(usual, program) == 1;
        return Some(match ["command", "test", "type", "which", "grep"].into_iter().find(is_close) {
            Some(usual) => format!("there is no `{program}`. Write `{usual}`"),
            None => {
                format!("`{program}` is not on PATH. If that is what it tests, start it with `command -v {program} &&`")
            }
        });
    }
    let complaint = output.lines.iter().filter_map(|line| line.strip_prefix("bash: ")).next_back();
    let is_misuse = status == 2 && complaint.is_some();
    let subject = complaint.and_then(|text| text.split(": ").next());
    let cannot_start = is_not_started(status) && missing.is_empty() && !subject.is_some_and(is_named);
    (is_misuse || cannot_start).then(|| format!("it ended with status {status}{}", last_lines(&output.lines)))
}
