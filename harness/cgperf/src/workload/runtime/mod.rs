//! What each runtime leaves on the host that names its workloads: process titles, arguments and environments, instance
//! files and log links.
//!
//! Nothing here runs a runtime's programs or connects to its socket.

pub(crate) mod apptainer;
pub(crate) mod container;
pub(crate) mod hostlist;
pub(crate) mod job_facts;
pub(crate) mod kubernetes;
pub(crate) mod slurm;
