//! From the numbers and names in a hook's environment to the right GPUs.

use std::process::Command;

use serde_json::Value;

use super::processes::OWN_PROC;
use crate::node::Node;
use crate::support::*;

/// NVML's GPUs 0 to 3 are /dev/nvidia2, 3, 0 and 1.
fn shuffled_node() -> Node {
    let node = Node::with_gpus(4);
    (0..4).for_each(|index| node.gpu(index, &format!("minor {}", (index + 2) % 4)));
    node
}

fn finish(node: &Node, job: u32, prolog: &mut Command) -> Value {
    prolog.out();
    node.epilog(job)
}

fn uuids(job: &Value) -> Vec<&str> {
    items(&job["gpus"]).iter().map(|gpu| gpu["uuid"].as_str().unwrap_or("?")).collect()
}

fn mapping_complaint(job: &Value) -> &str {
    let finding = items(&job["findings"]).iter().find(|finding| finding["code"] == "gpu-mapping");
    finding.and_then(|finding| finding["message"].as_str()).unwrap_or_default()
}

#[test]
fn gres_indices_follow_gres_conf() {
    let node = shuffled_node();
    node.write("etc/lab/gpus.conf", "Name=gpu File=/dev/nvidia1\n");
    node.write("etc/slurm.conf", "NodeName=DEFAULT Gres=gpu:V100:2,gpu:a100:2\nNodeName=n[1-2] CPUs=8\n");
    let cases = [
        ("Name=gpu File=/dev/nvidia[0-3]", [2, 3]),
        ("Name=gpu File=/dev/nvidia[3,1,2]", [1, 3]),
        ("Name=gpu File=/dev/nvidia2,/dev/nvidia0", [0, 2]),
        (
            "Name=gpu File=/dev/nvidia3 Cores=0-3\nName=shard Count=8 File=/dev/nvidia3\nName=gpu File=/dev/nvidia0",
            [1, 2],
        ),
        (
            "NodeName=n[10-12],m1 Name=gpu File=/dev/nvidia[0-3]\nNodeName=m2,n[1-2] Name=gpu File=/dev/nvidia[2-3]",
            [0, 1],
        ),
        ("include lab/gpus.conf\nName=gpu File=/dev/nvidia0", [3, 2]),
        ("Name=gpu File=/dev/nvidia0\nInclude %c/gpus.conf", [2, 3]),
        ("# File=/dev/nvidia3\r\nNODENAME=n1 name=GPU \\\r\n  fIlE=/dev/nvidia[0-3] # all\r\n", [2, 3]),
        ("AutoDetect=nvml", [0, 1]),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-3]", [0, 1]),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0,1,3]", [1, 2]),
        ("AutoDetect=nvidia", [2, 3]),
        ("AutoDetect=nvidia\nName=gpu File=/dev/nvidia[3,1,2]", [3, 0]),
        ("AutoDetect=nvml\nNodeName=n1 AutoDetect=NVIDIA", [2, 3]),
        ("AutoDetect=nvml\nNodeName=n1 AutoDetect=off Name=gpu File=/dev/nvidia[0-3]", [2, 3]),
        ("NodeName=n2 AutoDetect=nvml\nName=gpu File=/dev/nvidia[0-3]", [2, 3]),
        ("Name=gpu Type=a100 File=/dev/nvidia[0-1]\nName=gpu Type=v100 File=/dev/nvidia[2-3]", [0, 1]),
    ];
    for (job, (gres_conf, indices)) in (1..).zip(cases) {
        node.write("etc/gres.conf", gres_conf);
        let report = finish(&node, job, &mut node.hook("prolog", job, "0,1"));
        assert_eq!(uuids(&report), indices.map(|index| format!("GPU-{index}")), "{gres_conf}");
        assert_eq!(mapping_complaint(&report), "", "{gres_conf}");
    }
}

#[test]
fn autodetect_nvidia_passes_over_missing_device_files_but_not_over_a_lost_gpu() {
    let node = Node::with_gpus(3);
    node.write("etc/gres.conf", "AutoDetect=nvidia\n");
    [10, 2, 0].into_iter().enumerate().for_each(|(index, minor)| node.gpu(index, &format!("minor {minor}")));
    assert_eq!(uuids(&finish(&node, 1, &mut node.hook("prolog", 1, "0,1,2"))), ["GPU-2", "GPU-1", "GPU-0"]);
    node.gpu(2, "all error 15");
    assert_eq!(uuids(&finish(&node, 2, &mut node.hook("prolog", 2, "1"))), ["GPU-1"]);
}

