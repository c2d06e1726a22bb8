//! The host in Kubernetes' terms: quantities, whether a request fits, and the NodeResourceTopology object.
//!
//! Everything but `publish` and `cluster` works from the host's files and needs no cluster. Those two are the only
//! code in the crate that connects to anything, and the `kube` feature leaves them out.

#[cfg(feature = "kube")]
mod cluster;
pub(crate) mod fit;
#[cfg(feature = "kube")]
pub(crate) mod publish;
pub(crate) mod quantity;
pub(crate) mod topology;
