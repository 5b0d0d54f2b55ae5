//! `import` of real nvidia-smi tables and dmon rows, against figures read off the captures.

use serde_json::Value;

use crate::capture;
use crate::node::Node;
use crate::support::{Run, assert_near, figure};

const H100: &str = "nvidia-h100-80gb-hbm3__590.48.01";
const MIG: &str = "nvidia-h100-mig__590.48.01";
const H200: &str = "nvidia-h200__590.48.01";
const L40S: &str = "nvidia-l40s__595.80";

/// Imports the output under each banner that has these words, and gives its one GPU.
fn gpu(name: &str, banner: &str) -> Value {
    let text = std::fs::read_to_string(capture(&format!("smi-text/{name}.txt"))).unwrap();
    let rule = format!("{}\n", "#".repeat(80));
    let parts: Vec<&str> = text.split(&rule).collect();
    let outputs = parts.windows(2).filter(|pair| pair[0].contains(banner)).map(|pair| pair[1]);
    let node = Node::with_gpus(0);
    node.write("log", outputs.collect::<String>());
    let mut job = node.gpuacct(&["import", "log", "--format", "json"]).json()[0].take();
    assert_eq!(job["gpus"].as_array().unwrap().len(), 1, "{name}");
    job["gpus"][0].take()
}

fn peak(gpu: &Value, metric: &str) -> Option<f64> {
    gpu["metrics"][metric]["max"].as_f64()
}

#[test]
fn a_table_at_rest_and_one_under_load() {
    for (name, model, joules, mib, busy) in [
        (H100, "NVIDIA H100 80GB HBM3", (69.0 + 629.0) / 2.0 * 15.0, 19_818.0, Some(1.0)),
        (MIG, "NVIDIA H100 80GB HBM3", (98.0 + 432.0) / 2.0 * 17.0, 11_125.0, None),
        (H200, "NVIDIA H200", (77.0 + 628.0) / 2.0 * 24.0, 32_362.0, Some(1.0)),
        (L40S, "NVIDIA L40S", (242.0 + 110.0) / 2.0 * 15.0, 1235.0, Some(1.0)),
    ] {
        let gpu = gpu(name, ":: nvidia-smi (default table)");
        assert_eq!(gpu["model"], model);
        assert_near(figure(&gpu, "gpu_energy_joules", "total"), joules, 1e-6);
        assert_eq!(peak(&gpu, "gpu_memory_used_bytes"), Some(mib * 1_048_576.0), "{name}");
        assert_eq!(peak(&gpu, "gpu_utilization_ratio"), busy, "{name}");
    }
}

#[test]
fn five_rounds_of_dmon() {
    for (name, banner, joules, busy, memory_celsius) in [
        (H100, "idle :: dmon", 276.0, Some(0.0), Some(48.0)),
        (MIG, "idle :: dmon", 280.0, None, Some(48.0)),
        (L40S, "load :: dmon", 432.5, Some(0.1), None),
    ] {
        let gpu = gpu(name, banner);
        assert_near(figure(&gpu, "gpu_energy_joules", "total"), joules, 1e-6);
        assert_eq!(peak(&gpu, "gpu_utilization_ratio"), busy, "{name}");
        assert_eq!(peak(&gpu, "gpu_memory_temperature_celsius"), memory_celsius, "{name}");
    }
}
