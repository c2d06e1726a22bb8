pub(super) use crate::workload::runtime::hostlist::expand;
