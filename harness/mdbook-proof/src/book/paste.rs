//! The `paste` settings, and the shell code that the copy button makes of a snippet with them.

use serde::Deserialize;

use crate::book::config::is_include_folder;

/// In each text, `{name}` stands for the fixture.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Paste {
    /// What readers are told to run once, in the directory that holds the fixtures directory.
    pub setup: String,
    /// Where readers have a fixture, as it would stand between double quotes.
    fixture_path: String,
    /// The lines that go before the commands of a block on a fixture, and of a live one.
    pub fixture: String,
    pub live: String,
    /// Shell code that must print the same before and after a page's live snippets are pasted.
    pub unchanged: String,
    /// The `fixture-variable` setting.
    #[serde(skip)]
    pub variable: String,
}

impl Paste {
    /// Whether a copied block finds its fixture.
    pub(crate) fn selects_fixtures(&self) -> bool {
        !(self.fixture.is_empty() && self.fixture_path.is_empty())
    }

    /// What the copy button gives for a block.
    ///
    /// An assignment before `eval` holds for those commands alone, even if Ctrl-C ends them. Unlike a subshell,
    /// `eval` keeps the variables, the directory and the jobs that later blocks rely on. Without the `export`, zsh would
    /// keep the variable from the programs that the block starts.
    pub(crate) fn copied(&self, fixture: Option<&str>, commands: &[&str]) -> String {
        let mut code = commands.join("\n");
        if let Some(assignment) = self.assignment(fixture) {
            code = format!("{assignment} eval 'export {}\n{}\n'", self.variable, code.replace('\'', r"'\''"));
        }
        let first = self.first_line(fixture);
        if first.is_empty() { code } else { format!("{first}\n{code}") }
    }

    /// What [`Paste::copied`] adds for a fixture, in brief.
    pub(crate) fn additions(&self, fixture: &str) -> String {
        let first = Some(self.first_line(Some(fixture))).filter(|line| !line.is_empty());
        Vec::from_iter(first.into_iter().chain(self.assignment(Some(fixture)))).join("; ")
    }

    /// Gives a shell, in which the variable started unset, the state in which a copied block's commands run.
    /// A check needs this form, because it compares the output of each command by itself.
    pub(crate) fn line(&self, fixture: Option<&str>) -> String {
        let first = self.first_line(fixture);
        match self.assignment(fixture) {
            Some(assignment) => format!("{first}\nexport {assignment}"),
            None if self.fixture_path.is_empty() => first,
            None => format!("unset {}\n{first}", self.variable),
        }
    }

    fn first_line(&self, fixture: Option<&str>) -> String {
        match fixture {
            Some(name) if !is_include_folder(name) => self.fixture.replace("{name}", name),
            _ => self.live.clone(),
        }
    }

    fn assignment(&self, fixture: Option<&str>) -> Option<String> {
        let name = fixture.filter(|name| !is_include_folder(name) && !self.fixture_path.is_empty())?;
        let name = name.replace('\\', r"\\").replace('$', r"\$").replace('`', r"\`").replace('"', "\\\"");
        Some(format!("{}=\"{}\"", self.variable, self.fixture_path.replace("{name}", &name)))
    }
}
