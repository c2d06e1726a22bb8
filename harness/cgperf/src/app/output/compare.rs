//! The output of `compare`.

use super::table::{Table, csv_line};
use super::{Format, json};
use crate::note::Note;
use crate::report::compare::{Comparison, Measure};
use crate::text::{grouped, or_empty, or_unknown, printable, size};

/// `names` are those of the two sides.
pub(crate) fn render(comparison: &Comparison, names: &[String; 2], format: Format, warnings: &[Note]) -> String {
    let verdict = |measure: &Measure| <&str>::from(measure.verdict).to_owned();
    match format {
        Format::Json => json(comparison, warnings),
        Format::Csv => {
            let mut text = csv_line(["name", "a", "b", "change", "low", "high", "verdict"]);
            for measure in &comparison.measures {
                // These are numbers, and must not be guarded as a name that starts with `-` is.
                let figures = [measure.a, measure.b, measure.change, measure.low, measure.high].map(or_empty).join(",");
                text += &format!("{},{figures},{}\n", csv_line([&measure.name]).trim_end(), verdict(measure));
            }
            text
        }
        Format::Table => {
            let mut table = Table::new(["MEASURE", ">A", ">B", ">CHANGE", ">95% INTERVAL", "B IS"]);
            let signed = |share: f64| format!("{:+.1}%", share * 100.0);
            for measure in comparison.measures.iter().filter(|measure| measure.a.or(measure.b).is_some()) {
                let [a, b] = [measure.a, measure.b].map(|mean| or_unknown(mean, |mean| figure(&measure.name, mean)));
                let interval = or_unknown(measure.low.zip(measure.high), |(low, high)| {
                    format!("{} to {}", signed(low), signed(high))
                });
                table.push([
                    measure.name.clone(),
                    a,
                    b,
                    or_unknown(measure.change, signed),
                    interval,
                    verdict(measure),
                ]);
            }
            let ([a, b], [runs_a, runs_b]) = (names.each_ref().map(|name| printable(name)), comparison.runs);
            format!("A: {a} (runs: {runs_a})\nB: {b} (runs: {runs_b})\n{}", table.render())
        }
    }
}

fn figure(name: &str, mean: f64) -> String {
    if name.ends_with("_bytes") {
        size(mean as u64)
    } else if mean >= 1000.0 {
        grouped(mean.round() as u64)
    } else {
        format!(
            "{mean:.*}",
            if mean < 0.1 {
                4
            } else if mean < 10.0 {
                3
            } else {
                1
            }
        )
    }
}
