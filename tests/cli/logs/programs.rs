//! A log of a whole node, whose GPUs may have run different things.

use super::*;
use crate::support::codes;

/// An hour of four GPUs with a limit of 400 W. `row` takes the GPU and the minute, and gives percent, GiB and watts.
fn hour(row: impl Fn(u32, u32) -> [u32; 3]) -> String {
    let line = |at: u32| {
        let (gpu, minute) = (at % 4, at / 4);
        let [busy, gib, watts] = row(gpu, minute);
        format!("2026/03/14 09:{minute:02}:00.000, {gpu}, {busy}, {}, {watts}, 400\n", gib * 1024)
    };
    format!("{HEADER}, power.limit\n{}", (0..240).map(line).collect::<String>())
}

#[test]
fn a_busier_gpu_is_a_straggler_only_among_those_whose_memory_is_like_its_own() {
    let node = Node::with_gpus(0);
    let judged = |odd: &dyn Fn(u32) -> [u32; 3], options: &[&str]| {
        import(&node, hour(|gpu, minute| if gpu == 2 { odd(minute) } else { [60, 40, 300] }), options)
    };
    let alike = judged(&|_| [100, 50, 300], &[]);
    assert_eq!(codes(&alike), ["straggler"]);
    assert_has(alike["findings"][0]["message"].as_str().unwrap(), "assumes that they ran one program");

    assert_eq!(codes(&judged(&|_| [100, 8, 300], &[])), [""; 0], "it needs far less memory");
    let late = |minute| if minute < 15 { [0, 0, 60] } else { [100, 40, 300] };
    assert_eq!(codes(&judged(&late, &[])), [""; 0], "it began later");

    let chosen = judged(&|_| [100, 50, 300], &["--only-gpus", "1,3"]);
    assert_eq!(items(&chosen["gpus"]).iter().map(|gpu| &gpu["index"]).collect::<Vec<_>>(), [1, 3]);
    assert_eq!(
        (codes(&chosen), figure(&chosen, "gpu_energy_joules", "total")),
        (vec![], 600.0 * 59.0 * 60.0)
    );
}

#[test]
fn a_stall_that_blames_one_gpu_says_what_it_assumes() {
    let log = hour(|gpu, _| if gpu == 2 { [0, 0, 60] } else { [100, 40, 70] });
    let job = import(&Node::with_gpus(0), log, &[]);
    assert_eq!(codes(&job), ["possible-stall"]);
    assert_has(job["findings"][0]["message"].as_str().unwrap(), "assumes that they ran one program");
}
