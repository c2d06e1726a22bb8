//! Reads a file of reports, as `run -o` and `explain --format json` write them: one JSON object after another.

use serde_json::Value;

use super::{Report, SCHEMA};
use crate::error::{Error, ErrorKind, Result, Topic};

/// About thirty thousand reports.
pub(crate) const MAX_BYTES: u64 = 64 << 20;

/// `name` is the file's, for messages. There is at least one report.
pub(crate) fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Report>> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut objects = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
    let mut reports = Vec::new();
    loop {
        let start = text.len() - text[objects.byte_offset()..].trim_start().len();
        let Some(object) = objects.next() else { break };
        let report = match object {
            Ok(object) => from_json(object),
            Err(_) if !text.trim_start().starts_with('{') => {
                Err((ErrorKind::Malformed, "it is not JSON".to_owned(), HOW_TO_SAVE))
            }
            Err(error) => Err(damaged(format!("it is not JSON, or is cut off ({error})"))),
        };
        reports.push(report.map_err(|(kind, why, fix)| {
            let line = 1 + text[..start].matches('\n').count();
            Error::new(kind, format!("{name}, line {line}: {why}")).about(Topic::Reports).with_fix(fix)
        })?);
    }
    if reports.is_empty() {
        return Err(Error::new(ErrorKind::Malformed, format!("{name} holds no report"))
            .about(Topic::Reports)
            .with_fix(HOW_TO_SAVE));
    }
    Ok(reports)
}

const HOW_TO_SAVE: &str = "give a file that `cgperf run -o FILE` wrote, or `explain` or `report` with --format json";

/// An error's kind, cause and fix, still without its place.
type Problem = (ErrorKind, String, &'static str);

fn damaged(why: String) -> Problem {
    (ErrorKind::Malformed, why, "remove that line, or save the reports again")
}

fn from_json(object: Value) -> Result<Report, Problem> {
    let is_report = object["cpu"].is_object() && object.get("elapsed_s").is_some();
    match object["schema"].as_u64() {
        Some(schema) if schema > SCHEMA => {
            let why = format!("it has schema {schema}, and this cgperf reads up to {SCHEMA}");
            return Err((ErrorKind::Unsupported, why, "use a newer cgperf"));
        }
        Some(SCHEMA) if is_report => {}
        _ => return Err((ErrorKind::Malformed, "it is not one of cgperf's reports".to_owned(), HOW_TO_SAVE)),
    }
    let report: Report =
        serde_json::from_value(object).map_err(|error| damaged(format!("the report is damaged: {error}")))?;
    let figures = [Some(report.elapsed_s), report.cpu.user_s, report.cpu.system_s, report.cpu.used, report.cpi];
    if figures.into_iter().flatten().any(|figure| figure < 0.0) {
        return Err(damaged("the report is damaged: a time or CPI is negative".to_owned()));
    }
    Ok(report)
}
