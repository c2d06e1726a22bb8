//! kubelet's topology policy, which its API does not give: from its arguments and its configuration files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::Deserialize;

use super::DEFAULT_DIR;
use crate::error::{Error, ErrorKind, Result, Topic};
use crate::host::Host;
use crate::host::process::option;

const MAX_DROP_IN_DEPTH: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Alignment {
    None,
    BestEffort,
    Restricted,
    SingleNumaNode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Scope {
    Container,
    Pod,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Policy {
    pub alignment: Alignment,
    pub scope: Scope,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    /// `None` if something that could set it cannot be read.
    pub policy: Option<Policy>,
    /// The options of the CPU and topology managers that are set, such as `full-pcpus-only`.
    pub options: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Configuration {
    topology_manager_policy: Option<Alignment>,
    topology_manager_scope: Option<Scope>,
    cpu_manager_policy_options: Option<BTreeMap<String, String>>,
    topology_manager_policy_options: Option<BTreeMap<String, String>>,
}

/// The arguments of root's kubelet, if it can be seen.
pub(super) fn arguments(host: &Host) -> Option<Vec<String>> {
    let pid = host.processes_running("kubelet").find(|&pid| host.credentials(pid).uid == Some(0))?;
    Some(host.arguments(pid)).filter(|arguments| !arguments.is_empty())
}

/// The drop-in files at any depth, in the order in which kubelet applies them. `None` if `dir` is no directory.
fn drop_ins(host: &Host, dir: &Path, depth: usize) -> Result<Option<Vec<PathBuf>>> {
    let Some(entries) = host.list(dir)? else { return Ok(None) };
    let mut files = Vec::new();
    for entry in entries {
        let path = dir.join(&entry.name);
        // kubelet follows no link to a directory, such as the `..data` of a mounted ConfigMap.
        let is_link = entry.name.to_str().is_some_and(|name| host.link_target(dir, name).is_some());
        let below = if is_link || depth == MAX_DROP_IN_DEPTH { None } else { drop_ins(host, &path, depth + 1)? };
        match below {
            Some(below) => files.extend(below),
            None if path.extension() == Some("conf".as_ref()) => files.push(path),
            None => {}
        }
    }
    Ok(Some(files))
}

/// Later sources win, as in kubelet: the file, the drop-in files in order, then the flags.
pub(super) fn read(host: &Host, arguments: Option<&[String]>) -> Result<Settings> {
    let flag = |name| option(arguments.unwrap_or_default(), &[name]);
    let mut files: Vec<PathBuf> = flag("--config").map(PathBuf::from).into_iter().collect();
    if let Some(dir) = flag("--config-dir") {
        let Some(drop_ins) = drop_ins(host, dir.as_ref(), 0)? else { return Ok(Settings::default()) };
        files.extend(drop_ins);
    }
    if arguments.is_none() {
        files.push(Path::new(DEFAULT_DIR).join("config.yaml"));
    }

    let mut policy = Policy { alignment: Alignment::None, scope: Scope::Container };
    let mut options = BTreeMap::new();
    for file in files {
        let Some(text) = host.read(&file)?.filter(|text| !text.is_empty()) else { return Ok(Settings::default()) };
        let found: Configuration = serde_saphyr::from_str(&text).map_err(|error| {
            let why = error.to_string().lines().next().unwrap_or_default().to_owned();
            Error::new(ErrorKind::Malformed, format!("{}: {why}", host.shown(&file).display())).about(Topic::Kubelet)
        })?;
        policy.alignment = found.topology_manager_policy.unwrap_or(policy.alignment);
        policy.scope = found.topology_manager_scope.unwrap_or(policy.scope);
        options.extend(
            found.cpu_manager_policy_options.into_iter().chain(found.topology_manager_policy_options).flatten(),
        );
    }
    let unknown =
        |why: String| Error::new(ErrorKind::Malformed, format!("in kubelet's arguments: {why}")).about(Topic::Kubelet);
    if let Some(text) = flag("--topology-manager-policy") {
        policy.alignment = Alignment::from_str(&text, false).map_err(unknown)?;
    }
    if let Some(text) = flag("--topology-manager-scope") {
        policy.scope = Scope::from_str(&text, false).map_err(unknown)?;
    }
    options.retain(|_, value| value != "false");
    let flagged = ["--cpu-manager-policy-options", "--topology-manager-policy-options"].into_iter().filter_map(flag);
    // Many kubelets get their policy from a flag or a drop-in, over a file that has the default.
    let is_known = arguments.is_some() || policy.alignment != Alignment::None;
    Ok(Settings { policy: is_known.then_some(policy), options: options.into_keys().chain(flagged).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing;

    #[test]
    fn flags_win_over_drop_ins_and_those_over_the_file() {
        let (_dir, host) = testing::host(&[
            ("var/lib/kubelet/config.yaml", "topologyManagerPolicy: restricted\ncpuManagerPolicyOptions: {a: 'true'}"),
            ("k.json", r#"{"topologyManagerPolicy": "best-effort"}"#),
            ("k.d/1.conf", "topologyManagerPolicy: single-numa-node\ntopologyManagerScope: pod"),
            ("deep/a/1.conf", "topologyManagerPolicy: restricted"),
            ("k.d/2.conf.old", "topologyManagerPolicy: none"),
        ]);
        let policy = |arguments: &str| {
            let arguments: Vec<String> = arguments.split(' ').map(str::to_owned).collect();
            read(&host, Some(&arguments)).unwrap().policy.map(|policy| (policy.alignment, policy.scope))
        };
        assert_eq!(policy("kubelet"), Some((Alignment::None, Scope::Container)));
        assert_eq!(policy("kubelet --config /k.json"), Some((Alignment::BestEffort, Scope::Container)));
        assert_eq!(policy("kubelet --config=/k.json --config-dir=/k.d"), Some((Alignment::SingleNumaNode, Scope::Pod)));
        assert_eq!(policy("k --config-dir=/k.d --topology-manager-policy=none"), Some((Alignment::None, Scope::Pod)));
        assert_eq!(policy("kubelet --config /missing"), None);
        assert_eq!(policy("kubelet --config /k.json --config-dir /missing"), None);
        assert_eq!(policy("kubelet --config-dir /deep"), Some((Alignment::Restricted, Scope::Container)));
        let unseen = read(&host, None).unwrap();
        assert_eq!((unseen.policy.unwrap().alignment, unseen.options), (Alignment::Restricted, vec!["a".to_owned()]));
    }

    #[test]
    fn the_default_policy_is_not_believed_while_the_flags_cannot_be_seen() {
        for file in ["cpuManagerPolicy: static", "topologyManagerPolicy: none", "topologyManagerScope: pod"] {
            let (_dir, host) = testing::host(&[("var/lib/kubelet/config.yaml", file)]);
            assert_eq!(read(&host, None).unwrap().policy, None, "{file}");
        }
    }
}
