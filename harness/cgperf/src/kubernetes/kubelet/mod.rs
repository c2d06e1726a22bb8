//! The kubelet's own account of each NUMA node: what it may give to pods, what it has pinned, and by which policy.

#[cfg(feature = "kube")]
mod answer;
#[cfg(feature = "kube")]
mod api;
mod settings;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub(crate) use settings::{Alignment, Policy, Scope, Settings};

use super::resource::{Amounts, Resource};
use crate::host::Host;
use crate::host::process::option;
use crate::hugepages::Hugepages;
use crate::note::Code;

const DEFAULT_DIR: &str = "/var/lib/kubelet";

/// One NUMA node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Zone {
    pub id: u32,
    /// Its CPUs, with those that are reserved for the system.
    pub all_cpus: u64,
    pub allocatable: Amounts,
    /// What Guaranteed pods hold.
    pub pinned: Amounts,
    /// The places in [`View::zones`] of the nodes that its pinned memory spans. More must span exactly the same.
    pub group: Option<BTreeSet<usize>>,
}

impl Zone {
    pub(crate) fn available(&self, resource: &Resource) -> u64 {
        self.allocatable.get(resource).saturating_sub(self.pinned.get(resource))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct View {
    /// In order of id.
    pub zones: Vec<Zone>,
    /// Whether its CPU manager's policy is `static`.
    pub pins_cpus: bool,
    /// Whether its memory manager's policy is `Static`.
    pub pins_memory: bool,
}

impl View {
    pub(crate) fn pins(&self, resource: &Resource) -> bool {
        (self.pins_cpus && *resource == Resource::Cpu) || (self.pins_memory && resource.is_memory())
    }

    /// A node, if the kubelet keeps an account of `resource` on it.
    pub(crate) fn zone_for(&self, node: u32, resource: &Resource) -> Option<&Zone> {
        self.zones.iter().find(|zone| zone.id == node && self.pins(resource))
    }

    /// Each node with each resource that is allocatable on any.
    pub(crate) fn accounts(&self) -> Vec<(&Zone, &Resource)> {
        let resources: BTreeSet<_> = self.zones.iter().flat_map(|zone| zone.allocatable.0.keys()).collect();
        self.zones.iter().flat_map(|zone| resources.iter().map(move |&resource| (zone, resource))).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(not(feature = "kube"), allow(dead_code, reason = "only the `kube` feature can ask"))]
pub(crate) enum Answer {
    View(View),
    /// The host has no kubelet.
    Absent,
    /// This user may not ask it, for this reason.
    Denied(String),
    /// It is stopped, slow or starting.
    Down(String),
}

impl Answer {
    pub(crate) fn view(&self) -> Option<&View> {
        if let Self::View(view) = self { Some(view) } else { None }
    }

    /// Why a kubelet that is there gave no view.
    pub(crate) fn trouble(&self) -> Option<String> {
        match self {
            Self::Denied(why) => Some(format!("only root may ask the kubelet ({why})")),
            Self::Down(why) => Some(format!("the kubelet is not ready ({why})")),
            Self::View(_) | Self::Absent => None,
        }
    }

    /// Warns of any trouble, and of what follows from it.
    pub(crate) fn warn(&self, host: &Host, consequence: &str) {
        if let Some(trouble) = self.trouble() {
            host.warn(Code::KubeletUnknown, format_args!("{trouble}, so {consequence}"));
        }
    }
}

/// A host's kubelet, if it has one.
pub(crate) struct Kubelet {
    host: Host,
    arguments: Option<Vec<String>>,
}

impl Kubelet {
    /// Looks through the host's processes, for a kubelet that keeps its files elsewhere.
    pub(crate) fn find(host: &Host) -> Self {
        Self { host: host.clone(), arguments: settings::arguments(host) }
    }

    #[cfg(feature = "serve")]
    pub(crate) fn in_its_usual_place(host: &Host) -> Self {
        Self { host: host.clone(), arguments: None }
    }

    pub(crate) fn ask(&self, hugepages: &Hugepages) -> Answer {
        let given = self.arguments.as_ref().and_then(|arguments| option(arguments, &["--root-dir"]));
        let dir = given.map_or_else(|| DEFAULT_DIR.into(), PathBuf::from);
        match ask_in(&self.host, &dir, hugepages) {
            Answer::Absent if self.arguments.is_some() && !self.host.is_capture() => {
                Answer::Down(format!("it runs, and {} has no pod-resources", self.host.shown(dir).display()))
            }
            answer => answer,
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        self.host.tolerate(settings::read(&self.host, self.arguments.as_deref())).unwrap_or_default()
    }
}

#[cfg(feature = "kube")]
fn ask_in(host: &Host, dir: &Path, hugepages: &Hugepages) -> Answer {
    answer::ask(host, dir, hugepages)
}

#[cfg(not(feature = "kube"))]
fn ask_in(host: &Host, dir: &Path, _: &Hugepages) -> Answer {
    if host.is_live() && host.exists(dir.join("pod-resources")) {
        return Answer::Down("this cgperf was built without the kube feature".to_owned());
    }
    Answer::Absent
}
