//! Profiling metrics through DCGM, and dcgm-exporter's job map.

use super::*;
use crate::support::*;

fn engine(node: &Node, lines: &str) {
    node.write("lib/dcgm.script", format!("{}{lines}\n", node.read("lib/dcgm.script")));
}

/// DCGM numbers the two GPUs the other way round, and sees SM activity of 60% and 20%.
fn with_engine(is_enabled: bool) -> Node {
    let node = Node::with_gpus(2);
    standin::install("dcgm", None, &node.path("lib/libdcgm.so.4"));
    node.configure("gpu.dcgm_library = \"lib/libdcgm.so.4\"");
    if is_enabled {
        node.configure("gpu.dcgm = true");
    }
    engine(&node, "gpu1 uuid GPU-0\ngpu1 field 1002 0.6\ngpu0 uuid GPU-1\ngpu0 field 1002 0.2");
    node
}

#[track_caller]
fn wait_for_activity(node: &Node, job: u32, activity: Option<f64>) {
    eventually("the SM activity", || (current(node, job, SM_ACTIVE) == activity).then_some(()));
}

fn last_call(node: &Node) -> String {
    node.read("lib/dcgm.calls").lines().last().unwrap_or_default().to_owned()
}

#[test]
fn dcgm_is_left_alone_by_default_and_where_there_is_gpm() {
    for (is_enabled, activity) in [(false, None), (true, Some(0.9))] {
        let node = with_engine(is_enabled);
        if is_enabled {
            node.gpu(0, "gpm 2 90");
        }
        node.prolog(1, "0");
        node.run_for(1, 0.3);
        assert_eq!(node.epilog(1)["metrics"][SM_ACTIVE]["mean"].as_f64(), activity);
        assert_eq!(node.read("lib/dcgm.calls"), "");
    }
}

#[test]
fn all_twelve_come_from_the_gpu_with_the_same_uuid() {
    let node = with_engine(true);
    node.configure("gpu.dcgm_address = \"engine.sock\"");
    PROFILING.iter().for_each(|(_, id, field)| engine(&node, &format!("gpu1 field {field} 0.{:02}", 5 * id)));
    node.prolog(1, "0,1");
    node.run_for(1, 0.3);
    let job = node.epilog(1);
    for (metric, id, _) in PROFILING {
        assert_near(figure(&job["gpus"][0], metric, "mean"), 0.05 * f64::from(id), 1e-9);
    }
    assert_eq!(figure(&job["gpus"][1], SM_ACTIVE, "mean"), 0.2);
    assert_lacks(&job["gpus"][1], "gpu_tensor_active_ratio");
    assert!(node.read("lib/dcgm.calls").starts_with("connect engine.sock\n"));
    assert_eq!(last_call(&node), "disconnect");
}

#[test]
fn blank_frozen_and_lost_values_are_gaps_that_end() {
    let node = with_engine(true);
    node.prolog(1, "0");
    for (fault, cure) in [
        ("gpu1 field 1002 blank", "gpu1 field 1002 0.6"),
        ("system paused 1", "system paused 0"),
        ("gpu1 frozen 1", "gpu1 frozen 0"),
        ("system engine down", "system engine up"),
    ] {
        wait_for_activity(&node, 1, Some(0.6));
        engine(&node, fault);
        wait_for_activity(&node, 1, None);
        node.run_for(1, 0.1);
        engine(&node, cure);
    }
    wait_for_activity(&node, 1, Some(0.6));
    let job = node.epilog(1);
    assert_eq!(["min", "max"].map(|statistic| figure(&job, SM_ACTIVE, statistic)), [0.6; 2]);
    assert!(figure(&job, SM_ACTIVE, "coverage") < 1.0);
    assert_eq!((figure(&job, BUSY, "coverage"), &job["status"]), (1.0, &"complete".into()));
    let log = node.read("state/gpuacct.log");
    assert_eq!(
        log.matches("sampler: dcgmConnect_v2 failed: nv-hostengine cannot be reached").count(),
        1,
        "{log}"
    );
}

