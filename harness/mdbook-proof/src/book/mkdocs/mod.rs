//! Where MkDocs reads a page in its own way.

pub(super) mod links;
pub(super) mod rendering;

use std::path::Path;

/// The directory of the nearest `mkdocs.yml`.
fn project(page: &Path) -> Option<&Path> {
    let has_settings =
        |directory: &&Path| ["mkdocs.yml", "mkdocs.yaml"].iter().any(|name| directory.join(name).is_file());
    page.ancestors().skip(1).find(has_settings)
}
