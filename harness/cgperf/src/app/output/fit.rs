//! The output of `hugepages --fit`, and of what the kubelet has left.

use serde::Serialize;

use super::allocation;
use super::table::{Table, csv_line};
use crate::hugepages::allocation::Prediction;
use crate::kubernetes::fit::prediction::Situation;
use crate::kubernetes::fit::{Fit, Outcome, ResourceFit, TemplateFit, Verdict, joint_shortages};
use crate::kubernetes::kubelet::Policy;
use crate::text::{UNKNOWN, or_empty, or_unknown, printable};

/// The `NODE` of a row about the whole host.
const ALL_NODES: &str = "all";

/// Each row with its NUMA node, the host's first.
fn rows(fit: &Fit) -> impl Iterator<Item = (Option<u32>, &ResourceFit)> {
    let by_node = fit.nodes.iter().flat_map(|node| node.resources.iter().map(|row| (Some(node.node), row)));
    fit.host.iter().map(|row| (None, row)).chain(by_node)
}

/// The answer to `--fit`.
pub(crate) enum Answer {
    /// For amounts, an annotation, or a manifest with one pod.
    Pod(Fit),
    /// For a manifest with several, of which these ask for hugepages. It is never empty.
    Bundle(Vec<TemplateFit>),
    Program(Prediction),
}

impl Answer {
    pub(crate) fn fits(&self) -> bool {
        match self {
            Self::Pod(fit) => fit.fits,
            Self::Bundle(templates) => templates.iter().all(|template| template.fit.fits),
            Self::Program(prediction) => prediction.fits,
        }
    }

    pub(super) fn table(&self) -> String {
        match self {
            Self::Pod(fit) => table(fit),
            Self::Bundle(templates) => bundle_table(templates),
            Self::Program(prediction) => allocation::table(prediction),
        }
    }

    pub(super) fn csv(&self) -> String {
        let headings = ["node", "resource", "requested", "available", "fits", "reason", "outcome"];
        match self {
            Self::Pod(fit) => csv_line(headings) + &csv_rows(fit, None),
            Self::Bundle(templates) => {
                let rows: String = templates.iter().map(|it| csv_rows(&it.fit, Some(&it.name))).collect();
                csv_line(headings.into_iter().chain(["template"])) + &rows
            }
            Self::Program(prediction) => allocation::csv(prediction),
        }
    }
}

impl Serialize for Answer {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        /// It has the fields of the first template that does not fit, or else of the first.
        #[derive(Serialize)]
        struct Bundle<'a> {
            #[serde(flatten)]
            decisive: Option<&'a TemplateFit>,
            templates: &'a [TemplateFit],
        }
        match self {
            Self::Pod(fit) => fit.serialize(serializer),
            Self::Bundle(templates) => {
                let decisive = templates.iter().min_by_key(|template| template.fit.fits);
                Bundle { decisive, templates }.serialize(serializer)
            }
            Self::Program(prediction) => prediction.serialize(serializer),
        }
    }
}

fn bundle_table(templates: &[TemplateFit]) -> String {
    let mut parts: Vec<String> =
        templates.iter().map(|it| format!("{}:\n{}", printable(&it.name), table(&it.fit))).collect();
    if templates.len() > 1 {
        let mut last = "Each was judged alone, as one replica.\n".to_owned();
        for ResourceFit { name, resource, requested, available, .. } in joint_shortages(templates) {
            let (wanted, room) = (resource.show(requested), or_unknown(available, |room| resource.show(room)));
            last += &format!(
                "They would not all run on this node: together they ask for {wanted} of {name}, and it has room for {room}.\n"
            );
        }
        parts.push(last);
    }
    parts.join("\n")
}

fn table(fit: &Fit) -> String {
    let mut table = Table::new([">NODE", "RESOURCE", ">WANTED", ">ROOM", "FITS", "WHY"]);
    let word = |fits| if fits { "yes" } else { "no" }.to_owned();
    for (node, row) in rows(fit) {
        table.push([
            node.map_or(ALL_NODES.to_owned(), |node| node.to_string()),
            row.name.clone(),
            row.resource.show(row.requested),
            or_unknown(row.available, |room| row.resource.show(room)),
            or_unknown(row.fits, word),
            row.reason.clone(),
        ]);
    }
    for node in fit.nodes.iter().filter(|node| node.resources.is_empty()) {
        table.push([node.node.to_string(), UNKNOWN.into(), UNKNOWN.into(), UNKNOWN.into(), word(node.fits)]);
    }
    let last = match (&fit.verdict, fit.fits) {
        (Some(verdict), _) => verdict_lines(verdict),
        (None, _) if table.is_empty() => "It asks nothing of any NUMA node, so it fits.\n".to_owned(),
        (None, true) => "It fits now.\n".to_owned(),
        (None, false) => "It does not fit now.\n".to_owned(),
    };
    if table.is_empty() { last } else { table.render() + &last }
}

