//! `timers.c` supplies the clock, so its times are exact.

use std::fs::{self, File};

use gpuacct_format::rank::{self, RankFile, Timer};
use gpuacct_format::{Dropped, TimerKind};

use super::recording::{Recording, Waiting, calls, quietly, timer};
use super::with_program;
use crate::support::{assert_has, eventually};

fn run(scenario: &str) -> (RankFile, String) {
    let recording = with_program("timers");
    let output = quietly(&mut recording.command("./timers", &[scenario]));
    (recording.rank(), output)
}

#[track_caller]
fn figures(timers: &[Timer], name: &str) -> (u64, u64, u64) {
    let timer = timer(timers, name);
    (timer.calls, timer.inclusive_ns, timer.exclusive_ns)
}

#[test]
fn nested_timers_have_inclusive_and_exclusive_time_and_a_table() {
    let (file, table) = run("nested");
    assert_eq!(calls(&file), [("inner", 4), ("outer", 1)]);
    assert_eq!(figures(&file.timers, "outer"), (1, 11_000_000, 1_000_000));
    assert_eq!(figures(&file.timers, "inner"), (4, 10_000_000, 10_000_000));
    assert_eq!((file.timers[1].kind, file.timers[1].bytes), (TimerKind::User, 15));
    assert_eq!(file.process.exit_ns, Some(11_001_007));
    let expected = format!(
        "Timers of process {}
       Calls     Inclusive s     Exclusive s           Bytes  Name
           1        0.011000        0.001000               -  outer
           4        0.010000        0.010000              15  inner
",
        file.process.pid
    );
    assert_eq!(table, expected);
}

#[test]
fn timers_may_cross_and_recurse() {
    let (file, _) = run("tangled");
    assert_eq!(figures(&file.timers, "a"), (1, 11, 1));
    assert_eq!(figures(&file.timers, "b"), (1, 110, 110));
    assert_eq!(figures(&file.timers, "x"), (2, 11_111, 10_101));
    assert_eq!(figures(&file.timers, "y"), (1, 1110, 1010));
    assert_eq!(figures(&file.timers, "deep"), (1000, 2000, 2000));
    assert_eq!(figures(&file.timers, "too deep"), (1, 0, 0));
    assert_eq!((file.timers.len(), file.threads[0].stack.len()), (6, 0));
    assert_eq!(file.process.dropped, Dropped { calls: 1, ..Dropped::default() });
}

#[test]
fn threads_add_up_and_ended_ones_make_room() {
    let (file, _) = run("threads");
    assert_eq!(calls(&file), [("left open", 8), ("visit", 600), ("work", 40_000)]);
    assert_eq!(figures(&file.timers, "visit"), (600, 1200, 1200));
    assert_eq!((file.threads.len(), file.process.dropped), (0, Dropped::default()));
}

fn are_alive(recording: &Recording) -> Vec<(bool, bool)> {
    let files = recording.files_in("ranks").into_iter().map(|path| File::open(path).unwrap());
    let mut states: Vec<_> = files
        .map(|file| (rank::read(&file).unwrap().process.is_forked, rank::is_alive(&file).unwrap()))
        .collect();
    states.sort_unstable();
    states
}

#[test]
fn a_killed_rank_shows_where_it_was() {
    let recording = with_program("timers");
    let mut program = Waiting::start(recording.command("./timers", &["hangs"]).env("PMI_RANK", "9"));
    assert_eq!(are_alive(&recording), [(false, true)]);
    program.kill();
    assert_eq!(are_alive(&recording), [(false, false)]);
    assert_eq!(fs::metadata(&recording.files_in("ranks")[0]).unwrap().len(), 4096);

    let file = recording.rank();
    let (process, thread) = (&file.process, &file.threads[0]);
    assert_eq!((process.pid, process.exit_ns, thread.tid), (program.0.id(), None, program.0.id()));
    assert_eq!((process.rank, process.size, process.launcher_rank), (Some(1), Some(4), Some(9)));
    assert_eq!(process.component.as_deref(), Some("ocean"));
    let stack: Vec<_> =
        thread.stack.iter().map(|open| (&*file.timers[open.timer].name, open.start_ns)).collect();
    assert_eq!(stack, [("step", 1000), ("exchange", 1110)]);
    assert_eq!(figures(&file.timers_at(2110), "step"), (1, 1110, 100));
    assert_eq!(figures(&file.timers_at(2110), "exchange"), (1, 1000, 1000));
}

