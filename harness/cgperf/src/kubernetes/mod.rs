//! The host in Kubernetes' terms: what the kubelet and the scheduler have left, whether a pod fits, and the
//! NodeResourceTopology object.
//!
//! `publish`, `cluster` and the kubelet's client are the only code in the crate that connects to anything, and they
//! need the `kube` feature. The rest works from the host's files.

#[cfg(feature = "kube")]
pub(crate) mod cluster;
pub(crate) mod ended;
pub(crate) mod fit;
pub(crate) mod kubelet;
pub(crate) mod pod;
#[cfg(feature = "kube")]
pub(crate) mod publish;
pub(crate) mod quantity;
pub(crate) mod requests;
pub(crate) mod resource;
pub(crate) mod topology;
