//! Fails on an import that runs against the order of a crate's modules.
//!
//! A module may use only those before it in the `// Layers:` lines of `src/lib.rs`. A name that `lib.rs`
//! re-exports counts as its module.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

const CRATES: [&str; 2] = ["cgperf", "mdbook-proof"];

#[test]
fn no_import_runs_upward() {
    for name in CRATES {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src");
        let problems = problems(&source);
        assert!(problems.is_empty(), "in {name}:\n{}", problems.join("\n"));
    }
}

#[test]
fn each_form_of_upward_import_is_found() {
    let check = |file: &str, code: &str| {
        let source = tempfile::tempdir().unwrap();
        fs::create_dir(source.path().join("low")).unwrap();
        fs::write(source.path().join("lib.rs"), "// Layers: base, low\n// Layers: high\npub use high::{Top, x::Y};")
            .unwrap();
        fs::write(source.path().join(file), code).unwrap();
        problems(source.path())
    };
    for code in [
        "use crate::high::Top;",
        "use crate::{base::A, high::{self}};",
        "fn f() { println!(\"{}\", crate::Top::new()); }",
        "use super::super::high;",
        "mod tests { use super::super::super::Y; }",
    ] {
        assert_eq!(check("low/a.rs", code), ["low/a.rs uses `high`, which comes after `low`"], "{code}");
    }
    let allowed = "use crate::base::high; use super::high; pub(crate) struct Top; // crate::high";
    assert_eq!(check("low/a.rs", allowed), [""; 0]);
    assert_eq!(check("stray.rs", ""), ["`stray` is not among the layers in lib.rs"]);
}

fn problems(source: &Path) -> Vec<String> {
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let lists = root.lines().filter_map(|line| line.strip_prefix("// Layers:"));
    let layers: Vec<&str> = lists.flat_map(|list| list.split(',')).map(str::trim).collect();
    let exported_from = reexports(&root);
    let position = |name: &str| layers.iter().position(|layer| *layer == name);

    let mut problems = Vec::new();
    for file in rust_files(source) {
        let relative = file.strip_prefix(source).unwrap();
        let module = relative.with_extension("");
        let module: Vec<&str> =
            module.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        let layer = module[0];
        if matches!(layer, "lib" | "main" | "bin") {
            continue;
        }
        if position(layer).is_none() {
            problems.push(format!("`{layer}` is not among the layers in lib.rs"));
            continue;
        }
        for name in names_from_root(fs::read_to_string(&file).unwrap().parse().unwrap(), module.len()) {
            let used = if position(&name).is_some() { &name } else { exported_from.get(&name).unwrap_or(&name) };
            if position(used) > position(layer) {
                problems.push(format!("{} uses `{used}`, which comes after `{layer}`", relative.display()));
            }
        }
    }
    problems.sort();
    problems.dedup();
    problems
}

/// The module that each name in a `pub use` comes from.
fn reexports(root: &str) -> HashMap<String, String> {
    let mut modules = HashMap::new();
    for rest in root.split(" use ").skip(1) {
        let statement = rest.split(';').next().unwrap();
        let words = statement.split(|c: char| !c.is_alphanumeric() && c != '_');
        let mut words = words.filter(|word| !matches!(*word, "" | "crate" | "self"));
        let Some(module) = words.next() else { continue };
        modules.extend(words.map(|name| (name.to_owned(), module.to_owned())));
    }
    modules
}

/// The first name of each path that starts at the crate's root, in code that lies `depth` modules below it.
fn names_from_root(code: TokenStream, depth: usize) -> Vec<String> {
    let tokens: Vec<TokenTree> = code.into_iter().collect();
    let is = |at: usize, text: &str| match tokens.get(at) {
        Some(TokenTree::Group(_)) | None => false,
        Some(token) => token.to_string() == text,
    };
    let mut names = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = at >= 2 && is(at - 2, "mod");
            names.extend(names_from_root(group.stream(), depth + usize::from(is_module)));
        }
        // Each step of a path is three tokens: a name and two colons.
        let steps = if is(at, "crate") { 1 } else { depth };
        let reaches_root = is(at, "crate") || (0..depth).all(|step| is(at + 3 * step, "super"));
        if !reaches_root || !is(at + 3 * steps - 1, ":") {
            continue;
        }
        match &tokens[at + 3 * steps] {
            TokenTree::Group(list) => {
                let list: Vec<String> = list.stream().into_iter().map(|token| token.to_string()).collect();
                names.extend(list.split(|token| token == ",").filter_map(|path| path.first().cloned()));
            }
            name => names.push(name.to_string()),
        }
    }
    names
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}
