//! The fabric's counters and RAPL energy, which count the whole node.

use serde_json::Value;

use super::processes::await_figure;
use crate::node::Node;
use crate::support::*;

fn port(node: &Node, number: u32, counter: &str, value: impl ToString) {
    node.write(
        &format!("sys/class/infiniband/mlx5_0/ports/{number}/counters/{counter}"),
        value.to_string() + "\n",
    );
}

fn zone(node: &Node, zone: &str, name: &str, joules: u64) {
    for (file, value) in
        [("name", name), ("max_energy_range_uj", "1000000000"), ("energy_uj", &format!("{joules}000000"))]
    {
        node.write(&format!("sys/class/powercap/{zone}/{file}"), format!("{value}\n"));
    }
}

/// Starts a job, and waits until the counters have been read.
fn start(node: &Node, metric: &str) {
    node.prolog(1, "");
    await_figure(node, 1, metric, "total", 0.0);
}

fn fabric(job: &Value) -> [Option<f64>; 3] {
    ["fabric_transmit_bytes", "fabric_receive_bytes", "fabric_errors"]
        .map(|name| job["metrics"][name]["total"].as_f64())
}

#[test]
fn infiniband_counts_words_of_four_bytes() {
    let node = Node::with_gpus(0);
    let set = |count: u64| {
        for number in [1, 2] {
            port(&node, number, "port_xmit_data", (1 << 40) + 100 * count);
            port(&node, number, "port_rcv_data", 10 * count);
            port(&node, number, "port_xmit_wait", 77 * count);
        }
        port(&node, 1, "symbol_error", 5 + count);
        port(&node, 2, "link_downed", 2 * count);
    };
    set(0);
    port(&node, 3, "port_xmit_data", "N/A (no PMA)");
    start(&node, "fabric_errors");
    set(1);
    assert_eq!(fabric(&node.epilog(1)), [Some(800.0), Some(80.0), Some(3.0)]);
}

#[test]
fn a_reset_loses_nothing_after_it_and_a_dead_counter_is_not_zero() {
    let node = Node::with_gpus(0);
    port(&node, 1, "port_xmit_data", 1000);
    port(&node, 1, "port_rcv_data", u32::MAX);
    port(&node, 1, "symbol_error", "N/A (no PMA)");
    start(&node, "fabric_transmit_bytes");
    port(&node, 1, "port_xmit_data", 1500);
    await_figure(&node, 1, "fabric_transmit_bytes", "total", 2000.0);
    port(&node, 1, "port_xmit_data", 25);
    assert_eq!(fabric(&node.epilog(1)), [Some(2100.0), None, None]);
}

#[test]
fn slingshot_counts_bytes() {
    let node = Node::with_gpus(0);
    let set = |name: &str, bytes: u64| {
        node.write(
            &format!("sys/class/cxi/cxi0/device/telemetry/{name}"),
            format!("{bytes}@1700000000.{bytes}\n"),
        );
    };
    let names = ["hni_sts_tx_ok_octets", "hni_sts_rx_ok_octets", "hni_pcs_uncorrected_cw"];
    names.iter().for_each(|name| set(name, 1000));
    start(&node, "fabric_errors");
    names.iter().zip([1700, 1030, 1001]).for_each(|(name, count)| set(name, count));
    assert_eq!(fabric(&node.epilog(1)), [Some(700.0), Some(30.0), Some(1.0)]);
}

#[test]
fn rapl_wraps_and_counts_no_zone_twice() {
    let node = Node::with_gpus(0);
    let zones = [
        ("intel-rapl:0", "package-0"),
        ("intel-rapl:0:0", "core"),
        ("intel-rapl:0:1", "dram"),
        ("intel-rapl:a", "package-10"),
        ("intel-rapl:b", "psys"),
        ("intel-rapl-mmio:0", "package-0"),
    ];
    let set = |joules| zones.iter().for_each(|(dir, name)| zone(&node, dir, name, joules));
    set(900);
    start(&node, "cpu_energy_joules");
    // Two wraps: the first and the last reading alone would show 100 J.
    for (joules, spent) in [(300, 400.0), (950, 1050.0), (0, 1100.0)] {
        set(joules);
        await_figure(&node, 1, "cpu_energy_joules", "total", 2.0 * spent);
    }
    let job = node.epilog(1);
    assert_eq!(
        ["cpu_energy_joules", "dram_energy_joules"].map(|name| figure(&job, name, "total")),
        [2200.0, 1100.0]
    );
}

#[test]
fn a_shared_node_is_labelled_and_its_cpu_energy_is_not_charged() {
    for is_shared in [false, true] {
        let node = Node::with_gpus(1);
        node.configure("energy.price_per_kwh = 0.5");
        zone(&node, "intel-rapl:0", "package-0", 1);
        node.prolog(1, "0");
        await_figure(&node, 1, "cpu_energy_joules", "total", 0.0);
        if is_shared {
            node.prolog(2, "");
            node.epilog(2);
        }
        zone(&node, "intel-rapl:0", "package-0", 301);
        node.spend(0, 1000);
        let job = node.epilog(1);
        assert_eq!(
            (figure(&job, "cpu_energy_joules", "total"), &job["nodes"][0]["shared"]),
            (300.0, &is_shared.into())
        );
        assert_eq!(job["cost"]["energy_joules"], if is_shared { 1000.0 } else { 1300.0 });
        assert_eq!(node.text_report(1).contains("node-wide"), is_shared);
    }
}
