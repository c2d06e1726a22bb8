//! Turns events into perf attributes, once for each kind of core.

use perf_event::events::Raw;
use perf_event::{Builder, ReadFormat};

use super::names::{self, Code};
use super::{Event, Events, Scope, Spec, sysfs};
use crate::error::{Error, Result, listing};
use crate::host::Host;
use crate::host::cpus::CpuSet;
use crate::host::pmu::Pmu;

/// Where a generic event's `config` names the PMU that is to count it.
const PMU_TYPE_SHIFT: u32 = 32;

/// One event, ready to open.
#[derive(Clone)]
pub(crate) struct Attribute {
    pub name: String,
    /// Whether it counts only while on one kind of core, as all that a core's PMU counts does.
    pub is_on_core: bool,
    pub builder: Builder<'static>,
}

/// A group's attributes, the leader first.
pub(crate) type Group = Vec<Attribute>;

/// The CPUs that share a core PMU, and what they count.
pub(crate) struct KindPlan {
    /// `None` for all of them.
    pub cpus: Option<CpuSet>,
    /// `None` for a group that this kind does not count.
    pub groups: Vec<Option<Group>>,
    /// For a thread on a hybrid processor: a counter that is never multiplexed, and so tells its time on this kind.
    pub clock: Option<Attribute>,
}

pub(crate) struct Plan {
    /// In the order of the processor's.
    pub kinds: Vec<KindPlan>,
}

/// What the counters are tied to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Binding {
    Cpu,
    Thread,
}

impl Plan {
    pub(crate) fn new(host: &Host, events: &Events, allowed: Scope, binding: Binding) -> Result<Self> {
        let pmus = host.pmus()?;
        let cores: Vec<&Pmu> = pmus.iter().filter(|pmu| pmu.has_cores()).collect();
        let hybrid_cores = if cores.len() > 1 { cores.into_iter().map(Some).collect() } else { vec![None] };
        let kind = |core: Option<&Pmu>| {
            let encoder = Encoder { host, pmus: &pmus, core, allowed, binding };
            let groups = events.each_group().map(|group| encoder.group(group)).collect::<Result<_>>()?;
            let clock = if core.is_some() && binding == Binding::Thread { encoder.clock()? } else { None };
            Ok(KindPlan { cpus: core.and_then(|core| core.cpus.clone()), groups, clock })
        };
        let kinds = hybrid_cores.into_iter().map(kind).collect::<Result<Vec<_>>>()?;
        if (0..events.groups.len()).any(|group| kinds.iter().all(|kind| kind.groups[group].is_none())) {
            return Err(Error::usage("a group names the PMUs of two kinds of core")
                .with_fix("give each PMU's events their own braces"));
        }
        Ok(Self { kinds })
    }

    /// Whether some kind of core counts none of the groups.
    pub(crate) fn has_gaps(&self) -> bool {
        self.kinds.iter().any(|kind| kind.groups.iter().all(Option::is_none))
    }

    /// Each group that `cpu` counts, with its number.
    pub(crate) fn groups_on(&self, cpu: u32) -> Result<impl Iterator<Item = (usize, &Group)>> {
        let kind = self.kinds.iter().find(|kind| kind.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)));
        let kind = kind.ok_or_else(|| Error::unsupported(format!("no core PMU in sysfs lists CPU {cpu}")))?;
        Ok(kind.groups.iter().enumerate().filter_map(|(number, group)| Some((number, group.as_ref()?))))
    }
}

struct Encoder<'a> {
    host: &'a Host,
    pmus: &'a [Pmu],
    /// The core PMU to encode for, on a processor that has several.
    core: Option<&'a Pmu>,
    allowed: Scope,
    binding: Binding,
}

