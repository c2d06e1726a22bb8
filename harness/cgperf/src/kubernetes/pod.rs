//! What a pod asks for, from its manifest or from a short list of amounts.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::resource::{Amounts, Resource};
use crate::error::listing;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It ends before the next one starts.
    Init,
    /// An application's container or a sidecar.
    Lasting,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Container {
    pub name: String,
    pub role: Role,
    pub requests: Amounts,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pod {
    /// In the order in which they start.
    pub containers: Vec<Container>,
    /// Only a Guaranteed pod is pinned to CPUs and NUMA nodes.
    pub is_guaranteed: bool,
    /// It names its node, and so passes by the scheduler.
    pub is_bound: bool,
    /// Requests for the pod as a whole, which take the place of its containers'.
    pub pod_level: Amounts,
    overhead: Amounts,
}

#[derive(Debug)]
pub(crate) enum Manifest {
    One(Pod),
    /// Those of several that ask for hugepages, each with a name such as `Deployment/db`.
    Several(Vec<(String, Pod)>),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    containers: Vec<ContainerSpec>,
    init_containers: Option<Vec<ContainerSpec>>,
    resources: Option<Requirements>,
    overhead: Option<Map<String, Value>>,
    node_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerSpec {
    name: String,
    resources: Option<Requirements>,
    restart_policy: Option<String>,
}

/// A misspelt `limits` must not read as a pod that asks for nothing.
#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
struct Requirements {
    requests: Option<Map<String, Value>>,
    limits: Option<Map<String, Value>>,
    #[serde(rename = "claims")]
    _claims: Option<Value>,
}

impl Requirements {
    /// The requests and the limits. A request that is left out equals the limit.
    fn amounts(&self) -> Result<(Amounts, Amounts), String> {
        let limits = Amounts::parse(self.limits.iter().flatten())?;
        let mut requests = limits.clone();
        requests.0.extend(Amounts::parse(self.requests.iter().flatten())?.0);
        for (resource, amount) in requests.iter() {
            let limit = limits.0.get(resource).copied();
            if matches!(resource, Resource::Hugepages(_)) && limit != Some(amount) {
                return Err(format!("{resource} needs a limit that equals its request"));
            }
            if limit.is_some_and(|limit| amount > limit) {
                return Err(format!("the request for {resource} is above its limit"));
            }
        }
        Ok((requests, limits))
    }
}

/// Every failure is the reason, in words.
impl Pod {
    /// From `hugepages-2Mi=24Mi,cpu=2`: a Guaranteed pod with one container.
    pub(crate) fn from_list(text: &str) -> Result<Self, String> {
        let mut requests = Amounts::default();
        for item in text.split([',', ' ']).filter(|item| !item.is_empty()) {
            let (name, amount) = item.split_once('=').ok_or_else(|| format!("{item} is not RESOURCE=AMOUNT"))?;
            let amount = Amounts::parse([(&name.to_owned(), &amount.into())])?;
            if amount.iter().any(|(resource, _)| matches!(resource, Resource::Other(_))) {
                return Err(format!("{name} is not cpu, memory or hugepages-SIZE"));
            }
            requests.add_all(&amount);
        }
        require_whole_pages(&requests)?;
        Ok(Self {
            containers: vec![Container { name: String::new(), role: Role::Lasting, requests }],
            is_guaranteed: true,
            is_bound: false,
            pod_level: Amounts::default(),
            overhead: Amounts::default(),
        })
    }

    /// From YAML or JSON that holds Pods, or objects with a pod template.
    pub(crate) fn from_manifest(text: &str) -> Result<Manifest, String> {
        // The further lines quote the file, which may hold a Secret.
        let first_line = |error: serde_saphyr::Error| error.to_string().lines().next().unwrap_or_default().to_owned();
        let documents: Vec<Value> = serde_saphyr::from_multiple(text).map_err(first_line)?;
        let objects = documents.iter().flat_map(|document| match document["items"].as_array() {
            Some(items) => &items[..],
            None => std::slice::from_ref(document),
        });
        let with_spec = objects.filter_map(|object| {
            let places = ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec", "/template/spec"];
            let mut specs = places.into_iter().filter_map(|place| object.pointer(place));
            Some((object, specs.find(|spec| spec.get("containers").is_some())?))
        });
        let named = |(number, (object, spec))| (object_name(object, number), spec);
        let mut templates: Vec<(String, &Value)> = (1..).zip(with_spec).map(named).collect();
        match &templates[..] {
            [] => return Err("it holds no Pod and no pod template".to_owned()),
            [(_, spec)] => return Self::from_template(spec).map(Manifest::One),
            several if !several.iter().any(|(_, spec)| mentions_hugepages(spec)) => {
                let names = listing(several.iter().map(|(name, _)| name));
                return Err(format!("none of its {} pods and templates asks for hugepages: {names}", several.len()));
            }
            _ => templates.retain(|(_, spec)| mentions_hugepages(spec)),
        }
        let pod = |(name, spec): (String, &Value)| match Self::from_template(spec) {
            Ok(pod) => Ok((name, pod)),
            Err(why) => Err(format!("{name}: {why}")),
        };
        templates.into_iter().map(pod).collect::<Result<_, _>>().map(Manifest::Several)
    }

    /// A pod that is still to be made, and so must pass the API server's validation.
    fn from_template(spec: &Value) -> Result<Self, String> {
        let pod = Self::from_spec(spec)?;
        for Container { name, requests, .. } in &pod.containers {
            require_whole_pages(requests)?;
            let asks = |is_it: fn(&Resource) -> bool| requests.0.keys().any(is_it);
            if asks(|it| matches!(it, Resource::Hugepages(_)))
                && !asks(|it| matches!(it, Resource::Cpu | Resource::Memory))
            {
                return Err(format!(
                    "container {name} asks for hugepages without cpu or memory, which Kubernetes refuses"
                ));
            }
        }
        Ok(pod)
    }

    pub(crate) fn from_spec(spec: &Value) -> Result<Self, String> {
        let spec = Spec::deserialize(spec).map_err(|error| format!("in the pod's spec: {error}"))?;
        if spec.containers.is_empty() {
            return Err("the pod has no container".to_owned());
        }
        let init = spec.init_containers.into_iter().flatten().map(|container| {
            let is_sidecar = container.restart_policy.as_deref() == Some("Always");
            (container, if is_sidecar { Role::Lasting } else { Role::Init })
        });
        let (mut containers, mut is_guaranteed) = (Vec::new(), true);
        for (container, role) in init.chain(spec.containers.into_iter().map(|container| (container, Role::Lasting))) {
            let name = container.name;
            let (requests, limits) =
                container.resources.unwrap_or_default().amounts().map_err(|why| format!("container {name}: {why}"))?;
            is_guaranteed &= [Resource::Cpu, Resource::Memory]
                .iter()
                .all(|resource| limits.get(resource) > 0 && limits.get(resource) == requests.get(resource));
            containers.push(Container { name, role, requests });
        }
        Ok(Self {
            containers,
            is_guaranteed,
            is_bound: spec.node_name.is_some_and(|name| !name.is_empty()),
            pod_level: spec.resources.unwrap_or_default().amounts()?.0,
            overhead: Amounts::parse(spec.overhead.iter().flatten())?,
        })
    }

    /// What the scheduler sets aside for it.
    pub(crate) fn requests(&self) -> Amounts {
        let mut requests = self.peak(|container| container.requests.clone());
        requests.0.extend(self.pod_level.0.clone());
        requests.add_all(&self.overhead);
        requests
    }

    /// The most of `amounts_of` its containers that is held at one time.
    pub(crate) fn peak(&self, amounts_of: impl Fn(&Container) -> Amounts) -> Amounts {
        let (mut held, mut peak) = (Amounts::default(), Amounts::default());
        for container in &self.containers {
            let mut meanwhile = held.clone();
            meanwhile.add_all(&amounts_of(container));
            peak.raise_to(&meanwhile);
            if container.role == Role::Lasting {
                held = meanwhile;
            }
        }
        peak
    }
}

/// `number` is its place among the manifest's pods and templates.
fn object_name(object: &Value, number: usize) -> String {
    let (kind, metadata) = (object["kind"].as_str().unwrap_or("template"), &object["metadata"]);
    match (metadata["name"].as_str().or(metadata["generateName"].as_str()), metadata["namespace"].as_str()) {
        (Some(name), Some(namespace)) => format!("{kind}/{name} in {namespace}"),
        (Some(name), None) => format!("{kind}/{name}"),
        (None, _) => format!("{kind} {number}"),
    }
}

/// It goes by the keys alone, so that a request that is misspelt or misplaced is judged, and not left out.
fn mentions_hugepages(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields
            .iter()
            .any(|(key, inner)| key.to_ascii_lowercase().starts_with("hugepage") || mentions_hugepages(inner)),
        Value::Array(items) => items.iter().any(mentions_hugepages),
        _ => false,
    }
}

fn require_whole_pages(requests: &Amounts) -> Result<(), String> {
    match requests.iter().find(|(resource, amount)| matches!(resource, Resource::Hugepages(size) if amount % size != 0))
    {
        Some((resource, bytes)) => {
            let hint = if bytes.is_multiple_of(1_000_000) { "; M and G are decimal, so write Mi or Gi" } else { "" };
            Err(format!("{resource} is {bytes} bytes, which is no whole number of its pages{hint}"))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requests(manifest: &str) -> (String, bool) {
        let Ok(Manifest::One(pod)) = Pod::from_manifest(manifest) else { panic!("{manifest}") };
        let shown: Vec<_> = pod.requests().iter().map(|(it, amount)| format!("{it}={}", it.show(amount))).collect();
        (shown.join(" "), pod.is_guaranteed)
    }

    #[test]
    fn an_init_container_counts_beside_the_sidecars_before_it() {
        let manifest = "
spec:
  overhead: {cpu: 250m}
  initContainers:
  - {name: sidecar, restartPolicy: Always, resources: {limits: {cpu: 0.5, memory: 10Mi}}}
  - {name: init, resources: {limits: {cpu: 3, memory: 10Mi}}}
  containers:
  - {name: a, resources: {limits: {cpu: 1, memory: 20Mi, hugepages-2Mi: 4Mi}}}
  - {name: b, resources: {limits: {cpu: '1', memory: 20Mi, hugepages-2048Ki: 2Mi}}}
";
        assert_eq!(requests(manifest), ("cpu=3.75 memory=50Mi hugepages-2Mi=6Mi".to_owned(), true));
    }

    #[test]
    fn a_template_is_found_among_other_objects() {
        let spec = "{containers: [{name: a, resources: {requests: {cpu: 1}, limits: {cpu: 2, memory: 1Gi}}}]}";
        for manifest in [
            format!("---\nkind: Service\nspec: {{}}\n---\n# A comment\n---\nspec: {{template: {{spec: {spec}}}}}\n"),
            format!("spec: {{jobTemplate: {{spec: {{template: {{spec: {spec}}}}}}}}}"),
            format!("items: [{{spec: {spec}}}]"),
        ] {
            assert_eq!(requests(&manifest), ("cpu=1 memory=1Gi".to_owned(), false));
        }
    }

    #[test]
    fn what_kubernetes_would_refuse_is_refused() {
        for (resources, why) in [
            ("{limit: {cpu: 1}}", "unknown field `limit`"),
            ("{requests: {cpu: 1, hugepages-2Mi: 2Mi}}", "needs a limit"),
            ("{limits: {hugepages-2Mi: 2Mi}}", "without cpu or memory"),
            ("{limits: {cpu: 1, hugepages-2Mi: 3Mi}}", "no whole number"),
            ("{limits: {cpu: 1}, requests: {cpu: 2}}", "above its limit"),
            ("{limits: {memory: 1GB}}", "no quantity"),
            ("{limits: {cpu: 1, hugepages-1G: 2Gi}}", "write hugepages-1Gi"),
            ("{limits: {cpu: 1, hugepages-2MB: 2Gi}}", "write hugepages-2Mi"),
            ("{limits: {cpu: 1, hugepages-1Gi: 2G}}", "write Mi or Gi"),
        ] {
            let error = Pod::from_manifest(&format!("spec: {{containers: [{{name: a, resources: {resources}}}]}}"));
            assert!(error.as_ref().is_err_and(|error| error.contains(why)), "{resources}: {error:?}");
        }
        for list in ["hugepages-2Mi=24", "hugepage-2Mi=2Mi", "hugepages=2Mi", "cpu=1,memory"] {
            assert!(Pod::from_list(list).is_err(), "{list}");
        }
    }
}
