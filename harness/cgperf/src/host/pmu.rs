//! The performance monitoring units that sysfs describes.

use std::path::{Path, PathBuf};

use super::Host;
use super::cpus::{self, CpuSet};
use crate::error::Result;

pub(crate) const DEVICES: &str = "/sys/bus/event_source/devices";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pmu {
    pub name: String,
    /// The `type` of its events.
    pub kind: u32,
    /// The CPUs that it serves, if it says.
    pub cpus: Option<CpuSet>,
}

impl Pmu {
    pub(crate) fn dir(&self) -> PathBuf {
        Path::new(DEVICES).join(&self.name)
    }

    /// Whether it is a processor core's own PMU, the one that counts cycles.
    pub(crate) fn is_core(&self) -> bool {
        self.cpus.is_some() || ["cpu", "cpum_cf"].contains(&self.name.as_str())
    }

    /// Whether it is that, and some of its CPUs are online.
    pub(crate) fn has_cores(&self) -> bool {
        self.is_core() && self.cpus.as_ref().is_none_or(|cpus| !cpus.is_empty())
    }
}

impl Host {
    pub(crate) fn pmus(&self) -> Result<Vec<Pmu>> {
        let mut pmus = Vec::new();
        for name in self.names(DEVICES)? {
            let dir = Path::new(DEVICES).join(&name);
            if let Some(kind) = self.parse(dir.join("type"), "a PMU type number", |text| text.parse().ok())? {
                pmus.push(Pmu {
                    name,
                    kind,
                    cpus: self.parse(dir.join("cpus"), cpus::LIST_EXPECTED, cpus::parse_list)?,
                });
            }
        }
        Ok(pmus)
    }

    /// Whether a PMU counts for a whole socket or device, and so for no cgroup in particular.
    pub(crate) fn is_uncore(&self, pmu: &Pmu) -> bool {
        !pmu.is_core() && self.exists(pmu.dir().join("cpumask"))
    }
}
