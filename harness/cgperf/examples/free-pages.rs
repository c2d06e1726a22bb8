//! Prints each NUMA node's free hugepages. Usage: free-pages [ROOT]

fn main() -> cgperf::Result<()> {
    let host = cgperf::Host::open(std::env::args().nth(1).unwrap_or("/".into()))?;
    for node in host.hugepages()?.nodes {
        for pool in node.pools.iter().filter(|pool| pool.total > 0) {
            let free = pool.free.map_or("unknown".into(), |pages| pages.to_string());
            println!("node {}: {} MiB pages free: {free}", node.id, pool.size_bytes >> 20);
        }
    }
    Ok(())
}
