//! Reads a file of reports, as `run -o` and `explain --format json` write them: one JSON object after another.
//!
//! A full disk or a crash leaves half a line, so text that is not JSON is skipped. JSON that is not a report is an error.
//! Every object is checked to be a report before any is built, so a foreign file costs little more memory than its text.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::{Report, SCHEMA};
use crate::error::{Error, ErrorKind, Result, Topic, listing};

/// About thirty thousand reports.
pub(crate) const MAX_BYTES: u64 = 64 << 20;
/// A file with more lines that are not JSON is not a file of reports.
const MAX_SKIPPED: usize = 10_000;
/// A value takes up to 700 bytes once it is built. A merged report has about 13 for each host, besides its timelines' steps.
const MAX_VALUES: usize = 200_000;
/// How cgperf begins each report. Inside a JSON string the quotes would be escaped.
const REPORT_START: &[u8] = br#"{"schema""#;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const HOW_TO_SAVE: &str = "give a file that `cgperf run -o FILE` wrote, or `explain` or `report` with --format json";

#[derive(Debug)]
pub(crate) struct Saved {
    /// There is at least one.
    pub reports: Vec<Report>,
    /// Which lines were skipped, if any were.
    pub damage: Option<Error>,
}

/// An error's kind, cause and fix, still without its place.
type Problem = (ErrorKind, String, &'static str);

/// `name` is the file's, for messages. `text` is UTF-8, but a line may be cut within a character.
pub(crate) fn parse(name: &str, text: &[u8]) -> Result<Saved> {
    let error = |kind, cause: String| Error::new(kind, cause).about(Topic::Reports);
    let located = |offset: usize, (kind, why, fix): Problem| {
        error(kind, format!("{name}, line {}: {why}", line_numbers(text, &[offset])[0])).with_fix(fix)
    };
    let (mut objects, mut skipped) = (Vec::new(), Vec::new());
    for (offset, object) in Values::of(text) {
        match object {
            Some(object) => {
                check_header(object).map_err(|problem| located(offset, problem))?;
                objects.push((offset, object));
            }
            None if skipped.len() < MAX_SKIPPED => skipped.push(offset),
            None => return Err(located(skipped[0], not_json())),
        }
    }
    if objects.is_empty() {
        return Err(match skipped.first() {
            Some(&offset) => located(offset, not_json()),
            None => error(ErrorKind::Malformed, format!("{name} holds no report")).with_fix(HOW_TO_SAVE),
        });
    }
    let reports = objects.into_iter().map(|(offset, object)| build(object).map_err(|problem| located(offset, problem)));
    let damage = (!skipped.is_empty()).then(|| {
        let lines = listing(line_numbers(text, &skipped));
        error(ErrorKind::Malformed, format!("{name}: skipped what is cut off or not JSON, from line {lines}"))
    });
    Ok(Saved { reports: reports.collect::<Result<_>>()?, damage })
}

/// Yields the offset and text of each JSON object or array, and the offset of each stretch of anything else.
struct Values<'a> {
    text: &'a [u8],
    position: usize,
    /// No value reaches past this. After any damage it is where the next report may begin, so that no text is scanned twice.
    end: usize,
}

impl<'a> Values<'a> {
    fn of(text: &'a [u8]) -> Self {
        Self { text, position: 0, end: text.len() }
    }

    fn next_report_after(&self, offset: usize) -> usize {
        let text = self.text;
        let begins_report =
            |&at: &usize| text[at] == b'{' && (text[at - 1] == b'\n' || text[at..].starts_with(REPORT_START));
        (offset + 1..text.len()).find(begins_report).unwrap_or(text.len())
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = (usize, Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        let rest = self.text[self.position..].trim_ascii_start();
        // `cat` leaves each file's byte-order mark in the middle.
        let rest = rest.strip_prefix(BYTE_ORDER_MARK).unwrap_or(rest).trim_ascii_start();
        let (first, start) = (rest.first()?, self.text.len() - rest.len());
        if start >= self.end {
            self.end = self.next_report_after(start);
        }
        let mut stream = serde_json::Deserializer::from_slice(&self.text[start..self.end]).into_iter::<IgnoredAny>();
        if matches!(first, b'{' | b'[') && matches!(stream.next(), Some(Ok(_))) {
            self.position = start + stream.byte_offset();
            return Some((start, Some(&self.text[start..self.position])));
        }
        self.position = self.next_report_after(start);
        self.end = self.position;
        Some((start, None))
    }
}

fn count(text: &[u8], wanted: &[u8]) -> usize {
    text.iter().filter(|byte| wanted.contains(byte)).count()
}

/// `offsets` are in order.
fn line_numbers(text: &[u8], offsets: &[usize]) -> Vec<usize> {
    let (mut line, mut counted) = (1, 0);
    let line_of = |&offset: &usize| {
        line += count(&text[counted..offset], b"\n");
        counted = offset;
        line
    };
    offsets.iter().map(line_of).collect()
}

fn not_json() -> Problem {
    (ErrorKind::Malformed, "it is not JSON, or is cut off".to_owned(), HOW_TO_SAVE)
}

fn damaged(why: &str) -> Problem {
    (ErrorKind::Malformed, format!("the report is damaged: {why:.200}"), "remove that line, or save the reports again")
}

fn check_header(object: &[u8]) -> Result<(), Problem> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Header<'a> {
        #[serde(borrow)]
        schema: Option<&'a RawValue>,
        #[serde(borrow)]
        cpu: Option<&'a RawValue>,
        elapsed_s: Option<IgnoredAny>,
        #[serde(borrow)]
        timelines: Option<&'a RawValue>,
    }
    let header = if object.starts_with(b"{") { serde_json::from_slice(object).ok() } else { None };
    let Header { schema, cpu, elapsed_s, timelines } = header.unwrap_or_default();
    let is_report = cpu.is_some_and(|cpu| cpu.get().starts_with('{')) && elapsed_s.is_some();
    match schema.and_then(|schema| schema.get().parse::<u64>().ok()) {
        Some(schema) if schema > SCHEMA => {
            let why = format!("it has schema {schema}, and this cgperf reads up to {SCHEMA}");
            Err((ErrorKind::Unsupported, why, "use a newer cgperf"))
        }
        Some(SCHEMA) if is_report => check_size(object, timelines.map_or("", RawValue::get)),
        _ => Err((ErrorKind::Malformed, "it is not one of cgperf's reports".to_owned(), HOW_TO_SAVE)),
    }
}

