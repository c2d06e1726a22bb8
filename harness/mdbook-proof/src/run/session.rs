//! A shell made ready for one part of a page: its folder, fixture, environment and set-up.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use tempfile::TempDir;

use crate::book::Book;
use crate::book::part::Stage;
use crate::compare::pattern::ANY_TEXT;
use crate::error::{Error, Result};
use crate::run::environment::normalize_environment;
use crate::run::faults::describe_bad_ending;
use crate::run::options::Options;
use crate::run::shell::{End, Output, Shell, quote};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Session<'a> {
    // Dropped first: its processes must end before their folder goes.
    shell: Shell,
    _scratch: TempDir,
    options: &'a Options,
    /// Paths that differ on each run, and what output calls them.
    aliases: Vec<(String, String)>,
    teardown: &'a str,
    usable: bool,
}

impl<'a> Session<'a> {
    pub(crate) fn start(book: &'a Book, stage: &Stage<'_>, options: &'a Options) -> Result<Self> {
        let temp = env::temp_dir();
        let scratch = tempfile::Builder::new().prefix("proof-").tempdir();
        let scratch = scratch.map_err(Error::io(&temp))?;
        let top = scratch.path().canonicalize().map_err(Error::io(&temp))?;
        let (folder, copies) = copy_fixtures(book, stage, &top)?;
        // Snippets may switch to another user, who must still reach the working folder.
        fs::set_permissions(&top, fs::Permissions::from_mode(0o711)).map_err(Error::io(&top))?;

        let variable = &book.config.fixture_variable;
        let live = (*stage == Stage::Live).then_some(&book.config.live);
        let wrapper = live.map_or("", |live| &live.wrapper);
        let search_path = options.search_path()?;
        let shell = Shell::start(wrapper, &top, options.scaled(GRACE), |command| {
            normalize_environment(command);
            command.current_dir(&folder).env("PATH", search_path);
            match stage {
                Stage::Fixture(_) => command.env("PROOF_BOOK", &book.root).env(variable, &folder),
                Stage::Live => command.env("PROOF_BOOK", &book.root).env_remove(variable),
                Stage::Pasted(_) => command.env_remove("PROOF_BOOK").env_remove(variable),
            };
        });
        let alias = |path: &Path, name: String| (path.display().to_string(), name);
        let mut aliases: Vec<_> = copies.iter().map(|c| alias(c, format!("${variable}"))).collect();
        aliases.push(alias(&folder, ANY_TEXT.into()));
        aliases.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
        let mut session = Self {
            shell: shell.map_err(shell_error)?,
            _scratch: scratch,
            options,
            aliases,
            teardown: live.map_or("", |live| &live.teardown),
            usable: true,
        };
        // The trap covers the times when `finish` cannot run it: a hang, an `exit`, a Ctrl-C.
        let teardown = quote(&format!("eval {} </dev/null &>/dev/null", quote(session.teardown)));
        session.run_or_fail("the shell's wrapper", &format!("trap {teardown} EXIT"))?;
        if let Some(live) = live {
            session.run_or_fail("`live.setup` in book.toml", &live.setup)?;
        } else if let Stage::Pasted(_) = stage {
            session.run_or_fail("`paste.setup` in book.toml", &book.config.paste.setup)?;
        }
        Ok(session)
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.usable
    }

    pub(crate) fn run(&mut self, command: &str, timeout: Option<Duration>) -> Result<Output> {
        let timeout = self.options.scaled(timeout.unwrap_or(DEFAULT_TIMEOUT));
        let mut output = self.shell.run(command, timeout).map_err(shell_error)?;
        self.usable = matches!(output.end, End::Status(_));
        for (path, alias) in &self.aliases {
            for line in output.lines.iter_mut().filter(|line| line.contains(path)) {
                *line = line.replace(path, alias);
            }
        }
        Ok(output)
    }

    /// Runs the teardown, and ends every process that the shell started.
    pub(crate) fn finish(mut self) -> Result<()> {
        let mut outcome = Ok(());
        if self.usable && !self.teardown.is_empty() {
            outcome = self.run_or_fail("`teardown` in book.toml", &format!("trap - EXIT\n{}", self.teardown));
        }
        if self.usable {
            let timeout = self.options.scaled(DEFAULT_TIMEOUT);
            let mut output = self.shell.exit(timeout).map_err(shell_error)?;
            if let End::ShellExited(status) = output.end {
                output.end = End::Status(status);
            }
            outcome = outcome.and(succeeded("the shell's wrapper", &output));
        }
        if !self.shell.stop().map_err(shell_error)? {
            let why = "a process that a snippet started could not be ended. Stop it in `teardown`";
            return Err(Error::Setup(why.into()));
        }
        outcome
    }

    pub(crate) fn run_or_fail(&mut self, what: &str, code: &str) -> Result<()> {
        succeeded(what, &self.run(code, None)?)
    }
}

fn succeeded(what: &str, output: &Output) -> Result<()> {
    let Some(why) = describe_bad_ending(output, 0) else {
        return Ok(());
    };
    let last_lines = &output.lines[output.lines.len().saturating_sub(20)..];
    let last_lines: String = last_lines.iter().map(|line| format!("\n    {line}")).collect();
    Err(Error::Setup(format!("{what} failed: {why}{last_lines}")))
}

fn shell_error(cause: io::Error) -> Error {
    Error::Setup(format!("cannot run bash, which snippets need on PATH: {cause}"))
}

/// Makes the working folder and the fixtures' copies under `top`, and gives their paths.
fn copy_fixtures(book: &Book, stage: &Stage<'_>, top: &Path) -> Result<(PathBuf, Vec<PathBuf>)> {
    let work = top.join("work");
    let (names, parent) = match stage {
        Stage::Live => (&[][..], work.clone()),
        Stage::Fixture(name) => (std::slice::from_ref(name), top.to_owned()),
        Stage::Pasted(names) => (&names[..], work.join(book.config.fixtures.file_name().unwrap_or_default())),
    };
    fs::create_dir_all(&parent).map_err(Error::io(&parent))?;
    let copies: Vec<_> = names.iter().map(|name| parent.join(name)).collect();
    for (name, copy) in names.iter().zip(&copies) {
        copy_folder(&book.fixture(name), copy)?;
    }
    Ok((if let Stage::Fixture(name) = stage { parent.join(name) } else { work }, copies))
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir(to).map_err(Error::io(to))?;
    for entry in fs::read_dir(from).map_err(Error::io(from))? {
        let entry = entry.map_err(Error::io(from))?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        let kind = entry.file_type().map_err(Error::io(&source))?;
        if kind.is_dir() {
            copy_folder(&source, &target)?;
        } else if kind.is_symlink() {
            let copied = fs::read_link(&source).and_then(|link| symlink(link, &target));
            copied.map_err(Error::io(&source))?;
        } else if kind.is_file() {
            fs::copy(&source, &target).map_err(Error::io(&source))?;
        } else {
            let why = "a fixture can hold only files, folders and links. Remove this";
            return Err(Error::io(&source)(io::Error::other(why)));
        }
    }
    Ok(())
}
