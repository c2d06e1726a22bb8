//! A flame graph as one page that needs nothing else. Names reach its script as JSON in an attribute, and stay text.

use std::collections::HashMap;

use maud::{PreEscaped, html};

use crate::app::output::html::START;
use crate::note::Note;
use crate::profile::summary::Profile;
use crate::text::printable;

/// `names` holds each `[name, library, cpi]`, and `nodes` each `[caller, name, weight]`. A root's caller is `null`.
fn data(profile: &Profile) -> serde_json::Value {
    let cpis: HashMap<_, _> = profile.functions.iter().map(|it| ((&*it.name, Some(&*it.library)), it.cpi)).collect();
    let (mut names, mut places, mut nodes) = (Vec::new(), HashMap::new(), Vec::new());
    for node in &profile.nodes {
        let key = (&*node.name, node.library.as_deref());
        let name = *places.entry(key).or_insert_with(|| {
            names.push((printable(key.0), key.1.map(printable), cpis.get(&key).copied().flatten()));
            names.len() - 1
        });
        nodes.push((node.caller, name, super::weight(profile, node)));
    }
    serde_json::json!({"names": names, "nodes": nodes})
}

pub(super) fn page(profile: &Profile, warnings: &[Note]) -> String {
    let title = printable(&profile.title);
    let page = html! {
        (PreEscaped(START))
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("flame_graph.css"))) }
            }
            body {
                h1 { (title) }
                p { (super::method(profile)) "." }
                @for warning in warnings { p.note { "Note: " (warning.message()) "." } }
                p { "Each function lies below its caller, and is as wide as its share. Choose one to zoom in." }
                header {
                    input #search type="search" aria-label="Search" placeholder="Search functions and libraries";
                    button #reset type="button" { "Show all" }
                    output #matched {}
                    output #details {}
                }
                main #graph data-profile=(data(profile).to_string()) {}
                noscript { pre { (super::screen(profile)) } }
                script { (PreEscaped(include_str!("flame_graph.js"))) }
            }
        }
    };
    page.into_string()
}