/// Each value follows a bracket or a comma, so those bound the memory that building the report will take.
fn check_size(object: &[u8], timelines: &str) -> Result<(), Problem> {
    if object.len() <= MAX_VALUES || values_in(object).saturating_sub(count(timelines.as_bytes(), b"[,")) <= MAX_VALUES
    {
        return Ok(());
    }
    Err((ErrorKind::Limit, format!("it holds over {MAX_VALUES} values"), HOW_TO_SAVE))
}

fn values_in(json: &[u8]) -> usize {
    let (mut values, mut is_in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' | b',' if !is_in_string => values += 1,
            _ => {}
        }
    }
    values
}

fn build(object: &[u8]) -> Result<Report, Problem> {
    let report: Report =
        serde_json::from_str(&String::from_utf8_lossy(object)).map_err(|error| damaged(&error.to_string()))?;
    let figures = [Some(report.elapsed_s), report.cpu.user_s, report.cpu.system_s, report.cpu.used, report.cpi];
    if figures.into_iter().flatten().any(|figure| figure < 0.0) {
        return Err(damaged("a time or CPI is negative"));
    }
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, text: &str) -> Result<Saved> {
        super::parse(name, text.as_bytes())
    }

    const SAVED: &str =
        r#"{"schema":1,"name":"é {\"schema\"","elapsed_s":1.5,"cpu":{"used":1},"notes":[],"later":[{}]}"#;

    #[test]
    fn a_line_that_is_cut_anywhere_costs_only_itself() {
        let whole = parse("f", SAVED).unwrap().reports.remove(0);
        let pretty = format!("{:#}", serde_json::from_str::<serde_json::Value>(SAVED).unwrap());
        for cut in (1..SAVED.len()).filter_map(|length| SAVED.get(..length)) {
            for after in
                [format!("\n{SAVED}\n{SAVED}"), format!("{SAVED}{SAVED}"), format!("\0\0\r\n{pretty}\n{pretty}")]
            {
                let saved = parse("f", &format!("{SAVED}\n{cut}{after}")).unwrap();
                assert_eq!(saved.reports, vec![whole.clone(); 3], "{cut}{after}");
                assert!(saved.damage.unwrap().cause().ends_with("from line 2"));
            }
            assert_eq!(parse("f", cut).unwrap_err().cause(), "f, line 1: it is not JSON, or is cut off");
        }
        assert!(parse("f", &format!("{pretty}\r\n\u{feff}{SAVED} {SAVED}")).unwrap().damage.is_none());
    }

    #[test]
    fn neither_a_long_command_line_nor_timelines_count_towards_the_limit() {
        let many = "0,".repeat(MAX_VALUES);
        let timelines = format!(r#""timelines":[{{"cpus":[{many}0]}}],"notes""#);
        let large = parse("f", &SAVED.replace('é', &many).replace(r#""notes""#, &timelines)).unwrap();
        assert_eq!(large.reports[0].timelines[0].cpus.len(), MAX_VALUES + 1);
    }

    #[test]
    fn a_damaged_foreign_or_newer_report_is_an_error_with_its_line() {
        for (line, kind, why) in [
            (r#"{"schema":1,"elapsed_s":1,"status":"ok"}"#, ErrorKind::Malformed, "not one of"),
            (&SAVED.replace("[{}]", &format!("[{}0]", "{},".repeat(MAX_VALUES))), ErrorKind::Limit, "200000 values"),
            ("[1,{},1]", ErrorKind::Malformed, "not one of"),
            (&"{\n".repeat(MAX_SKIPPED + 1), ErrorKind::Malformed, "not JSON"),
            (&SAVED.replace("1.5", "\"1.5\""), ErrorKind::Malformed, "damaged"),
            (&SAVED.replace("1.5", "-1"), ErrorKind::Malformed, "negative"),
            (&SAVED.replace("\"schema\":1", "\"schema\":2"), ErrorKind::Unsupported, "schema 2"),
        ] {
            let error = parse("f", &format!("{SAVED}\n\n{line}\n{SAVED}\n")).unwrap_err();
            assert!(
                error.kind() == kind && error.cause().starts_with("f, line 3: ") && error.cause().contains(why),
                "{error}"
            );
        }
        assert_eq!(parse("f", "\n").unwrap_err().cause(), "f holds no report");
    }
}
