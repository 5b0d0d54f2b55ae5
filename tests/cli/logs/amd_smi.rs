//! The CSV of `amd-smi metric` and `amd-smi monitor`.

use super::*;
use crate::support::GIB;

/// Two GPUs in five rounds, ten seconds apart, with a header and a blank line for each round.
fn log(header: &str, row: impl Fn(u32, u32) -> String) -> String {
    let round = |round: u32| {
        let rows = [0, 1].map(|gpu| format!("{},{gpu},{}\r\n", 1_786_553_852 + 10 * round, row(round, gpu)));
        format!("timestamp,gpu,{header}\r\n{}\r\n", rows.concat())
    };
    "'CTRL' + 'C' to stop watching output:\n".to_owned() + &String::from_iter((0..5).map(round))
}

fn peaks<const N: usize>(job: &Value, names: [&str; N]) -> [f64; N] {
    names.map(|name| figure(&job["gpus"][1], &format!("gpu_{name}"), "max"))
}

#[test]
fn metric_s_mem_is_a_temperature_and_its_power_outranks_a_dead_energy_counter() {
    let header = "gfx_activity,umc_activity,vcn_activity,socket_power,gfx_0_clk,edge,hotspot,mem,total_energy_consumption,total_vram,used_vram";
    let row = |_, gpu| format!("90,30,\"['N/A', 'N/A']\",{},2100,N/A,71,62,0.0,196592,1024", 300 + gpu);
    let job = import(&Node::with_gpus(0), log(header, row), &[]);
    assert_eq!((joules(&job), notes(&job)), (vec![12_000.0, 12_040.0], String::new()));
    assert_eq!([&job["gpus"][1]["vendor"], &job["start"]], ["amd", "2026-08-12T16:57:32Z"]);
    let names = [
        "utilization_ratio",
        "memory_busy_ratio",
        "power_watts",
        "temperature_celsius",
        "memory_temperature_celsius",
        "sm_clock_hertz",
        "memory_used_bytes",
    ];
    assert_eq!(peaks(&job, names), [0.9, 0.3, 301.0, 71.0, 62.0, 2100e6, GIB as f64]);
}

#[test]
fn monitor_s_mem_is_an_activity_and_its_memory_is_in_either_unit() {
    for (names, memory) in
        [("vram_used,vram_total", "1.5,192.0"), ("vram_used,vram_free,vram_total", "1536,195072,196608")]
    {
        let header = format!("xcp,power_usage,max_power,hotspot_temperature,gfx,mem,{names}");
        let job =
            import(&Node::with_gpus(0), log(&header, |_, _| format!("0,500,750,80,99,45,{memory}")), &[]);
        assert_eq!(joules(&job), [20_000.0; 2]);
        assert_eq!(
            peaks(&job, ["utilization_ratio", "memory_busy_ratio", "memory_used_bytes"]),
            [0.99, 0.45, 1.5 * GIB as f64]
        );
        assert_eq!(job["gpus"][0]["memory_total_bytes"], 192 * GIB);
    }
}

#[test]
fn a_log_without_times_needs_its_interval() {
    let node = Node::with_gpus(0);
    let log = "gpu,gfx_activity,socket_power\n0,50,200\n1,50,300\n".repeat(3);
    assert_has(&refusal(&node, &log, &[]), "--log-interval");
    assert_eq!(joules(&import(&node, &log, &["--log-interval", "5s"])), [2000.0, 3000.0]);
}

#[test]
fn the_energy_counter_serves_a_log_without_power() {
    let log =
        log("gfx_activity,total_energy_consumption", |round, _| format!("90,{}.5", 9000 + 3100 * round));
    assert_eq!(joules(&import(&Node::with_gpus(0), log, &[])), [12_400.0; 2]);
}
