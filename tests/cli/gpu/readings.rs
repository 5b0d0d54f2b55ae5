//! Gauges: sentinels, unified memory and the utilisation buffer.

use super::*;
use crate::support::*;

#[test]
fn a_sentinel_is_a_missing_sample_of_that_metric_alone() {
    let node = Node::with_gpus(1);
    let sound = "util 50\ntemperature 60\nsm_clock 1400";
    node.gpu(0, sound);
    node.prolog(1, "0");
    node.gpu(0, "util 0xffffffff\ntemperature 0x7ffffff0\nsm_clock 0xffffffff");
    node.run_for(1, 0.05);
    node.gpu(0, sound);
    let gpu = &node.epilog(1)["gpus"][0];
    for (metric, value) in [(BUSY, 0.5), ("gpu_temperature_celsius", 60.0), ("gpu_sm_clock_hertz", 1.4e9)] {
        assert_eq!(["min", "mean", "max"].map(|statistic| figure(gpu, metric, statistic)), [value; 3]);
        assert!(figure(gpu, metric, "samples") + 2.0 <= figure(gpu, POWER, "samples"));
        assert!(figure(gpu, metric, "coverage") < 1.0);
    }
    assert_eq!((figure(gpu, POWER, "mean"), figure(gpu, POWER, "coverage")), (50.0, 1.0));
}

#[test]
fn unified_memory_is_that_of_the_processes_and_has_no_total() {
    let node = Node::with_gpus(1);
    node.gpu(0, "memory_total unset");
    node.prolog(1, "0");
    let rank = start_rank(&node, 1, 0);
    node.gpu(0, &format!("process {} {}", rank.pid(), 8 * GIB));
    node.run_for(1, 0.1);
    let gpu = &node.epilog(1)["gpus"][0];
    assert_eq!(figure(gpu, MEMORY, "max"), (8 * GIB) as f64);
    assert!(gpu.get("memory_total_bytes").is_none());
    assert_has(&fitting(node.text_report(1)), "8.00 GiB");
}

#[test]
fn the_driver_s_reserve_is_not_the_job_s_memory() {
    let node = Node::with_gpus(1);
    node.gpu(0, &format!("memory_used {}\nmemory_reserved {GIB}", 2 * GIB));
    node.prolog(1, "0");
    assert_eq!(figure(&node.epilog(1), MEMORY, "max"), (2 * GIB) as f64);
}

#[test]
fn the_buffer_shows_bursts_that_every_reading_misses() {
    let node = Node::with_gpus(1);
    node.configure("interval = \"10s\"");
    node.gpu(0, "util 0\nutil_buffer 100 0");
    node.script("system calls 1");
    node.prolog(1, "0");
    eventually("four readings", || (calls(&node, "GetSamples") >= 4).then_some(()));
    let job = node.epilog(1);
    assert_eq!(figure(&job["gpus"][0], BUSY, "max"), 1.0);
    assert_near(figure(&job, BUSY, "mean"), 0.5, 0.3);
}

#[test]
fn what_the_buffer_holds_from_before_the_job_is_left_out() {
    let node = Node::with_gpus(1);
    node.gpu(0, "util 0\nutil_buffer 100");
    node.script("system calls 1");
    node.configure("interval = \"10s\"");
    node.prolog(1, "0");
    let first = &csv_rows(&node.gpuacct(&["samples", "1"]).out());
    let first = first.iter().find(|row| row.get(BUSY).is_some_and(|busy| !busy.is_empty())).unwrap();
    assert_eq!(first[BUSY].parse(), Ok(0.0));
    assert_has(&node.read("lib/nvml.calls"), "nvmlDeviceGetSamples");
}
