//! What each runtime leaves on the host that names its workloads: process titles, instance files and log links.
//!
//! Docker and Podman have no module, since the names of their cgroups are all that is read; see `shapes`.
//! Nothing here runs a runtime's programs or connects to its socket.

pub(crate) mod apptainer;
pub(crate) mod kubernetes;
pub(crate) mod slurm;