fn verdict_lines(Verdict { outcome, reason, unchecked }: &Verdict) -> String {
    let headline = match outcome {
        Outcome::Pending => "It would stay Pending",
        Outcome::Rejected => "The kubelet would reject it",
        Outcome::ShortOfPages => "It would start, and then fail to map its pages or die of SIGBUS",
        Outcome::Runs => "It would run",
        Outcome::PagesFree => "It fits by the kernel's figures",
    };
    let mut lines = format!("{headline}: {}.\n", printable(reason));
    lines.extend(unchecked.iter().map(|what| format!("Not checked: {}.\n", printable(what))));
    lines
}

fn csv_rows(fit: &Fit, template: Option<&String>) -> String {
    let outcome = fit.verdict.as_ref().map(|verdict| <&str>::from(verdict.outcome));
    let lines = rows(fit).map(|(node, row)| {
        let amounts = [Some(row.requested), row.available].map(or_empty);
        let last = [or_empty(row.fits), row.reason.clone(), or_empty(outcome)];
        csv_line([or_empty(node), row.name.clone()].into_iter().chain(amounts).chain(last).chain(template.cloned()))
    });
    lines.collect()
}

/// The scheduler's and the kubelet's accounts.
#[derive(Serialize)]
pub(super) struct Accounts {
    topology_policy: Option<&'static str>,
    topology_scope: Option<&'static str>,
    accounts: Vec<Account>,
}

#[derive(Serialize)]
struct Account {
    /// `None` for the whole host.
    node: Option<u32>,
    resource: String,
    allocatable: u64,
    requested: Option<u64>,
    pinned: Option<u64>,
    available: u64,
    #[serde(skip)]
    cells: [String; 4],
}

impl Accounts {
    /// `None` without the kubelet's view.
    pub(super) fn of(situation: &Situation<'_>) -> Option<Self> {
        let whole = situation.requests.accounts.iter().filter(|(_, account)| account.allocatable > 0);
        let whole =
            whole.map(|(resource, account)| (None, resource, account.allocatable, Some(account.requested), None));
        let by_node = situation.kubelet.view()?.accounts().into_iter().map(|(zone, resource)| {
            (Some(zone.id), resource, zone.allocatable.get(resource), None, Some(zone.pinned.get(resource)))
        });
        let accounts = whole.chain(by_node).map(|(node, resource, allocatable, requested, pinned)| {
            let available = allocatable.saturating_sub(Option::or(requested, pinned).unwrap_or(0));
            let amounts = [Some(allocatable), requested, pinned, Some(available)];
            let cells = amounts.map(|amount| or_unknown(amount, |amount| resource.show(amount)));
            Account { node, resource: resource.to_string(), allocatable, requested, pinned, available, cells }
        });
        let policy = situation.settings.policy;
        Some(Self {
            topology_policy: policy.map(|Policy { alignment, .. }| alignment.into()),
            topology_scope: policy.map(|Policy { scope, .. }| scope.into()),
            accounts: accounts.collect(),
        })
    }

    pub(super) fn table(&self) -> String {
        let mut table = Table::new([">NODE", "KUBERNETES", ">ALLOCATABLE", ">REQUESTED", ">PINNED", ">AVAILABLE"]);
        for Account { node, resource, cells, .. } in &self.accounts {
            let node = node.map_or(ALL_NODES.to_owned(), |node| node.to_string());
            table.push([node, resource.clone()].into_iter().chain(cells.clone()));
        }
        let policy = match self.topology_policy.zip(self.topology_scope) {
            Some((policy, scope)) => format!("Topology policy: {policy}, for each {scope}\n"),
            None => "Topology policy: unknown, since the kubelet's configuration cannot be read\n".to_owned(),
        };
        if table.is_empty() { policy } else { table.render() + &policy }
    }
}
