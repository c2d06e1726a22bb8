//! `cgperf hugepages`.

use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use super::{Context, Outcome, kubelet};
use crate::app::output;
use crate::app::output::hugepages::Report;
use crate::error::{Error, Result};
use crate::hugepages::cgroups;
use crate::kubernetes::fit::annotation::Annotation;
use crate::kubernetes::fit::prediction::Situation;
use crate::kubernetes::pod::Pod;
use crate::kubernetes::requests::Requests;

/// The API server takes no larger object than 3 MiB.
const MAX_MANIFEST_BYTES: u64 = 4 << 20;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Add every cgroup with use or a limit
    #[arg(long)]
    cgroups: bool,
    /// Say whether a pod fits now; exit 1 if not. Give its manifest, `-` for standard input, amounts such as
    /// hugepages-2Mi=24Mi,cpu=2, or the JSON of Koordinator's resource-status annotation
    #[arg(long, value_name = "POD")]
    fit: Option<String>,
    #[cfg(feature = "kube")]
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    kubelet: kubelet::Args,
}

#[cfg(feature = "kube")]
#[derive(Debug, clap::Args)]
struct Cluster {
    /// Get all pods' requests from the cluster, in which this host has this name
    #[arg(long, value_name = "NAME", requires = "fit")]
    node_name: Option<crate::kubernetes::topology::NodeName>,
    /// The cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", requires = "node_name")]
    kubeconfig: Option<std::path::PathBuf>,
}

enum Request {
    Annotation(Annotation),
    Pod(Pod),
}

impl Request {
    fn read(argument: &str) -> Result<Self> {
        let is_inline = |text: &str| text.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '[']);
        let text = match argument {
            _ if is_inline(argument) => argument.to_owned(),
            "-" => read_text(Path::new("/dev/stdin"))?,
            _ if argument.contains('=') && !Path::new(argument).exists() => {
                return Pod::from_list(argument).map(Self::Pod).map_err(|why| {
                    Error::usage(format!("cannot read the amounts: {why}"))
                        .with_fix("write them as in --fit hugepages-2Mi=24Mi,cpu=2,memory=1Gi")
                });
            }
            _ => read_text(Path::new(argument))?,
        };
        if is_inline(&text) && !text.contains("spec") {
            return text.parse().map(Self::Annotation);
        }
        Pod::from_manifest(&text).map(Self::Pod).map_err(|why| {
            Error::usage(format!("cannot use the manifest: {why}"))
                .with_fix("give one Pod, Deployment, Job or the like, which `kubectl apply --dry-run=server` accepts")
        })
    }
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(MAX_MANIFEST_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |error| {
            Error::usage(format!("cannot read {}: {error}", path.display()))
                .with_fix("give a pod's manifest, amounts such as hugepages-2Mi=24Mi, or a resource-status annotation")
        },
    )?;
    if bytes.len() as u64 > MAX_MANIFEST_BYTES {
        return Err(Error::usage(format!("{} is over {MAX_MANIFEST_BYTES} bytes", path.display()))
            .with_fix("give a file with only the pod in it"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let request = args.fit.as_deref().map(Request::read).transpose()?;
    let host = context.host.clone();
    let hugepages = host.hugepages()?;
    let usages = if args.cgroups { cgroups::read(&host, &hugepages)? } else { None };
    let (kubelet, settings) = args.kubelet.ask(&host, &hugepages);
    let mut requests = Requests::default();
    if kubelet.view().is_some() || matches!(request, Some(Request::Pod(_))) {
        requests = Requests::from_cgroups(&host, &hugepages);
    }
    #[cfg(feature = "kube")]
    if let Some(node) = &args.cluster.node_name {
        requests = crate::kubernetes::cluster::requests(args.cluster.kubeconfig.as_deref(), &node.0)?;
    }

    let situation = Situation { hugepages: &hugepages, requests: &requests, kubelet: &kubelet, settings: &settings };
    let fit = match &request {
        Some(Request::Pod(pod)) => Some(situation.predict(pod)?),
        Some(Request::Annotation(annotation)) => Some(annotation.check(&situation)?),
        None => None,
    };
    kubelet.warn(&host, "what it has pinned is unknown");
    let report = Report { situation, cgroups: usages.as_deref(), fit: fit.as_ref() };
    let warnings = context.take_warnings();
    context.print(&output::hugepages::render(&report, context.format, &warnings))?;
    Ok(if fit.is_some_and(|fit| !fit.fits) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
