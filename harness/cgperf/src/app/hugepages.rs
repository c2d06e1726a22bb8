//! `cgperf hugepages`.

use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use super::{Context, Outcome, kubelet};
use crate::app::output;
use crate::app::output::hugepages::{Answer, Report};
use crate::error::{Error, Result};
use crate::hugepages::allocation::{self, Program, Via, Who};
use crate::hugepages::cgroups;
use crate::kubernetes::fit::TemplateFit;
use crate::kubernetes::fit::annotation::Annotation;
use crate::kubernetes::fit::prediction::Situation;
use crate::kubernetes::pod::{Manifest, Pod};
use crate::kubernetes::quantity;
use crate::kubernetes::requests::Requests;

/// The API server takes no larger object than 3 MiB.
const MAX_MANIFEST_BYTES: u64 = 4 << 20;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Add who holds each page, and every cgroup with use or a limit
    #[arg(long)]
    cgroups: bool,
    /// Show only who holds each page, also in CSV
    #[arg(long, conflicts_with_all = ["cgroups", "fit"])]
    holders: bool,
    /// Say whether a program or a pod would get its pages now; exit 1 if not. Give a size such as 8Gi; or a pod's
    /// manifest, `-` for standard input, amounts such as hugepages-2Mi=24Mi,cpu=2, or the JSON of Koordinator's
    /// resource-status annotation
    #[arg(long, value_name = "SIZE|POD")]
    fit: Option<String>,
    /// Whose program asks for that size: user:NAME, service:NAME or a target [default: one started here]
    #[arg(long = "for", value_name = "WHO", requires = "fit")]
    who: Option<Who>,
    /// How it asks: mmap, shmget, or a directory in a hugetlbfs mount [default: show all; exit as for mmap]
    #[arg(long, value_name = "WAY", requires = "fit")]
    via: Option<Via>,
    /// The size of its pages [default: the directory's, or the host's default]
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "fit")]
    page_size: Option<u64>,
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
    Manifest(Manifest),
    /// A program's bytes.
    Size(u64),
}

fn size(text: &str) -> Result<u64, &'static str> {
    quantity::parse_size(text).filter(|&bytes| bytes > 0).ok_or("give a size above 0 with its unit, such as 2Mi or 8Gi")
}

/// What a bare number comes to, if it is meant as a count of pages.
fn as_pages(text: &str, page_size: Option<u64>) -> Option<String> {
    let (pages, page_size) = (text.parse::<u64>().ok().filter(|&pages| pages > 1)?, page_size?);
    let [page, all] = [page_size, pages.checked_mul(page_size)?].map(crate::text::size);
    Some(format!("{pages} pages of {page} are {all}"))
}

