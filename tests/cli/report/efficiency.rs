//! Advice on GPUs that were used little.

use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::json;

use super::live::{self, JOB};
use super::log::*;
use super::*;
use crate::support::*;

#[test]
fn a_healthy_job_gets_no_finding() {
    let log = Log::hour(4, |gpu, minute| busy(90 + (gpu * 7 + minute * 3) % 10));
    assert_healthy(&log.job());
    assert_has(&log.text(), "\nOK: no sign of a fault");
}

#[test]
fn three_idle_gpus_of_four_waste_three_gpu_hours() {
    let log = Log::hour(4, |gpu, _| if gpu == 0 { busy(100) } else { IDLE });
    let job = log.job();
    assert_eq!(codes(&job), ["idle-gpu"]);
    let idle = finding(&job, "idle-gpu");
    assert_eq!((&idle["owner"], &idle["gpus"]), (&json!("job"), &json!([1, 2, 3])));
    assert_eq!(evidence(idle, "wasted_gpu_seconds"), 3.0 * 3600.0);
    assert_eq!(words(idle, "action"), "Start a rank for each GPU, or leave those to others");
    assert_has(&log.text(), "JOB ISSUE: 3 of 4 GPUs were idle, which wasted 3.0 GPU-hours.");
}

#[test]
fn a_gpu_that_works_a_little_is_not_idle() {
    assert_eq!(
        codes(&Log::hour(2, |gpu, _| if gpu == 0 { WORKING } else { busy(1) }).job()),
        ["uneven-gpus"]
    );
}

#[test]
fn an_unread_gpu_is_not_idle() {
    assert_healthy(&Log::hour(2, |gpu, _| if gpu == 0 { WORKING } else { Row { busy: None, ..IDLE } }).job());
}

#[test]
fn ranks_that_crowd_one_gpu_are_told_to_spread() {
    let node = live::node(2);
    node.gpu(1, "util 0");
    let ranks = [0, 1].map(|rank| node.rank(JOB, rank));
    ranks.iter().for_each(|rank| node.gpu(0, &format!("process {} {GIB} 40", rank.pid())));
    let job = live::run(&node, 2);
    assert_has(words(finding(&job, "idle-gpu"), "message"), "2 ranks shared GPU 0 on n1");
    assert_has(words(finding(&job, "idle-gpu"), "action"), "--gpus-per-task=1");
}

#[test]
fn low_use_with_full_memory_is_not_told_to_take_a_smaller_gpu() {
    let job = Log::hour(1, |_, _| Row { gib: 76, ..busy(10) }).job();
    assert_eq!(codes(&job), ["low-gpu-use"]);
    let low = finding(&job, "low-gpu-use");
    assert_eq!(low["owner"], "job");
    assert_near(evidence(low, "busy_ratio"), 0.1, 1e-9);
    assert_near(evidence(low, "unused_gpu_seconds"), 3240.0, 1e-6);
}

#[test]
fn use_just_above_the_threshold_is_not_low() {
    assert_healthy(&Log::hour(1, |_, _| Row { gib: 4, ..busy(61) }).job());
    let log = Log::hour(1, |_, _| busy(59));
    assert_eq!(codes(&log.job()), ["low-gpu-use"]);
    assert_healthy(&log.with("advice.low_gpu_busy = 0.2").job());
}

#[test]
fn low_use_of_little_memory_would_fit_a_smaller_gpu() {
    let job = Log::hour(1, |_, _| Row { gib: 4, ..busy(10) }).job();
    assert_eq!(codes(&job), ["low-gpu-use", "oversized-gpu"]);
    let oversized = finding(&job, "oversized-gpu");
    assert_eq!(oversized["owner"], "job");
    assert_eq!(evidence(oversized, "peak_bytes"), (4 * GIB) as f64);
    assert_has(words(oversized, "action"), "at least 5 GiB");
}

#[test]
fn one_peak_of_memory_needs_the_large_gpu() {
    let job = Log::hour(1, |_, minute| Row { gib: if minute == 30 { 17 } else { 4 }, ..busy(10) }).job();
    assert_eq!(codes(&job), ["low-gpu-use"]);
}

#[test]
fn a_busy_gpu_with_few_active_sms_is_used_shallowly() {
    let node = live::node(1);
    node.gpu(0, "util 100\ngpm 2 5");
    let job = live::run(&node, 1);
    let shallow = finding(&job, "shallow-gpu-use");
    assert_eq!(shallow["owner"], "job");
    assert_near(evidence(shallow, "busy_ratio"), 1.0, 1e-6);
    assert_near(evidence(shallow, "sm_active_ratio"), 0.05, 1e-6);
    node.configure("advice.shallow_sm_active = 0.04");
    assert!(!codes(&node.report(JOB)).contains(&"shallow-gpu-use"));
}

