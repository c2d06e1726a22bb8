//! Which processor this is, and its kinds of core.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use super::Host;
use super::pmu::Pmu;

const CPUINFO: &str = "/proc/cpuinfo";
const SMT_ACTIVE: &str = "/sys/devices/system/cpu/smt/active";

/// The fields of `cpuinfo` that name a processor, which are all that a capture keeps of it.
const NAMING_FIELDS: [&str; 10] = [
    "vendor_id",
    "cpu family",
    "model",
    "model name",
    "stepping",
    "cpu",
    "CPU implementer",
    "CPU variant",
    "CPU part",
    "CPU revision",
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Identity {
    Intel {
        family: u32,
        model: u32,
    },
    Amd {
        family: u32,
        model: u32,
    },
    /// `revision` is the variant and the revision: r1p2 is `(1, 2)`.
    Arm {
        implementer: u32,
        part: u32,
        revision: (u32, u32),
    },
    #[default]
    Other,
}

/// The cores that share a PMU.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct CoreKind {
    pub identity: Identity,
    pub pmu: Option<Pmu>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Processor {
    pub name: Option<String>,
    /// Whether cores run two threads at once.
    pub has_smt: Option<bool>,
    /// At least one.
    pub kinds: Vec<CoreKind>,
}

impl Default for Processor {
    fn default() -> Self {
        Self { name: None, has_smt: None, kinds: vec![CoreKind::default()] }
    }
}

impl Identity {
    /// From Arm's main ID register.
    pub(crate) fn of_midr(midr: u32) -> Self {
        Self::Arm { implementer: midr >> 24, part: midr >> 4 & 0xfff, revision: (midr >> 20 & 0xf, midr & 0xf) }
    }
}

impl Processor {
    pub(crate) fn is_hybrid(&self) -> bool {
        self.kinds.len() > 1
    }
}

impl CoreKind {
    pub(crate) fn pmu_name(&self) -> &str {
        self.pmu.as_ref().map_or("", |pmu| &pmu.name)
    }
}

/// The first processor's entry in `cpuinfo`.
struct Entry(Vec<(String, String)>);

impl Entry {
    fn field(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    fn number(&self, name: &str) -> Option<u32> {
        let text = self.field(name)?;
        text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
    }

    fn identity(&self) -> Option<Identity> {
        if let Some(implementer) = self.number("CPU implementer") {
            let revision = (self.number("CPU variant")?, self.number("CPU revision")?);
            return Some(Identity::Arm { implementer, part: self.number("CPU part")?, revision });
        }
        let (family, model) = (self.number("cpu family")?, self.number("model")?);
        match self.field("vendor_id")? {
            "GenuineIntel" => Some(Identity::Intel { family, model }),
            "AuthenticAMD" => Some(Identity::Amd { family, model }),
            _ => None,
        }
    }

    /// A hypervisor may give many models one name, so the numbers go with it.
    fn name(&self) -> Option<String> {
        let name = self.field("model name").or(self.field("cpu")).or(self.field("vendor_id"))?;
        Some(match self.field("cpu family").zip(self.field("model")) {
            Some((family, model)) => format!("{name} (family {family}, model {model})"),
            None => name.to_owned(),
        })
    }
}

impl Host {
    /// What cannot be read is unknown: the processor is then one without a table.
    pub(crate) fn processor(&self) -> Processor {
        let entry = self.cpuinfo_entry();
        let mut pmus = self.pmus().unwrap_or_default();
        pmus.retain(Pmu::has_cores);
        let pmus: Vec<Option<Pmu>> = if pmus.is_empty() { vec![None] } else { pmus.into_iter().map(Some).collect() };
        let kind = |pmu: Option<Pmu>| {
            let cpu = pmu.as_ref().and_then(|pmu| pmu.cpus.as_ref()?.first().copied()).unwrap_or(0);
            // On Arm the entry speaks for its own kind of core alone.
            let of_entry = entry.identity().filter(|identity| cpu == 0 || !matches!(identity, Identity::Arm { .. }));
            CoreKind { identity: self.arm_identity(cpu).or(of_entry).unwrap_or_default(), pmu }
        };
        let kinds: Vec<CoreKind> = pmus.into_iter().map(kind).collect();
        let name = match kinds[0].identity {
            Identity::Arm { implementer, part, .. } => {
                Some(format!("Arm (implementer {implementer:#x}, part {part:#x})"))
            }
            _ => entry.name(),
        };
        Processor { name, has_smt: self.number(SMT_ACTIVE).ok().flatten().map(|active| active != 0), kinds }
    }

    /// Only the start of the file is read, since each entry can cost an interrupt.
    fn cpuinfo_entry(&self) -> Entry {
        let Ok(Some(file)) = self.open_file(Path::new(CPUINFO), u64::MAX) else { return Entry(Vec::new()) };
        let lines = BufReader::with_capacity(512, file.take(16 << 10)).lines().map_while(std::io::Result::ok);
        let lines = lines.skip_while(|line| !line.contains(':')).take_while(|line| line.contains(':'));
        let mut fields = Vec::new();
        for line in lines {
            let (key, value) = line.split_once(':').unwrap_or_default();
            let key = key.trim_start_matches('\u{feff}').trim();
            fields.extend(NAMING_FIELDS.contains(&key).then(|| (key.to_owned(), value.trim().to_owned())));
        }
        self.keep(CPUINFO, fields.iter().map(|(key, value)| format!("{key}\t: {value}\n")).collect::<String>());
        Entry(fields)
    }

    fn arm_identity(&self, cpu: u32) -> Option<Identity> {
        let text = self.read(format!("/sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1")).ok()??;
        u32::from_str_radix(text.trim_start_matches("0x"), 16).ok().map(Identity::of_midr)
    }
}
