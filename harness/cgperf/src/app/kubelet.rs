//! The flags that say how to ask the kubelet.

use crate::host::Host;
use crate::hugepages::Hugepages;
use crate::kubernetes::kubelet::{Alignment, Answer, Kubelet, Policy, Scope, Settings};

#[derive(Debug, clap::Args)]
#[group(id = "kubelet")]
pub(super) struct Args {
    /// Do not ask the kubelet what it has pinned
    #[arg(long)]
    no_kubelet: bool,
    /// The kubelet's topology policy [default: from its arguments and configuration]
    #[arg(long, value_enum, value_name = "POLICY", conflicts_with = "no_kubelet")]
    topology_policy: Option<Alignment>,
    /// That policy's scope [default: container]
    #[arg(long, value_enum, value_name = "SCOPE", requires = "topology_policy")]
    topology_scope: Option<Scope>,
}

impl Args {
    pub(super) fn ask(&self, host: &Host, hugepages: &Hugepages) -> (Answer, Settings) {
        if self.no_kubelet {
            return (Answer::Absent, Settings::default());
        }
        let kubelet = Kubelet::find(host);
        let answer = kubelet.ask(hugepages);
        let mut settings = if answer.view().is_some() { kubelet.settings() } else { Settings::default() };
        if let Some(alignment) = self.topology_policy {
            settings.policy = Some(Policy { alignment, scope: self.topology_scope.unwrap_or(Scope::Container) });
        }
        (answer, settings)
    }
}
