//! Notes and warnings: a stable code for programs, and a sentence for people.
//!
//! A *note* belongs to one row, and says why something in it is unknown or incomplete. A *warning* belongs to the
//! run, and collects on the [`Host`](crate::Host) until a caller takes it. Both draw on one list of codes. Codes are
//! stable, and messages may change.

use std::fmt;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::text::printable;

/// The book's reference explains each of these, and a test holds the two together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::EnumString)]
#[cfg_attr(test, derive(strum::EnumIter))]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Code {
    // Why a row is incomplete.
    ReadFailed,
    CounterReset,
    ClockStopped,
    NotScheduled,
    DeadCounter,
    CountOverflow,
    CpuHotplug,
    NotOpened,
    StartedLate,
    NeverSeen,
    ProcessMissed,
    MovedWhileRunning,
    SwitchMissed,
    BpfLogFull,
    ScalingUnknown,
    NestedIncomplete,
    NoReadings,
    RecordedError,
    LeftCgroup,
    LeftRunning,
    WorkElsewhere,
    Sandboxed,
    EndedEarly,
    ProcessLeft,
    StartedBefore,
    StillRunning,
    SeenInParts,
    HostMissing,
    PartUnreadable,
    // Why a value is unknown in a row that may be complete.
    Idle,
    NoPmu,
    UserModeOnly,
    EventsMissing,
    GenericEvents,
    NotOffered,
    ImpossibleShares,
    OtherCores,
    ZeroCount,
    OwnWorkTooSmall,
    NoCounters,
    NoStatistics,
    NodesUnknown,
    ClocksDiffer,
    InnerLeftOut,
    // Warnings about the run.
    Capture,
    Unreadable,
    Malformed,
    FileMissing,
    TooDeep,
    RootCgroup,
    NoCgroup,
    NoWorkloads,
    ArrayTask,
    OutsideJob,
    FollowingProcesses,
    BpfRefused,
    InotifyFailed,
    TreeEventsLost,
    AwaitingRestart,
    TargetsEnded,
    NoDuration,
    CommandNotRun,
    RecordingCutOff,
    RecordingFull,
    InstanceNotSaved,
    NoHugepages,
    NoHugetlbController,
    CpusWithoutNode,
    NodeUnknown,
    KubeletUnknown,
    PolicyUnknown,
    CgroupNotRemoved,
    DifferentProcessors,
    UnlikeRuns,
    TooFewRuns,
    SeveralRuns,
    MoreReports,
    NotSaved,
    NoSymbols,
    SamplesLost,
    FewSamples,
}

impl Code {
    pub(crate) fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether it can be why a row or a report is incomplete.
    pub(crate) fn is_about_missing_work(self) -> bool {
        (self as u8) < Self::Idle as u8
    }

    /// Whether it tells of something that happened, and so is news each time. The others describe a lasting state.
    pub(crate) fn is_event(self) -> bool {
        matches!(
            self,
            Self::CpuHotplug | Self::TreeEventsLost | Self::BpfLogFull | Self::AwaitingRestart | Self::NotSaved
        )
    }
}

/// Why something is unknown or incomplete, or what else a user should know.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Note {
    pub(crate) code: Code,
    message: String,
}

impl Note {
    pub(crate) fn new(code: Code, message: impl fmt::Display) -> Self {
        Self { code, message: printable(&message.to_string()).into_owned() }
    }

    /// A stable name, such as `cpu_hotplug`.
    pub fn code(&self) -> &'static str {
        self.code.as_str()
    }

    /// One line for people. Its wording may change.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl Serialize for Note {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Note", 2)?;
        object.serialize_field("code", self.code())?;
        object.serialize_field("message", &self.message)?;
        object.end()
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn the_book_explains_every_code_and_no_other() {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../book/src/notes.md")).unwrap();
        let listed: Vec<&str> = page
            .lines()
            .skip_while(|line| !line.starts_with("## "))
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
            .collect();
        assert_eq!(listed, Code::iter().map(Code::as_str).collect::<Vec<_>>());
    }
}
