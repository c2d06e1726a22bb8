//! `cgperf hugepages`.

use std::process::ExitCode;

use super::{Context, Outcome};
use crate::app::output;
use crate::hugepages::cgroups;
use crate::kubernetes::fit::Request;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Add every cgroup with use or a limit
    #[arg(long)]
    cgroups: bool,
    /// Say whether this value of Koordinator's resource-status annotation fits now; exit 1 if not
    #[arg(long, value_name = "JSON")]
    fit: Option<Request>,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let hugepages = context.host.hugepages()?;
    let usages = if args.cgroups { cgroups::read(&context.host, &hugepages)? } else { None };
    let fit = args.fit.map(|request| request.check(&hugepages)).transpose()?;
    let warnings = context.take_warnings();
    context.print(&output::hugepages::render(
        &hugepages,
        usages.as_deref(),
        fit.as_ref(),
        context.format,
        &warnings,
    ))?;
    Ok(if fit.is_some_and(|fit| !fit.fits) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
