//! Wherever Slurm runs the hooks, they leave nothing in its cgroups.

use super::machine::Vm;
use super::*;
use crate::support::*;

/// Every flag. The first four decide when and where the hooks run.
const PROLOG_FLAGS: [&str; 6] =
    ["", "Alloc", "Contain", "RunInJob", "X11", "NoHold,Serial,DeferBatch,ForceRequeueOnFail"];

/// Runs a job under each of the flags, and restarts slurmd under it.
fn each_flag_records_a_job(vm: &Vm, sampler_unit: &str) {
    for flags in PROLOG_FLAGS {
        println!("PrologFlags={flags}");
        vm.configure_slurm(&format!("PrologFlags={flags}"));
        let job = vm.start_gpu_job();
        assert_eq!(vm.cgroups_of_gpuacct(), [sampler_unit]);
        vm.root("systemctl restart slurmd; gpuacct doctor --only sampler,hooks");
        let report = vm.finish(job);
        assert_gpu_job_is_whole(&report);
        assert_eq!(report["exit_code"].as_str(), (flags != "RunInJob").then_some("0:0"));
    }
}

#[test]
fn with_the_unit_every_prolog_flag_records_a_job() {
    let vm = Vm::with_gpuacct("");
    vm.root("systemctl enable --now gpuacct-sampler");
    each_flag_records_a_job(&vm, UNIT);
}

#[test]
fn without_the_unit_systemd_starts_a_sampler_under_every_prolog_flag() {
    let vm = Vm::with_gpuacct("");
    each_flag_records_a_job(&vm, TRANSIENT_UNIT);

    vm.configure_slurm("PrologFlags=RunInJob");
    let report = vm.report_at_end(vm.submit("--gres=gpu:1", "sleep 3; exit 3"));
    assert_eq!((&report["status"], report.get("exit_code")), (&"complete".into(), None));

    // systemd replaces a sampler that is killed, and the permanent unit takes over from that one.
    let job = vm.start_gpu_job();
    vm.root(
        "first=$(cat /run/gpuacct/sampler.pid); kill -KILL $first
         is_replaced() { [[ $(cat /run/gpuacct/sampler.pid) != $first ]]; }; await is_replaced",
    );
    assert_eq!(vm.cgroups_of_gpuacct(), [TRANSIENT_UNIT]);
    vm.root(&format!("systemctl start {UNIT}; await sh -c '! systemctl is-active {TRANSIENT_UNIT}'"));
    assert_eq!(vm.cgroups_of_gpuacct(), [UNIT]);
    assert_eq!(figure(&vm.finish(job), "gpu_energy_joules", "total"), 1000.0);

    // A configuration that never opens holds each hook's worker past the deadline.
    vm.root(&format!("systemctl stop {UNIT}; rm /etc/gpuacct.toml; mkfifo /etc/gpuacct.toml"));
    let job = vm.submit("", "touch started; until [ -e stop ]; do sleep 1; done");
    vm.alice("await test -e started");
    assert_eq!(vm.cgroups_of_gpuacct(), [""; 0]);
    vm.alice(&format!("touch stop; await has_left_queue {job}; is_idle"));
    assert_eq!(vm.cgroups_of_gpuacct(), [""; 0]);
    assert_has(&vm.root("journalctl -t gpuacct"), "epilog: gave up waiting at the deadline");
}
