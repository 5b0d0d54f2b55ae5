//! `devices`

use super::*;
use crate::support::*;

/// A partitioned GPU, a busy one, one that is out of bounds, and an S-class unit.
fn mixed_node() -> Node {
    let node = Node::with_gpus(3);
    partition(&node);
    node.script("system nvml 12.570.86.15\nsystem cuda 12080\ngpu2 all error 4");
    node.gpu(
        1,
        &format!(
            "minor 3\nserial 1650\nvbios 92.00.45\npci 00000000:3B:00.0\ncapability 8 0\nutil 93\nmemory_used {}
            power 312500\ntemperature 71\nsm_clock 1410\nreasons 0x24\nfield 74 2500000000\nfield 82 65\nfan 0 40
            field 193 -8\nfield_type 193 5\nfield 91 2\nfield 90 25000\nfield 138:0 1\nfield 138:1 2\nfield 140:1 5
            field 38 4\nfield 11 9\nfield 28 2\npstate_clocks sm 210 1410\nviolation thermal 1500000000
            encoder_stats 1 60 1500\nencoder_session 7 100 0 1920 1080 60 1500\necc_mode 1 0
            dram_uncorrected aggregate 3",
            30 * GIB
        ),
    );
    node.script(
        "unit0 name S2050\nunit0 id 7\nunit0 serial 0321\nunit0 firmware 6.2\nunit0 psu 10 12 120 Normal
        unit0 led 1 a fan has failed\nunit0 fan 0 3000\nunit0 fan 1 0 1\nunit0 temperature intake 21\nunit0 devices 1",
    );
    node
}

fn devices(node: &Node, options: &[&str]) -> String {
    node.gpuacct(&["devices"]).args(options).out()
}

#[test]
fn json_has_versions_inventory_and_values_in_base_units() {
    let all = mixed_node().gpuacct(&["devices", "--format", "json"]).json();
    assert_eq!((&all["driver_version"], &all["cuda_version"]), (&"570.86.15".into(), &"12.8".into()));
    let uuids: Vec<_> = items(&all["gpus"]).iter().map(|gpu| gpu["uuid"].as_str()).collect();
    assert_eq!(uuids, [Some("GPU-0"), Some("MIG-a"), Some("MIG-b"), Some("GPU-1"), None]);
    let [board, slice, _, busy, barred] = [0, 1, 2, 3, 4].map(|row| &all["gpus"][row]);
    assert!(board["values"].get(BUSY).is_none());
    assert_eq!(
        (&slice["mig"]["gpu_instance"], &slice["values"]["gpu_multiprocessors"]),
        (&5.into(), &28.0.into())
    );
    assert_eq!((&busy["index"], &busy["minor"]), (&1.into(), &3.into()));
    for (name, value) in [
        (BUSY, 0.93),
        (POWER, 312.5),
        (ENERGY, 1e6),
        ("gpu_sm_clock_hertz", 1.41e9),
        ("gpu_min_sm_clock_hertz", 2.1e8),
        ("gpu_memory_temperature_celsius", 65.0),
        ("gpu_shutdown_margin_celsius", -8.0),
        ("gpu_power_cap_seconds", 2.5),
        ("gpu_thermal_violation_seconds", 1.5),
        ("gpu_fan0_speed_ratio", 0.4),
        ("gpu_nvlinks", 2.0),
        ("gpu_nvlink_speed_bytes_per_second", 25e9),
        ("gpu_nvlink_transmit_bytes", 3072.0),
        ("gpu_nvlink_raw_transmit_bytes", 5120.0),
        ("gpu_nvlink_crc_flit_errors", 4.0),
        ("gpu_volatile_corrected_dram_errors", 9.0),
        ("gpu_aggregate_uncorrected_dram_errors", 3.0),
        ("gpu_aggregate_uncorrected_cbu_errors", 2.0),
        ("gpu_encoder_session7_latency_seconds", 0.0015),
    ] {
        assert_eq!(busy["values"][name], value, "{name}");
    }
    assert_eq!(busy["values"]["gpu_clock_reasons"], "power cap, software thermal");
    assert_eq!((&barred["index"], &barred["error"]), (&2.into(), &"no permission to use this GPU".into()));
    let unit = &all["units"][0];
    assert_eq!((&unit["unit_gpus"], &unit["unit_led"]), (&"GPU-1".into(), &"amber: a fan has failed".into()));
    assert_eq!((&unit["unit_power_watts"], &unit["unit_fan1_failed"]), (&120.0.into(), &true.into()));
}

