//! Encodes `pmu/name/` and `pmu/term=value/` from a PMU's `events` and `format` folders.
//!
//! perf-event2's `Dynamic` is not used: it misreads decimal values and rejects AMD's split fields.

use std::path::PathBuf;

use crate::error::{Error, Result, listing};
use crate::host::Host;
use crate::host::pmu::Pmu;

/// The names of an attribute's configuration words.
const WORDS: [&str; 3] = ["config", "config1", "config2"];

pub(crate) type Config = [u64; WORDS.len()];

/// Where a term's value goes: a word, and the bits of it that the value fills from the lowest up.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Field {
    word: usize,
    mask: u64,
}

impl Field {
    /// Parses `config:0-7,32-35`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (word, bits) = text.split_once(':')?;
        let bits = crate::host::cpus::parse_list(bits)?;
        let mask = bits.iter().try_fold(0, |mask, &bit| Some(mask | 1u64.checked_shl(bit)?))?;
        Some(Self { word: WORDS.iter().position(|name| *name == word)?, mask })
    }

    /// Stores `value`, unless it has too many bits.
    fn set(&self, config: &mut Config, mut value: u64) -> Option<()> {
        config[self.word] &= !self.mask;
        for bit in (0..64).filter(|bit| self.mask >> bit & 1 == 1) {
            config[self.word] |= (value & 1) << bit;
            value >>= 1;
        }
        (value == 0).then_some(())
    }
}

pub(crate) fn defines(host: &Host, pmu: &Pmu, name: &str) -> bool {
    event_file(host, pmu, name).is_some()
}

/// The file that defines an event. Some PMUs, such as POWER's, name theirs in capitals.
fn event_file(host: &Host, pmu: &Pmu, name: &str) -> Option<PathBuf> {
    let folder = pmu.dir().join("events");
    Some(folder.join(host.names(&folder).ok()?.into_iter().find(|file| file.eq_ignore_ascii_case(name))?))
}

/// What sysfs multiplies an event's counts by, and their unit then. `None` if it says neither.
pub(crate) fn scale_and_unit(host: &Host, pmu: &Pmu, terms: &str) -> Result<Option<(f64, Option<String>)>> {
    let Some(file) = terms.split(',').find_map(|term| event_file(host, pmu, term)) else { return Ok(None) };
    let positive = |text: &str| text.parse().ok().filter(|scale: &f64| scale.is_normal() && *scale > 0.0);
    let scale = host.parse(file.with_added_extension("scale"), "a number above 0", positive)?;
    let unit = host.read(file.with_added_extension("unit"))?.filter(|unit| !unit.is_empty());
    Ok((scale.is_some() || unit.is_some()).then(|| (scale.unwrap_or(1.0), unit)))
}

pub(super) fn encode(host: &Host, pmu: &Pmu, terms: &str) -> Result<Config> {
    let mut expanded = Vec::new();
    for term in terms.split(',') {
        match event_file(host, pmu, term).map(|file| host.read(file)).transpose()?.flatten() {
            Some(definition) => expanded.extend(definition.split(',').map(|term| term.trim().to_owned())),
            None => expanded.push(term.to_owned()),
        }
    }
    let mut config = Config::default();
    for (at, term) in expanded.iter().enumerate() {
        let (key, value) = term.split_once('=').unwrap_or((term, "1"));
        let overridden = expanded[at + 1..].iter().any(|later| later.split('=').next() == Some(key));
        // A sampling period is part of some definitions, and means nothing to a count.
        if overridden || key == "period" {
            continue;
        }
        let refuse = |why: &str| Error::usage(format!("in {}/{terms}/, {term} {why}", pmu.name));
        let field = field(host, pmu, key)?;
        let number = value.strip_prefix("0x").map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16));
        let number =
            number.map_err(|_| refuse("has no number").with_fix(format!("add {key}=N, in decimal or with 0x")))?;
        field.set(&mut config, number).ok_or_else(|| {
            refuse(&format!("does not fit in {} bits", field.mask.count_ones()))
                .with_fix("check the code in the processor's manual")
        })?;
    }
    Ok(config)
}

fn field(host: &Host, pmu: &Pmu, key: &str) -> Result<Field> {
    if let Some(word) = WORDS.iter().position(|name| *name == key) {
        return Ok(Field { word, mask: u64::MAX });
    }
    let formats = pmu.dir().join("format");
    host.parse(formats.join(key), "bits of config, config1 or config2, such as config:0-7", Field::parse)?.ok_or_else(
        || {
            let known = [host.names(&formats), host.names(pmu.dir().join("events"))].into_iter().flatten().flatten();
            Error::unsupported(format!("PMU {} has no event or term {key}", pmu.name))
                .with_fix(format!("use one of: {}", listing(known)))
        },
    )
}
