//! Counters that an older run reads less often than its gauges.

use super::*;
use crate::support::*;

#[test]
fn deferred_counters_stay_exact_and_a_new_gpu_process_does_not_wait_for_them() {
    let node = Node::with_gpus(1);
    let rapl =
        |name: &str, contents: &str| node.write(&format!("sys/class/powercap/intel-rapl:0/{name}"), contents);
    rapl("name", "package-0\n");
    rapl("energy_uj", "1000000\n");
    node.script("system calls 1\ngpu0 field 3 100\ngpu0 field 82 60");
    node.prolog(1, "0");
    let _first = start_rank(&node, 1, 0);
    let calls = |symbol: &str| calls(&node, symbol);
    let deferred_rounds = || calls("GetPowerUsage").saturating_sub(calls("GetTotalEnergyConsumption"));
    eventually("rounds without the energy counter", || (deferred_rounds() > 20).then_some(()));

    let late = start_rank(&node, 1, 1);
    node.gpu(0, &format!("process {} {GIB} 40\nfield 3 107", late.pid()));
    node.spend(0, 1234);
    rapl("energy_uj", "78000000\n");
    let before = calls("GetProcessUtilization");
    eventually("readings of the process", || (calls("GetProcessUtilization") > before + 5).then_some(()));
    let job = node.epilog(1);
    for (metric, expected) in
        [(ENERGY, 1234.0), ("gpu_ecc_corrected_errors", 7.0), ("cpu_energy_joules", 77.0)]
    {
        assert_eq!((total(&job, metric), figure(&job, metric, "coverage")), (expected, 1.0), "{metric}");
    }
    let gpu = &job["gpus"][0];
    assert!(figure(gpu, ENERGY, "samples") + 20.0 <= figure(gpu, POWER, "samples"));
    assert_eq!(figure(gpu, "gpu_memory_temperature_celsius", "samples"), figure(gpu, POWER, "samples"));
    assert!(figure(&job["ranks"][1], MEMORY, "samples") >= 5.0);
}
