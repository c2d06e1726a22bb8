//! The output of `hugepages`.

use serde::Serialize;

use super::fit::Accounts;
pub(crate) use super::fit::Answer;
use super::table::{Table, csv_line};
use super::workloads::Identity;
use super::{Format, holders, json};
use crate::hugepages::account::PoolAccount;
use crate::hugepages::cgroups::{CgroupUsage, TransparentUsage, UsageSource};
use crate::hugepages::controller::PoolUsage;
use crate::hugepages::{Hugepages, Transparent};
use crate::kubernetes::fit::prediction::Situation;
use crate::note::Note;
use crate::text::{UNKNOWN, or_empty, or_unknown, printable, size};

pub(crate) struct Report<'a> {
    pub situation: Situation<'a>,
    /// `None` unless they were asked for and the host can tell.
    pub cgroups: Option<&'a [CgroupUsage]>,
    /// `None` unless it was asked for.
    pub account: Option<&'a [PoolAccount]>,
    /// Whether a table or CSV has nothing else.
    pub is_account_only: bool,
    pub fit: Option<&'a Answer>,
    /// Whether the host is a running one, and not a copy.
    pub is_live: bool,
}

pub(crate) fn render(report: &Report<'_>, format: Format, warnings: &[Note]) -> String {
    let hugepages = report.situation.hugepages;
    let account = report.account.unwrap_or_default();
    match (format, report.fit) {
        (Format::Json, _) => as_json(report, warnings),
        (Format::Csv, _) if report.is_account_only => holders::csv(account),
        (Format::Table, _) if report.is_account_only => holders::table(hugepages, account, report.is_live),
        (Format::Csv, Some(fit)) => fit.csv(),
        (Format::Csv, None) => report.cgroups.map_or_else(|| pools_csv(hugepages), cgroups_csv),
        (Format::Table, fit) => {
            let mut tables = fit.map_or_else(|| pools_tables(hugepages), |fit| vec![fit.table()]);
            tables.extend(Accounts::of(&report.situation).filter(|_| fit.is_none()).map(|accounts| accounts.table()));
            tables.extend(report.account.map(|account| holders::table(hugepages, account, report.is_live)));
            tables.extend(report.cgroups.into_iter().flat_map(cgroups_tables));
            tables.join("\n")
        }
    }
}

fn as_json(Report { situation, cgroups, account, fit, .. }: &Report<'_>, warnings: &[Note]) -> String {
    #[derive(Serialize)]
    struct Cgroup<'a> {
        #[serde(flatten)]
        identity: Identity<'a>,
        source: Option<UsageSource>,
        pools: &'a [PoolUsage],
        #[serde(flatten)]
        transparent: TransparentUsage,
    }
    #[derive(Serialize)]
    struct Whole<'a> {
        #[serde(flatten)]
        hugepages: &'a Hugepages,
        cgroups: Option<Vec<Cgroup<'a>>>,
        account: Option<&'a [PoolAccount]>,
        #[serde(skip_serializing_if = "Option::is_none")]
        fit: Option<&'a Answer>,
        kubernetes: Option<Accounts>,
    }
    let cgroups = cgroups.map(|usages| {
        let cgroups = usages.iter().map(|CgroupUsage { subject, source, pools, transparent }| Cgroup {
            identity: Identity::of(subject),
            source: *source,
            pools,
            transparent: *transparent,
        });
        cgroups.collect()
    });
    json(
        Whole {
            hugepages: situation.hugepages,
            cgroups,
            account: *account,
            fit: *fit,
            kubernetes: Accounts::of(situation),
        },
        warnings,
    )
}