impl Encoder<'_> {
    fn group(&self, events: &[Event]) -> Result<Option<Group>> {
        let attribute = |event: &Event| {
            let encoded = match (event.scope(self.allowed), &event.spec) {
                // It keeps its place in the group, and its count is never shown.
                (None, _) => Some(self.code(names::DUMMY)?),
                (_, Spec::Code(code)) => Some(self.code(*code)?),
                (_, Spec::Sysfs { pmu, terms }) => self.described(pmu.as_deref(), terms)?,
            };
            let scope = event.scope(self.allowed).unwrap_or(self.allowed);
            Ok(encoded.map(|(kind, config)| Attribute {
                name: event.name.clone(),
                is_on_core: [names::HARDWARE, names::CACHE, names::RAW].contains(&kind)
                    || self.pmus.iter().any(|pmu| pmu.kind == kind && pmu.is_core()),
                builder: builder(kind, config, scope, self.binding),
            }))
        };
        let mut group: Option<Group> = events.iter().map(attribute).collect::<Result<_>>()?;
        // Members are born enabled, so that enabling the leader starts them all at once.
        for member in group.iter_mut().flatten().skip(1) {
            member.builder.enabled(true);
        }
        Ok(group)
    }

    fn clock(&self) -> Result<Option<Attribute>> {
        let mut clock = self.group(&[Event::parse("instructions", "")?])?.and_then(|mut group| group.pop());
        clock.iter_mut().for_each(|clock| _ = clock.builder.pinned(true));
        Ok(clock)
    }

    fn code(&self, code: Code) -> Result<(u32, sysfs::Config)> {
        let Code { kind, config } = code;
        // Arm picks the PMU from the CPU. Intel must be told, and so must Arm for a thread.
        let core = self.core.filter(|core| self.binding == Binding::Thread || core.name.starts_with("cpu_"));
        Ok(match (core, kind) {
            (Some(core), names::HARDWARE | names::CACHE) => match self.arm_name(core, code) {
                Some(name) => (core.kind, sysfs::encode(self.host, core, name)?),
                None => (kind, [config | u64::from(core.kind) << PMU_TYPE_SHIFT, 0, 0]),
            },
            (Some(core), names::RAW) => (core.kind, [config, 0, 0]),
            _ => (kind, [config, 0, 0]),
        })
    }

    /// Before Linux 6.6, Arm's PMUs reject a generic event that names them, so it goes by the PMU's own name for it.
    fn arm_name(&self, core: &Pmu, code: Code) -> Option<&'static str> {
        let apple_names = [("cycles", names::CYCLES), ("instructions", names::INSTRUCTIONS)];
        let mut known = names::ARM_NAMES.into_iter().chain(apple_names).filter(|_| !core.name.starts_with("cpu_"));
        known.find(|&(name, of)| of == code && sysfs::defines(self.host, core, name)).map(|(name, _)| name)
    }

    fn described(&self, named: Option<&str>, terms: &str) -> Result<Option<(u32, sysfs::Config)>> {
        let pmu = match named {
            Some(name) => self.pmus.iter().find(|pmu| pmu.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
                Error::unsupported(format!("this host has no PMU named {name}"))
                    .with_fix(format!("use one of: {}", listing(self.pmus.iter().map(|pmu| &pmu.name))))
            })?,
            None => definer(self.host, self.pmus, self.core, terms)?,
        };
        if self.host.is_uncore(pmu) {
            return Err(Error::unsupported(format!(
                "PMU {} counts for a whole socket or device, not for a cgroup",
                pmu.name
            ))
            .with_fix("count it with `perf stat -a`"));
        }
        if pmu.is_core() && self.core.is_some_and(|core| core != pmu) {
            return Ok(None);
        }
        // As in perf, `cpu_core/cycles/` is the generic event on that PMU, and `cpu_core/r19c/` the raw one.
        let generic = names::lookup(terms).filter(|code| pmu.is_core() && code.kind != names::SOFTWARE);
        match generic.filter(|_| !sysfs::defines(self.host, pmu, terms)) {
            Some(code) => self.code(code).map(Some),
            None => Ok(Some((pmu.kind, sysfs::encode(self.host, pmu, terms)?))),
        }
    }
}

/// The PMU that defines a bare name: that of `core` if it does.
pub(crate) fn definer<'a>(host: &Host, pmus: &'a [Pmu], core: Option<&Pmu>, name: &str) -> Result<&'a Pmu> {
    let definers = pmus.iter().filter(|pmu| sysfs::defines(host, pmu, name));
    definers.min_by_key(|pmu| (Some(*pmu) != core, !pmu.is_core())).ok_or_else(|| {
        Error::usage(format!("there is no event named {name} on this host")).with_fix(format!(
            "use a name from `perf list hw sw cache`, such as {}, task-clock or page-faults; or pmu/term=value/, or rHEX",
            names::generic().take(4).collect::<Vec<_>>().join(", ")
        ))
    })
}

/// A disabled counter that is read with its whole group and both times.
pub(crate) fn builder(
    kind: u32,
    [config, config1, config2]: sysfs::Config,
    scope: Scope,
    binding: Binding,
) -> Builder<'static> {
    let mut builder = Builder::new(Raw::new(config).config1(config1).config2(config2));
    builder.attrs_mut().type_ = kind;
    builder
        .exclude_user(scope == Scope::Kernel)
        .exclude_kernel(scope == Scope::User)
        .exclude_hv(scope != Scope::UserKernel)
        .inherit(binding == Binding::Thread);
    // `Builder::read_format` would add an id to each value, which the members' fixed order makes needless.
    builder.attrs_mut().read_format =
        (ReadFormat::GROUP | ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING).bits();
    builder
}

