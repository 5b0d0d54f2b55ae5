//! Jobs under Apptainer, with and without a PID namespace of their own.

use std::process::Command;

use super::machine::Vm;
use crate::package::workshop;
use crate::support::*;

/// An image that borrows the node's programs.
const IMAGE: &str = "
mkdir -p image/{usr,etc,proc,sys,dev,tmp,home,var/lib/gpu,var/tmp}
touch image/etc/{passwd,group}
ln -s usr/{bin,lib,lib64} image";

/// Each rank waits under the name `rank-N`, with 50 MiB.
const RANK: &str = r#"vec($held, (50 << 20) - 1, 8) = 1;
open my $name, ">", "/proc/self/comm"; print $name "rank-$ENV{SLURM_PROCID}"; close $name;
sleep 1 until -e "go-$ENV{SLURM_JOB_ID}""#;

/// Where gpuacct runs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Recorder {
    Hooks,
    RunOutside,
    RunInside,
}

#[test]
fn apptainers_ranks_are_found_by_hooks_and_by_run() {
    let apptainer = workshop("apptainer");
    if !apptainer.join("bin/apptainer").exists() {
        Command::new("micromamba")
            .args(["create", "-y", "-c", "conda-forge", "apptainer", "-p"])
            .arg(&apptainer)
            .out();
    }
    let vm = Vm::with_gpuacct("");
    Command::new("cp").arg("-a").arg(apptainer).arg(vm.shared("")).out();
    vm.alice(IMAGE);
    for recorder in [Recorder::Hooks, Recorder::RunOutside, Recorder::RunInside] {
        if recorder != Recorder::Hooks {
            vm.root("touch /etc/gpuacct.off");
        }
        for namespace in ["", "--pid"] {
            println!("{recorder:?} {namespace}");
            run_and_check(&vm, recorder, namespace);
        }
    }
}

fn run_and_check(vm: &Vm, recorder: Recorder, namespace: &str) {
    let container = format!(
        "/shared/apptainer/bin/apptainer exec {namespace} --bind /usr,/var/lib/gpu,/etc/ld.so.cache,/etc/gpuacct.toml image"
    );
    // Tasks in PID namespaces of their own cannot see each other's processes, so there is one.
    let (ranks, words) = match recorder {
        Recorder::Hooks => (2, container),
        Recorder::RunOutside => (2, format!("gpuacct run -- {container}")),
        Recorder::RunInside => (2, format!("{container} gpuacct run --")),
    };
    let job = vm.submit(
        &format!("--ntasks={ranks} --gres=gpu:{ranks} --mem=800"),
        &format!("srun {words} perl -e '{RANK}'"),
    );

    // The driver gives a process the pid that it has in the reader's namespace.
    let namespace_field = if recorder == Recorder::RunInside { "$NF" } else { "$2" };
    for rank in 0..ranks {
        vm.root(&format!(
            "await pgrep -x rank-{rank}
             pid=$(awk '/^NSpid/ {{ print {namespace_field} }}' /proc/$(pgrep -x rank-{rank})/status)
             echo gpu{} process $pid {} 90 >>/var/lib/gpu/nvml.d/jobs",
            2 + rank,
            (rank + 1) * GIB
        ));
    }
    vm.root("sleep 10");
    let report = vm.finish(job);
    vm.root(": >/var/lib/gpu/nvml.d/jobs");
    assert_eq!(report["status"], "complete", "{report:#}");
    assert_eq!(items(&report["ranks"]).len() as u64, ranks, "{report:#}");
    for (number, rank) in (0..).zip(items(&report["ranks"])) {
        assert_eq!(
            (&rank["rank"], &rank["gpus"][0]),
            (&number.into(), &format!("GPU-n1-{}", 2 + number).into()),
            "{report:#}"
        );
        assert_eq!(figure(rank, "gpu_memory_used_bytes", "max"), ((number + 1) * GIB) as f64);
        assert!(figure(rank, "memory_used_bytes", "max") >= f64::from(50 << 20));
    }
    assert!(!codes(&report).contains(&"foreign-process"), "{report:#}");
}