#[test]
fn a_long_idle_start_or_tail_is_a_phase() {
    for (working, phase, step) in [
        (20..61, "idle_start_seconds", "before taking the GPUs"),
        (0..41, "idle_tail_seconds", "End the job"),
    ] {
        let job = Log::hour(2, |_, minute| if working.contains(&minute) { WORKING } else { IDLE }).job();
        assert_eq!(codes(&job), ["idle-phase"]);
        let idle = finding(&job, "idle-phase");
        assert_eq!(idle["owner"], "job");
        assert_near(evidence(idle, phase), 19.0 * 60.0, 32.0);
        assert_eq!(evidence(idle, "wasted_gpu_seconds"), 2.0 * evidence(idle, phase));
        assert_has(words(idle, "action"), step);
    }
}

#[test]
fn a_short_start_or_a_pause_is_no_phase() {
    assert_healthy(&Log::hour(2, |_, minute| if minute < 10 { IDLE } else { WORKING }).job());
    let job = Log::hour(2, |_, minute| if minute < 14 { IDLE } else { WORKING }).job();
    assert_eq!(finding(&job, "idle-phase")["severity"], "note");
    let job = Log::hour(2, |_, minute| if (20..40).contains(&minute) { IDLE } else { WORKING }).job();
    assert_eq!(codes(&job), ["idle-gap"]);
}

#[test]
fn under_slurm_the_advice_has_its_options_and_one_line_gathers_them() {
    let node = live::node(2);
    node.gpu(1, "util 0\nmemory_used 0");
    live::cgroup(&node, "memory.max", &(64 * GIB).to_string());
    live::cgroup(&node, "memory.stat", &format!("anon {}\nshmem 0\nfile 0", 10 * GIB));
    let job = live::run(&node, 2);
    assert_has(words(finding(&job, "idle-gpu"), "action"), "--gpus=1");
    let text = live::text(&node, &[]);
    assert!(text.ends_with("\n\nNext time  #SBATCH --gpus=1 --mem=12G\n"), "{text}");
    let places = ["JOB ISSUE", "Where the ", "  Host memory ", "TIP: "].map(|part| text.find(part));
    assert!(places[0].is_some() && places.is_sorted(), "{text}");
}

#[test]
fn an_idle_gpu_with_memory_in_use_has_been_found_by_its_program() {
    let job = Log::hour(1, |_, _| Row { gib: 17, ..IDLE }).job();
    let idle = finding(&job, "idle-gpu");
    assert_has(words(idle, "message"), "kept 17.0 GiB");
    assert_has(words(idle, "action"), "loaded but idle");
    assert_has(words(finding(&Log::hour(1, |_, _| IDLE).job(), "idle-gpu"), "action"), "finds them");
}

#[test]
fn a_large_gpu_that_is_under_half_busy_with_little_memory_gets_the_tip() {
    let job = Log::hour(1, |_, _| Row { gib: 4, ..busy(43) }).job();
    assert_eq!(codes(&job), ["low-gpu-use", "oversized-gpu"]);
}

#[test]
fn one_busy_core_of_four_beside_a_starved_gpu_is_a_loader_without_workers() {
    let node = live::node(1);
    node.gpu(0, "util 30");
    // The test itself keeps the cgroup's clock, so that a loaded machine cannot slow the core.
    let (began, is_done) = (Instant::now(), AtomicBool::new(false));
    let job = std::thread::scope(|scope| {
        let path = node.path(&format!("cgroup/{}/cpu.stat", crate::node::job_cgroup(JOB)));
        live::cgroup(&node, "cpu.stat", &format!("usage_usec {:012}", 0));
        let file = std::fs::File::options().write(true).open(path).unwrap();
        let is_done = &is_done;
        scope.spawn(move || {
            while !is_done.load(Relaxed) && began.elapsed() < Duration::from_mins(2) {
                file.write_all_at(format!("usage_usec {:012}", began.elapsed().as_micros()).as_bytes(), 0)
                    .unwrap();
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        live::start(&node, 1, &[("SLURM_JOB_CPUS_PER_NODE", "4")]);
        let is_steady = |job: &Value| {
            figure(job, "cpu_seconds", "total") < 1.15 * job["elapsed_seconds"].as_f64().unwrap()
        };
        let job = eventually("one core's use", || Some(node.report(JOB)).filter(is_steady));
        is_done.store(true, Relaxed);
        job
    });
    assert_eq!(codes(&job), ["cpu-bound", "low-gpu-use"]);
    assert_eq!(finding(&job, "low-gpu-use")["caused_by"], "cpu-bound");
    assert_has(words(finding(&job, "cpu-bound"), "action"), "num_workers");
}