#[test]
fn a_forked_child_has_its_own_file_and_lock_if_it_records() {
    let recording = with_program("timers");
    let mut parent = Waiting::start(&mut recording.command("./timers", &["forks"]));
    let files = recording.ranks();
    assert_eq!(files.iter().map(calls).collect::<Vec<_>>(), [[("shared", 1)], [("shared", 2)]]);
    assert_eq!((files[0].threads[0].stack.len(), files[0].process.exit_ns), (1, None));
    parent.kill();
    assert_eq!(are_alive(&recording), [(false, false), (true, true)]);
    drop(parent);
    eventually("the child's end", || (are_alive(&recording)[1] == (true, false)).then_some(()));
}

#[test]
fn names_are_cut_between_characters_and_counted_when_too_many() {
    let (file, table) = run("names");
    assert_eq!(figures(&file.timers, &"é".repeat(127)), (1, 1, 1));
    assert_has(&table, "  \u{fffd}\\u{1b}[2J\n");
    assert_eq!((file.timers.len(), file.process.dropped.names), (4096, 906));
}

#[test]
fn the_rank_is_the_innermost_launchers() {
    let recording = with_program("timers");
    let srun = "SLURM_STEP_ID=2 SLURM_PROCID=1 SLURM_NTASKS=2";
    for (environment, expected) in [
        ("SLURM_PROCID=0 SLURM_STEP_ID=4294967291".to_owned(), (None, None, None)),
        (srun.to_owned(), (Some(1), Some(2), Some(2))),
        (format!("{srun} PMI_RANK=4 PMI_SIZE=6"), (Some(4), Some(6), Some(2))),
        (
            format!("{srun} PMIX_RANK=5 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8"),
            (Some(5), Some(8), Some(2)),
        ),
        (format!("{srun} RANK=7 LOCAL_RANK=3 WORLD_SIZE=8"), (Some(7), Some(8), Some(2))),
        (format!("{srun} RANK=1 LOCAL_RANK=0 WORLD_SIZE=2 PMI_RANK=3"), (Some(3), None, Some(2))),
    ] {
        let variables = environment.split(' ').filter_map(|pair| pair.split_once('='));
        quietly(recording.command("./timers", &["once"]).envs(variables));
        let process = recording.rank().process;
        assert_eq!((process.rank, process.size, process.step), expected, "{environment}");
        fs::remove_file(&recording.files_in("ranks")[0]).unwrap();
    }
}

#[test]
fn only_a_directory_that_exists_is_recorded_to() {
    let recording = with_program("timers");
    let in_job = |scenario| {
        let mut command = recording.command("./timers", &[scenario]);
        quietly(
            command.env_remove("GPUACCT_RANK_DIR").env("GPUACCT_RUNTIME_DIR", ".").env("SLURM_JOB_ID", "42"),
        )
    };
    assert_eq!(in_job("once"), "0\n");
    assert!(recording.files_in("ranks").is_empty());
    fs::create_dir(recording.path("ranks/42")).unwrap();
    in_job("nothing");
    assert!(recording.files_in("ranks/42").is_empty());
    assert_eq!(in_job("once"), "1\n");
    assert_eq!(recording.files_in("ranks/42").len(), 1);
}

#[test]
fn the_c_example_runs_with_and_without_somewhere_to_record() {
    let recording = Recording::new();
    recording.build("cc", "instrument/examples/heat.c");
    let output = quietly(recording.command("./heat", &[]).env_remove("GPUACCT_RANK_DIR"));
    assert_has(&output, "nothing is recorded outside a job");
    assert_has(&quietly(&mut recording.command("./heat", &[])), "  diffuse\n");
    let file = recording.rank();
    assert_eq!(calls(&file), [("diffuse", 200), ("solve", 1)]);
    assert_eq!(super::recording::statistic(&file, "steps"), rank::Value::Integer(200));
    let (solve, diffuse) = (timer(&file.timers, "solve"), timer(&file.timers, "diffuse"));
    assert!(diffuse.inclusive_ns > 0 && solve.inclusive_ns == solve.exclusive_ns + diffuse.inclusive_ns);
}

#[test]
fn calls_in_quick_succession_agree_with_the_real_clock() {
    let recording = with_program("real_clock");
    let sums = quietly(&mut recording.command("./real_clock", &[]));
    let sums: Vec<f64> = sums.split_whitespace().map(|sum| sum.parse().unwrap()).collect();
    let (_, inclusive, _) = figures(&recording.rank().timers, "wait");
    assert!(
        (sums[0] * 0.998..sums[1] * 1.002).contains(&(inclusive as f64)),
        "{inclusive}, against {sums:?}"
    );
}
