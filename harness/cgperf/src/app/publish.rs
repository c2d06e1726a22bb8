//! `cgperf topology --publish`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use super::options::duration;
use super::{Context, Outcome};
use crate::app::output::{self, Format};
use crate::error::{Error, ErrorKind, Result};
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
    /// Keep it up to date, checking this often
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
    read: impl Fn() -> Result<Topology>,
    context: &mut Context,
) -> Outcome {
    let publisher = Publisher { host: context.host.clone(), kubeconfig: args.kubeconfig.clone(), version };
    let publish = || {
        // A kubelet that is down comes back.
        let failure = |error: Error| match error.kind() {
            ErrorKind::Io => Failure::Unreachable(error),
            _ => Failure::Refused(error),
        };
        let topology = read().map_err(failure)?;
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
