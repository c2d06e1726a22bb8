//! The attributes that say how a snippet runs.
//!
//! Every word that is given here must be known and appear once. Other tools' words are taken out before.

use std::fmt;
use std::time::Duration;

use crate::book::foreign;
use crate::book::info::Info;

/// The exit status that a command must have.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Exit {
    Status(u8),
    Any,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "{status}"),
            Self::Any => write!(f, "any"),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Attributes {
    pub fixture: Option<String>,
    pub needs: Vec<String>,
    /// One for each command, or one for the last command, or none.
    pub exits: Vec<Exit>,
    pub timeout: Option<Duration>,
    pub skip: Option<String>,
    pub cwd: Option<String>,
    pub vary: bool,
    pub unordered: bool,
    pub literal: bool,
    pub quiet: bool,
    pub tty: bool,
    pub server: bool,
    pub fresh: bool,
}

impl Attributes {
    /// Every attribute of ours, with those that say what kind of block it is.
    pub(crate) const NAMES: &[&str] = &[
        "fixture",
        "needs",
        "exit",
        "timeout",
        "cwd",
        "skip",
        "fresh",
        "vary",
        "unordered",
        "literal",
        "quiet",
        "tty",
        "server",
        "ignore",
        "run",
        "output",
        "file",
    ];

    pub(crate) fn parse(info: &Info) -> Result<Self, String> {
        if info.has_open_quote {
            return Err("an attribute's closing `\"` is missing".into());
        }
        let mut attributes = Self::default();
        let mut seen = Vec::new();
        for word in &info.words {
            let (key, value) = word.split_once('=').map_or((&**word, None), |(key, value)| (key, Some(value)));
            if seen.contains(&key) {
                return Err(format!("`{key}` is given twice. Keep one"));
            }
            seen.push(key);
            attributes.set(key, value)?;
        }
        Ok(attributes)
    }

    /// The status that the command at `index` of `count` must have.
    pub(crate) fn exit(&self, index: usize, count: usize) -> Exit {
        let from_end = (self.exits.len() + index).checked_sub(count);
        from_end.map_or(Exit::Status(0), |at| self.exits[at])
    }

    /// The statuses as `exit=` gives them.
    pub(crate) fn exits_text(&self) -> String {
        if self.exits.is_empty() {
            return "0".into();
        }
        self.exits.iter().map(Exit::to_string).collect::<Vec<_>>().join("+")
    }

    fn flag(&mut self, key: &str) -> Option<&mut bool> {
        match key {
            "vary" => Some(&mut self.vary),
            "unordered" => Some(&mut self.unordered),
            "literal" => Some(&mut self.literal),
            "quiet" => Some(&mut self.quiet),
            "tty" => Some(&mut self.tty),
            "server" => Some(&mut self.server),
            "fresh" => Some(&mut self.fresh),
            _ => None,
        }
    }

    fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), String> {
        let misused = |example: &str| format!("bad attribute `{key}`. Write it like `{example}`");
        if let Some(flag) = self.flag(key) {
            *flag = true;
            return if value.is_none() { Ok(()) } else { Err(misused(key)) };
        }
        let text = value.map(str::trim).filter(|value| !value.is_empty());
        match key {
            "fixture" => {
                let name = text.filter(|name| !name.contains('/') && !name.starts_with('.'));
                self.fixture = Some(name.ok_or_else(|| misused("fixture=NAME"))?.into());
            }
            "needs" => {
                let names = text.filter(|names| !names.split('+').any(str::is_empty));
                let names = names.ok_or_else(|| misused("needs=NAME+NAME"))?;
                self.needs = names.split('+').map(String::from).collect();
            }
            "exit" => {
                for status in text.unwrap_or_default().split('+') {
                    let exit = if status == "any" { Ok(Exit::Any) } else { status.parse().map(Exit::Status) };
                    self.exits.push(exit.map_err(|_| misused("exit=1`, `exit=any` or, for each command, `exit=1+0"))?);
                }
            }
            "timeout" => {
                let time = text.and_then(|time| humantime::parse_duration(time).ok());
                let time = time.filter(|time| !time.is_zero());
                self.timeout = Some(time.ok_or_else(|| misused("timeout=30s"))?);
            }
            "skip" => self.skip = Some(text.ok_or_else(|| misused("skip=\"a reason\""))?.into()),
            "cwd" => self.cwd = Some(text.ok_or_else(|| misused("cwd=FOLDER"))?.into()),
            // It says what kind of block this is, which the caller has seen to.
            "run" if value.is_none() => {}
            _ if Self::NAMES.contains(&key) => return Err(format!("`{key}` cannot be used like this here. Remove it")),
            _ => {
                let ours = match foreign::meant(key) {
                    Some(name) => format!("If you mean `{name}`, write that"),
                    None => format!(
                        "Ours are {}; join `needs` with +, and quote a value with spaces",
                        Self::NAMES.join(", ")
                    ),
                };
                return Err(format!(
                    "unknown attribute `{key}`. {ours}. If it is another tool's, list it under `other-attributes`"
                ));
            }
        }
        Ok(())
    }
}
