//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};
use std::io::Write as _;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::text::printable;
use crate::workload::target::Subject;

/// How much text is compressed at a time.
const BATCH_BYTES: usize = 32 << 10;
const IN_MEMORY: &str = "writing to memory cannot fail";

/// Escaped `name="value"` pairs, joined with commas.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Labels(String);

impl Labels {
    pub(super) fn new(name: &str, value: impl Display) -> Self {
        Self::default().with(name, value)
    }

    pub(super) fn with(mut self, name: &str, value: impl Display) -> Self {
        let value = printable(&value.to_string()).replace('\\', r"\\").replace('"', "\\\"");
        let comma = if self.0.is_empty() { "" } else { "," };
        let _ = write!(self.0, "{comma}{name}=\"{value}\"");
        self
    }

    pub(super) fn with_known(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |labels, value| labels.with(name, value))
    }

    /// The labels that name a cgroup and its workload.
    pub(super) fn of(subject: &Subject) -> Self {
        let labels = Self::default().with_known("cgroup", subject.cgroup.as_ref()).with("workload", subject.title());
        let Some(workload) = &subject.workload else { return labels };
        let is_container = workload.pod_uid.is_some() && !workload.is_pod();
        labels
            .with("kind", workload.kind.as_str())
            .with_known("namespace", workload.namespace.as_ref())
            .with_known("pod", workload.pod_name.as_ref())
            .with_known("container", workload.name.as_ref().filter(|_| is_container))
            // A job's comes with its first task, which may be hours later, so only its info series has it.
            .with_known("user", workload.user.as_ref().filter(|_| !workload.is_job()))
            // Two instances without cgroups can share a name.
            .with_known("id", subject.cgroup.is_none().then_some(&workload.id))
    }
}

/// A page. If it is compressed, that happens as it is written, so that its megabytes of text are never held.
#[derive(Default)]
pub(super) struct Exposition {
    /// What has not been compressed.
    pub text: String,
    encoder: Option<GzEncoder<Vec<u8>>>,
}

/// The samples of one metric. Its heading is written with the first, so that a metric without any is absent.
pub(super) struct Family<'a> {
    page: &'a mut Exposition,
    name: &'a str,
    /// The type and the help text, until they are written.
    heading: Option<(&'static str, &'a str)>,
}

impl Exposition {
    /// `room` is the likely size of the finished page.
    pub(super) fn new(gzip: bool, room: usize) -> Self {
        let encoder = gzip.then(|| GzEncoder::new(Vec::with_capacity(room), Compression::new(2)));
        Self { text: String::with_capacity(if gzip { 2 * BATCH_BYTES } else { room }), encoder }
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.compress();
        match self.encoder {
            Some(encoder) => encoder.finish().expect(IN_MEMORY),
            None => self.text.into_bytes(),
        }
    }

    fn compress(&mut self) {
        if let Some(encoder) = &mut self.encoder {
            encoder.write_all(self.text.as_bytes()).expect(IN_MEMORY);
            self.text.clear();
        }
    }

    pub(super) fn counter<'a>(&'a mut self, name: &'a str, help: &'a str) -> Family<'a> {
        Family { page: self, name, heading: Some(("counter", help)) }
    }

    pub(super) fn gauge<'a>(&'a mut self, name: &'a str, help: &'a str) -> Family<'a> {
        Family { page: self, name, heading: Some(("gauge", help)) }
    }
}

impl Family<'_> {
    /// Adds a sample, if its value is known.
    pub(super) fn sample(&mut self, labels: &[&Labels], value: Option<impl Display>) {
        let (Some(value), name) = (value, self.name) else { return };
        let text = &mut self.page.text;
        if let Some((kind, help)) = self.heading.take() {
            let _ = write!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
        }
        text.push_str(name);
        for (at, Labels(pairs)) in labels.iter().filter(|labels| !labels.0.is_empty()).enumerate() {
            text.push(if at == 0 { '{' } else { ',' });
            text.push_str(pairs);
        }
        let _ = writeln!(text, "{} {value}", if labels.is_empty() { "" } else { "}" });
        if text.len() >= BATCH_BYTES {
            self.page.compress();
        }
    }

    /// Adds the metric's only sample.
    pub(super) fn set(mut self, value: Option<impl Display>) {
        self.sample(&[], value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_escaped_and_unknowns_leave_no_trace() {
        let mut page = Exposition::default();
        page.gauge("unknown", "Nothing.").set(None::<u64>);
        page.counter("a_total", "A.").sample(&[&Labels::new("x", "\\\"\n"), &Labels::new("y", 2)], Some(3));
        assert_eq!(page.text, "# HELP a_total A.\n# TYPE a_total counter\na_total{x=\"\\\\\\\"\\\\n\",y=\"2\"} 3\n");
    }

    #[test]
    fn a_page_of_many_batches_unpacks_to_its_text() {
        let [plain, gzipped] = [false, true].map(|gzip| {
            let mut page = Exposition::new(gzip, 0);
            let mut family = page.gauge("a", "A.");
            (0..BATCH_BYTES).for_each(|number| family.sample(&[&Labels::new("é", number)], Some(number)));
            page.finish()
        });
        let unpacked = std::io::read_to_string(flate2::read::GzDecoder::new(&gzipped[..])).unwrap();
        assert!(unpacked.as_bytes() == plain && unpacked.lines().count() == BATCH_BYTES + 2);
    }
}