#[test]
fn text_is_a_row_for_each_device_and_full_adds_every_value() {
    let node = mixed_node();
    let short = fitting(devices(&node, &[]));
    assert_row(&short, "n1: driver 570.86.15, NVML 12.570.86.15, CUDA 12.8");
    assert_row(&short, "1 NVIDIA A100 93%");
    assert_row(&short, "0.5 NVIDIA A100 MIG 2g.10gb - 3.00 GiB");
    assert_row(&short, "2 no permission to use this GPU");
    assert_row(&short, "intake 21 °C");
    assert!(!short.contains("Clock events"));
    let full = fitting(devices(&node, &["--full"]));
    assert_row(&full, "clock reasons power cap, software thermal");
    assert_row(&full, "retired pages -");
}

#[test]
fn csv_has_a_row_for_each_device_and_unit() {
    let rows = csv_rows(&devices(&mixed_node(), &["--format", "csv"]));
    let column = |name: &str| rows.iter().map(|row| row[name].as_str()).collect::<Vec<_>>();
    assert_eq!(column("gpu"), ["0", "0.5", "0.1", "1", "2", ""]);
    assert_eq!(column(BUSY), ["", "", "", "0.93", "", ""]);
    assert_eq!((column("error")[4], column("unit_name")[5]), ("no permission to use this GPU", "S2050"));
}

#[test]
fn prometheus_has_each_series_once_and_compact_drops_only_comments() {
    let node = mixed_node();
    let commented = devices(&node, &["--format", "prometheus"]);
    let (comments, samples): (Vec<_>, Vec<_>) = commented.lines().partition(|line| line.starts_with('#'));
    assert_eq!(devices(&node, &["--format", "prometheus", "--compact"]).lines().collect::<Vec<_>>(), samples);
    assert!(comments.contains(&"# TYPE gpuacct_device_power_watts gauge"));
    assert!(samples.contains(&r#"gpuacct_device_power_watts{node="n1",gpu="1",uuid="GPU-1"} 312.5"#));
    assert!(samples.contains(&r#"gpuacct_device_accessible{node="n1",gpu="2"} 0"#));
    let series: std::collections::HashSet<_> =
        samples.iter().map(|line| line.rsplit_once(' ').unwrap().0).collect();
    assert_eq!(series.len(), samples.len());
}

#[test]
fn lost_and_hung_gpus_are_rows_that_say_so() {
    let node = Node::with_gpus(3);
    node.configure("hook_deadline = \"2s\"");
    node.script("gpu0 all error 15\ngpu1 power hang");
    let text = fitting(devices(&node, &[]));
    assert_row(&text, "0 the GPU is lost:");
    assert_row(&text, "1 the driver does not answer");
    assert_row(&text, "2 NVIDIA A100 0%");
}

#[test]
fn no_gpus_no_driver_and_no_library_are_told_apart() {
    let node = Node::with_gpus(0);
    assert_has(&fitting(devices(&node, &[])), "The driver lists no GPUs.");
    node.script("system init error 9");
    for command in ["devices", "watch"] {
        assert_has(
            &node.gpuacct(&[command]).complaint(),
            "no NVIDIA driver: the kernel module is not loaded",
        );
    }
    node.configure("gpu.nvml_library = \"lib/absent.so\"");
    assert_has(&node.gpuacct(&["devices"]).complaint(), "lib/absent.so");
}