fn pools_tables(hugepages: &Hugepages) -> Vec<String> {
    let pages = |pages: Option<u64>| or_unknown(pages, |pages| pages.to_string());
    let headings = [">PAGE", ">TOTAL", ">FREE", ">RESERVED", ">SURPLUS", ">AVAILABLE", ">POOL", ">MAY GROW BY"];
    let may_grow = hugepages.pools.iter().any(|pool| pool.overcommit > Some(0));
    let mut host = Table::new(&headings[..headings.len() - usize::from(!may_grow)]);
    for pool in &hugepages.pools {
        let figures = [Some(pool.total), pool.free, pool.reserved, pool.surplus, pool.available].map(pages);
        let last = [size(pool.total * pool.size_bytes), pages(pool.growth())];
        host.push([size(pool.size_bytes)].into_iter().chain(figures).chain(last));
    }
    for &bytes in &hugepages.unknown_sizes {
        host.push([size(bytes)].into_iter().chain(std::iter::repeat_n(UNKNOWN.to_owned(), headings.len() - 1)));
    }
    // A size of which the host has no page would be a column of zeros.
    let sizes: Vec<u64> = hugepages.pools.iter().filter(|pool| pool.total > 0).map(|pool| pool.size_bytes).collect();
    let headings = [">NODE", ">CPUS", ">MEMORY", ">WITHOUT POOLS"].map(str::to_owned).into_iter();
    let mut nodes = Table::new(headings.chain(sizes.iter().map(|&bytes| format!(">{} FREE/TOTAL", size(bytes)))));
    for node in &hugepages.nodes {
        let memory = [node.memory_bytes, node.memory_without_hugepages_bytes].map(|bytes| or_unknown(bytes, size));
        let shares = sizes
            .iter()
            .map(|&bytes| or_unknown(node.pool(bytes), |pool| format!("{}/{}", pages(pool.free), pool.total)));
        nodes.push(
            [node.id.to_string(), pages(node.cpus.as_ref().map(|cpus| cpus.len() as u64))]
                .into_iter()
                .chain(memory)
                .chain(shares),
        );
    }
    [
        Some(if host.is_empty() { "No hugepage pools.\n".to_owned() } else { host.render() }),
        (!nodes.is_empty()).then(|| nodes.render()),
        Some(transparent_lines(&hugepages.transparent)).filter(|lines| !lines.is_empty()),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn transparent_lines(thp: &Transparent) -> String {
    let mut lines = String::new();
    let kinds = [(thp.anon_bytes, "private"), (thp.shmem_bytes, "shared"), (thp.file_bytes, "page cache")];
    let used: Vec<String> =
        kinds.iter().filter_map(|(bytes, kind)| Some(format!("{} {kind}", size((*bytes)?)))).collect();
    if !used.is_empty() {
        let mode = thp.mode.as_ref().map(|mode| format!(" ({})", printable(mode))).unwrap_or_default();
        lines += &format!("Transparent hugepages{mode}, outside the pools: {}\n", used.join(", "));
    }
    let mut settings = vec![("shmem_enabled".to_owned(), &thp.shmem_mode), ("defrag".to_owned(), &thp.defrag)];
    // By default the largest size inherits the host's modes, and the others are off.
    let largest = thp.sizes.last().map(|modes| modes.size_bytes);
    for modes in &thp.sizes {
        let usual = if Some(modes.size_bytes) == largest { "inherit" } else { "never" };
        let own = [("enabled", &modes.mode), ("shmem_enabled", &modes.shmem_mode)].into_iter();
        let changed = own.filter(|(_, mode)| mode.as_deref() != Some(usual));
        settings.extend(changed.map(|(name, mode)| (format!("{} {name}", size(modes.size_bytes)), mode)));
    }
    let settings: Vec<String> =
        settings.iter().filter_map(|(name, mode)| Some(format!("{name}={}", printable(mode.as_ref()?)))).collect();
    if !settings.is_empty() {
        lines += &format!("Transparent hugepage settings: {}\n", settings.join(", "));
    }
    lines
}

fn placement(pool: &PoolUsage, show: fn(u64) -> String) -> Option<String> {
    let used = pool.nodes.as_ref()?.iter().filter(|(_, bytes)| **bytes > 0);
    Some(used.map(|(node, bytes)| format!("N{node}={}", show(*bytes))).collect::<Vec<_>>().join(" "))
}

fn source_name(usage: &CgroupUsage) -> Option<&'static str> {
    usage.source.map(|source| if source == UsageSource::Controller { "controller" } else { "process" })
}

fn cgroups_tables(usages: &[CgroupUsage]) -> Vec<String> {
    let is_uniform = usages.iter().all(|usage| usage.source == Some(UsageSource::Controller));
    let headings = ["WORKLOAD", ">PAGE", ">USED", ">RESERVED", ">LIMIT", ">HITS", "NODES", "SOURCE"];
    let mut pools = Table::new(&headings[..headings.len() - usize::from(is_uniform)]);
    let (mut barred, mut any_inherited) = (0, false);
    for usage in usages {
        let title = usage.subject.title();
        if usage.source.is_none() {
            pools.push([title].into_iter().chain(std::iter::repeat_n(UNKNOWN.to_owned(), headings.len() - 1)));
            continue;
        }
        for pool in usage.pools.iter().filter(|pool| pool.is_active()) {
            let is_inherited =
                pool.effective_limit_cgroup.is_some() && pool.effective_limit_cgroup != usage.subject.cgroup;
            any_inherited |= is_inherited;
            let limit = match pool.effective_limit_bytes {
                Some(bytes) => size(bytes) + if is_inherited { "*" } else { "" },
                None if usage.source == Some(UsageSource::Controller) && !pool.has_unknown_limit => "none".to_owned(),
                None => UNKNOWN.to_owned(),
            };
            pools.push([
                title.clone(),
                size(pool.size_bytes),
                or_unknown(pool.usage_bytes, size),
                or_unknown(pool.reserved_bytes, size),
                limit,
                or_unknown(pool.limit_hits, |hits| hits.to_string()),
                placement(pool, size).filter(|nodes| !nodes.is_empty()).unwrap_or(UNKNOWN.to_owned()),
                or_empty(source_name(usage)),
            ]);
        }
        barred += usize::from(
            !usage.pools.iter().any(PoolUsage::is_active) && usage.pools.iter().any(|pool| pool.limit_bytes == Some(0)),
        );
    }
    let mut first = if pools.is_empty() { String::new() } else { pools.render() };
    if any_inherited {
        first += "* The limit of a cgroup above it, which all that lie in that one share.\n";
    }
    if barred > 0 {
        first += &format!("Cgroups with a limit of 0 and no use, left out: {barred}\n");
    }
    Some(first).filter(|text| !text.is_empty()).into_iter().chain(transparent_table(usages)).collect()
}

fn transparent_table(usages: &[CgroupUsage]) -> Option<String> {
    let mut table = Table::new(["WORKLOAD", ">TRANSPARENT: PRIVATE", ">SHARED", ">PAGE CACHE"]);
    for usage in usages.iter().filter(|usage| usage.may_have_transparent()) {
        let TransparentUsage { anon_bytes, shmem_bytes, file_bytes } = usage.transparent;
        let figures = [anon_bytes, shmem_bytes, file_bytes].map(|bytes| or_unknown(bytes, size));
        table.push([usage.subject.title()].into_iter().chain(figures));
    }
    (!table.is_empty()).then(|| table.render())
}

/// The host's pools, with `node` empty, then each node's share.
fn pools_csv(hugepages: &Hugepages) -> String {
    let mut csv = csv_line([
        "node",
        "size_bytes",
        "total",
        "free",
        "reserved",
        "surplus",
        "available",
        "memory_bytes",
        "memory_without_hugepages_bytes",
        "overcommit",
    ]);
    for pool in &hugepages.pools {
        csv += &csv_line(
            [
                None,
                Some(pool.size_bytes),
                Some(pool.total),
                pool.free,
                pool.reserved,
                pool.surplus,
                pool.available,
                None,
                None,
                pool.overcommit,
            ]
            .map(or_empty),
        );
    }
    for node in &hugepages.nodes {
        let shares = node.pools.iter().map(|pool| [Some(pool.size_bytes), Some(pool.total), pool.free, pool.surplus]);
        for [bytes, total, free, surplus] in shares.chain(node.pools.is_empty().then_some([None; 4])) {
            let row = [
                Some(node.id.into()),
                bytes,
                total,
                free,
                None,
                surplus,
                None,
                node.memory_bytes,
                node.memory_without_hugepages_bytes,
                None,
            ];
            csv += &csv_line(row.map(or_empty));
        }
    }
    csv
}

fn cgroups_csv(usages: &[CgroupUsage]) -> String {
    let figures = [
        "size_bytes",
        "usage_bytes",
        "reserved_bytes",
        "limit_bytes",
        "reserved_limit_bytes",
        "limit_hits",
        "transparent_bytes",
    ];
    let more = ["nodes", "effective_limit_bytes", "transparent_shmem_bytes", "transparent_file_bytes"];
    let mut csv = csv_line(Identity::COLUMNS.into_iter().chain(["source"]).chain(figures).chain(more));
    for (usage, pool) in usages.iter().flat_map(|usage| usage.pools.iter().map(move |pool| (usage, pool))) {
        let figures = [
            Some(pool.size_bytes),
            pool.usage_bytes,
            pool.reserved_bytes,
            pool.limit_bytes,
            pool.reserved_limit_bytes,
            pool.limit_hits,
            usage.transparent.anon_bytes,
        ];
        let nodes = or_empty(placement(pool, |bytes| bytes.to_string()));
        let more = [pool.effective_limit_bytes, usage.transparent.shmem_bytes, usage.transparent.file_bytes];
        let lead = Identity::of(&usage.subject).cells().chain([or_empty(source_name(usage))]).collect::<Vec<_>>();
        csv += &csv_line(lead.into_iter().chain(figures.map(or_empty)).chain([nodes]).chain(more.map(or_empty)));
    }
    csv
}
