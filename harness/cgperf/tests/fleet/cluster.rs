//! A real API server, set up with the guide's manifests.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, OnceLock, PoisonError};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::rig::{Daemon, eventually, isolated, repo, run};

pub(crate) struct Cluster {
    daemon: Mutex<Option<Daemon>>,
    dir: PathBuf,
    scratch: Mutex<Option<TempDir>>,
}

static SHARED: OnceLock<Cluster> = OnceLock::new();

/// The cluster of the tests that need no restart. Each uses node names of its own.
pub(crate) fn shared() -> &'static Cluster {
    SHARED.get_or_init(|| {
        // A daemon ends with the thread that started it, and the tests' threads end before the run does.
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            sender.send(Cluster::start()).unwrap();
            loop {
                std::thread::park();
            }
        });
        let cluster: Cluster = receiver.recv().expect("the cluster starts");
        cluster.install_crd();
        cluster
    })
}

pub(crate) fn stop_shared() {
    if let Some(cluster) = SHARED.get() {
        cluster.daemon.lock().unwrap_or_else(PoisonError::into_inner).take();
        cluster.scratch.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl Cluster {
    /// A cluster with the service account and the DaemonSet, and without the CRD.
    pub(crate) fn start() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let dir = scratch.path().to_owned();
        let daemon = Daemon::start(Command::new(repo("ci/demo/cluster")).arg(dir.join("admin")));
        assert_eq!(daemon.line(), "ready");
        let cluster = Self { daemon: Mutex::new(Some(daemon)), dir, scratch: Mutex::new(Some(scratch)) };
        for folder in ["book/src/deploy", "book/src/deploy/publish"] {
            cluster.kubectl(&format!("apply --validate=strict --warnings-as-errors -k {}", repo(folder).display()), "");
        }
        cluster.write_kubeconfig("cgperf", &cluster.token("cgperf"));
        cluster.await_rights("get nodes");
        cluster
    }

    /// The server learns of new roles a moment after it has stored them.
    fn await_rights(&self, action: &str) {
        let mut can_i = self.command(&format!("auth can-i {action} --as system:serviceaccount:cgperf:cgperf"));
        eventually("the role to apply", || can_i.output().unwrap().status.success().then_some(()));
    }

    pub(crate) fn install_crd(&self) {
        let real = std::env::var_os("CGPERF_NRT_CRD").filter(|path| !path.is_empty());
        let crd = std::fs::read_to_string(real.map_or_else(|| repo("book/src/deploy/minimal-crd.yaml"), PathBuf::from));
        self.kubectl("apply -f -", &crd.expect("CGPERF_NRT_CRD names a file"));
        let mut list = self.command("get --raw /apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies");
        eventually("the CRD to be served", || list.output().unwrap().status.success().then_some(()));
    }

    /// Keeps the API server down until `await_notice` returns. A plain restart closes its port for only about 60 ms,
    /// which a client can miss.
    pub(crate) fn outage(&self, await_notice: impl FnOnce()) {
        let daemon = self.daemon.lock().unwrap();
        let daemon = daemon.as_ref().unwrap();
        daemon.signal(Signal::USR1);
        await_notice();
        daemon.signal(Signal::USR2);
        assert_eq!(daemon.line(), "ready");
    }

    /// The file of `admin`, of `cgperf`, or of a user that [`Self::write_kubeconfig`] was given.
    pub(crate) fn kubeconfig(&self, user: &str) -> PathBuf {
        self.dir.join(user)
    }

    pub(crate) fn write_kubeconfig(&self, user: &str, token: &str) {
        let mut config = self.json("config view --flatten");
        config["users"][0]["user"]["token"] = token.into();
        std::fs::write(self.kubeconfig(user), config.to_string()).unwrap();
    }

    pub(crate) fn token(&self, account: &str) -> String {
        self.kubectl(&format!("create token {account} --namespace cgperf"), "").trim().to_owned()
    }

    fn command(&self, args: &str) -> Command {
        let mut command = isolated("kubectl");
        command.env("KUBECONFIG", self.kubeconfig("admin")).env("HOME", &self.dir).args(args.split(' '));
        command
    }

    #[track_caller]
    pub(crate) fn kubectl(&self, args: &str, input: &str) -> String {
        run(&mut self.command(args), input, 0).0
    }

    #[track_caller]
    pub(crate) fn json(&self, args: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("{args} -o json"), "")).unwrap()
    }

    #[track_caller]
    pub(crate) fn object(&self, node: &str) -> Value {
        self.json(&format!("get noderesourcetopologies {node}"))
    }

    /// How many writes of these objects the server has been asked for, those that changed nothing included.
    pub(crate) fn writes(&self) -> u64 {
        let metrics = self.kubectl("get --raw /metrics", "");
        let requests = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{"));
        let writes = requests.filter(|line| line.contains("noderesourcetopologies") && line.contains("\"APPLY\""));
        writes.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}
