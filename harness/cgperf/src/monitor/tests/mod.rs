//! The loop in a scripted world. All counts here are scripted.

mod world;

use std::path::Path;

use super::Options;
use super::engine::Engine;
use super::replay::Replay;
use crate::counter::Trouble;
use crate::counter::recording::read::Recording;
use crate::measure::tests::codes;
use crate::measure::{Row, Source};
use world::World;

const CPI: &str = "cycles,instructions";
const POD: &str = "/kubepods/pod00000001";

/// Each row in a line: its name, status, first count and CPI, and why it is incomplete.
fn brief(rows: &[Row]) -> Vec<String> {
    let line = |row: &Row| {
        let count = row.counts()[0].map_or("-".to_owned(), |count| count.to_string());
        let cpi = row.cpi().map(|cpi| format!(" cpi={cpi}")).unwrap_or_default();
        let why: String = row.measurement().why_incomplete().iter().map(|note| format!(" {}", note.code())).collect();
        format!("{} {} {count}{cpi}{why}", row.subject.title(), row.status().as_str())
    };
    rows.iter().map(line).collect()
}

fn warnings(world: &World) -> Vec<&'static str> {
    world.host.take_warnings().iter().map(|warning| warning.code()).collect()
}

/// The rows of each interval of what the loop has recorded.
fn replay(world: &World, engine: &mut Engine, targets: &str, replay_whole: bool) -> Vec<Vec<Row>> {
    let lines = engine.recorder.as_mut().unwrap().take_lines();
    let recording = Recording::parse(&lines[..], Path::new("recording")).unwrap();
    let options = Options { replay_whole, ..Options::default() };
    let mut monitor =
        Replay::new(&world.host, recording, &world::selection(targets), &options).unwrap().into_monitor().unwrap();
    std::iter::from_fn(|| Some(monitor.sweep()?.rows.to_vec())).collect()
}

fn world_with(cgroups: &[&str]) -> World {
    let world = World::new(CPI);
    cgroups.iter().for_each(|cgroup| world.make(cgroup));
    world
}

#[test]
fn a_workload_that_ends_keeps_its_cpi_and_ends_the_run() {
    let world = world_with(&["/a"]);
    world.work("/a", 0, &[900, 1]);
    let mut engine = world.start("/a");
    world.work("/a", 1, &[30, 20]);
    world.remove("/a");
    world.pass(&mut engine, 250);
    assert!(engine.is_finished());
    let rows = world.sweep(&mut engine);
    assert_eq!(brief(&rows), ["/a gone 30 cpi=1.5"]);
    assert_eq!((rows[0].ended(), rows[0].complete(), rows[0].elapsed().as_millis()), (true, true, 250));
    assert!(engine.sweep().is_none());
}

#[test]
fn an_end_does_not_hide_a_failed_read() {
    let world = world_with(&["/a"]);
    let mut engine = world.start("/a");
    world.work("/a", 0, &[30, 20]);
    world.work("/a", 1, &[30, 20]);
    world.script.state().failing_cpus = vec![1];
    world.remove("/a");
    assert_eq!(brief(&world.sweep(&mut engine)), ["/a partial 30 read_failed"]);
}

#[test]
fn a_workload_that_ends_while_it_is_read_loses_nothing_and_has_one_last_row() {
    let world = world_with(&["/p/a"]);
    let mut engine = world.start("--under /p");
    world.work("/p/a", 0, &[30, 20]);
    let meanwhile = world.clone();
    world.script.state().during_read = Some(Box::new(move || {
        meanwhile.work("/p/a", 0, &[3, 2]);
        meanwhile.remove("/p/a");
    }));
    assert_eq!(brief(&world.sweep(&mut engine)), ["/p/a ok 33 cpi=1.5"]);
    assert_eq!(brief(&world.sweep(&mut engine)), ["/p/a gone 0"]);
    assert!(world.sweep(&mut engine).is_empty());
}

