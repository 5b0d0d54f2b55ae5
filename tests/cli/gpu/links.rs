//! Traffic and errors on PCIe and NVLink.

use serde_json::json;

use super::*;
use crate::support::*;

const RECEIVED: &str = "gpu_pcie_receive_bytes";

#[test]
fn nvlink_traffic_and_errors_cover_all_links() {
    let links = |fields: &[u32], base: u64, step: u64| {
        let line = |field, link: u64| format!("field {field}:{link} {}", base + step * (link + 1));
        let lines = fields.iter().flat_map(|field| (0..3).map(move |link| line(field, link)));
        lines.collect::<Vec<_>>().join("\n")
    };
    // KiB of payload up to NVLink 4, and bytes from NVLink 5 on.
    for (sent, received, unit) in [(138, 139, 1024.0), (202, 204, 1.0)] {
        let before = format!("field 91 3\n{}", links(&[sent, received, 161, 162, 163], 500, 0));
        let after = [links(&[sent], 500, 100), links(&[received], 500, 10), links(&[161, 163], 500, 1)];
        let (_node, job) = job_across(&before, &after.join("\n"));
        assert_eq!(total(&job, "gpu_nvlink_transmit_bytes"), 600.0 * unit);
        assert_eq!(total(&job, "gpu_nvlink_receive_bytes"), 60.0 * unit);
        assert_eq!(total(&job, "gpu_nvlink_errors"), 12.0);
    }
}

#[test]
fn pcie_traffic_comes_from_counters_that_have_passed_32_bits() {
    let (_node, job) = job_across(
        "pcie_counter_bits 64\nfield 197 5000\nfield 198 1000",
        "field 197 6000\nfield 198 6000001000",
    );
    assert_eq!(
        (total(&job, "gpu_pcie_transmit_bytes"), total(&job, "gpu_pcie_receive_bytes")),
        (1000.0, 6e9)
    );
}

#[test]
fn without_counters_traffic_is_estimated_from_rates() {
    let node = Node::with_gpus(2);
    node.gpu(0, "pcie_tx 1024\npcie_rx 2048");
    node.gpu(1, "gpm 20 1\ngpm 21 2\ngpm 60 4\ngpm 61 3");
    node.prolog(1, "0,1");
    node.run_for(1, 0.5);
    let job = node.epilog(1);
    for (gpu, link, mebibytes) in [
        (0, "pcie_transmit", 1.0),
        (0, "pcie_receive", 2.0),
        (1, "pcie_transmit", 1.0),
        (1, "pcie_receive", 2.0),
        (1, "nvlink_transmit", 3.0),
        (1, "nvlink_receive", 4.0),
    ] {
        let (gpu, metric) = (&job["gpus"][gpu], &format!("gpu_{link}_bytes"));
        let seconds = figure(gpu, metric, "coverage") * job["elapsed_seconds"].as_f64().unwrap();
        assert_near(total(gpu, metric) / total(gpu, "gpu_pcie_transmit_bytes"), mebibytes, 1e-6);
        // Coverage also counts what was read while the epilog was on its way.
        assert!((0.3..1.01).contains(&(total(gpu, metric) / seconds / 1_048_576.0 / mebibytes)));
        assert_eq!(gpu["metrics"][metric]["source"], "estimated");
    }
}

#[test]
fn pcie_counters_that_wrap_give_way_to_a_rate_or_to_unknown() {
    const RATE: u64 = 50 * GIB;
    let node = Node::with_gpus(4);
    let counters = format!("field 197 0\nfield 198 0 {RATE} {}", jiff::Timestamp::now().as_second());
    let (gpm, polled) =
        (format!("gpm 20 0\ngpm 21 {}", RATE >> 20), format!("pcie_tx 0\npcie_rx {}", RATE >> 10));
    // GPU 2 has GPM, but without its PCIe metrics.
    for (gpu, rates) in [&gpm, &polled, &format!("gpm 2 50\n{polled}"), "util 0"].into_iter().enumerate() {
        node.gpu(gpu, &format!("{counters}\n{rates}"));
    }
    node.prolog(1, "0,1,2,3");
    node.run_for(1, 2.0);
    let job = node.epilog(1);
    let moved = RATE as f64 * job["elapsed_seconds"].as_f64().unwrap();
    for gpu in &items(&job["gpus"])[..3] {
        // The first and last moments may lack a rate, and coverage says so.
        let coverage = figure(gpu, RECEIVED, "coverage");
        assert!(coverage > 0.5, "{gpu:#}");
        assert_near(total(gpu, RECEIVED) / moved, coverage, 0.15);
        assert_eq!(gpu["metrics"][RECEIVED]["source"], "estimated");
    }
    assert_lacks(&job["gpus"][3], RECEIVED);
    assert_has(&fitting(node.text_report(1)), "about ");
}

