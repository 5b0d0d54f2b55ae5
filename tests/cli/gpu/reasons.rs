//! The nine clock-event reasons, as seconds.

use super::*;
use crate::support::*;

/// In the order of their bits.
const REASONS: [&str; 9] = [
    "gpu_idle_seconds",
    "gpu_application_clocks_seconds",
    "gpu_power_cap_seconds",
    "gpu_hw_slowdown_seconds",
    "gpu_sync_boost_seconds",
    "gpu_sw_thermal_seconds",
    "gpu_hw_thermal_seconds",
    "gpu_power_brake_seconds",
    "gpu_display_clock_seconds",
];
const POWER_CAP: &str = REASONS[2];

fn set_counter(node: &Node, field: u32, milliseconds: u64) {
    node.gpu(0, &format!("field {field} {}", (7_000_000 + milliseconds) * 1_000_000));
}

#[test]
fn counters_are_used_under_both_numberings_of_their_fields() {
    for (driver, first, decoy) in [("570.86.15", 251, 269), ("580.65.06", 251, 269), ("580.82.07", 269, 251)]
    {
        let node = Node::with_gpus(1);
        node.script(&format!("system driver {driver}\ngpu0 reasons 0"));
        let counted = [(2, 74), (4, 76), (5, first), (6, first + 1), (7, first + 2)];
        let fields = || counted.iter().map(|(_, field)| *field).chain(decoy..decoy + 3);
        fields().for_each(|field| set_counter(&node, field, 0));
        node.prolog(1, "0");
        node.run_for(1, 0.1);
        (1..).zip(fields()).for_each(|(step, field)| set_counter(&node, field, 10 * step));
        let job = node.epilog(1);
        for (step, (bit, _)) in (1..).zip(counted) {
            assert_near(total(&job, REASONS[bit]), 0.01 * f64::from(step), 1e-9);
            assert_eq!(job["metrics"][REASONS[bit]]["source"], "counter", "{driver}");
        }
        for bit in [0, 1, 3, 8] {
            assert_eq!(total(&job, REASONS[bit]), 0.0);
            assert_eq!(job["metrics"][REASONS[bit]]["source"], "sampled");
        }
    }
}

#[test]
fn without_counters_each_bit_is_sampled_into_its_own_reason() {
    let node = Node::with_gpus(9);
    // With a bit that no driver has yet.
    (0..9).for_each(|bit| node.gpu(bit, &format!("reasons {}", 1 << bit | 1 << 12)));
    node.prolog(1, "0,1,2,3,4,5,6,7,8");
    node.run_for(1, 0.2);
    let job = node.epilog(1);
    let elapsed = job["elapsed_seconds"].as_f64().unwrap();
    for (active, gpu) in items(&job["gpus"]).iter().enumerate() {
        for (bit, reason) in REASONS.iter().enumerate() {
            assert_near(total(gpu, reason), if bit == active { elapsed } else { 0.0 }, 0.01);
            assert_eq!(gpu["metrics"][reason]["source"], "sampled");
        }
    }
    fitting(node.text_report(1));
}

#[test]
fn an_older_driver_s_violation_time_serves_as_the_counter() {
    let node = Node::with_gpus(1);
    node.gpu(0, "violation power 5000000000");
    node.prolog(1, "0");
    node.run_for(1, 0.1);
    node.gpu(0, "violation power 5080000000");
    let job = node.epilog(1);
    assert_eq!(total(&job, POWER_CAP), 0.08);
    assert_lacks(&job, "gpu_idle_seconds");
}

#[test]
fn a_jump_beyond_the_time_that_passed_is_rejected() {
    let node = Node::with_gpus(1);
    set_counter(&node, 74, 0);
    node.prolog(1, "0");
    node.run_for(1, 0.1);
    set_counter(&node, 74, 3_600_000);
    node.report(1);
    set_counter(&node, 74, 3_600_050);
    assert_eq!(total(&node.epilog(1), POWER_CAP), 0.05);
}

#[test]
fn a_counter_that_always_outruns_the_clock_gives_way_to_samples() {
    let node = Node::with_gpus(1);
    let now = jiff::Timestamp::now().as_second();
    // Ten seconds a second: no single step is large enough to stand out.
    node.gpu(0, &format!("reasons 0\nfield 74 0 10000000000 {now}"));
    node.prolog(1, "0");
    node.run_for(1, 1.5);
    let job = node.epilog(1);
    assert_eq!(job["metrics"][POWER_CAP]["source"], "sampled");
    assert_eq!(total(&job, POWER_CAP), 0.0);
}

#[test]
fn an_older_driver_s_thermal_time_comes_from_field_75() {
    let node = Node::with_gpus(1);
    node.script("system driver 535.104.05\ngpu0 reasons 0");
    set_counter(&node, 75, 0);
    node.prolog(1, "0");
    node.run_for(1, 0.1);
    set_counter(&node, 75, 80);
    let job = node.epilog(1);
    assert_eq!((total(&job, REASONS[5]), &job["metrics"][REASONS[5]]["source"]), (0.08, &"counter".into()));
}