#[test]
fn after_lost_notices_the_tree_is_walked_and_what_was_missed_is_said() {
    let world = world_with(&["/p/old", "/p/remade", "/p/stays"]);
    let mut engine = world.start("--under /p");
    world.state().is_deaf = true;
    world.remove("/p/old");
    world.remove("/p/remade");
    world.make("/p/remade");
    world.make("/p/new");
    world.work("/p/new", 0, &[30, 20]);
    world.pass(&mut engine, 100);
    world.work("/p/remade", 0, &[30, 20]);
    assert_eq!(
        brief(&world.sweep(&mut engine)),
        [
            "/p/new partial - started_late",
            "/p/old gone 0",
            "/p/remade gone 0",
            "/p/remade ok 30 cpi=1.5",
            "/p/stays idle 0"
        ]
    );
    assert!(warnings(&world).contains(&"tree_events_lost"));
}

#[test]
fn a_late_start_says_how_much_it_missed_and_a_cgroup_that_was_never_seen_has_a_row() {
    let world = world_with(&["/p"]);
    let mut engine = world.start("--under /p");
    world.make("/p/brief");
    world.remove("/p/brief");
    world.make("/p/late");
    world.work("/p/late", 0, &[30, 20]);
    world.pass(&mut engine, 400);
    world.work("/p/late", 0, &[30, 20]);
    let rows = world.sweep(&mut engine);
    assert_eq!(brief(&rows), ["/p/brief partial - never_seen", "/p/late partial 30 started_late"]);
    assert!(rows[1].notes()[0].message().contains("1.0 ms") && rows[1].elapsed().as_millis() == 600);
    assert_eq!(brief(&world.sweep(&mut engine)), ["/p/late idle 0"]);
}

#[test]
fn every_hotplug_spoils_its_interval_is_told_and_brings_the_new_cpu_in() {
    let world = world_with(&["/a"]);
    let mut engine = world.start("/a");
    for cpus in [3, 4] {
        world.set_counters(|_, _| true, cpus);
        world.script.state().trouble = Some(Trouble::Hotplug);
        world.work("/a", 0, &[30, 20]);
        world.work("/a", cpus - 1, &[30, 20]);
        assert_eq!(brief(&world.sweep(&mut engine)), ["/a partial 30 cpu_hotplug"]);
        assert_eq!(warnings(&world), ["cpu_hotplug"]);
        world.work("/a", cpus - 1, &[30, 20]);
        assert_eq!(brief(&world.sweep(&mut engine)), ["/a ok 30 cpi=1.5"]);
    }
}

#[test]
fn counters_that_fail_to_open_again_are_never_idle_and_are_retried() {
    let world = world_with(&["/a"]);
    let mut engine = world.start("/a");
    (world.state().fails_to_open, world.script.state().trouble) = (true, Some(Trouble::Hotplug));
    assert_eq!(brief(&world.sweep(&mut engine)), ["/a partial - cpu_hotplug not_opened"]);
    world.work("/a", 0, &[30, 20]);
    world.state().fails_to_open = false;
    assert_eq!(brief(&world.sweep(&mut engine)), ["/a partial - not_opened"]);
    world.work("/a", 0, &[30, 20]);
    assert_eq!(brief(&world.sweep(&mut engine)), ["/a ok 30 cpi=1.5"]);
}

#[test]
fn a_cgroup_that_finds_no_room_is_counted_once_there_is_some() {
    let world = world_with(&["/p/a"]);
    world.script.state().room = Some(1);
    let mut engine = world.start("--under /p");
    world.make("/p/b");
    world.pass(&mut engine, 1);
    assert_eq!(brief(&world.sweep(&mut engine)), ["/p/a idle 0", "/p/b partial - not_opened"]);
    world.remove("/p/a");
    assert_eq!(brief(&world.sweep(&mut engine)), ["/p/a gone 0", "/p/b partial - not_opened"]);
    world.work("/p/b", 0, &[30, 20]);
    assert_eq!(brief(&world.sweep(&mut engine)), ["/p/b ok 30 cpi=1.5"]);
}

#[test]
fn on_hybrid_cores_a_group_is_summed_over_the_cpus_that_have_it() {
    let world = World::new("cycles,instructions,cpu_core/slots/");
    world.set_counters(|cpu, group| group == 0 || cpu == 0, 2);
    world.make("/a");
    let mut engine = world.start("/a");
    world.work("/a", 0, &[10, 20, 60]);
    world.work("/a", 1, &[50, 20, 60]);
    let rows = world.sweep(&mut engine);
    assert_eq!((rows[0].counts(), rows[0].cpi()), (&[Some(60), Some(40), Some(60)][..], Some(1.5)));
    assert_eq!((rows[0].complete(), rows[0].cpus()), (true, Some(0.002)));
}

