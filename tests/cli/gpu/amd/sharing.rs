//! Sensors that cover more than one job's GPU are charged once.

use super::*;

#[test]
fn the_two_gpus_of_an_mi250x_divide_its_energy_by_their_load() {
    // The second die reports zeroes. In the second package, it comes first on the bus.
    let [first, second] =
        ["revision=3 watts=480 ticks_per_ms=0", "revision=3 watts=0 joules=0 ticks_per_ms=0"];
    let (node, sys) = node_with(&[
        ("c1", "7408", first),
        ("c6", "7408", second),
        ("c9", "7408", second),
        ("ce", "7408", first),
    ]);
    sys.set("c6", "busy=100");
    node.prolog(1, "0");
    node.prolog(2, "1");
    node.prolog(3, "2,3");
    sys.set("c1", "joules=1001200");
    sys.set("ce", "joules=1000500");
    let devices = node.gpuacct(&["devices", "--format", "json"]).json();
    let watts = items(&devices["gpus"]).iter().map(|gpu| gpu["values"][POWER].as_f64().unwrap().round());
    assert_eq!(Vec::from_iter(watts), [40.0, 440.0, 240.0, 240.0]);
    let [idle, busy, whole] = [1, 2, 3].map(|job| node.epilog(job));
    assert_near(total(&idle, ENERGY), 100.0, 0.01);
    assert_near(total(&busy, ENERGY), 1100.0, 0.01);
    assert_eq!((total(&whole, ENERGY), figure(&whole, POWER, "max")), (500.0, 480.0));
    assert_eq!(busy["metrics"][ENERGY]["apportioned"], true);
    // Each is a whole GPU all the same.
    assert_eq!(busy["gpu_seconds"], busy["elapsed_seconds"]);
}

#[test]
fn partitions_have_their_own_activity_and_processes_and_a_share_of_the_energy() {
    crate::support::concurrently([5, 6, 7, 8, 9], |revision| {
        let (node, mut sys) = node_with(&[]);
        sys.add(
            "03",
            MI300X,
            4,
            &format!("revision={revision} busy=25 die_busy2=100 die_busy3=80 die_busy7=20"),
        );
        sys.start_firmware();
        node.write("etc/gres.conf", "Name=gpu File=/dev/dri/renderD[128-131]");
        node.prolog(1, "1");
        node.prolog(2, "0,3");
        let task = start_rank(&node, 1, 0);
        sys.process(task.pid(), 2, 5 * GIB);
        sys.set("03", "joules=1001000");
        sys.write("03", "ras/umc_err_count", "ue: 0\nce: 3\n");
        node.run_for(1, 0.6);
        let [one, two] = [1, 2].map(|job| node.epilog(job));
        assert_eq!(uuids(&one), [uuid("03").replace("GPU", "XCP") + "-1"]);
        assert_eq!([total(&one, ENERGY), total(&two, ENERGY)], [250.0, 500.0]);
        assert_eq!((figure(&one, MEMORY, "max"), figure(&two, MEMORY, "max")), ((5 * GIB) as f64, 0.0));
        assert_eq!(
            (&one["gpus"][0]["memory_total_bytes"], &one["gpus"][0]["share"]),
            (&(48 * GIB).into(), &0.25.into())
        );
        assert_eq!(total(&two, "gpu_ecc_corrected_errors"), 3.0);
        if revision == 5 {
            // The board's activity says nothing of one partition.
            assert_lacks(&one, BUSY);
        } else {
            let busy =
                [&one["gpus"][0], &two["gpus"][0], &two["gpus"][1]].map(|gpu| figure(gpu, BUSY, "p50"));
            busy.into_iter().zip([0.9, 0.0, 0.1]).for_each(|(ours, right)| assert_near(ours, right, 0.011));
        }
        in_amd_s_words(&full_report(&node, 1));
    });
}

#[test]
fn an_mi300a_s_cpus_are_not_charged_again() {
    for (device_id, joules) in [("74a0", 1000.0), (MI300X, 1300.0)] {
        let (node, sys) = node_with(&[("03", device_id, "")]);
        node.configure("energy.price_per_kwh = 0.5");
        node.write("sys/class/powercap/intel-rapl:0/name", "package-0\n");
        node.write("sys/class/powercap/intel-rapl:0/energy_uj", "0\n");
        node.prolog(1, "0");
        eventually("a first difference", || node.report(1)["metrics"]["cpu_energy_joules"]["total"].as_f64());
        node.write("sys/class/powercap/intel-rapl:0/energy_uj", "300000000\n");
        sys.set("03", "joules=1001000");
        let job = node.epilog(1);
        assert_eq!((&job["cost"]["energy_joules"], &job["gpus"][0]["share"]), (&joules.into(), &1.0.into()));
        assert_eq!(node.text_report(1).contains("for CPUs"), device_id == MI300X);
    }
}

const WITH_SENSOR: &str = "revision=3 watts=480 ticks_per_ms=0 busy=100";
const WITHOUT_SENSOR: &str = "revision=3 watts=0 joules=0 ticks_per_ms=0";

#[test]
fn a_sleeping_gpu_of_an_mi250x_has_the_share_of_an_idle_one() {
    let (node, sys) = node_with(&[("c1", "7408", WITH_SENSOR), ("c6", "7408", WITHOUT_SENSOR)]);
    sys.write("c6", "power/runtime_status", "suspended\n");
    node.prolog(1, "0,1");
    sys.set("c1", "joules=1001200");
    let job = node.epilog(1);
    assert_near(total(&job["gpus"][0], ENERGY), 1100.0, 0.01);
    assert_near(total(&job["gpus"][1], ENERGY), 100.0, 0.01);
}

#[test]
fn no_gpu_of_an_mi250x_takes_another_package_s_sensor_when_one_is_missing() {
    let (node, _sys) = node_with(&[
        ("c6", "7408", WITHOUT_SENSOR),
        ("c9", "7408", WITH_SENSOR),
        ("ce", "7408", WITHOUT_SENSOR),
    ]);
    let devices = node.gpuacct(&["devices", "--format", "json"]).json();
    let watts = items(&devices["gpus"]).iter().map(|gpu| gpu["values"][POWER].as_f64());
    assert_eq!(Vec::from_iter(watts), [None, Some(480.0), None]);
}
