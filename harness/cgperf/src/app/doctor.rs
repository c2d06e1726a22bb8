//! `cgperf doctor`.

use std::process::ExitCode;

use super::{Context, Outcome};
use crate::access::{self, Verdict};
use crate::app::output;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Also run short loads with known behaviour, and check what the hardware counters make of them
    #[arg(long)]
    verify: bool,
}

pub(super) fn run(args: Args, context: &mut Context) -> Outcome {
    let mut report = access::examine(&context.host)?;
    if args.verify {
        report.verify(&context.host)?;
    }
    let warnings = context.take_warnings();
    context.print(&output::doctor::render(&report, context.format, &warnings))?;
    // Reasoning about a copy has succeeded whatever it finds.
    let has_failed = report.live && report.checks.iter().any(|check| check.status == Verdict::Fail);
    Ok(if has_failed || report.verified == Some(false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
