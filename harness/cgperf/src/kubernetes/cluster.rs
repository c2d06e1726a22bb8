//! Finds the API server. Settings that are broken are an error, never a reason to try another cluster.

use std::env;
use std::path::{Path, PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::error::{Error, ErrorKind, Result};

/// A client and its server's URL, from `kubeconfig`, `$KUBECONFIG`, `~/.kube/config` or the pod: the first that is there.
pub(super) async fn connect(kubeconfig: Option<&Path>) -> Result<(Client, String)> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let in_home = || env::home_dir().map(|home| home.join(".kube/config")).filter(|file| file.exists());
    let files = kubeconfig.map(Path::to_owned).or_else(|| variable("KUBECONFIG").map(PathBuf::from)).or_else(in_home);
    let mut config = match &files {
        Some(files) => {
            let read = if kubeconfig.is_some() { Kubeconfig::read_from(files) } else { Kubeconfig::read() };
            let unusable = |error| unusable(Some(files), &error);
            let read = read.map_err(unusable)?;
            let proxies = read.clusters.iter().filter_map(|named| named.cluster.as_ref()?.proxy_url.clone()).collect();
            let config = Config::from_custom_kubeconfig(read, &KubeConfigOptions::default()).await.map_err(unusable)?;
            without_proxy(config, proxies)?
        }
        None if variable("KUBERNETES_SERVICE_HOST").is_some() => {
            Config::incluster().map_err(|error| unusable(None, &error))?
        }
        None => {
            return Err(Error::not_found("there is no cluster to publish to: no kubeconfig, and this is not a pod")
                .with_fix("give --kubeconfig FILE, or set KUBECONFIG"));
        }
    };
    let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
    // The caller decides when to try again.
    config.default_retry = false;
    Ok((Client::try_from(config).map_err(|error| unusable(files.as_deref(), &error))?, server))
}

/// A node reaches its API server directly, whatever `HTTPS_PROXY` says. A proxy in the kubeconfig cannot be ignored.
fn without_proxy(mut config: Config, in_kubeconfig: Vec<String>) -> Result<Config> {
    match config.proxy_url.take() {
        Some(proxy) if in_kubeconfig.iter().any(|named| proxy == named.as_str()) => {
            Err(Error::unsupported("the kubeconfig has a proxy-url, and cgperf only connects directly")
                .with_fix("pipe `cgperf topology` into `kubectl apply --server-side --field-manager cgperf -f -`"))
        }
        _ => Ok(config),
    }
}

fn unusable(kubeconfig: Option<&Path>, error: &dyn std::error::Error) -> Error {
    // A parser's further lines quote the file, which holds secrets.
    let why = error.to_string().lines().next().unwrap_or_default().to_owned();
    match kubeconfig {
        Some(file) => Error::new(ErrorKind::Malformed, format!("cannot use the kubeconfig {}: {why}", file.display()))
            .with_fix("check it with `kubectl config view --minify`"),
        None => Error::not_found(format!("cannot use this pod's service account: {why}"))
            .with_fix("mount its token, ca.crt and namespace, as the guide's daemonset.yaml does"),
    }
}

/// The innermost error, which is the one that says what happened.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
