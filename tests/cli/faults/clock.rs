//! A wall clock that steps.

use super::rig::{Rig, unseen};
use super::shim::Shim;
use crate::support::{assert_has, figure};

#[test]
fn a_step_either_way_changes_no_duration_figure_or_textfile() {
    for step in [-86_400, -3600, 3600, 86_400] {
        let mut rig = Rig::with_gpus(1);
        rig.configure("prometheus.textfile_dir = \"prom\"");
        rig.gpu(0, "util 60\nutil_buffer 60");
        let shim = Shim::install(&mut rig.node);
        let _unit = rig.start_unit();
        let began = std::time::Instant::now();
        rig.start(1, "0");
        rig.run_for(1, 0.3);
        shim.step_wall_clock(step);
        rig.run_for(1, 0.3);
        rig.spend(0, 70);
        rig.end(1);
        let job = rig.report(1);
        let elapsed = job["elapsed_seconds"].as_f64().unwrap();
        assert!((0.6..began.elapsed().as_secs_f64()).contains(&elapsed), "{elapsed} after a step of {step}");
        assert!(job["status"] == "complete" && unseen(&job, 0) < 0.01, "{job:#}");
        assert_eq!(figure(&job, "gpu_utilization_ratio", "mean"), 0.6);
        assert_has(&rig.read("prom/gpuacct.prom"), "job_id=\"1\"");

        rig.run_job(2, 100);
        let time =
            |job, key: &str| rig.report(job)[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        let pause = time(2, "start").as_second() - time(1, "end").as_second();
        assert!((pause - step).abs() < 100, "the clock did not step: {pause}");
        shim.step_wall_clock((-step).max(0));
        rig.assert_energies(&[70.0, 30.0]);
    }
}

#[test]
fn a_step_while_no_sampler_runs_ends_no_run_and_prunes_no_open_one() {
    let mut rig = Rig::with_gpus(2);
    let shim = Shim::install(&mut rig.node);
    let unit = rig.start_unit();
    rig.start(1, "1");
    drop(unit);
    shim.step_wall_clock(20 * 86_400);
    let unit = rig.start_unit();
    rig.run_job(2, 30);
    drop(unit);
    let _unit = rig.start_unit();
    rig.spend(1, 70);
    rig.end(1);
    rig.assert_energies(&[70.0, 30.0]);
    assert!(rig.report(1)["elapsed_seconds"].as_f64() < Some(600.0));
}