#[test]
fn a_link_in_gres_conf_means_the_device_behind_it() {
    let node = shuffled_node();
    (0..4).for_each(|minor| node.write(&format!("dev/nvidia{minor}"), ""));
    for (link, target) in
        [("gpu-b", "nvidia0"), ("gpu-a", "gpu-c"), ("gpu-c", "nvidia1"), ("nvidia9", "nvidia3")]
    {
        std::os::unix::fs::symlink(target, node.path("dev").join(link)).unwrap();
    }
    let cases = [
        ("Name=gpu File=@/dev/gpu-b,@/dev/gpu-a,@/dev/nvidia9", ["GPU-2", "GPU-3", "GPU-1"]),
        ("AutoDetect=nvml\nName=gpu File=@/dev/gpu-b,@/dev/gpu-a,@/dev/nvidia3", ["GPU-1", "GPU-3", "GPU-2"]),
    ];
    for (job, (gres_conf, expected)) in (1..).zip(cases) {
        node.write("etc/gres.conf", gres_conf.replace("@/dev", &node.path("dev").to_string_lossy()));
        let report = finish(&node, job, &mut node.hook("prolog", job, "0,1,2"));
        assert_eq!((uuids(&report), mapping_complaint(&report)), (expected.to_vec(), ""), "{gres_conf}");
    }
}

#[test]
fn a_configured_gres_conf_replaces_the_one_beside_slurm_conf() {
    let node = shuffled_node();
    assert_eq!(uuids(&finish(&node, 1, &mut node.hook("prolog", 1, "0"))), ["GPU-0"]);
    node.write("etc/gres.conf", "Name=gpu File=/dev/nvidia0\n");
    node.write("site.conf", "Name=gpu File=/dev/nvidia1\n");
    node.configure("gpu.gres_conf = \"site.conf\"");
    assert_eq!(uuids(&finish(&node, 2, &mut node.hook("prolog", 2, "0"))), ["GPU-3"]);
}

#[test]
fn a_broken_gres_conf_is_named_and_the_job_is_still_recorded() {
    let node = shuffled_node();
    let cases = [
        ("Name=gpu File=/dev/nvidia0\nName=gpu File=/dev/nvidia[1-", "gres.conf: line 2", "GPU-1"),
        ("Name=gpu /dev/nvidia0", "gres.conf: line 1", "GPU-1"),
        ("Include missing.conf", "missing.conf", "GPU-1"),
        ("NodeName=n2 Name=gpu File=/dev/nvidia[0-3]", "no AutoDetect for node n1", "GPU-1"),
        ("", "no AutoDetect for node n1", "GPU-1"),
        ("Include gres.conf", "circle", "GPU-1"),
        ("Name=gpu File=/dev/nvidia0", "GRES index 1 is beyond", "?"),
        ("Name=gpu File=/dev/nvidia[0,9]", "/dev/nvidia9", "?"),
        ("Name=gpu File=/dev/dri/renderD[128-129]", "no device for /dev/dri/renderD129", "?"),
        ("Name=gpu File=/dev/accel[0-1]", "/dev/accel1, which is neither", "?"),
    ];
    for (job, (gres_conf, cause, uuid)) in (1..).zip(cases) {
        node.write("etc/gres.conf", gres_conf);
        let report = finish(&node, job, &mut node.hook("prolog", job, "1"));
        assert_eq!(uuids(&report), [uuid], "{gres_conf}");
        assert_has(mapping_complaint(&report), cause);
        assert_has(&node.read("state/gpuacct.log"), cause);
    }
}

fn partition(node: &Node) {
    node.gpu(2, "mig_mode 1 1\nmig_max 7");
    for (slice, instance) in [(0, 1), (1, 2)] {
        node.gpu(format!("2.mig{slice}"), &format!("uuid MIG-{slice}\ngi {instance}\nci 0\nslices 3"));
    }
}

