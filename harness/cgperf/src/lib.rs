//! Per-cgroup cycles per instruction, and hugepages by NUMA node.
