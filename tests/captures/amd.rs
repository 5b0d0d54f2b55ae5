//! The sysfs trees of real Radeons, the KFD topologies of real Instinct nodes, and a real amd-smi log.

use serde_json::{Value, json};

use crate::node::Node;
use crate::support::*;
use crate::{capture, mirror};

fn node_without_nvidia() -> Node {
    let node = Node::with_gpus(0);
    node.configure("gpu.nvml_library = \"lib/absent.so\"");
    node
}

fn devices(node: &Node) -> Vec<Value> {
    items(&node.gpuacct(&["devices", "--format", "json"]).json()["gpus"]).to_vec()
}

fn radeon(tree: &str) -> Node {
    let node = node_without_nvidia();
    mirror(&capture(tree), &node.path("sys/class/drm"));
    node
}

/// The expected figures are those of each tree's text files, which gpuacct does not read where there is
/// a table. The exception is the RX 7800 XT's utilisation, which is of another moment in its file.
#[test]
fn a_radeon_s_table_agrees_with_its_text_files() {
    let names = [
        "utilization_ratio",
        "power_watts",
        "power_limit_watts",
        "temperature_celsius",
        "memory_temperature_celsius",
        "memory_clock_hertz",
    ];
    for (tree, expected) in [
        ("amdgpu-radeon/rx7600s", [0.0, 1.0, 95.0, 54.0, 60.0, 96e6]),
        ("amdgpu-radeon/rx7800xt", [0.24, 32.0, 236.0, 31.0, 48.0, 456e6]),
        ("amdgpu-radeon/rx9070", [0.25, 49.0, 200.0, 52.0, 72.0, 1124e6]),
        ("amdgpu-sysfs/lact-rx6900xt", [0.03, 36.0, 289.0, 59.0, 54.0, 1000e6]),
    ] {
        let [card] = &devices(&radeon(tree))[..] else { panic!("{tree} has one card") };
        let values = &card["values"];
        assert_eq!(names.map(|name| values[format!("gpu_{name}")].as_f64()), expected.map(Some), "{tree}");
        // The cool RX 7600S has a throttle bit set. No Radeon's energy counter can be used.
        let others =
            ["gpu_metrics_revision", "gpu_clock_reasons", "gpu_energy_joules"].map(|name| &values[name]);
        assert_eq!(json!(others), json!(["1.3", "none", null]), "{tree}");
    }
}

#[test]
fn cards_without_a_known_table_are_read_from_their_text_files() {
    let vega = devices(&radeon("amdgpu-sysfs/procfs-vega")).remove(0);
    assert_eq!([&vega["uuid"], &vega["pci_address"]], ["GPU-0123456789abcdef", "0000:09:00.0"]);
    let names = ["utilization_ratio", "memory_used_bytes", "max_pcie_generation", "power_watts"];
    assert_eq!(
        json!(names.map(|name| &vega["values"][format!("gpu_{name}")])),
        json!([0.04, 1_490_378_752.0, 3.0, null])
    );

    let node = radeon("amdgpu-radeon/strixpoint");
    mirror(&capture("amdgpu-radeon/strixpoint/kfd"), &node.path("sys/class/kfd/kfd"));
    let ryzen = devices(&node).remove(0);
    assert_eq!(
        json!([ryzen["minor"], ryzen["compute_capability"], ryzen["includes_cpu"]]),
        json!([128, "gfx1150", true])
    );
    // Its memory is its own and what it has taken from the host.
    let used = 514_580_480.0 + 3_946_811_392.0;
    assert_eq!(
        json!(names.map(|name| &ryzen["values"][format!("gpu_{name}")])),
        json!([0.03, used, null, 9.087])
    );
    assert_has(ryzen["values"]["gpu_metrics_problem"].as_str().unwrap(), "gpu_metrics 3.0 of");
}

/// A captured topology has no cards, so each gets a directory that says only what and where it is.
fn instinct(topology: &str, device_id: &str, addresses: &str) -> Node {
    let node = node_without_nvidia();
    mirror(&capture(&format!("kfd-topology/{topology}")), &node.path("sys/class/kfd/kfd/topology"));
    for (number, address) in addresses.split(' ').enumerate() {
        let uevent = format!("DRIVER=amdgpu\nPCI_ID=1002:{device_id}\nPCI_SLOT_NAME=000{address}:00.0\n");
        node.write(&format!("sys/class/drm/card{number}/device/uevent"), uevent);
    }
    node
}