/// The same for one of the kernel's generic events.
pub(crate) fn plain(code: Code, scope: Scope) -> Builder<'static> {
    builder(code.kind, [code.config, 0, 0], scope, Binding::Cpu)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing::host;

    /// The type and config of every event on `cpu` of a synthetic hybrid processor.
    fn encoded(events: &str, cpu: u32) -> Result<Vec<(u32, u64)>> {
        let files = [
            ("cpu_core/type", "4"),
            ("cpu_core/cpus", "0-1"),
            ("cpu_core/format/event", "config:0-7,32-35"),
            ("cpu_core/format/umask", "config:8-15"),
            ("cpu_core/format/edge", "config:18"),
            ("cpu_core/events/slots", "event=0x00,umask=0x4"),
            ("cpu_core/events/both", "event=1"),
            ("cpu_atom/type", "10"),
            ("cpu_atom/cpus", "2-3"),
            ("cpu_atom/format/event", "config:0-7"),
            ("cpu_atom/events/both", "event=2"),
            ("uncore_imc/type", "20"),
            ("uncore_imc/cpumask", "0"),
        ]
        .map(|(path, text)| (format!("sys/bus/event_source/devices/{path}"), text));
        let (_dir, host) = host(&files.each_ref().map(|(path, text)| (path.as_str(), *text)));
        let plan = Plan::new(&host, &events.parse()?, Scope::UserKernel, Binding::Cpu)?;
        let attributes = plan.groups_on(cpu)?.flat_map(|(_, group)| group);
        Ok(attributes.map(|event| (event.builder.attrs().type_, event.builder.attrs().config)).collect())
    }

    #[test]
    fn each_cpu_of_a_hybrid_processor_gets_its_own_pmu() {
        assert_eq!(
            encoded("cycles,instructions,r3c,both,cs", 1).unwrap(),
            [(0, 4 << 32), (0, 4 << 32 | 1), (4, 0x3c), (4, 1), (1, 3)]
        );
        assert_eq!(
            encoded("cycles,instructions,r3c,both,cs", 2).unwrap(),
            [(0, 10 << 32), (0, 10 << 32 | 1), (10, 0x3c), (10, 2), (1, 3)]
        );
        assert_eq!(encoded("cpu_core/slots/", 2).unwrap(), []);
    }

    #[test]
    fn a_pmu_takes_generic_and_raw_names_and_an_event_counts_on_the_cores_that_have_it() {
        let events = "cpu_core/cycles/,cpu_atom/r71/,slots";
        assert_eq!(encoded(events, 0).unwrap(), [(0, 4 << 32), (4, 0x400)]);
        assert_eq!(encoded(events, 2).unwrap(), [(10, 0x71)]);
    }

    /// Before Linux 6.6, Arm's PMUs refuse a generic event that names one of them.
    #[test]
    fn a_thread_on_big_little_gets_each_pmus_own_events() {
        let mut files = Vec::new();
        for (pmu, kind, cpus) in [("armv8_cortex_a53", "8", "0-1"), ("armv8_cortex_a72", "9", "2-3")] {
            let events = [("events/cpu_cycles", "event=0x11"), ("events/inst_retired", "event=0x08")];
            for (name, text) in
                [("type", kind), ("cpus", cpus), ("format/event", "config:0-15")].into_iter().chain(events)
            {
                files.push((format!("sys/bus/event_source/devices/{pmu}/{name}"), text));
            }
        }
        let (_dir, host) = host(&Vec::from_iter(files.iter().map(|(path, text)| (path.as_str(), *text))));
        let plan = Plan::new(&host, &Events::cpi(), Scope::User, Binding::Thread).unwrap();
        let attributes = plan.kinds.iter().flat_map(|kind| kind.groups.iter().flatten().flatten());
        let codes = attributes.map(|event| (event.builder.attrs().type_, event.builder.attrs().config));
        assert_eq!(Vec::from_iter(codes), [(8, 0x11), (8, 0x08), (9, 0x11), (9, 0x08)]);
    }

    #[test]
    fn terms_fill_split_fields_and_decimal_stays_decimal() {
        assert_eq!(
            encoded("cpu_core/event=0x1c2,umask=10,edge/", 0).unwrap(),
            [(4, 1 << 32 | 1 << 18 | 10 << 8 | 0xc2)]
        );
        assert_eq!(encoded("cpu_core/slots,umask=1/", 0).unwrap(), [(4, 0x100)]);
    }

    #[test]
    fn events_that_would_mislead_are_refused() {
        for (events, cause) in [
            ("cpu_core/umask=256/", "does not fit in 8 bits"),
            ("cpu_core/nope=1/", "no event or term nope"),
            ("uncore_imc/config=1/", "whole socket"),
            ("{cpu_core/both/,cpu_atom/both/}", "two kinds of core"),
            ("cyles", "no event named cyles"),
        ] {
            assert!(encoded(events, 0).unwrap_err().cause().contains(cause), "{events}");
        }
        assert!(encoded("cycles", 4).unwrap_err().cause().contains("lists CPU 4"));
    }
}
