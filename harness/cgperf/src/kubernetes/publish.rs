//! Writes the object to an API server, unless it is there already or is another agent's.

use std::path::PathBuf;

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::core::Status;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use super::cluster::{self, TIME_LIMIT, root_cause};
use super::topology::{ApiVersion, GROUP, KIND, MANAGED_BY, READ_FROM, Topology};
use crate::error::{Error, ErrorKind, Result, Topic};
use crate::host::Host;
use crate::note::Code;

const PLURAL: &str = "noderesourcetopologies";
const FIELD_MANAGER: &str = "cgperf";
/// How often to start over when the object changes between our read and our write.
const ATTEMPTS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    Created,
    Configured,
    Unchanged,
}

impl Change {
    /// kubectl's word for it.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Configured => "configured",
            Self::Unchanged => "unchanged",
        }
    }
}

/// Why nothing was published.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The server is down or busy.
    Unreachable(Error),
    /// The object is another agent's.
    Foreign(Error),
    /// Our settings, our rights or the cluster's set-up are at fault.
    Refused(Error),
}

impl Failure {
    pub(crate) fn into_error(self) -> Error {
        let (Self::Unreachable(error) | Self::Foreign(error) | Self::Refused(error)) = self;
        error
    }
}

pub(crate) struct Publisher {
    pub host: Host,
    pub kubeconfig: Option<PathBuf>,
    pub version: ApiVersion,
}

impl Publisher {
    /// Connects anew each time, which picks up renewed credentials and leaves no connection to go stale.
    pub(crate) fn publish(&self, topology: &Topology) -> Result<Change, Failure> {
        let runtime = cluster::runtime().map_err(Failure::Refused)?;
        let outcome = runtime.block_on(async {
            let (client, server) = cluster::connect(self.kubeconfig.as_deref()).await.map_err(Failure::Refused)?;
            let exchange = Exchange { publisher: self, client, server, topology };
            let silent = |_| exchange.unreachable(&format!("no answer in {} s", TIME_LIMIT.as_secs()));
            tokio::time::timeout(TIME_LIMIT, exchange.run()).await.map_err(silent)?
        });
        runtime.shutdown_background();
        outcome
    }
}

struct Exchange<'a> {
    publisher: &'a Publisher,
    client: Client,
    server: String,
    topology: &'a Topology,
}

impl Exchange<'_> {
    fn name(&self) -> &str {
        &self.topology.metadata.name.0
    }

    fn api(&self, group: &str, version: &str, kind: &str, plural: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        Api::all_with(self.client.clone(), &resource)
    }

    async fn run(&self) -> Result<Change, Failure> {
        let api = self.api(GROUP, self.publisher.version.as_str(), KIND, PLURAL);
        for _ in 0..ATTEMPTS {
            let mut wanted = json!(self.topology);
            let existing = api.get_opt(self.name()).await.map_err(|error| self.explain(error))?;
            if let Some(existing) = &existing {
                self.require_ours(existing)?;
                let is_same = |field| wanted.get(field) == existing.data.get(field);
                let ours = &self.topology.metadata.annotations;
                if ["zones", "topologyPolicies", "attributes"].into_iter().all(is_same)
                    && existing.annotations().contains_key(READ_FROM) == ours.contains_key(READ_FROM)
                    && ours.iter().all(|(&key, &value)| existing.annotations().get(key).is_some_and(|it| it == value))
                {
                    return Ok(Change::Unchanged);
                }
                // The write then fails if the object is no longer the one that was checked.
                wanted["metadata"]["resourceVersion"] = json!(existing.resource_version());
            }
            if let Some(owner) = self.owner().await? {
                wanted["metadata"]["ownerReferences"] = json!([owner]);
            }
            // Never forced: the server refuses to change a field that another writer has set.
            match api.patch(self.name(), &PatchParams::apply(FIELD_MANAGER), &Patch::Apply(&wanted)).await {
                Ok(_) if existing.is_some() => return Ok(Change::Configured),
                Ok(_) => {
                    if wanted["metadata"].get("ownerReferences").is_none() {
                        self.publisher.host.warn(
                            Code::NodeUnknown,
                            format!(
                                "Node {} is missing or may not be read, so the object will not be deleted with it",
                                self.name()
                            ),
                        );
                    }
                    return Ok(Change::Created);
                }
                Err(kube::Error::Api(status)) if status.code == 409 && !is_field_conflict(&status) => {}
                Err(error) => return Err(self.explain(error)),
            }
        }
        Err(self.unreachable("the object keeps changing"))
    }

    fn require_ours(&self, existing: &DynamicObject) -> Result<(), Failure> {
        let (label, ours) = MANAGED_BY;
        match existing.labels().get(label) {
            Some(manager) if manager == ours => Ok(()),
            Some(manager) => Err(self.foreign(&format!("it is managed by {manager}"))),
            None => Err(self.foreign(&format!("it lacks the label {label}={ours}"))),
        }
    }

    /// A reference to the Node, through which Kubernetes deletes the object when the node leaves the cluster.
    async fn owner(&self) -> Result<Option<Value>, Failure> {
        match self.api("", "v1", "Node", "nodes").get_metadata(self.name()).await {
            Ok(node) => Ok(Some(json!({"apiVersion": "v1", "kind": "Node", "name": self.name(), "uid": node.uid()}))),
            Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => Ok(None),
            Err(error) => Err(self.explain(error)),
        }
    }

    fn foreign(&self, sign: &str) -> Failure {
        let name = self.name();
        Failure::Foreign(
            Error::new(ErrorKind::Denied, format!("{KIND} {name} is another agent's, and was left as it is: {sign}"))
                .about(Topic::Cluster)
                .with_fix(format!("keep that agent; or stop it, then run `kubectl delete {PLURAL} {name}`")),
        )
    }

    fn unreachable(&self, why: &str) -> Failure {
        Failure::Unreachable(
            Error::new(ErrorKind::Io, format!("cannot publish to {}: {why}", self.server))
                .about(Topic::Cluster)
                .with_fix("check that `kubectl get --raw /readyz` works with the same settings"),
        )
    }

    fn explain(&self, error: kube::Error) -> Failure {
        let kube::Error::Api(status) = error else { return self.unreachable(&root_cause(&error)) };
        let message = status.message.trim();
        let refused = |kind| Error::new(kind, format!("the API server refused: {message}")).about(Topic::Cluster);
        Failure::Refused(match status.code {
            401 => refused(ErrorKind::Denied).with_fix("renew the token or certificate in the kubeconfig"),
            403 => refused(ErrorKind::Denied).with_fix(format!(
                "grant get, create and patch on {PLURAL}.{GROUP}, as the guide's publish/rbac.yaml does"
            )),
            404 => Error::not_found(format!(
                "the cluster does not serve {KIND} in {GROUP}/{}",
                self.publisher.version.as_str()
            ))
            .about(Topic::Cluster)
            .with_fix("install the CRD of the noderesourcetopology-api project, or try the other --api-version"),
            409 => return self.foreign(message.lines().next().unwrap_or_default()),
            408 | 429 | 500.. => return self.unreachable(message),
            _ => refused(ErrorKind::Unsupported)
                .with_fix("compare `cgperf topology` with the cluster's CRD and admission policies"),
        })
    }
}

fn is_field_conflict(status: &Status) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "FieldManagerConflict")
}
