//! The output of `hugepages --fit` for a program outside Kubernetes.

use super::table::{Table, csv_line};
use crate::hugepages::allocation::{Cure, Failure, Prediction, Way};
use crate::text::{or_empty, or_unknown, printable, size};

pub(super) fn table(prediction: &Prediction) -> String {
    let Prediction { program, requested_bytes, page_size_bytes, ways, checks, unchecked, .. } = prediction;
    let (pages, page) = (requested_bytes / page_size_bytes, size(*page_size_bytes));
    let mut table = Table::new(["CHECK", ">ROOM", "FITS", "WHY"]);
    for check in checks {
        let fits = or_unknown(check.fits, |fits| if fits { "yes" } else { "no" }.to_owned());
        table.push([check.name.clone(), or_unknown(check.room_bytes, size), fits, check.reason.clone()]);
    }
    let mut lines: Vec<String> = ways.iter().map(verdict).collect();
    if ways.len() > 1 {
        lines.push("The exit status is for mmap; --via chooses another way.".to_owned());
    }
    lines.extend(checks.iter().filter_map(|check| Some(format!("Risk: {}.", check.risk.as_ref()?))));
    lines.extend(unchecked.iter().map(|what| format!("Not checked: {what}.")));
    let mut shown: Vec<&Cure> = Vec::new();
    for (check, cure) in checks.iter().filter_map(|check| Some((check, check.cure.as_ref()?))) {
        if !shown.contains(&cure) {
            shown.push(cure);
            lines.extend([String::new(), format!("Cure for {}:", check.name)]);
            lines.extend(cure.first.iter().map(|remark| format!("  {remark}")));
            lines.extend(cure.now.iter().map(|command| format!("  now:      {command}")));
            lines.extend(cure.at_boot.iter().map(|command| format!("  at boot:  {command}")));
            lines.extend(cure.note.iter().map(|note| format!("  {note}")));
        }
    }
    let heading = format!("{} ({pages} x {page}) for {}", size(*requested_bytes), printable(program));
    let lines: String = lines.iter().map(|line| format!("{}\n", printable(line))).collect();
    format!("{heading}\n{}\n{lines}", table.render())
}

fn verdict(Way { via, fits, error, check }: &Way) -> String {
    let way = match via.as_str() {
        "mmap" => "mmap(MAP_HUGETLB)".to_owned(),
        "shmget" => "shmget(SHM_HUGETLB)".to_owned(),
        directory => format!("A file in {directory}"),
    };
    let check = check.as_deref().unwrap_or_default();
    let outcome = match (fits, error) {
        (Some(true), _) => "would get the pages".to_owned(),
        (_, Some(Failure::Sigbus)) => {
            format!("would succeed, and the program die of SIGBUS on touching the pages: {check}")
        }
        (_, Some(error)) => format!("would fail with {} ({}): {check}", <&str>::from(error), message(*error)),
        (_, None) => format!("may or may not get the pages: {check}"),
    };
    format!("{way} {outcome}.")
}

/// What a program's own error message would say.
fn message(failure: Failure) -> &'static str {
    match failure {
        Failure::Eacces => "Permission denied",
        Failure::Einval => "Invalid argument",
        Failure::Enomem => "Cannot allocate memory",
        Failure::Enospc => "No space left on device",
        Failure::Eperm => "Operation not permitted",
        Failure::Erofs => "Read-only file system",
        Failure::Sigbus => "Bus error",
    }
}

pub(super) fn csv(prediction: &Prediction) -> String {
    let mut csv = csv_line(["check", "requested", "available", "fits", "error", "reason", "cure_now", "cure_at_boot"]);
    for check in &prediction.checks {
        let Cure { first, now, at_boot, .. } = check.cure.clone().unwrap_or_default();
        csv += &csv_line([
            check.name.clone(),
            prediction.requested_bytes.to_string(),
            or_empty(check.room_bytes),
            or_empty(check.fits),
            or_empty(check.error.map(<&str>::from)),
            if first.is_empty() { check.reason.clone() } else { format!("{}. {}", check.reason, first.join(" ")) },
            now.join(" && "),
            at_boot.join(" && "),
        ]);
    }
    csv
}
