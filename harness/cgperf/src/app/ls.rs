//! `cgperf ls`.

use std::process::ExitCode;

use super::{Context, Outcome};
use crate::app::output;
use crate::note::Code;

pub(super) fn run(context: &mut Context) -> Outcome {
    let workloads = context.host.workloads()?;
    if workloads.is_empty() {
        context
            .host
            .warn(Code::NoWorkloads, "no instance, pod, container or job was found; `stat` also takes any cgroup path");
    }
    let warnings = context.take_warnings();
    context.print(&output::workloads::render(&workloads, context.format, context.out.terminal_width(), &warnings))?;
    Ok(ExitCode::SUCCESS)
}
