//! The lines by which a shell talks to the harness, in the midst of what its commands print.
//!
//! A mark starts with a tag that no command can know. Its place in the output tells which command printed what.

use memchr::memchr;

const START: u8 = 0x1e;
const FIELD_SEPARATOR: char = '\x1f';
const NEWLINE_IN_FIELD: char = '\x1d';

#[derive(Debug, Clone)]
pub(crate) struct Mark {
    /// How many bytes of output came before it.
    pub offset: usize,
    pub event: Event,
}

#[derive(Debug, Clone)]
pub(crate) enum Event {
    /// A command of the page has ended.
    Done(Done),
    /// The shell or a server has exited.
    Exit(u8),
    Answer(String),
    Trap(Trap),
    JobStarted(u32),
    JobEnded(u32, u8),
}

/// The state of a shell after a command.
#[derive(Debug, Clone, Default)]
pub(crate) struct Done {
    pub status: u8,
    /// The statuses of the stages of its last pipeline.
    pub stages: Vec<u8>,
    /// The shell's options, as in `$-`.
    pub flags: String,
    /// Which of `ERR` and `DEBUG` the page has set traps for.
    pub own_traps: String,
    pub directory: String,
    pub search_path: String,
    /// The values of the variables that were asked for.
    pub values: Vec<String>,
}

/// What a trap saw inside a command of the page.
#[derive(Debug, Clone)]
pub(crate) struct Trap {
    pub kind: TrapKind,
    /// `$?` and `PIPESTATUS`. At a start they are those of the command before.
    pub status: u8,
    pub stages: Vec<u8>,
    pub pid: u32,
    /// How many functions and sourced files it is inside.
    pub depth: usize,
    /// As bash spells it.
    pub command: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum TrapKind {
    Start,
    /// A command failed where `set -e` would have ended the shell.
    Error,
    /// A function, a sourced file or a subshell ends.
    End,
}

/// Output, with the marks taken out of it.
pub(crate) struct Stream {
    pub bytes: Vec<u8>,
    pub marks: Vec<Mark>,
    tag: String,
    /// What may be the start of a mark.
    pending: Vec<u8>,
}

impl Stream {
    pub(crate) fn new(secret: &str) -> Self {
        Self { bytes: Vec::new(), marks: Vec::new(), tag: format!("\x1e{secret}"), pending: Vec::new() }
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) {
        self.pending.extend_from_slice(chunk);
        let (tag, mut rest) = (self.tag.as_bytes(), &self.pending[..]);
        while !rest.is_empty() {
            if !rest.starts_with(tag) && !tag.starts_with(rest) {
                let length = memchr(START, &rest[1..]).map_or(rest.len(), |at| at + 1);
                self.bytes.extend_from_slice(&rest[..length]);
                rest = &rest[length..];
                continue;
            }
            let Some(end) = memchr(b'\n', rest) else { break };
            // A terminal puts a carriage return before the newline.
            let line = String::from_utf8_lossy(&rest[tag.len()..end]);
            self.marks.extend(parse(line.trim_end_matches('\r')).map(|event| Mark { offset: self.bytes.len(), event }));
            rest = &rest[end + 1..];
        }
        self.pending.drain(..self.pending.len() - rest.len());
    }

    /// Takes the first `count` marks, and the first `length` bytes.
    pub(crate) fn take(&mut self, count: usize, length: usize) -> (Vec<Mark>, Vec<u8>) {
        let marks = self.marks.drain(..count).collect();
        for mark in &mut self.marks {
            mark.offset -= length;
        }
        (marks, self.bytes.drain(..length).collect())
    }
}

fn parse(line: &str) -> Option<Event> {
    let fields: Vec<&str> = line.split(FIELD_SEPARATOR).collect();
    let text = |field: &str| field.replace(NEWLINE_IN_FIELD, "\n");
    let statuses = |field: &str| field.split(' ').filter_map(|status| status.parse().ok()).collect();
    Some(match fields[..] {
        ["done", status, stages, flags, own_traps, directory, search_path, ref values @ ..] => Event::Done(Done {
            status: status.parse().ok()?,
            stages: statuses(stages),
            flags: text(flags),
            own_traps: text(own_traps),
            directory: text(directory),
            search_path: text(search_path),
            values: values.iter().copied().map(text).collect(),
        }),
        ["exit", status] => Event::Exit(status.parse().ok()?),
        ["answer", ref answer @ ..] => Event::Answer(text(&answer.join(" "))),
        ["job", pid] => Event::JobStarted(pid.parse().ok()?),
        ["job", pid, status] => Event::JobEnded(pid.parse().ok()?, status.parse().ok()?),
        [kind, status, stages, pid, depth, command, ..] => Event::Trap(Trap {
            kind: match kind {
                "start" => TrapKind::Start,
                "error" => TrapKind::Error,
                _ => TrapKind::End,
            },
            status: status.parse().ok()?,
            stages: statuses(stages),
            pid: pid.parse().ok()?,
            depth: depth.parse().ok()?,
            command: text(command),
        }),
        _ => return None,
    })
}

/// The traps among `marks`, each with its offset.
pub(crate) fn traps(marks: &[Mark]) -> impl Iterator<Item = (usize, &Trap)> {
    marks.iter().filter_map(|mark| match &mark.event {
        Event::Trap(trap) => Some((mark.offset, trap)),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_found_however_the_reads_divide_them() {
        let printed = b"a\x1eb\x1e\x1eSECRETexit\x1f7\r\n\x1eSEc\n";
        for size in 1..printed.len() {
            let mut stream = Stream::new("SECRET");
            printed.chunks(size).for_each(|chunk| stream.push(chunk));
            assert_eq!(stream.bytes, b"a\x1eb\x1e\x1eSEc\n");
            assert!(matches!(stream.marks[..], [Mark { offset: 4, event: Event::Exit(7) }]));
        }
    }
}