#[test]
fn a_burst_between_two_polls_is_at_least_what_the_counter_saw() {
    let node = Node::with_gpus(1);
    node.gpu(0, "field 197 0\nfield 198 1000\npcie_tx 0\npcie_rx 0");
    node.prolog(1, "0");
    node.gpu(0, "field 198 2000001000");
    node.run_for(1, 0.1);
    assert_eq!(total(&node.epilog(1), RECEIVED), 2e9);
}

/// All NVLink errors, and then those of CRC, replay and recovery.
fn nvlink_errors(job: &Value) -> Value {
    json!(
        ["", "crc_", "replay_", "recovery_"]
            .map(|kind| job["metrics"][format!("gpu_nvlink_{kind}errors")]["total"].as_f64())
    )
}

#[test]
fn each_generation_s_nvlink_errors_are_read_from_its_own_fields() {
    let fields = |keys: &[String], value: &dyn Fn(usize) -> usize| {
        let lines = keys.iter().enumerate().map(|(place, key)| format!("field {key} {}", 50 + value(place)));
        lines.collect::<Vec<_>>().join("\n")
    };
    let ampere = [38, 45, 52, 59].map(|field| field.to_string());
    let hopper = ["163:0", "163:1", "161:0", "161:1", "162:0", "162:1"].map(str::to_owned);
    let blackwell =
        [206, 207, 208, 209, 210, 211, 212, 219, 213, 214].map(|field| format!("{field}:4294967295"));
    // Each field rises by one more than the one before it.
    for (major, keys, expected) in [
        (8, &ampere[..], json!([10.0, 3.0, 3.0, 4.0])),
        (9, &hopper, json!([21.0, 3.0, 7.0, 11.0])),
        (10, &blackwell, json!([55.0, 36.0, null, 19.0])),
    ] {
        let (node, job) = job_across(
            &format!("capability {major} 0\nfield 91 2\nfield 215:4294967295 100\n{}", fields(keys, &|_| 0)),
            &format!("field 215:4294967295 119\n{}", fields(keys, &|place| place + 1)),
        );
        assert_eq!(nvlink_errors(&job), expected, "generation {major}");
        assert_eq!(codes(&job), ["hardware-errors"]);
        let values = &node.gpuacct(&["devices", "--format", "json"]).json()["gpus"][0]["values"];
        assert_eq!(values["gpu_nvlink_crc_flit_errors"].as_f64(), (major == 8).then_some(51.0));
    }
}

#[test]
fn hopper_s_old_totals_of_zero_are_not_taken_for_a_count() {
    assert_eq!(nvlink_errors(&job_across("capability 9 0", "util 0").1), json!([null, null, null, null]));
}

#[test]
fn a_link_is_blamed_for_its_rate_of_errors_or_for_one_grave_one() {
    let sound = "capability 9 0\nfield 91 1\nfield 161 7\nfield 162 7\nfield 163 0\nfield 94 174";
    for (after, sign) in [
        ("field 163 5999\nfield 94 273", None),
        ("field 163 900000", Some("900000 NVLink errors (up to")),
        ("field 161 8", Some("1 NVLink replay error")),
        ("field 162 8", Some("1 NVLink recovery error")),
        ("field 94 1174", Some("where a sound link has 8 at most")),
    ] {
        let (_node, job) = job_across(&format!("{sound}\npcie_gen_max 4\npcie_width_max 8"), after);
        assert_eq!(codes(&job), Vec::from_iter(sign.map(|_| "hardware-errors")), "{after}");
        sign.inspect(|sign| assert_has(job["findings"][0]["message"].as_str().unwrap(), sign));
    }
}
