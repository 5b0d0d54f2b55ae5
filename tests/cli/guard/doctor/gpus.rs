//! The driver, the table of GRES indices, and cgroups.

use super::*;

/// The processes that have the stand-in's control device open.
fn holders(node: &Node) -> usize {
    let entries = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let descriptors = entries("/proc".into()).flat_map(|process| entries(process.join("fd")));
    descriptors
        .filter(|link| fs::read_link(link).is_ok_and(|file| file == node.path("lib/nvidiactl")))
        .count()
}

#[test]
fn each_kind_of_gpu_says_what_it_gives() {
    let node = installed();
    node.gpu(1, "name NVIDIA H100\nenergy unset\ntemperature 40\ngpm 2 50");
    node.doctor("gpus")
        .passes()
        .has("ok", "driver 570.86.15 has 2 GPUs")
        .has(
            "ok",
            "GPU 0 (NVIDIA A100) gives utilisation, memory, an energy counter, power, XID errors, processes.",
        )
        .has("note", "profiling takes `gpu.dcgm = true`")
        .has("ok", "GPU 1 (NVIDIA H100) gives utilisation, memory, power, temperature,")
        .has("ok", "profiling metrics through NVML")
        .has("note", "GPU 1 (NVIDIA H100) lacks an energy counter,");
}

#[test]
fn a_driver_that_is_missing_or_broken_and_a_lost_gpu_are_faults() {
    let node = installed();
    node.gpu(0, "all error 15");
    node.doctor("gpus").faults("GPU 0: the GPU is lost").has("ok", "GRES 0 is GPU 1");
    node.script("system init error 18");
    node.doctor("gpus").faults("though slurm.conf gives this node 2 GPUs");
    fs::remove_file(node.path("lib/libnvidia-ml.so.1")).unwrap();
    node.doctor("gpus").faults("set `gpu.nvml_library`");
}

#[test]
fn a_hung_driver_is_a_fault_and_is_not_held() {
    let node = installed();
    node.gpu(1, "all hang");
    node.doctor_until_fault("gpus", "GPU 1: the driver does not answer")
        .has("ok", "GPU 0 (NVIDIA A100) gives");
    eventually("the driver closed", || (holders(&node) == 0).then_some(()));
    node.script("system init hang");
    node.doctor_until_fault("gpus", "gpus: the driver does not answer");
}

#[test]
fn a_driver_that_crashes_stops_no_other_check() {
    let node = installed();
    node.write(
        "crash.c",
        "#include <signal.h>\n__attribute__((constructor)) static void crash(void) { raise(SIGKILL); }",
    );
    std::process::Command::new("cc")
        .args(["-shared", "-fPIC", "-o", "lib/libnvidia-ml.so.1", "crash.c"])
        .current_dir(node.path(""))
        .out();
    node.doctor("gpus,cgroups").faults("(SIGKILL) while it asked the driver").has("ok", "cgroup v2");
}

#[test]
fn a_released_driver_or_one_that_holds_an_earlier_check_is_left_alone() {
    let node = installed();
    node.script("system calls 1");
    node.gpuacct(&["driver", "release"]).out();
    node.doctor("gpus").only_warns("gpuacct driver resume");
    node.gpuacct(&["driver", "resume"]).out();

    node.configure("host.proc_root = \"proc\"");
    node.write("proc/77/comm", "gpuacct-doctor\n");
    let status = |threads| {
        format!(
            "State:\tZ (zombie)\nUid:\t{}\t0\nThreads:\t{threads}\nShdPnd:\t0000000000000100\n",
            nix::unistd::getuid()
        )
    };
    node.write("proc/77/status", status(2));
    node.doctor_until_fault("gpus", "in which process 77 is still stuck");
    assert_eq!(node.read("lib/nvml.calls"), "");
    node.write("proc/77/status", status(1));
    node.doctor("gpus").passes();
    assert!(node.read("lib/nvml.calls").ends_with("nvmlShutdown\n"));
}

