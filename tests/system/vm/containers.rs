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

/// Slurm confines each task to its GPU, so each gets a stand-in that has only that one.
const DRIVERS: &str = r#"
for rank in 0 1; do
    cp -a /var/lib/gpu /var/lib/gpu-$rank
    sed -n "/^system/p; s/^gpu$((2 + rank)) /gpu0 /p" /var/lib/gpu/nvml.script >/var/lib/gpu-$rank/nvml.script
done"#;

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
    // The shared directory is too slow to run it from. This is all that an unpacked image needs.
    let pack = "tar -cf \"$0\" bin/apptainer {libexec,etc,var}/apptainer lib/libseccomp.so*";
    Command::new("bash").args(["-c", pack]).arg(vm.shared("apptainer.tar")).current_dir(apptainer).out();
    vm.root("tar -xf /shared/apptainer.tar -C /opt");
    vm.root(DRIVERS);
    vm.alice(&format!("{IMAGE}\necho '{RANK}' >rank.pl"));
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
    let binds = "/usr,/etc/ld.so.cache,/etc/gpuacct.toml,/var/lib/gpu-$SLURM_LOCALID:/var/lib/gpu";
    let container = format!("/opt/bin/apptainer exec {namespace} --bind {binds} image");
    let words = match recorder {
        Recorder::Hooks => container,
        Recorder::RunOutside => {
            format!("env LD_LIBRARY_PATH=/var/lib/gpu-$SLURM_LOCALID gpuacct run -- {container}")
        }
        Recorder::RunInside => format!("{container} gpuacct run --"),
    };
    let job = vm.submit(
        "--ntasks=2 --gpus-per-task=1 --mem=800 --time=30",
        &format!("srun sh -c 'exec {words} perl rank.pl'"),
    );

    // The driver gives a process the pid that it has in the reader's namespace.
    let pid_field = if recorder == Recorder::RunInside { "$NF" } else { "$2" };
    for rank in 0..2 {
        let (gpu, script) = match recorder {
            Recorder::Hooks => (2 + rank, "/var/lib/gpu/nvml.d/jobs".to_owned()),
            _ => (0, format!("/var/lib/gpu-{rank}/nvml.d/jobs")),
        };
        vm.root(&format!(
            "await pgrep -x rank-{rank}
             pid=$(awk '/^NSpid/ {{ print {pid_field} }}' /proc/$(pgrep -x rank-{rank})/status)
             echo gpu{gpu} process $pid {} 90 >>{script}",
            (rank + 1) * GIB
        ));
    }
    // Time for several readings. No report can ask `run` for one.
    vm.root("sleep 6");
    let report = vm.finish(job);
    vm.root("truncate --size=0 /var/lib/gpu*/nvml.d/jobs");

    assert_eq!(report["status"], "complete", "{report:#}");
    assert_eq!(figure(&report, "gpu_memory_used_bytes", "max"), (3 * GIB) as f64, "{report:#}");
    assert!(!codes(&report).contains(&"foreign-process"), "{report:#}");
    assert_eq!(report["time_limit_seconds"].as_u64(), (recorder != Recorder::Hooks).then_some(1800));
    // From inside its own PID namespace, the recorder sees only its own rank.
    let is_blind = recorder == Recorder::RunInside && !namespace.is_empty();
    assert_eq!(items(&report["ranks"]).len(), if is_blind { 1 } else { 2 }, "{report:#}");
    assert_eq!(report["nodes"][0]["notes"].to_string().contains("other PID namespaces"), is_blind);
    assert_eq!(report["metrics"].get("memory_used_bytes").is_none(), is_blind);
    for rank in items(&report["ranks"]) {
        let number = rank["rank"].as_u64().unwrap();
        assert_eq!(items(&rank["gpus"]), [format!("GPU-n1-{}", 2 + number)], "{report:#}");
        assert_eq!(figure(rank, "gpu_memory_used_bytes", "max"), ((number + 1) * GIB) as f64);
        assert!(figure(rank, "memory_used_bytes", "max") >= f64::from(50 << 20));
    }
}
