//! Headers that someone has typed, with names that are not nvidia-smi's.

use super::*;

const NAMES: [&str; 2] = ["--columns", "timestamp,utilization.gpu,memory.used"];

fn log(header: &str) -> String {
    let round = |second: u32| format!("{header}\n{}, 60, 2000\n", stamp(1000 * second));
    (0..=20).map(round).collect()
}

#[test]
fn columns_name_the_fields_of_a_header_however_little_of_it_is_known() {
    let node = Node::with_gpus(0);
    for header in ["timestamp,gpu_utilization,memory_used", "time,busy,used", "timestamp,utilisation.gpu,mem"]
    {
        let job = import(&node, log(header), &NAMES);
        assert_eq!(figure(&job, "gpu_utilization_ratio", "mean"), 0.6, "{header}");
        assert_eq!(figure(&job, "gpu_memory_used_bytes", "max"), 2000.0 * 1_048_576.0);
        assert_eq!(notes(&job).lines().count(), 2, "only the number of GPUs and the unit: {}", notes(&job));
    }
}

#[test]
fn columns_that_are_passed_over_and_units_that_are_assumed_are_named() {
    let job = import(&Node::with_gpus(0), log("timestamp,gpu_utilization,memory_used"), &[]);
    assert!(job["metrics"].get("gpu_utilization_ratio").is_none());
    assert_has(&notes(&job), "passed over: gpu_utilization (--columns can give them nvidia-smi's names)");
    assert_has(&notes(&job), "taken to be nvidia-smi's: memory_used in MiB");
}

#[test]
fn a_header_that_contradicts_columns_stands_and_the_report_says_so() {
    let job = import(&Node::with_gpus(0), log("timestamp, power.draw [W], memory.used [MiB]"), &NAMES);
    assert_eq!(joules(&job), [1200.0]);
    assert_has(&notes(&job), "the header on line 1 was used in place of --columns");
}

#[test]
fn columns_do_not_hide_a_headings_unit() {
    let node = Node::with_gpus(0);
    for header in ["timestamp,busy,memory.used [GiB]", "time,busy,mem_gb"] {
        assert_has(&refusal(&node, log(header), &NAMES), "must be in MiB");
    }
}