/// Each GPU's bus and render minor.
fn places(job: &Value) -> String {
    let place = |gpu: &Value| format!("{}/{}", &gpu["pci_address"].as_str().unwrap()[5..7], gpu["minor"]);
    Vec::from_iter(items(&job["gpus"]).iter().map(place)).join(" ")
}

fn held(node: &Node, job: u32, gres_conf: &str, indices: &str) -> Value {
    node.write("etc/gres.conf", gres_conf);
    node.prolog(job, indices);
    node.epilog(job)
}

#[test]
fn an_mi210_node_is_counted_by_bus_in_slurm_and_by_kfd_node_in_the_runtime() {
    let node = instinct("mi210", "740F", "0:63 0:43 0:03 0:26 0:e3 0:c3 0:83 0:a3");
    assert_eq!(places(&held(&node, 1, "AutoDetect=rsmi", "0,1,7")), "03/130 26/131 e3/132");
    assert_eq!(
        places(&held(&node, 2, "Name=gpu File=/dev/dri/renderD[128-135]", "0,1,7")),
        "63/128 43/129 a3/135"
    );
    let mut run = node.gpuacct(&["run", "--format", "json", "--output", "report", "--", "/bin/true"]);
    run.env("ROCR_VISIBLE_DEVICES", "1,4").out();
    let report: Value = serde_json::from_str(&node.read("report")).unwrap();
    assert_eq!(places(&report[0]), "43/129 e3/132");
    assert_eq!(report[0]["gpus"][0]["compute_capability"], "gfx90a");
}

#[test]
fn a_board_that_lacks_a_partition_still_has_eighths() {
    let node = instinct("mi300x-cpx", "74A1", "0:05 0:27 0:47 0:65 0:85 0:a7 0:c7 0:e5");
    let partitions = Vec::from_iter(devices(&node).into_iter().filter(|gpu| gpu["mig"].is_object()));
    assert_eq!(partitions.len(), 63);
    assert!(partitions.iter().all(|gpu| gpu["mig"]["fraction"] == 0.125));
    let job = held(&node, 1, "AutoDetect=rsmi", "7,8,62");
    assert_eq!(places(&job), "05/135 27/136 e5/190");
    assert_eq!(job["gpus"][2]["share"], 0.125);
}

#[test]
fn partitions_in_two_pci_domains_have_their_own_memory_and_processes() {
    let node = instinct("mi308x-cpx", "74A2", "0:0a 0:80 0:a4 0:c8 1:0b 1:81 1:a5 1:c9");
    node.write("sys/class/kfd/kfd/proc/4242/vram_24248", "1048576\n");
    let partitions = Vec::from_iter(devices(&node).into_iter().filter(|gpu| gpu["mig"].is_object()));
    assert_eq!(partitions.len(), 32);
    assert!(partitions.iter().all(|gpu| gpu["mig"]["fraction"] == 0.25));
    // The driver keeps 16 MiB of each board's last partition.
    assert_eq!([0, 3].map(|at| &partitions[at]["memory_total_bytes"]), [48 * GIB, 48 * GIB - (16 << 20)]);
    let used =
        Vec::from_iter(partitions.iter().map(|gpu| gpu["values"]["gpu_memory_used_bytes"].as_f64().unwrap()));
    assert_eq!((used[0], used.iter().sum()), (1048576.0, 1048576.0));
    assert_eq!(places(&held(&node, 1, "AutoDetect=rsmi", "4,16,21")), "80/136 0b/160 81/169");
}

/// Its second round ends after six of the eight GPUs.
#[test]
fn an_amd_smi_log_is_imported() {
    let node = Node::with_gpus(0);
    let log = capture("amd-smi-csv/metric-watch-excerpt.csv");
    let job = node.gpuacct(&["import", "--format", "json"]).arg(log).json()[0].take();
    assert_eq!((items(&job["gpus"]).len(), &job["elapsed_seconds"]), (8, &json!(1.0)));
    let gpu = &job["gpus"][0];
    let names = [
        "utilization_ratio",
        "temperature_celsius",
        "memory_temperature_celsius",
        "sm_clock_hertz",
        "memory_clock_hertz",
    ];
    assert_eq!(names.map(|name| figure(gpu, &format!("gpu_{name}"), "max")), [0.0, 37.0, 23.0, 95e6, 2000e6]);
    assert_eq!((figure(gpu, "gpu_energy_joules", "total"), &gpu["vendor"]), (238.5, &json!("amd")));
}
