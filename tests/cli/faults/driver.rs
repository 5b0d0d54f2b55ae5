//! A driver that hangs or is reloaded.

use super::rig::{ENERGY, Rig, notes, unseen};
use crate::support::{Run, assert_has, eventually, figure};

fn rig() -> Rig {
    let mut rig = Rig::with_gpus(2);
    rig.set_deadline(5);
    rig
}

fn wait_for_readings(rig: &Rig, job: u32) {
    let is_read =
        |gpu: usize| rig.report(job)["gpus"][gpu]["metrics"]["gpu_power_watts"]["current"].is_number();
    eventually("both GPUs read", || (is_read(0) && is_read(1)).then_some(()));
}

#[test]
fn a_hang_at_init_leaves_a_record_without_figures_and_the_next_job_whole() {
    let rig = rig();
    rig.script("system init hang");
    assert_has(&rig.run_job(1, 70), "the driver does not answer");
    rig.script("system init ok");
    rig.run_job(2, 100);
    assert_eq!(rig.energies(), [(1, None), (2, Some(30.0))].into());
    assert_eq!([1, 2].map(|job| rig.report(job)["status"].clone()), ["partial", "complete"]);
}

#[test]
fn a_hang_that_passes_costs_coverage_but_no_energy() {
    for hung in [&[0][..], &[0, 1]] {
        let rig = rig();
        rig.start(1, "0,1");
        hung.iter().for_each(|gpu| rig.gpu(gpu, "all hang"));
        rig.run_for(1, 1.0);
        (0..2).for_each(|gpu| rig.spend(gpu, 100));
        hung.iter().for_each(|gpu| rig.gpu(gpu, "all ok"));
        wait_for_readings(&rig, 1);
        rig.end(1);
        rig.assert_energies(&[200.0]);
        let job = rig.report(1);
        assert_eq!([0, 1].map(|gpu| unseen(&job, gpu) > 0.9), [true, hung.len() == 2], "{job:#}");
    }
}

#[test]
fn a_hang_through_the_epilog_charges_nothing_of_the_next_job() {
    for hung in [&[0][..], &[0, 1]] {
        let rig = rig();
        rig.start(1, "0,1");
        rig.spend(0, 70);
        rig.run_for(1, 0.1);
        hung.iter().for_each(|gpu| rig.gpu(gpu, "all hang"));
        rig.run_for(1, 0.5);
        rig.end(1);
        rig.spend(0, 1000);
        hung.iter().for_each(|gpu| rig.gpu(gpu, "all ok"));
        rig.run_job(2, 1030);
        rig.assert_energies(&[70.0, 30.0]);
        let job = rig.report(1);
        assert!(job["status"] == "partial" && unseen(&job, 0) > 0.4, "{job:#}");
    }
}

#[test]
fn a_reload_resets_every_counter_during_a_job_and_between_jobs() {
    let rig = Rig::with_gpus(1);
    let counters = |joules: u64, errors: u64| {
        rig.gpu(
            0,
            &format!("energy {}\necc_corrected volatile {errors}\npcie_replays {errors}", 1000 * joules),
        );
    };
    // In so short a run, the stretch with the reset could make power the better source.
    rig.gpu(0, "power unset");
    counters(9000, 50);
    rig.start(1, "0");
    counters(9400, 53);
    rig.gpuacct(&["driver", "release"]).out();
    counters(25, 1);
    rig.kill_sampler();
    rig.gpuacct(&["driver", "resume"]).out();
    counters(100, 2);
    rig.end(1);
    counters(5, 0);
    rig.start(2, "0");
    counters(35, 0);
    rig.end(2);
    rig.assert_energies(&[500.0, 30.0]);
    let job = rig.report(1);
    assert_eq!(
        ["gpu_ecc_corrected_errors", "gpu_pcie_replays"].map(|name| figure(&job, name, "total")),
        [5.0; 2]
    );
    assert!(figure(&job, ENERGY, "coverage") < 1.0);
    assert_has(&job["gpus"][0]["events"].to_string(), "counter-reset");
}

#[test]
fn the_descriptors_that_the_driver_leaks_are_gone_after_a_hundred_jobs_and_no_job_is_disturbed() {
    let rig = Rig::with_gpus(1);
    let unit = rig.start_unit();
    let leaked = || {
        let open = std::fs::read_dir(format!("/proc/{}/fd", unit.pid())).unwrap().flatten();
        open.filter_map(|entry| entry.path().read_link().ok())
            .filter(|to| to == "anon_inode:[eventfd]")
            .count()
    };
    (1..=99).for_each(|job| drop(rig.run_job(job, u64::from(job))));
    rig.start(200, "");
    rig.run_job(100, 100);
    assert_eq!(leaked(), 100);
    rig.end(200);
    eventually("the restart", || (leaked() == 0).then_some(()));
    rig.run_job(101, 101);
    assert!(!notes(&rig.report(200)).contains("sampler-restarted"));
    assert_eq!(rig.energies().values().filter(|joules| **joules == Some(1.0)).count(), 101);
    eventually("the same process", || (rig.sampler_pid() == Some(unit.pid())).then_some(()));
}