#[test]
fn mig_slices_are_found_through_their_capability_files() {
    let node = shuffled_node();
    partition(&node);
    node.configure(OWN_PROC);
    let table = "config 1\nmonitor 2\ngpu0/gi1/access 12\ngpu0/gi1/ci0/access 13\ngpu0/gi2/access 21\ngpu0/gi2/ci0/access 22\n";
    node.write("proc/driver/nvidia-caps/mig-minors", table);
    let slice = |first: u32| {
        format!("Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[{first}-{}]\n", first + 1)
    };
    node.write("etc/gres.conf", slice(21) + &slice(12) + "Name=gpu File=/dev/nvidia1\n");
    assert_eq!(uuids(&finish(&node, 1, &mut node.hook("prolog", 1, "0,1,2"))), ["MIG-1", "MIG-0", "GPU-3"]);
}

#[test]
fn uuids_in_the_environment_win_and_nothing_means_no_gpu() {
    let node = shuffled_node();
    partition(&node);
    node.write("etc/gres.conf", "Name=gpu File=/dev/nvidia[0-3]\n");
    let cases: [(Option<&str>, Option<&str>, &[&str]); 9] = [
        (Some("1"), None, &["GPU-3"]),
        (None, Some("1"), &["GPU-3"]),
        (Some("2,3"), Some("0,1"), &["GPU-0", "GPU-1"]),
        (Some("1"), Some("GPU-0"), &["GPU-0"]),
        (Some("GPU-1"), None, &["GPU-1"]),
        (Some("0"), Some("MIG-1"), &["MIG-1"]),
        (Some(""), Some(""), &[]),
        (None, Some("NoDevFiles"), &[]),
        (None, None, &[]),
    ];
    for (job, (numbered, visible, expected)) in (1..).zip(cases) {
        let mut prolog = node.hook("prolog", job, "");
        prolog.env_remove("SLURM_JOB_GPUS").envs(numbered.map(|list| ("SLURM_JOB_GPUS", list)));
        prolog.envs(visible.map(|list| ("CUDA_VISIBLE_DEVICES", list)));
        assert_eq!(uuids(&finish(&node, job, &mut prolog)), expected, "{numbered:?} {visible:?}");
    }
}

#[test]
fn processes_on_a_gpu_that_the_job_does_not_hold_are_pointed_out() {
    let node = shuffled_node();
    node.write("etc/gres.conf", "Name=gpu File=/dev/nvidia[0-3]\n");
    for (job, used, complaint) in [(1, 2, false), (2, 0, true)] {
        let rank = node.rank(job, 0);
        node.gpu(used, &format!("process {} {GIB}", rank.pid()));
        let report = finish(&node, job, &mut node.hook("prolog", job, "0"));
        assert_eq!(
            (uuids(&report), mapping_complaint(&report).contains("GPU-0")),
            (vec!["GPU-2"], complaint)
        );
        assert_eq!(codes(&report).contains(&"gpu-mapping"), complaint);
    }
}

#[test]
fn gpus_that_are_held_and_never_used_have_their_rows() {
    let node = Node::with_gpus(4);
    node.configure("advice.min_runtime = \"1s\"");
    node.gpu(0, "util 100");
    node.prolog(1, "0,1,2,3");
    node.run_for(1, 1.2);
    [900, 50, 50, 50].into_iter().zip(0..).for_each(|(joules, gpu)| node.spend(gpu, joules));
    let job = node.epilog(1);
    let energies: Vec<_> =
        items(&job["gpus"]).iter().map(|gpu| figure(gpu, "gpu_energy_joules", "total")).collect();
    assert_eq!(energies, [900.0, 50.0, 50.0, 50.0]);
    assert_near(figure(&job, "gpu_utilization_ratio", "mean"), 0.25, 0.01);
    let idle = items(&job["findings"]).iter().find(|finding| finding["code"] == "idle-gpu").unwrap();
    assert_eq!(items(&idle["gpus"]), [1, 2, 3]);
    let wasted = idle["evidence"]["wasted_gpu_seconds"].as_f64().unwrap();
    assert_near(wasted, 3.0 * job["elapsed_seconds"].as_f64().unwrap(), 0.01);
}
