//! `cgperf doctor`.

use std::process::ExitCode;

use super::{Context, Outcome};
use crate::access::{self, Verdict};
use crate::app::output;

pub(super) fn run(context: &mut Context) -> Outcome {
    let report = access::examine(&context.host)?;
    let warnings = context.take_warnings();
    context.print(&output::doctor::render(&report, context.format, &warnings))?;
    // Reasoning about a copy has succeeded whatever it finds.
    let has_failed = report.live && report.checks.iter().any(|check| check.status == Verdict::Fail);
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