#[test]
fn a_change_of_backend_loses_nothing_live_or_replayed() {
    for replay_whole in [false, true] {
        let world = world_with(&["/p/ends", "/p/stays"]);
        world.state().upgrades_at = Some(3);
        let mut engine = world.start("--under /p");
        world.work("/p/ends", 0, &[300, 200]);
        let mut live = vec![world.sweep(&mut engine)];
        world.work("/p/ends", 0, &[30, 20]);
        world.make("/p/more");
        world.pass(&mut engine, 100);
        world.work("/p/ends", 1, &[3, 2]);
        world.remove("/p/ends");
        world.pass(&mut engine, 100);
        live.push(world.sweep(&mut engine));
        assert_eq!((live[0][0].source(), live[1][0].source()), (Source::Perf, Source::Bpf));
        assert_eq!(brief(&live[1])[0], "/p/ends gone 33 cpi=1.5");

        let replayed = replay(&world, &mut engine, "--under /p", replay_whole);
        if replay_whole {
            assert_eq!(brief(&replayed[0]), ["/p/ends gone 333 cpi=1.5", "/p/more idle 0", "/p/stays idle 0"]);
        } else {
            let with_times = |rows: &Vec<Row>| (brief(rows), Vec::from_iter(rows.iter().map(Row::elapsed)));
            assert_eq!(Vec::from_iter(replayed.iter().map(with_times)), Vec::from_iter(live.iter().map(with_times)));
        }
    }
}

#[test]
fn a_pod_that_gets_its_container_during_a_change_of_backend_is_released() {
    let (container, other_pod) = (format!("{POD}/aaaaaaaaaaaa"), "/kubepods/pod00000002");
    let world = world_with(&[POD]);
    world.state().upgrades_at = Some(2);
    let mut engine = world.start("--all");
    let (meanwhile, path) = (world.clone(), container.clone());
    world.script.state().during_read = Some(Box::new(move || meanwhile.make(&path)));
    world.make(other_pod);
    world.pass(&mut engine, 100);
    assert_eq!(world.sweep(&mut engine)[0].source(), Source::Bpf);
    // The second round's cgroup takes the slot that the pod had.
    for newcomer in [None, Some("/kubepods/pod00000003")] {
        newcomer.inspect(|pod| world.make(pod));
        world.pass(&mut engine, 1);
        world.work(&container, 0, &[30, 20]);
        let rows = world.sweep(&mut engine);
        assert_eq!(rows.iter().filter_map(|row| row.counts()[0]).sum::<u64>(), 30, "{:?}", brief(&rows));
    }
}

#[test]
fn a_pod_that_is_born_with_its_container_while_the_counters_are_replaced_leaves_no_trace() {
    let world = world_with(&["/kubepods"]);
    let mut engine = world.start("--all");
    let meanwhile = world.clone();
    world.script.state().trouble = Some(Trouble::Hotplug);
    world.script.state().during_read = Some(Box::new(move || {
        meanwhile.make(POD);
        meanwhile.make(&format!("{POD}/aaaaaaaaaaaa"));
    }));
    world.sweep(&mut engine);
    world.work(&format!("{POD}/aaaaaaaaaaaa"), 0, &[30, 20]);
    assert_eq!(brief(&world.sweep(&mut engine)), ["container:aaaaaaaaaaaa ok 30 cpi=1.5"]);
}

#[test]
fn a_job_keeps_its_own_work_beside_a_container_inside_it_live_and_replayed() {
    let (job, container) = ("/slurm/job_7", "/slurm/job_7/docker/aaaaaaaaaaaa");
    let world = world_with(&[job]);
    let mut engine = world.start("--all");
    world.make(container);
    world.pass(&mut engine, 1);
    world.work(job, 0, &[30, 10]);
    world.work(container, 1, &[500, 500]);
    let rows = world.sweep(&mut engine);
    assert_eq!(brief(&rows), ["job:7 ok 30 cpi=3", "container:aaaaaaaaaaaa ok 500 cpi=1"]);
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.parent().map(ToString::to_string))), [None, Some(job.into())]);
    assert_eq!(brief(&replay(&world, &mut engine, "--all", true)[0]), brief(&rows));

    let mut named = world.start(&format!("{container} job:7"));
    world.work(container, 1, &[500, 500]);
    let rows = world.sweep(&mut named);
    assert_eq!(brief(&rows), ["container:aaaaaaaaaaaa ok 500 cpi=1", "job:7 ok 500 cpi=1"]);
    assert_eq!(rows[0].parent(), rows[1].cgroup());
}

