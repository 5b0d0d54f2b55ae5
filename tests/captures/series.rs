//! `import` of real nvidia-smi logs, against the trapezoid rule worked out independently.

use serde_json::Value;

use crate::capture;
use crate::node::Node;
use crate::support::{Run, assert_near, codes, figure};

const HEADLESS: &str =
    "timestamp,utilization.gpu,utilization.memory,memory.used,memory.free,temperature.gpu,power.draw";

fn import(name: &str, options: &[&str]) -> Value {
    let node = Node::with_gpus(0);
    let log = capture(&format!("series/{name}.csv"));
    node.gpuacct(&["import", "--format", "json"]).arg(log).args(options).json()[0].take()
}

#[test]
fn energy_and_utilisation_are_within_one_percent() {
    for (name, options, joules, busy) in [
        ("a100-square-wave", &[][..], 29_066.0, Some(0.489)),
        ("v100-square-wave", &[], 31_720.0, Some(0.479)),
        ("rtx3090-step", &[], 3_814.0, None),
        ("mostly-idle-2h40", &["--columns", HEADLESS], 159_221.0, Some(0.0143)),
    ] {
        let job = import(name, options);
        assert_eq!(job["gpus"].as_array().unwrap().len(), 1, "{name}");
        assert_near(figure(&job, "gpu_energy_joules", "total"), joules, joules / 100.0);
        assert_eq!(job["metrics"]["gpu_energy_joules"]["source"], "estimated");
        if let Some(busy) = busy {
            assert_near(figure(&job, "gpu_utilization_ratio", "mean"), busy, busy / 100.0);
        }
    }
}

#[test]
fn the_mostly_idle_card_is_told_so_but_not_to_shrink() {
    let job = import("mostly-idle-2h40", &["--columns", HEADLESS]);
    assert_eq!(codes(&job), ["idle-gap", "low-gpu-use", "idle-phase", "gpu-memory-full"]);
}

/// The expected seconds are read from plots of utilisation: its first rise, its last fall, and the rests
/// of over ten seconds between them. The square waves switch too fast to pause, and so are half starved.
#[test]
fn budgets_match_the_plots() {
    for (name, options, expected) in [
        ("a100-square-wave", &[][..], [1.6, 99.0, 101.0, 0.0, 0.9]),
        ("v100-square-wave", &[], [1.2, 97.0, 103.0, 0.0, 0.9]),
        ("a100-step", &[], [1.7, 6.0, 0.0, 0.0, 9.0]),
        ("rtx3090-step", &[], [1.4, 6.0, 0.0, 0.0, 8.8]),
        ("mostly-idle-2h40", &["--columns", HEADLESS], [1048.0, 138.0, 350.0, 6550.0, 1548.0]),
    ] {
        let job = import(name, options);
        let one_percent = job["gpu_seconds"].as_f64().unwrap() / 100.0;
        for (class, seconds) in ["startup", "working", "starved", "paused", "tail"].into_iter().zip(expected)
        {
            assert_near(job["gpu_time"][format!("{class}_seconds")].as_f64().unwrap(), seconds, one_percent);
        }
    }
}
