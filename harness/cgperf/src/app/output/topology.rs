//! The output of `topology`, whose table is YAML.

use super::table::csv_line;
use super::{Format, bare_json};
use crate::kubernetes::topology::{Attribute, Resource, Topology, Zone};

pub(crate) fn render(topology: &Topology, format: Format) -> String {
    match format {
        Format::Table => yaml(topology),
        Format::Json => bare_json(topology),
        Format::Csv => {
            let rows = topology.zones.iter().flat_map(|zone| {
                zone.resources.iter().map(|Resource { name, capacity, allocatable, available }| {
                    csv_line([&zone.name, name, capacity, allocatable, available])
                })
            });
            csv_line(["zone", "resource", "capacity", "allocatable", "available"]) + &rows.collect::<String>()
        }
    }
}

fn yaml(Topology { api_version, kind, metadata, attributes, topology_policies, zones }: &Topology) -> String {
    let mut yaml = format!(
        "apiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {}\n  labels:\n",
        scalar(&metadata.name.0)
    );
    yaml.extend(metadata.labels.iter().map(|(key, value)| format!("    {key}: {value}\n")));
    yaml += "  annotations:\n";
    yaml.extend(metadata.annotations.iter().map(|(key, value)| format!("    {key}: {value}\n")));
    if !attributes.is_empty() {
        yaml += "attributes:\n";
        yaml.extend(attributes.iter().map(|Attribute { name, value }| format!("- name: {name}\n  value: {value}\n")));
    }
    if let Some(policies) = topology_policies {
        yaml += if policies.is_empty() { "topologyPolicies: []\n" } else { "topologyPolicies:\n" };
        yaml.extend(policies.iter().map(|policy| format!("- {policy}\n")));
    }
    yaml += "zones:\n";
    for Zone { name, kind, resources } in zones {
        yaml += &format!("- name: {name}\n  type: {kind}\n  resources:\n");
        for Resource { name, capacity, allocatable, available } in resources {
            let [capacity, allocatable, available] =
                [capacity, allocatable, available].map(|quantity| scalar(quantity));
            yaml += &format!(
                "  - name: {name}\n    capacity: {capacity}\n    allocatable: {allocatable}\n    available: {available}\n"
            );
        }
    }
    yaml
}

/// Quotes a node name or a quantity that YAML would take for a number, a date, a boolean or null.
fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&text);
    if is_word || text.ends_with('i') { text.to_owned() } else { format!("\"{text}\"") }
}
