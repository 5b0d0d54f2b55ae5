//! The sysfs trees of a node with InfiniBand, Omni-Path and RAPL, and of an HPE Cray's meters.

use crate::node::Node;
use crate::support::*;
use crate::{capture, mirror};

#[test]
fn fabric_and_rapl_counters_are_found_and_scaled() {
    let node = Node::with_gpus(0);
    mirror(&capture("sysfs"), &node.path("sys"));
    node.prolog(1, "");
    eventually("a first difference", || node.report(1)["metrics"]["fabric_errors"]["total"].as_f64());

    let number = |file: &str| node.read(&format!("sys/class/{file}")).trim().parse::<u64>().unwrap();
    let set = |file: &str, value: u64| node.write(&format!("sys/class/{file}"), format!("{value}\n"));
    let add = |file: &str, amount: u64| set(file, number(file) + amount);
    for port in ["hfi1_0/ports/1", "mlx4_0/ports/1", "mlx4_0/ports/2", "mlx5_0/ports/1"] {
        let amounts =
            [("port_xmit_data", 1000), ("port_rcv_data", 10), ("symbol_error", 1), ("port_xmit_wait", 9)];
        for (counter, amount) in amounts {
            add(&format!("infiniband/{port}/counters/{counter}"), amount);
        }
    }
    add("infiniband/mlx5_0/ports/1/hw_counters/lifespan", 5);
    add("powercap/intel-rapl:a/energy_uj", 200_000_000);
    add("powercap/intel-rapl:0:0/energy_uj", 70_000_000);
    // This package stands at 240 kJ of 262 kJ, so 30 kJ more make it wrap.
    let wrapping = "powercap/intel-rapl:0/energy_uj";
    set(wrapping, number(wrapping) + 30_000_000_000 - number("powercap/intel-rapl:0/max_energy_range_uj"));

    let job = node.epilog(1);
    let names = ["fabric_transmit_bytes", "fabric_receive_bytes", "fabric_errors", "cpu_energy_joules"];
    assert_eq!(names.map(|name| figure(&job, name, "total")), [16_000.0, 160.0, 4.0, 30_200.0]);
    assert!(job["metrics"]["dram_energy_joules"].is_null());
}

#[test]
fn of_cray_s_counters_the_node_s_own_is_taken() {
    let node = Node::with_gpus(0);
    mirror(&capture("cray-pm-counters"), &node.path("sys/cray"));
    node.prolog(1, "");
    eventually("a first difference", || node.report(1)["metrics"]["node_energy_joules"]["total"].as_f64());
    for (counter, joules) in
        [("energy", 4_709_340_000u64), ("cpu_energy", 376_666_000), ("accel0_energy", 921_659_000)]
    {
        node.write(&format!("sys/cray/pm_counters/{counter}"), format!("{joules} J 1784929205000000 us\n"));
    }
    let job = node.epilog(1);
    assert_eq!(figure(&job, "node_energy_joules", "total"), 2341.0);
    assert_eq!(job["metrics"]["node_energy_joules"]["source"], "counter");
}
