//! OOM kills on the whole host. They tell of a kill whose cgroup is already gone.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;

use super::Host;
use super::cgroup::CgroupPath;
use super::hierarchy::keyed;

/// The most victims that are remembered.
const REMEMBERED: usize = 4096;
/// Room for the longest record of the kernel's log.
const RECORD_BYTES: usize = 8192;

impl Host {
    /// Since the host started. Anyone may read it.
    pub(crate) fn oom_kills(&self) -> Option<u64> {
        keyed(&self.read("/proc/vmstat").ok()??, "oom_kill")
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Victim {
    pub pid: u32,
    /// In the memory controller's tree.
    pub cgroup: Option<CgroupPath>,
}

/// The victims that the kernel's log names from now on. It takes `CAP_SYSLOG` on most hosts, and the kernel leaves some
/// out when there are many, so it can show that there was a kill, but never that there was none.
pub(crate) struct OomLog {
    log: Option<File>,
    victims: VecDeque<Victim>,
    forgotten: usize,
}

impl OomLog {
    pub(crate) fn open(host: &Host) -> Self {
        let open = || {
            let mut log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
            log.seek(SeekFrom::End(0)).ok().map(|_| log)
        };
        Self { log: if host.is_local() { open() } else { None }, victims: VecDeque::new(), forgotten: 0 }
    }

    /// Stands for the present moment in [`Self::since`].
    pub(crate) fn position(&mut self) -> usize {
        self.read_on();
        self.forgotten + self.victims.len()
    }

    pub(crate) fn since(&mut self, position: usize) -> impl Iterator<Item = &Victim> {
        self.read_on();
        self.victims.iter().skip(position.saturating_sub(self.forgotten))
    }

    fn read_on(&mut self) {
        let Some(log) = &mut self.log else { return };
        let mut record = [0; RECORD_BYTES];
        loop {
            match log.read(&mut record) {
                Ok(length @ 1..) => self.victims.extend(parse(&String::from_utf8_lossy(&record[..length]))),
                // Records were overwritten before they could be read.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                _ => return,
            }
            if self.victims.len() > REMEMBERED {
                self.victims.pop_front();
                self.forgotten += 1;
            }
        }
    }
}

/// A record is `PRIORITY,SEQUENCE,TIME,FLAGS;MESSAGE`. Only the kernel's own have a priority under 8.
fn parse(record: &str) -> Option<Victim> {
    let (header, message) = record.lines().next()?.split_once(';')?;
    header.split(',').next()?.parse::<u32>().ok().filter(|&priority| priority < 8)?;
    let (details, ids) = message.strip_prefix("oom-kill:")?.rsplit_once(",pid=")?;
    let cgroup = || CgroupPath::new(details.split_once(",task_memcg=")?.1.rsplit_once(",task=")?.0);
    Some(Victim { pid: ids.split(',').next()?.parse().ok()?, cgroup: cgroup() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_own_record_of_a_kill_names_a_victim() {
        let kill = "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,oom_memcg=/job,\
            task_memcg=/job/step,task=a,pid=1,pid=42,uid=0\n";
        assert_eq!(parse(&format!("6,9,100,-;{kill}")), Some(Victim { pid: 42, cgroup: CgroupPath::new("/job/step") }));
        assert_eq!(parse(&format!("14,9,100,-;{kill}")), None);
        assert_eq!(parse("3,10,101,-;Memory cgroup out of memory: Killed process 42 (a)\n"), None);
    }
}