#[test]
fn a_pod_has_a_row_only_while_it_has_no_container() {
    let container = &format!("{POD}/aaaaaaaaaaaa");
    let world = world_with(&[POD]);
    let mut engine = world.start("--all");
    assert_eq!(brief(&world.sweep(&mut engine)), ["pod:00000001 idle 0"]);
    world.make(container);
    world.pass(&mut engine, 1);
    world.work(container, 0, &[30, 20]);
    assert_eq!(brief(&world.sweep(&mut engine)), ["pod:00000001 gone 0", "container:aaaaaaaaaaaa ok 30 cpi=1.5"]);
    world.remove(container);
    assert_eq!(brief(&world.sweep(&mut engine)), ["container:aaaaaaaaaaaa gone 0"]);
    assert_eq!(brief(&world.sweep(&mut engine)), ["pod:00000001 idle 0"]);
}

#[test]
fn an_instance_is_counted_although_its_cgroup_was_empty_at_first_sight() {
    let world = world_with(&["/apptainer/10", "/apptainer/11"]);
    let mut engine = world.start("--all");
    world.make("/apptainer/12");
    world.pass(&mut engine, 1);
    world.work("/apptainer/11", 0, &[30, 20]);
    world.work("/apptainer/12", 0, &[30, 20]);
    assert_eq!(brief(&world.sweep(&mut engine)), ["/apptainer/11 ok 30 cpi=1.5", "/apptainer/12 ok 30 cpi=1.5"]);
}

#[test]
fn a_named_container_is_followed_through_a_restart_from_before_it_has_its_name() {
    let world = World::new(CPI);
    std::fs::create_dir_all(world.path("var/log/containers")).unwrap();
    let name =
        |name: &str, id: &str| std::fs::write(world.path(&format!("var/log/containers/web_shop_{name}-{id}.log")), "");
    let [first, second, other] = ["a", "b", "c"].map(|digit| digit.repeat(12));
    let cgroup = |id: &str| format!("{POD}/{id}");
    world.make(&cgroup(&first));
    name("app", &first).unwrap();
    let mut engine = world.start("pod:shop/web/app");
    world.remove(&cgroup(&first));
    assert_eq!(brief(&world.sweep(&mut engine)), ["pod:shop/web/app gone 0"]);
    assert!(!engine.is_finished() && warnings(&world) == ["awaiting_restart"]);

    [&second, &other].iter().for_each(|id| world.make(&cgroup(id)));
    world.pass(&mut engine, 800);
    [&second, &other].iter().for_each(|id| world.work(&cgroup(id), 0, &[30, 20]));
    assert!(world.sweep(&mut engine).is_empty());
    name("app", &second).and(name("sidecar", &other)).unwrap();
    let rows = world.sweep(&mut engine);
    assert_eq!((brief(&rows), rows[0].elapsed().as_millis()), (vec!["pod:shop/web/app ok 30 cpi=1.5".into()], 1200));

    world.remove(POD);
    assert_eq!(brief(&world.sweep(&mut engine)), ["pod:shop/web/app gone 0"]);
    assert!(engine.is_finished());
}

#[test]
fn a_target_is_followed_when_its_ancestors_are_removed_and_made_again() {
    for (targets, kept) in [("/x/y/p/a /z", &["/z idle 0"][..]), ("--under /x/y/p", &[])] {
        let world = world_with(&["/x/y/p/a", "/z"]);
        let mut engine = world.start(targets);
        world.remove("/x");
        assert_eq!(brief(&world.sweep(&mut engine)), [&["/x/y/p/a gone 0"], kept].concat());
        world.make("/x/y/p/a");
        world.pass(&mut engine, 1);
        world.work("/x/y/p/a", 0, &[30, 20]);
        let rows = world.sweep(&mut engine);
        assert_eq!(brief(&rows), [&["/x/y/p/a ok 30 cpi=1.5"], kept].concat());
        assert!(codes(&rows[0]).is_empty());
    }
}

