//! `cgperf ls`.

use std::process::ExitCode;

use super::{Context, Outcome};
use crate::app::output;

pub(super) fn run(context: &mut Context) -> Outcome {
    let workloads = context.host.workloads()?;
    if workloads.is_empty() {
        context.host.advise("no instance, pod, container or job was found; `stat` also takes any cgroup path");
    }
    context.print(&output::workloads::render(&workloads, context.format))?;
    Ok(ExitCode::SUCCESS)
}
