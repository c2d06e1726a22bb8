//! `cgperf topology --publish`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::options::duration;
use super::{Context, Outcome};
use crate::app::output::{self, Format};
use crate::error::{Error, ErrorKind, Result, Topic};
use crate::kubernetes::kubelet::Answer;
use crate::kubernetes::publish::{Change, Failure, Publisher};
use crate::kubernetes::topology::{ApiVersion, Topology};

/// The pause after a failure. It doubles until it reaches the interval.
const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[group(id = "publishing")]
pub(super) struct Args {
    /// Apply the object to the cluster, if it has changed
    #[arg(long)]
    pub publish: bool,
    /// Keep it up to date, looking this often
    #[arg(short = 'I', long, value_parser = duration, value_name = "TIME", requires = "publish")]
    interval: Option<Duration>,
    /// The cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", requires = "publish")]
    kubeconfig: Option<PathBuf>,
    /// Go on after any failure, such as a missing CRD
    #[arg(long, requires = "interval")]
    keep_trying: bool,
}

pub(super) fn run(
    args: &Args,
    version: ApiVersion,
    read: impl Fn() -> Result<(Topology, Answer)>,
    context: &mut Context,
) -> Outcome {
    let publisher = Publisher { host: context.host.clone(), kubeconfig: args.kubeconfig.clone(), version };
    let publish = || {
        let (topology, kubelet) = read().map_err(Failure::Refused)?;
        // Without it everything would seem available, and the scheduler would act on that.
        if let (Answer::Down(_), Some(trouble)) = (&kubelet, kubelet.trouble()) {
            let error = Error::new(ErrorKind::Io, format!("{trouble}, so nothing was published")).about(Topic::Kubelet);
            return Err(Failure::Unreachable(error.with_fix("start the kubelet, or add --no-kubelet")));
        }
        kubelet.warn(&publisher.host, "the figures are koordlet's, which leave out pods' requests");
        publisher.publish(&topology).map(|change| (topology.metadata.name.0, change))
    };
    let Some(interval) = args.interval else {
        let (name, change) = publish().map_err(Failure::into_error)?;
        let line = line(&name, change, context, true);
        context.print(&line)?;
        return Ok(ExitCode::SUCCESS);
    };

    let signals = context.catch_signals()?;
    let (mut has_worked, mut trouble, mut retry) = (false, None, FIRST_RETRY);
    while !signals.stopped() {
        let pause = match publish() {
            Ok((name, change)) => {
                if trouble.take().is_some() {
                    context.tell("note: publishing works again");
                }
                if change != Change::Unchanged || !has_worked {
                    let line = line(&name, change, context, !has_worked);
                    context.print(&line)?;
                }
                (has_worked, retry) = (true, FIRST_RETRY);
                interval
            }
            Err(Failure::Foreign(error)) if !args.keep_trying => return Err(error.into()),
            // A server that is starting up also refuses for a moment, so only the first refusal is believed.
            Err(Failure::Refused(error)) if !has_worked && trouble.is_none() && !args.keep_trying => {
                return Err(error.into());
            }
            Err(failure) => {
                let error = failure.into_error();
                if trouble.as_ref() != Some(&error) {
                    context.tell(format_args!("note: will try again: {error}"));
                }
                trouble = Some(error);
                let pause = retry.min(interval);
                retry = pause * 2;
                pause
            }
        };
        context.print_warnings();
        signals.sleep_until(Instant::now() + pause);
    }
    Ok(ExitCode::SUCCESS)
}

fn line(name: &str, change: Change, context: &mut Context, is_first: bool) -> String {
    let change = change.as_str();
    match context.format {
        Format::Table => format!("noderesourcetopology/{name} {change}\n"),
        Format::Json => output::json(serde_json::json!({"name": name, "result": change}), &context.take_warnings()),
        Format::Csv => format!("{}{name},{change}\n", if is_first { "name,result\n" } else { "" }),
    }
}
