//! Puts names in place of the paths that differ between runs or machines, so that no page holds one.

use std::cmp::Reverse;
use std::path::Path;

use crate::book::config::{Config, is_include_folder};
use crate::book::part::Stage;
use crate::compare::pattern::{ANY_TEXT, Rules};
use crate::run::output::Output;
use crate::run::scratch::Scratch;
use crate::run::terminal::{raw_lines, shown_lines};

/// Each list holds a path and its name, with the longest path first.
pub(crate) struct PathNames {
    temporary: Vec<(String, String)>,
    /// A page may also show these as they are.
    lasting: Vec<(String, String)>,
    scratch: String,
}

impl PathNames {
    pub(crate) fn new(config: &Config, stage: &Stage<'_>, scratch: &Scratch) -> Self {
        let named = |path: &Path, name: &str| (path.display().to_string(), name.to_owned());
        let copy_name = match stage {
            Stage::Fixture(name) if is_include_folder(name) => ANY_TEXT.into(),
            _ => format!("${}", config.fixture_variable()),
        };
        let mut temporary: Vec<_> = scratch.copies.iter().map(|copy| named(copy, &copy_name)).collect();
        temporary.push(named(&scratch.home, "$HOME"));
        let mut lasting = vec![named(&config.root, "$PROOF_BOOK")];
        // It comes last, so a working folder that has another name goes by that.
        let list = if scratch.folder.starts_with(&scratch.top) { &mut temporary } else { &mut lasting };
        list.push(named(&scratch.folder, ANY_TEXT));
        lasting.retain(|(path, _)| path != "/");
        temporary.sort_by_key(|(path, _)| Reverse(path.len()));
        lasting.sort_by_key(|(path, _)| Reverse(path.len()));
        Self { temporary, lasting, scratch: scratch.top.display().to_string() }
    }

    /// What a command printed, as a page would show it. A path that `rules` let vary stays as it is.
    pub(crate) fn output(&self, bytes: &[u8], rules: &Rules) -> Output {
        let shown = shown_lines(bytes);
        let named: Vec<String> = shown.iter().map(|line| self.named(line.clone())).collect();
        let mut output = Output { lines: named.clone(), ..Output::default() };
        for (line, printed) in output.lines.iter_mut().zip(&shown).filter(|(line, printed)| line != printed) {
            *line = self.named_unless_varying(printed, rules);
            output.names_directory |= line.matches(ANY_TEXT).count() > printed.matches(ANY_TEXT).count();
            if line.contains(&self.scratch) {
                output.scratch = Some(self.scratch.clone());
            }
        }
        output.add_view(named);
        output.add_view(shown);
        output.add_view(raw_lines(bytes).into_iter().map(|line| self.name_temporary(line)).collect());
        output
    }

    pub(crate) fn named(&self, line: String) -> String {
        self.name_lasting(self.name_temporary(line))
    }

    fn named_unless_varying(&self, line: &str, rules: &Rules) -> String {
        let regexes = rules.varying.iter();
        let has_path = |text: &str| self.named(text.to_owned()) != text;
        let varying = regexes.flat_map(|regex| regex.find_iter(line)).filter(|found| has_path(found.as_str()));
        let mut spans: Vec<_> = varying.map(|found| found.range()).collect();
        spans.sort_by_key(|span| span.start);
        let (mut text, mut copied) = (String::new(), 0);
        for span in spans {
            if span.start >= copied {
                text += &(self.named(line[copied..span.start].to_owned()) + &line[span.clone()]);
                copied = span.end;
            }
        }
        text + &self.named(line[copied..].to_owned())
    }

    fn name_temporary(&self, mut line: String) -> String {
        for (path, name) in &self.temporary {
            if line.contains(path) {
                line = line.replace(path, name);
            }
        }
        line
    }

    /// Such a path may be short, so it counts only where it is not part of another.
    fn name_lasting(&self, mut line: String) -> String {
        let is_in_name = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        for (path, name) in &self.lasting {
            let places: Vec<usize> = line.match_indices(path).map(|(at, _)| at).collect();
            for at in places.into_iter().rev() {
                if !line[..at].ends_with(is_in_name) && !line[at + path.len()..].starts_with(is_in_name) {
                    line.replace_range(at..at + path.len(), name);
                }
            }
        }
        line
    }
}