#[test]
fn a_hung_engine_or_a_missing_library_costs_only_the_profile() {
    for (is_hung, complaint) in [(true, "nv-hostengine does not answer"), (false, "cannot load")] {
        let node = with_engine(true);
        shorten_timeouts(&node);
        if is_hung {
            engine(&node, "system connect hang");
        } else {
            std::fs::remove_file(node.path("lib/libdcgm.so.4")).unwrap();
        }
        node.prolog(1, "0");
        node.spend(0, 80);
        let job = node.epilog(1);
        assert_eq!((total(&job, ENERGY), &job["status"]), (80.0, &"complete".into()));
        assert_lacks(&job, SM_ACTIVE);
        assert!(!node.holds_driver());
        assert_has(&node.read("state/gpuacct.log"), complaint);
    }
}

#[test]
fn a_job_s_comment_switches_dcgm_off_for_the_whole_node_until_it_ends() {
    let node = with_engine(true);
    node.prolog(1, "0");
    wait_for_activity(&node, 1, Some(0.6));
    node.hook("prolog", 2, "1").env("SLURM_JOB_COMMENT", "ncu gpuacct:no-dcgm").out();
    // Before the job's first instruction.
    assert_eq!(last_call(&node), "disconnect");
    assert_eq!(current(&node, 1, SM_ACTIVE), None);
    node.gpuacct(&["watch", "--count", "1"]).out();
    assert_eq!(node.read("lib/dcgm.calls").matches("connect 127").count(), 1);
    assert_lacks(&node.epilog(2), SM_ACTIVE);
    wait_for_activity(&node, 1, Some(0.6));
    assert_eq!(node.epilog(1)["nodes"][0]["notes"][0]["code"], "profiling-off");
}

#[test]
fn a_job_s_environment_switches_dcgm_off_too() {
    let node = with_engine(true);
    node.prolog(1, "0");
    wait_for_activity(&node, 1, Some(0.6));
    let cgroup = format!("{}/step_batch/user/task_0", job_cgroup(1));
    let _task = start_task(&node, &cgroup, &[("GPUACCT_DCGM", "off")]);
    wait_for_activity(&node, 1, None);
    assert_eq!(last_call(&node), "disconnect");
}

#[test]
fn slices_are_profiled_by_their_gpu_instance() {
    let node = with_engine(true);
    partition(&node);
    engine(&node, "gpu1.mig0 gi 1\ngpu1.mig0 field 1002 0.7\ngpu1.mig1 gi 5\ngpu1.mig1 field 1002 0.3");
    node.prolog(1, "MIG-a,MIG-b");
    node.run_for(1, 0.3);
    let job = node.epilog(1);
    assert_eq!([0, 1].map(|gpu| figure(&job["gpus"][gpu], SM_ACTIVE, "mean")), [0.3, 0.7]);
}

#[test]
fn watch_reads_dcgm_too() {
    let node = with_engine(true);
    let screen = node.gpuacct(&["watch", "--count", "1"]).out();
    assert_row(&screen, "0 - 60%");
    assert_row(&screen, "1 - 20%");
}

#[test]
fn the_exporter_s_map_follows_the_jobs() {
    let node = Node::with_gpus(3);
    partition(&node);
    node.configure("prometheus.dcgm_mapping_dir = \"map\"");
    node.write("map/2", "99\n");
    node.write("map/README", "not ours");
    let map =
        || ["0.5", "1", "2", "README"].map(|name| std::fs::read_to_string(node.path("map").join(name)).ok());
    let expect = |files: [Option<&str>; 3]| {
        assert_eq!(map().each_ref().map(Option::as_deref), [files[0], files[1], files[2], Some("not ours")]);
    };
    node.prolog(7, "MIG-a");
    node.prolog(8, "GPU-1");
    node.prolog(9, "GPU-1");
    expect([Some("7\n"), Some("8\n9\n"), None]);
    node.epilog(8);
    expect([Some("7\n"), Some("9\n"), None]);
    node.epilog(7);
    node.epilog(9);
    expect([None; 3]);
}
