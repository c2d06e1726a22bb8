//! Finds the API server, and asks it about a node. Settings that are broken are an error, never a reason to try another cluster.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::json;

use super::requests::Requests;
use crate::error::{Error, ErrorKind, Result, Topic};

pub(super) const TIME_LIMIT: Duration = Duration::from_secs(10);

/// A client and its server's URL, from `kubeconfig`, `$KUBECONFIG`, `~/.kube/config` or the pod: the first that is there.
pub(super) async fn connect(kubeconfig: Option<&Path>) -> Result<(Client, String)> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let in_home = || env::home_dir().map(|home| home.join(".kube/config")).filter(|file| file.exists());
    let files = kubeconfig.map(Path::to_owned).or_else(|| variable("KUBECONFIG").map(PathBuf::from)).or_else(in_home);
    let (mut config, own_proxy) = match &files {
        Some(files) => {
            let read = if kubeconfig.is_some() { Kubeconfig::read_from(files) } else { Kubeconfig::read() };
            let unusable = |error| unusable(Some(files), &error);
            let read = read.map_err(unusable)?;
            let proxy = proxy_of_current_cluster(&read);
            let config = Config::from_custom_kubeconfig(read, &KubeConfigOptions::default()).await.map_err(unusable)?;
            (config, proxy)
        }
        None if variable("KUBERNETES_SERVICE_HOST").is_some() => {
            (Config::incluster().map_err(|error| unusable(None, &error))?, None)
        }
        None => {
            return Err(Error::not_found(
                "there is no cluster to publish to or ask: no kubeconfig, and this is not a pod",
            )
            .about(Topic::Cluster)
            .with_fix("give --kubeconfig FILE, or set KUBECONFIG"));
        }
    };
    config.proxy_url = proxy(&config.cluster_url, own_proxy)?;
    let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
    // The caller decides when to try again.
    config.default_retry = false;
    Ok((Client::try_from(config).map_err(|error| unusable(files.as_deref(), &error))?, server))
}

fn proxy_of_current_cluster(settings: &Kubeconfig) -> Option<String> {
    let context = settings.contexts.iter().find(|named| Some(&named.name) == settings.current_context.as_ref())?;
    let name = &context.context.as_ref()?.cluster;
    let cluster = settings.clusters.iter().find(|named| named.name == *name)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

/// As kubectl has it: the kubeconfig's `proxy-url`, or else `HTTPS_PROXY` unless the server is local or in `NO_PROXY`.
/// `kube` does not do this for a pod, and holds `NO_PROXY` against the proxy instead of the server.
fn proxy(server: &http::Uri, in_kubeconfig: Option<String>) -> Result<Option<http::Uri>> {
    let variable = |name: &str| {
        [name, &name.to_lowercase()].iter().find_map(|name| env::var(name).ok().filter(|it| !it.is_empty()))
    };
    let from_environment = || {
        let url = variable(if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" })?;
        let direct = format!("localhost,127.0.0.0/8,::1,{}", variable("NO_PROXY").unwrap_or_default());
        Matcher::builder().all("http://any").no(direct).build().intercept(server).map(|_| url)
    };
    let parse = |url: String| {
        // The URL is not quoted, since it may hold a password.
        if url.contains("://") { url } else { format!("http://{url}") }.parse().map_err(|_| {
            Error::usage("the proxy's address is no URL")
                .about(Topic::Cluster)
                .with_fix("check HTTPS_PROXY, and the kubeconfig's proxy-url")
        })
    };
    in_kubeconfig.or_else(from_environment).map(parse).transpose()
}

/// The scheduler's account of a node.
pub(crate) fn requests(kubeconfig: Option<&Path>, node: &str) -> Result<Requests> {
    let failed = |kind, why: String| {
        Error::new(kind, format!("cannot get the requests on node {node}: {why}")).about(Topic::Cluster)
    };
    let explain = |error: kube::Error| match error {
        kube::Error::Api(status) if status.code == 404 => {
            failed(ErrorKind::NotFound, status.message).with_fix("use the name that `kubectl get nodes` shows")
        }
        kube::Error::Api(status) => failed(ErrorKind::Denied, status.message)
            .with_fix("use a kubeconfig that may get the Node and list pods in all namespaces"),
        error => failed(ErrorKind::Io, root_cause(&error))
            .with_fix("check that `kubectl get nodes` works with the same settings"),
    };
    let exchange = async {
        let (client, _) = connect(kubeconfig).await?;
        let object = Api::<Node>::all(client.clone()).get(node).await.map_err(explain)?;
        // Typed pods would lose the fields that are newer than `k8s_openapi`'s version.
        let pods = Api::<kube::api::DynamicObject>::all_with(client, &kube::api::ApiResource::erase::<Pod>(&()));
        let pods = pods.list(&ListParams::default().fields(&format!("spec.nodeName={node}"))).await.map_err(explain)?;
        let pods: Vec<_> = pods.iter().map(|pod| json!(pod)).collect();
        Requests::from_objects(&json!(object), &pods).map_err(|why| failed(ErrorKind::Malformed, why))
    };
    let runtime = runtime()?;
    let outcome = runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, exchange).await });
    runtime.shutdown_background();
    outcome.map_err(|_| failed(ErrorKind::Io, format!("no answer in {} s", TIME_LIMIT.as_secs())))?
}

/// End it with `shutdown_background`, so that a name look-up that hangs holds nothing up.
pub(super) fn runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::system("start the Kubernetes client", error))
}

fn unusable(kubeconfig: Option<&Path>, error: &dyn std::error::Error) -> Error {
    // A parser's further lines quote the file, which holds secrets.
    let why = error.to_string().lines().next().unwrap_or_default().to_owned();
    match kubeconfig {
        Some(file) => Error::new(ErrorKind::Malformed, format!("cannot use the kubeconfig {}: {why}", file.display()))
            .about(Topic::Cluster)
            .with_fix("check it with `kubectl config view --minify`"),
        None => Error::not_found(format!("cannot use this pod's service account: {why}"))
            .about(Topic::Cluster)
            .with_fix("mount its token, ca.crt and namespace, as the guide's publish/daemonset.yaml does"),
    }
}

/// The innermost error, which is the one that says what happened.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
