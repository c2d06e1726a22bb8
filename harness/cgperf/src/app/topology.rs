//! `cgperf topology`.

use std::process::ExitCode;

use super::{Context, Outcome};
use crate::app::output;
use crate::kubernetes::topology::{ApiVersion, NodeName, Topology};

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
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let host = context.host.clone();
    let read = || Topology::read(&host, args.node_name.clone(), args.api_version, !args.no_hugepages);
    #[cfg(feature = "kube")]
    if args.publishing.publish {
        return super::publish::run(args.publishing, args.api_version, read, context);
    }
    context.print(&output::topology::render(&read()?, context.format))?;
    Ok(ExitCode::SUCCESS)
}
