//! The output of `doctor`.

use super::table::{Table, csv_line};
use super::{Format, json};
use crate::access::{Check, Report, Verdict};
use crate::note::Note;
use crate::text::printable;

pub(crate) fn render(report: &Report, format: Format, warnings: &[Note]) -> String {
    let cells = |check: &Check| {
        let status = match check.status {
            Verdict::Ok => "ok",
            Verdict::Note => "note",
            Verdict::Fail => "fail",
            Verdict::Unknown => "unknown",
        };
        [check.name, status, &check.detail].map(str::to_owned)
    };
    match format {
        Format::Json => json(report, warnings),
        Format::Csv => {
            let fixes = report.fixes.iter().map(|fix| {
                let detail =
                    [fix.summary.clone(), fix.commands.join(" && "), format!("security cost: {}", fix.security_cost)];
                csv_line([
                    "fix",
                    "",
                    &detail.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; "),
                ])
            });
            let checks = report.checks.iter().map(|check| csv_line(cells(check)));
            csv_line(["check", "status", "detail"])
                + &csv_line(["method", "", method(report)])
                + &checks.chain(fixes).collect::<String>()
        }
        Format::Table => {
            let mut table = Table::new(["CHECK", "STATUS", "DETAIL"]);
            report.checks.iter().for_each(|check| table.push(cells(check)));
            let preface = if report.live { String::new() } else { format!("{}\n", method(report)) };
            format!("{preface}{}\n{}", table.render(), conclusion(report))
        }
    }
}

fn method(report: &Report) -> &'static str {
    match (report.live, report.knows_caller) {
        (true, _) => "Real opens were tried.",
        (false, true) => "Reasoned from the files under the root; no open was tried.",
        (false, false) => "Reasoned from the files under the root, for a user without capabilities; no open was tried.",
    }
}

fn conclusion(report: &Report) -> String {
    let mut text = match (report.can_count_cgroups, &report.explanation) {
        (_, Some(why)) => format!("Cgroups cannot be counted: {why}.\n"),
        (None, _) => "Whether cgroups can be counted is unknown: the root lacks the files named above.\n".to_owned(),
        _ if report.has_cpi == Some(false) => "Cgroups can be counted, but there is no CPI.\n".to_owned(),
        _ => "Cgroups can be counted.\n".to_owned(),
    };
    if report.can_count_cgroups == Some(false) && report.can_count_own_processes == Some(true) {
        text += "Your own instances and jobs can still be counted, through their processes.\n";
    }
    for (number, fix) in report.fixes.iter().enumerate() {
        text += &format!("{}: {}\n", if number == 0 { "Smallest fix" } else { "Or" }, fix.summary);
        text.extend(fix.commands.iter().map(|command| format!("  {}\n", printable(command))));
        text += &format!("  Security cost: {}.\n", fix.security_cost);
    }
    text += match report.verified {
        Some(true) => "The counters passed each check that could be made.\n",
        Some(false) if report.has_cpi == Some(false) => "There are no working hardware counters to verify.\n",
        Some(false) => {
            "The counters are not verified. On a real processor, please report this whole output as a bug.\n"
        }
        None => "",
    };
    text
}
