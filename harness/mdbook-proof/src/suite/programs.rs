//! Makes sure that the programs which snippets find under `cargo test` are freshly built.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::error::{Error, Result};
use crate::run::environment::remove_cargo_variables;

pub(crate) const OWN_NAME: &str = "mdbook-proof";

/// A folder in which `mdbook-proof` is this test program, which holds the whole command. Cargo
/// builds no other package's binary for a test, so one under `target/` could be stale.
pub(crate) fn own_command(test: &Path) -> Result<PathBuf> {
    let folder = test.with_extension("bin");
    let target = Path::new("..").join(test.file_name().unwrap_or_default());
    match fs::create_dir_all(&folder).and_then(|()| symlink(target, folder.join(OWN_NAME))) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(Error::io(&folder)(cause)),
        _ => Ok(folder),
    }
}

/// Builds the package's examples, which `cargo test --test NAME` leaves as they were.
/// `output` is the profile's folder, such as `target/debug`.
pub(crate) fn refresh_examples(output: &Path) -> Result<()> {
    let (Some(cargo), Some(package)) = (env::var_os("CARGO"), env::var_os("CARGO_MANIFEST_DIR")) else {
        return Ok(());
    };
    let sources = fs::read_dir(Path::new(&package).join("examples")).into_iter().flatten().flatten();
    let mut sources = sources
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs") || path.join("main.rs").exists());
    let built = |source: PathBuf| output.join("examples").join(source.file_stem().unwrap_or_default());
    // Asking cargo each time would be simpler, but it may pick other features and build it all again.
    if sources.all(|source| is_fresh(&built(source)) == Some(true)) {
        return Ok(());
    }
    let profile = output.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());
    let mut build = Command::new(&cargo);
    remove_cargo_variables(&mut build);
    build.current_dir(package).args(["build", "--examples", "--quiet", "--profile"]).arg(profile);
    let status = build.status().map_err(Error::io(Path::new(&cargo)))?;
    if status.success() { Ok(()) } else { Err(Error::Setup("the examples did not build".into())) }
}

/// Whether `program` is newer than every source that cargo lists for it.
fn is_fresh(program: &Path) -> Option<bool> {
    let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
    let built = modified(program)?;
    let rule = fs::read_to_string(program.with_extension("d")).ok()?.replace("\\ ", "\0");
    let mut sources = rule.split_once(": ")?.1.split_whitespace().map(|s| s.replace('\0', " "));
    Some(sources.all(|source| modified(source.as_ref()).is_some_and(|time| time <= built)))
}
