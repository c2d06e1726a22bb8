//! `mdbook-proof init`: adds to a book what it lacks, and changes nothing that it has.

use std::fs;
use std::io::Write;
use std::path::Path;

use crate::book::config::Config;
use crate::error::{Error, Result, shown};
use crate::files::write_atomically;
use crate::site::evidence_page::MARKER;

const TABLE: &str = r#"
[preprocessor.proof]
renderers = ["html"]
# A block with fixture=NAME runs in a copy of this folder's NAME.
fixtures = "fixtures"
# Results are kept here, for the badges and the evidence page. Have git ignore it.
reports = "target/proof"

# A block with needs=git is skipped, with this reason, where the probe fails.
# [preprocessor.proof.needs.git]
# probe = "command -v git"
# reason = "git is not installed"
"#;

pub(crate) fn init(root: &Path, log: &mut dyn Write) -> Result<()> {
    let settings = root.join("book.toml");
    if !settings.is_file() {
        let why = format!("{} has no book.toml. Run `mdbook init` there first", shown(root));
        return Err(Error::Setup(why));
    }
    let src = root.join(Config::read(root)?.src);
    let (summary, evidence) = (src.join("SUMMARY.md"), src.join("evidence.md"));
    let read = |path: &Path| fs::read_to_string(path).map_err(Error::io(path));
    let (old_settings, old_summary) = (read(&settings)?, read(&summary)?);
    let table = old_settings.parse::<toml::Table>().unwrap_or_default();
    if table.get("preprocessor").and_then(|all| all.get("proof")).is_some() {
        let _ = writeln!(log, "{} is set up already", shown(&settings));
        return Ok(());
    }
    let new_settings = append(&old_settings, TABLE);
    if new_settings.parse::<toml::Table>().is_err() {
        let why = format!("cannot extend {}. Add [preprocessor.proof] by hand", shown(&settings));
        return Err(Error::Setup(why));
    }
    let mut changes = Vec::new();
    if !evidence.exists() {
        changes.push((evidence, format!("# Evidence\n\n{MARKER}\n")));
        if !old_summary.contains("evidence.md") {
            changes.push((summary, append(&old_summary, "\n[Evidence](evidence.md)\n")));
        }
    }
    changes.push((settings, new_settings));
    for (path, text) in changes {
        write_atomically(&path, &text)?;
        let _ = writeln!(log, "wrote {}", shown(&path));
    }
    let _ = writeln!(log, "Next: write a `console` block, then run `mdbook-proof check {}`", shown(root));
    Ok(())
}

/// Adds lines with the line ending that the file uses.
fn append(old: &str, lines: &str) -> String {
    let lines = if old.ends_with('\n') { lines.to_owned() } else { format!("\n{lines}") };
    old.to_owned() + &if old.contains("\r\n") { lines.replace('\n', "\r\n") } else { lines }
}
