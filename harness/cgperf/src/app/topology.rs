//! `cgperf topology`.

use std::process::ExitCode;

use super::{Context, Outcome, kubelet};
use crate::app::output;
use crate::error::{Error, ErrorKind, Result, Topic};
use crate::host::Host;
use crate::kubernetes::kubelet::Answer;
use crate::kubernetes::topology::{ApiVersion, NodeName, Topology};
use crate::note::Code;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The node's name in Kubernetes
    #[arg(long, value_name = "NAME")]
    node_name: NodeName,
    /// Report the pools as 0 and memory whole, as koordlet does with its gate off
    #[arg(long)]
    no_hugepages: bool,
    /// The version of the object
    #[arg(long, value_enum, default_value_t, value_name = "VERSION")]
    api_version: ApiVersion,
    #[cfg(feature = "kube")]
    #[command(flatten)]
    publishing: super::publish::Args,
    #[command(flatten)]
    kubelet: kubelet::Args,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let host = context.host.clone();
    #[cfg(feature = "kube")]
    if args.publishing.publish {
        return super::publish::run(&args.publishing, args.api_version, || read(&host, &args), context);
    }
    let topology = read(&host, &args)?;
    context.print(&output::topology::render(&topology, context.format))?;
    Ok(ExitCode::SUCCESS)
}

fn read(host: &Host, args: &Args) -> Result<Topology> {
    let hugepages = host.hugepages()?;
    let mut topology = Topology::new(host, &hugepages, args.node_name.clone(), args.api_version, !args.no_hugepages)?;
    let (kubelet, settings) = args.kubelet.ask(host, &hugepages);
    // Without the kubelet's answer everything would seem available, and a scheduler would act on that.
    if let Some(trouble) = kubelet.trouble() {
        let (kind, fix) = match kubelet {
            Answer::Denied(_) => (ErrorKind::Denied, "run as root"),
            _ => (ErrorKind::Io, "start the kubelet"),
        };
        return Err(Error::new(kind, format!("{trouble}, so what is available is unknown"))
            .about(Topic::Kubelet)
            .with_fix(format!("{fix}, or add --no-kubelet for figures that leave out pods' requests")));
    }
    if let Some(view) = kubelet.view() {
        topology.adopt(view, !args.no_hugepages);
    }
    match settings.policy {
        Some(policy) => topology.set_policy(policy, args.api_version),
        None if kubelet.view().is_some() => host.warn(
            Code::PolicyUnknown,
            "the kubelet's flags or configuration cannot be read, so the object has no topology policy; \
             add --topology-policy",
        ),
        None => {}
    }
    Ok(topology)
}
