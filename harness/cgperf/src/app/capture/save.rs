//! Saves a host as a root that any command can replay.
//!
//! It has no list of files. It runs the commands' own readers, and saves what the host's journal kept of their reads.

use super::staging::Staging;
use crate::access;
use crate::error::Result;
use crate::host::Host;
use crate::hugepages::cgroups;
use crate::note::Code;

/// Keeps a folder that would be empty, which git would drop.
const KEEP: &str = ".keep";

/// Writes the host's files, and returns their number.
pub(super) fn save(host: &Host, staging: &Staging) -> Result<usize> {
    let (reader, journal) = host.journaled()?;
    run_readers(&reader)?;
    // What the readers say of the host itself is for their own commands to tell.
    let is_about_saving =
        |code| matches!(code, Code::Unreadable | Code::Malformed | Code::TooDeep | Code::InstanceNotSaved);
    for warning in reader.take_warnings().into_iter().filter(|warning| is_about_saving(warning.code)) {
        host.add_warning(warning);
    }
    let mut entries = journal.take().into_iter().peekable();
    let mut files = 0;
    while let Some((path, bytes)) = entries.next() {
        let has_children = entries.peek().is_some_and(|(next, _)| next.starts_with(&path));
        match bytes {
            Some(bytes) => staging.write(&path, &bytes)?,
            None if has_children => continue,
            None => staging.write(&path.join(KEEP), b"")?,
        }
        files += 1;
    }
    Ok(files)
}

/// A reader that fails has read the file that it fails on, so the capture shows the same failure.
fn run_readers(host: &Host) -> Result<()> {
    host.tolerate(access::read_settings(host));
    host.processor();
    host.tolerate(host.workloads());
    if let Some(hugepages) = host.tolerate(host.hugepages()) {
        host.tolerate(cgroups::read(host, &hugepages));
    }
    host.keep("/ORIGIN.md", origin(host));
    host.keep_mount_table()
}

fn origin(host: &Host) -> String {
    let about = |name| host.kernel_text(name).unwrap_or_else(|| "unknown".to_owned());
    format!(
        "Captured by cgperf {} from {}host {}, Linux {}, at {}.\n",
        env!("CARGO_PKG_VERSION"),
        if host.is_live() { "" } else { "a copy of " },
        about("hostname"),
        about("osrelease"),
        humantime::format_rfc3339_seconds(std::time::SystemTime::now()),
    )
}