impl Request {
    fn read(argument: &str, page_size: impl Fn() -> Option<u64>) -> Result<Self> {
        let is_inline = |text: &str| text.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '[']);
        let is_size = |text: &str| {
            let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.').trim_start();
            unit.len() < text.len() && unit.len() <= "GiB".len() && unit.chars().all(|c| c.is_ascii_alphabetic())
        };
        let text = match argument {
            _ if is_inline(argument) => argument.to_owned(),
            "-" => read_text(Path::new("/dev/stdin"))?,
            _ if argument.contains('=') && !Path::new(argument).exists() => {
                return Pod::from_list(argument).map(|pod| Self::Manifest(Manifest::One(pod))).map_err(|why| {
                    Error::usage(format!("cannot read the amounts: {why}"))
                        .with_fix("write them as in --fit hugepages-2Mi=24Mi,cpu=2,memory=1Gi")
                });
            }
            _ if is_size(argument) && !Path::new(argument).exists() => {
                return size(argument).map(Self::Size).map_err(|fix| {
                    let hint = as_pages(argument, page_size()).map(|hint| format!("; {hint}")).unwrap_or_default();
                    Error::usage(format!("{argument} is no size")).with_fix(format!("{fix}{hint}"))
                });
            }
            _ => read_text(Path::new(argument))?,
        };
        if is_inline(&text) && !text.contains("spec") {
            return text.parse().map(Self::Annotation);
        }
        Pod::from_manifest(&text).map(Self::Manifest).map_err(|why| {
            Error::usage(format!("cannot use the manifest: {why}"))
                .with_fix("give Pods, Deployments, Jobs or the like, which `kubectl apply --dry-run=server` accepts")
        })
    }
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).and_then(|file| file.take(MAX_MANIFEST_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |error| {
            Error::usage(format!("cannot read {}: {error}", path.display()))
                .with_fix("give a size such as 8Gi, a pod's manifest, amounts such as hugepages-2Mi=24Mi, or a resource-status annotation")
        },
    )?;
    if bytes.len() as u64 > MAX_MANIFEST_BYTES {
        return Err(Error::usage(format!("{} is over {MAX_MANIFEST_BYTES} bytes", path.display()))
            .with_fix("give a file with only the pod in it"));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let page_size = || args.page_size.or_else(|| allocation::default_page_size(&context.host));
    let request = args.fit.as_deref().map(|argument| Request::read(argument, page_size)).transpose()?;
    let is_for_a_program = matches!(request, Some(Request::Size(_)));
    if !is_for_a_program && (args.who.is_some() || args.via.is_some() || args.page_size.is_some()) {
        return Err(Error::usage("--for, --via and --page-size are about a program, and not a pod")
            .with_fix("give --fit a size, such as 8Gi")
            .into());
    }
    let host = context.host.clone();
    let hugepages = host.hugepages()?;
    let usage = args.cgroups.then(|| cgroups::read(&host, &hugepages)).transpose()?;
    let account = args.holders.then(|| cgroups::read_account(&host, &hugepages)).transpose()?;
    let (kubelet, settings) = args.kubelet.ask(&host, &hugepages);
    let mut requests = Requests::default();
    if kubelet.view().is_some() || matches!(request, Some(Request::Manifest(_))) {
        requests = Requests::from_cgroups(&host, &hugepages);
    }
    #[cfg(feature = "kube")]
    if let Some(node) = &args.cluster.node_name {
        requests = crate::kubernetes::cluster::requests(args.cluster.kubeconfig.as_deref(), &node.0)?;
    }

    let situation = Situation { hugepages: &hugepages, requests: &requests, kubelet: &kubelet, settings: &settings };
    let answer = match request {
        Some(Request::Manifest(Manifest::One(pod))) => Some(Answer::Pod(situation.predict(&pod)?)),
        Some(Request::Manifest(Manifest::Several(pods))) => {
            let judge = |(name, pod): (String, Pod)| match situation.predict(&pod) {
                Ok(fit) => Ok(TemplateFit { name, fit }),
                Err(error) => Err(error.with_detail(format!("that is about {name}"))),
            };
            Some(Answer::Bundle(pods.into_iter().map(judge).collect::<Result<_>>()?))
        }
        Some(Request::Annotation(annotation)) => Some(Answer::Pod(annotation.check(&situation)?)),
        Some(Request::Size(bytes)) => {
            let program = Program::find(&host, args.who.as_ref())?;
            let request = allocation::Request { bytes, page_size: args.page_size, via: args.via };
            Some(Answer::Program(allocation::predict(&host, &hugepages, &program, &request)?))
        }
        None => None,
    };
    if !is_for_a_program && !args.holders {
        kubelet.warn(&host, "what it has pinned is unknown");
    }
    let report = Report {
        situation,
        cgroups: usage.as_ref().and_then(|usage| usage.cgroups.as_deref()),
        account: account.as_deref().or(usage.as_ref().map(|usage| &usage.account[..])),
        is_account_only: args.holders,
        fit: answer.as_ref(),
        is_live: host.is_live(),
    };
    let warnings = context.take_warnings();
    context.print(&output::hugepages::render(&report, context.format, &warnings))?;
    Ok(if answer.is_some_and(|answer| !answer.fits()) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
