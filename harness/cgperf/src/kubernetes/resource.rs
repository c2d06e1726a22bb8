//! The resources that Kubernetes places by NUMA node, and amounts of them.

use std::collections::BTreeMap;
use std::fmt;

use super::quantity::{self, binary};
use crate::text;

/// CPU is counted in thousandths.
pub(crate) const ONE_CPU: u64 = 1000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Cpu,
    Memory,
    /// Of this page size.
    Hugepages(u64),
    Other(String),
}

impl Resource {
    /// Fails with the reason.
    pub(crate) fn from_name(name: &str) -> Result<Self, String> {
        Ok(match (name, name.strip_prefix("hugepages-")) {
            ("cpu", _) => Self::Cpu,
            ("memory", _) => Self::Memory,
            (_, Some(size)) => {
                let is_page_size = |bytes: &u64| bytes.is_power_of_two() && *bytes > 1024;
                let Some(bytes) = quantity::parse_millis(size).map(whole).filter(is_page_size) else {
                    let meant = quantity::parse_size(size).filter(is_page_size);
                    let hint =
                        meant.map(|bytes| format!("; write hugepages-{}, in Kubernetes' binary unit", binary(bytes)));
                    return Err(format!("{name} names no page size{}", hint.unwrap_or_default()));
                };
                Self::Hugepages(bytes)
            }
            _ => Self::Other(name.to_owned()),
        })
    }

    /// Whether kubelet's memory manager places it.
    pub(crate) fn is_memory(&self) -> bool {
        matches!(self, Self::Memory | Self::Hugepages(_))
    }

    /// An amount for people.
    pub(crate) fn show(&self, amount: u64) -> String {
        match self {
            Self::Cpu => (amount as f64 / ONE_CPU as f64).to_string(),
            Self::Memory | Self::Hugepages(_) => text::size(amount),
            Self::Other(_) => amount.to_string(),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Memory => f.write_str("memory"),
            Self::Hugepages(size) => write!(f, "hugepages-{}", binary(*size)),
            Self::Other(name) => f.write_str(name),
        }
    }
}

fn whole(millis: u128) -> u64 {
    millis.div_ceil(1000).try_into().unwrap_or(u64::MAX)
}

/// Thousandths of a CPU, bytes, or pieces.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Amounts(pub BTreeMap<Resource, u64>);

impl Amounts {
    /// From names and quantities, such as a container's `limits`. Fails with the reason.
    pub(crate) fn parse<'a>(
        list: impl IntoIterator<Item = (&'a String, &'a serde_json::Value)>,
    ) -> Result<Self, String> {
        let mut amounts = Self::default();
        for (name, value) in list {
            let millis = quantity::parse_millis(&value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            let millis = millis.ok_or_else(|| format!("{name} is {value}, which is no quantity"))?;
            let resource = Resource::from_name(name)?;
            let amount = if resource == Resource::Cpu { millis.try_into().unwrap_or(u64::MAX) } else { whole(millis) };
            amounts.add(&resource, amount);
        }
        Ok(amounts)
    }

    pub(crate) fn get(&self, resource: &Resource) -> u64 {
        self.0.get(resource).copied().unwrap_or(0)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Resource, u64)> {
        self.0.iter().map(|(resource, &amount)| (resource, amount))
    }

    pub(crate) fn add(&mut self, resource: &Resource, amount: u64) {
        self.0.insert(resource.clone(), self.get(resource).saturating_add(amount));
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        other.iter().for_each(|(resource, amount)| self.add(resource, amount));
    }

    /// Raises each amount to at least the other's.
    pub(crate) fn raise_to(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            self.0.insert(resource.clone(), self.get(resource).max(amount));
        }
    }

    pub(crate) fn only(&self, is_kept: impl Fn(&Resource, u64) -> bool) -> Self {
        Self(self.0.clone().into_iter().filter(|(resource, amount)| is_kept(resource, *amount)).collect())
    }
}