/// Gives a job of ann its first task, in a new step.
fn start_task(world: &World, job: u32, variables: &str) -> String {
    let (cgroup, pid) = (format!("/slurm/job_{job}"), job * 10);
    world.make(&format!("{cgroup}/step_0"));
    for (file, text) in [
        (format!("cg{cgroup}/cgroup.events"), "populated 1".to_owned()),
        (format!("cg{cgroup}/step_0/cgroup.procs"), pid.to_string()),
        (format!("proc/{pid}/status"), "Uid:\t1001".to_owned()),
        (format!("proc/{pid}/environ"), format!("SLURM_JOB_ID={job} {variables}").replace(' ', "\0")),
    ] {
        std::fs::create_dir_all(world.path(&file).parent().unwrap()).unwrap();
        std::fs::write(world.path(&file), text).unwrap();
    }
    cgroup
}

#[test]
fn a_pods_container_is_named_when_its_log_is_linked_minutes_late() {
    let world = World::new(CPI);
    std::fs::create_dir_all(world.path("var/log/containers")).unwrap();
    let mut engine = world.start("--all");
    let id = "a".repeat(12);
    world.make(&format!("{POD}/{id}"));
    let mut after = |seconds| brief(&(0..seconds).map(|_| world.sweep(&mut engine)).last().unwrap());
    assert_eq!(after(200), [format!("container:{id} idle 0")]);
    std::fs::write(world.path(&format!("var/log/containers/web_shop_app-{id}.log")), "").unwrap();
    assert_eq!(after(120), ["pod:shop/web/app idle 0"]);
}

#[test]
fn a_job_is_named_when_its_first_step_starts_however_late() {
    let world = World::new(CPI);
    let mut engine = world.start("--all");
    world.make("/slurm/job_7");
    for _ in 0..1000 {
        assert!(world.sweep(&mut engine).iter().all(|row| row.subject.workload.as_ref().unwrap().name.is_none()));
    }
    start_task(&world, 7, "SLURM_JOB_NAME=late");
    let job = world.sweep(&mut engine)[0].subject.workload.clone().unwrap();
    assert_eq!((job.name.as_deref(), job.uid), (Some("late"), Some(1001)));
}

#[test]
fn a_whole_array_takes_its_later_tasks_and_no_other_job() {
    let world = World::new(CPI);
    start_task(&world, 7, "SLURM_ARRAY_JOB_ID=6 SLURM_ARRAY_TASK_ID=1");
    let mut engine = world.start("job:6_*");
    let later =
        [(8, "SLURM_ARRAY_JOB_ID=6 SLURM_ARRAY_TASK_ID=2"), (9, "")].map(|(job, it)| start_task(&world, job, it));
    world.pass(&mut engine, 1);
    later.iter().for_each(|job| world.work(job, 0, &[30, 20]));
    assert_eq!(brief(&world.sweep(&mut engine)), ["job:7 idle 0", "job:8 ok 30 cpi=1.5"]);
}

#[test]
fn a_job_that_leaves_its_cgroup_behind_ends_and_may_be_requeued() {
    let world = world_with(&["/slurm/job_5"]);
    let job = start_task(&world, 7, "");
    let mut engine = world.start("--all");
    world.work(&job, 0, &[30, 20]);
    std::fs::write(world.path("cg/slurm/job_7/cgroup.events"), "populated 0").unwrap();
    assert_eq!(brief(&world.sweep(&mut engine)), ["job:7 ok 30 cpi=1.5"]);
    assert_eq!(brief(&world.sweep(&mut engine)), ["job:7 gone 0"]);
    assert!(world.sweep(&mut engine).is_empty());
    start_task(&world, 7, "SLURM_RESTART_COUNT=1");
    world.work(&job, 0, &[60, 20]);
    assert_eq!(brief(&world.sweep(&mut engine)), ["job:7 ok 60 cpi=3"]);
    assert_eq!(world.sweep(&mut engine)[0].subject.workload.as_ref().unwrap().job.as_ref().unwrap().restarts, 1);
}