#[test]
fn dcgm_is_reached_and_nothing_is_watched() {
    let node = installed();
    standin::install("dcgm", None, &node.path("lib/libdcgm.so.4"));
    node.configure("gpu.dcgm = true\ngpu.dcgm_library = \"lib/libdcgm.so.4\"");
    node.doctor("gpus").passes().has("ok", "DCGM answers");
    assert_eq!(node.read("lib/dcgm.calls"), "connect 127.0.0.1:5555\ndisconnect\n");
    node.write("lib/dcgm.script", "system engine down\n");
    node.doctor("gpus").only_warns("Start nv-hostengine");
}

#[test]
fn every_gres_index_must_lead_to_a_gpu_of_its_own() {
    let node = installed();
    let table = "GRES 0 is GPU 1 (/dev/nvidia1, GPU-1)\nGRES 1 is GPU 0 (/dev/nvidia0, GPU-0)";
    node.doctor("gpus").passes().has("ok", table);
    for (gres_conf, fault) in [
        ("Name=gpu File=/dev/nvidia0", "GRES index 1 is beyond"),
        ("Name=gpu File=/dev/nvidia[0,7]", "no device for /dev/nvidia7"),
        ("Name=gpu File=/dev/nvidia[0,0]", "GRES indices 0 and 1 are both GPU 0"),
        ("Name=gpu Flie=/dev/nvidia[0-1]", "gres.conf: line 1: unknown key `flie`; the nearest is `File`"),
    ] {
        node.write("etc/gres.conf", gres_conf);
        node.doctor("gpus").faults(fault);
    }
    fs::remove_file(node.path("etc/gres.conf")).unwrap();
    node.doctor("gpus").only_warns("taken in the driver's order").has("ok", "GRES 1 is GPU 1");
    node.write("etc/slurm.conf", "NodeName=n1 CPUs=8");
    node.doctor("gpus").only_warns("gives this node no GPUs");
}

#[test]
fn cgroups_of_either_version_or_none() {
    let node = installed();
    node.mkdir("cgroup/system.slice/n1_slurmstepd.scope");
    node.doctor("cgroups").passes().has("ok", "cgroup v2").has("ok", "system.slice/n1_slurmstepd.scope");
    node.write("cgroup/cgroup.controllers", "cpu io\n");
    node.doctor("cgroups").only_warns("lacks the memory controller");
    fs::remove_dir_all(node.path("cgroup")).unwrap();
    node.doctor("cgroups").faults("holds no cgroups");
    ["freezer/slurm_n1", "memory"].iter().for_each(|dir| node.mkdir(&format!("cgroup/{dir}")));
    node.doctor("cgroups").only_warns("lacks the cpuacct controller");
    node.mkdir("cgroup/cpuacct");
    node.doctor("cgroups").passes().has("ok", "cgroup v1").has("ok", "freezer/slurm_n1");
    node.hook_lines("ProctrackType=proctrack/linuxproc");
    node.doctor("cgroups").only_warns("Set ProctrackType=proctrack/cgroup");
}

#[test]
fn a_slow_start_is_put_down_to_persistence_mode_and_not_to_a_fault_of_the_card() {
    let node = installed();
    node.script("gpu0 persistence_mode 1\ngpu1 persistence_mode 0");
    node.doctor("gpus")
        .only_warns("persistence mode is off for GPU 1.")
        .has("warning", "nvidia-persistenced");
    for slowness in
        ["gpu1 start_time 25000000", "gpu1 start_time 0\nsystem delay nvmlDeviceGetHandleByIndex_v2 25000000"]
    {
        node.script(slowness);
        let found = node.doctor_until_fault("gpus", "without persistence mode");
        assert!(found.at("fault").iter().all(|fault| !fault.contains("reboot")), "{:#}", found.0);
    }
}

#[test]
fn a_kernel_log_that_cannot_be_read_is_named_with_what_is_missed() {
    let node = installed();
    node.doctor("gpus").passes().has("ok", "XIDs are also read from");
    fs::remove_file(node.path("kmsg")).unwrap();
    node.doctor("gpus").passes().has("note", "XIDs 79, 119 and 120 go unseen, because `gpu.kernel_log`");
}
