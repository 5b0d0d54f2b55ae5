//! Runs opening and closing, in every order that Slurm produces.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};

use crate::node::{Node, job_cgroup};
use crate::support::{Run, assert_has, assert_near, codes, csv_rows, eventually, figure, items, text};

const ENERGY: &str = "gpu_energy_joules";

fn attempt(node: &Node, which: &str, job: u32, restarts: u32) {
    node.hook(which, job, "0").env("SLURM_JOB_RESTART_COUNT", restarts.to_string()).out();
}

#[test]
fn a_short_job_gets_exactly_its_counters_rise() {
    let node = Node::with_gpus(2);
    node.configure("interval = \"30s\"");
    node.spend(0, 77);
    node.prolog(1, "0");
    node.spend(0, 77 + 1250);
    node.spend(1, 999);
    let job = node.epilog(1);
    assert_eq!(figure(&job, ENERGY, "total"), 1250.0);
    assert_eq!(job["metrics"][ENERGY]["source"], "counter");
    assert_eq!(figure(&job, ENERGY, "coverage"), 1.0);
    assert_eq!(
        (&job["status"], &job["user"], &job["cluster"]),
        (&"complete".into(), &"alice".into(), &"lab".into())
    );
    assert_eq!(codes(&job), [""; 0]);
    assert_has(&node.text_report(1), " readings, 100% of the run");
}

#[test]
fn a_running_job_is_reported_so_far() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    node.spend(0, 40);
    let job = node.report(1);
    assert_eq!(job["status"], "running");
    assert_eq!(figure(&job, ENERGY, "total"), 40.0);
    assert_eq!(figure(&job["gpus"][0], "gpu_power_watts", "current"), 50.0);
    assert_has(&node.text_report(1), "RUNNING");
}

#[test]
fn a_requeue_gives_two_attempts_without_the_gap() {
    let node = Node::with_gpus(1);
    attempt(&node, "prolog", 7, 0);
    node.spend(0, 100);
    attempt(&node, "epilog", 7, 1);
    node.spend(0, 1100);
    attempt(&node, "prolog", 7, 1);
    node.spend(0, 1150);
    attempt(&node, "epilog", 7, 1);
    let attempts = node.attempts(7);
    let seen: Vec<_> =
        attempts.iter().map(|job| (job["attempt"].as_u64(), figure(job, ENERGY, "total"))).collect();
    assert_eq!(seen, [(Some(0), 100.0), (Some(1), 50.0)]);
    assert_eq!(attempts[0]["state"], "REQUEUED");
    assert_has(node.text_report(7).lines().last().unwrap(), "0.04 Wh");
}

#[test]
fn a_reused_id_is_another_job() {
    let node = Node::with_gpus(1);
    for joules in [10, 30] {
        node.prolog(7, "0");
        node.spend(0, joules);
        node.epilog(7);
    }
    let energies = |jobs: &[_]| jobs.iter().map(|job| figure(job, ENERGY, "total")).collect::<Vec<_>>();
    assert_eq!(energies(&node.attempts(7)), [20.0]);
    assert_eq!(energies(items(&node.gpuacct(&["7", "--all", "--format", "json"]).json())), [10.0, 20.0]);
    let samples = csv_rows(&node.gpuacct(&["samples", "7"]).out());
    assert_eq!(samples.iter().find(|row| row["subject"] == "gpu").unwrap()[ENERGY], "1000010");
}

#[test]
fn an_epilog_without_a_prolog_gives_one_record_with_no_baseline() {
    let node = Node::with_gpus(2);
    for _ in 0..2 {
        node.hook("epilog", 9, "1").out();
    }
    let jobs = node.gpuacct(&["report", "9", "--all", "--format", "json"]).json();
    let [job] = items(&jobs) else { panic!("{jobs:#}") };
    assert_eq!((&job["status"], &job["gpus"][0]["uuid"]), (&"partial".into(), &"GPU-1".into()));
    assert_eq!(job["nodes"][0]["notes"][0]["code"], "no-baseline");
    assert!(job["metrics"][ENERGY].is_null() && job["metrics"]["gpu_utilization_ratio"].is_null(), "{job:#}");
    assert_eq!(codes(job), ["incomplete-data"]);
    assert_has(&node.read("state/gpuacct.log"), "job 9: no prolog ran on this node");
}

#[test]
fn a_repeated_epilog_changes_nothing() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    node.spend(0, 5);
    let first = node.epilog(1);
    node.spend(0, 500);
    node.epilog(1);
    assert_eq!(items(&node.gpuacct(&["1", "--all", "--format", "json"]).json()), [first]);
}

#[test]
fn an_attempt_whose_prolog_slurm_left_out_is_recorded_as_such() {
    let node = Node::with_gpus(1);
    attempt(&node, "prolog", 7, 0);
    attempt(&node, "epilog", 7, 1);
    node.configure("hook_deadline = \"100ms\"");
    std::thread::sleep(std::time::Duration::from_millis(150));
    attempt(&node, "epilog", 7, 1);
    let second = eventually("the second attempt", || node.attempts(7).get(1).cloned());
    assert_eq!(
        (&second["attempt"], &second["nodes"][0]["notes"][0]["code"]),
        (&1.into(), &"no-baseline".into())
    );
}

#[test]
fn a_prolog_closes_the_stale_run_of_its_job() {
    let node = Node::with_gpus(1);
    attempt(&node, "prolog", 7, 0);
    node.spend(0, 10);
    node.report(7);
    attempt(&node, "prolog", 7, 1);
    node.spend(0, 15);
    attempt(&node, "epilog", 7, 1);
    let attempts = node.attempts(7);
    let seen: Vec<_> =
        attempts.iter().map(|job| (job["status"].as_str().unwrap(), figure(job, ENERGY, "total"))).collect();
    assert_eq!(seen, [("partial", 10.0), ("complete", 5.0)]);
    assert_eq!(attempts[1]["gpus"][0]["shared"], false);
}

#[test]
fn a_run_whose_cgroup_stays_away_is_closed_unless_it_had_only_steps() {
    let node = Node::with_gpus(2);
    node.configure("epilog_grace = \"200ms\"");
    for (job, gpu, step) in [(1, "0", "batch"), (2, "1", "0")] {
        node.prolog(job, gpu);
        let _task = node.task(&format!("{}/step_{step}/user/task_0", job_cgroup(job)), &[], "exec sleep 600");
        node.report(job);
    }
    fs::remove_dir_all(node.path("cgroup")).unwrap();
    let job = eventually("job 1 closed", || Some(node.report(1)).filter(|job| job["status"] != "running"));
    assert_eq!(job["nodes"][0]["notes"][0]["code"], "no-epilog");
    node.run_for(2, 0.3);
    assert_eq!(node.report(2)["status"], "running");
    // The epilog that comes after all makes no second record.
    node.epilog(1);
    assert_eq!(items(&node.gpuacct(&["1", "--all", "--format", "json"]).json()).len(), 1);
}

#[test]
fn a_hook_needs_only_the_job_id() {
    let node = Node::with_gpus(1);
    for hook in ["prolog", "epilog"] {
        let mut command = node.gpuacct(&[hook]);
        let output = command
            .env_remove("SLURMD_NODENAME")
            .env("SLURM_JOB_ID", "3")
            .env("SLURM_JOB_UID", "61001")
            .exits(0);
        assert_eq!(text(&output.stderr), "");
    }
    let job = node.report(3);
    assert_eq!((&job["uid"], &job["status"]), (&61001.into(), &"complete".into()));
    assert!(job["user"].is_null() && job["account"].is_null() && items(&job["gpus"]).is_empty(), "{job:#}");
}

#[test]
fn another_scheduler_names_the_job_in_options() {
    let node = Node::with_gpus(3);
    node.gpuacct(&["prolog", "--job-id", "12.pbs", "--user", "carol", "--gpus", "GPU-2,0"]).out();
    node.spend(2, 8);
    node.gpuacct(&["epilog", "--job-id", "12.pbs"]).out();
    let job = node.gpuacct(&["12.pbs", "--format", "json"]).json()[0].take();
    assert_eq!([&job["user"], &job["gpus"][0]["uuid"], &job["gpus"][1]["uuid"]], ["carol", "GPU-2", "GPU-0"]);
    assert_eq!(figure(&job, ENERGY, "total"), 8.0);
}

#[test]
fn a_cpu_node_raises_no_alarm_and_keeps_no_sampler() {
    let node = Node::with_gpus(0);
    node.script("system init error 9");
    node.configure("prometheus.textfile_dir = \"prom\"");
    for hook in ["prolog", "epilog"] {
        assert_eq!(text(&node.hook(hook, 1, "").exits(0).stderr), "");
    }
    node.wait_for_sampler_to_exit();
    assert_eq!(node.report(1)["status"], "complete");
    assert_eq!(node.syslog() + &node.read("state/gpuacct.log"), "");
    assert_has(&node.read("prom/gpuacct.prom"), "gpuacct_sampler_running 0");
}

#[test]
fn the_sampler_has_a_session_of_its_own_and_nothing_of_the_hooks() {
    let node = Node::with_gpus(1);
    let mut shell = std::process::Command::new("/bin/sh");
    let hook = node.hook("prolog", 1, "0");
    shell.args(["-c", "exec \"$0\" prolog 7>inherited"]).arg(hook.get_program()).current_dir(node.path("."));
    shell.envs(hook.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("SECRET", "x").out();
    let sampler = node.sampler_pid().unwrap();
    assert_ne!(nix::unistd::getsid(Some(sampler)), nix::unistd::getsid(None));
    let environment = text(&fs::read(format!("/proc/{sampler}/environ")).unwrap());
    assert!(!environment.contains("SLURM") && !environment.contains("SECRET"), "{environment}");
    let mut open = fs::read_dir(format!("/proc/{sampler}/fd"))
        .unwrap()
        .flatten()
        .filter_map(|fd| fs::read_link(fd.path()).ok());
    assert!(!open.any(|target| target.ends_with("inherited")));
}

#[test]
fn the_sampler_is_its_own_executable_where_that_is_installed() {
    let executable = |node: &Node| {
        node.prolog(1, "0");
        fs::read_link(format!("/proc/{}/exe", node.sampler_pid().unwrap())).unwrap()
    };
    let node = Node::with_gpus(1);
    assert_eq!(executable(&node), node.program.with_file_name("gpuacct-sampler"));

    let mut node = Node::with_gpus(1);
    node.install_program();
    fs::remove_file(node.path("gpuacct-sampler")).unwrap();
    assert_eq!(executable(&node), node.program);
    node.spend(0, 20);
    assert_eq!(figure(&node.epilog(1), ENERGY, "total"), 20.0);
}

#[test]
fn a_resident_sampler_takes_over_and_stays() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    node.spend(0, 10);
    let mut resident = node.gpuacct(&["sampler"]).stderr(Stdio::piped()).spawn().unwrap();
    let is_resident = || node.sampler_pid().is_some_and(|pid| pid.as_raw() as u32 == resident.id());
    eventually("the handover", || is_resident().then_some(()));
    node.spend(0, 30);
    assert_eq!(figure(&node.epilog(1), ENERGY, "total"), 30.0);
    assert_has(
        &node.gpuacct(&["sampler"]).complaint(),
        &format!("another sampler is running, with pid {}", resident.id()),
    );
    assert!(is_resident() && !node.holds_driver());

    kill(node.sampler_pid().unwrap(), Signal::SIGTERM).unwrap();
    assert_eq!(BufReader::new(resident.stderr.take().unwrap()).lines().count(), 0);
    assert!(resident.wait().unwrap().success());
    assert!(!node.path("run/sampler.pid").exists());
}

#[test]
fn nodes_that_share_an_archive_make_one_job() {
    let mut node = Node::with_gpus(2);
    let hook = |node: &Node, which, gpu| node.hook(which, 5, gpu).env("SLURM_NODELIST", "n[1-3]").out();
    node.gpu(1, "util 80");
    for which in ["prolog", "epilog"] {
        for (name, gpu) in [("n1", "0"), ("n3", "1")] {
            node.name = name;
            hook(&node, which, gpu);
        }
        node.spend(0, 100);
        node.spend(1, 300);
        node.run_for(5, 0.1);
    }
    let [job] = &node.attempts(5)[..] else { panic!("one attempt") };
    assert_eq!((&job["nodes_expected"], &job["status"]), (&3.into(), &"partial".into()));
    assert_eq!(job["nodes_missing"], serde_json::json!(["n2"]));
    assert_eq!(figure(job, ENERGY, "total"), 400.0);
    assert_near(figure(job, ENERGY, "coverage"), 2.0 / 3.0, 0.001);
    assert_eq!(figure(job, "gpu_power_watts", "max"), 100.0);
    assert_has(&node.text_report(5), "2 of 3 nodes; n2 is missing");
}

#[test]
fn a_run_whose_epilog_was_missed_takes_nothing_of_the_next_job() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    let _task = node.rank(1, 0);
    node.report(1);
    fs::remove_dir_all(node.path("cgroup")).unwrap();
    node.prolog(2, "0");
    node.spend(0, 400);
    let job = node.epilog(2);
    assert_eq!((figure(&job, ENERGY, "total"), &job["gpus"][0]["share"]), (400.0, &1.0.into()));
    assert_eq!(job["gpus"][0]["shared"], false);
    assert_eq!(node.report(1)["status"], "partial");
}

const GPU_LINE: &str = "Name=gpu File=/dev/nvidia0\n";

#[test]
fn the_next_prolog_on_an_exclusive_gpu_ends_a_run_that_never_had_a_cgroup() {
    for (file, contents) in [("gres.conf", GPU_LINE), ("slurm.conf", "NodeName=n1 Gres=gpu:1\n")] {
        let node = Node::with_gpus(1);
        node.write(&format!("etc/{file}"), contents);
        node.prolog(1, "0");
        node.spend(0, 30);
        node.report(1);
        node.prolog(2, "0");
        node.spend(0, 430);
        let job = node.epilog(2);
        assert_eq!((figure(&job, ENERGY, "total"), &job["gpus"][0]["shared"]), (400.0, &false.into()));
        let missed = node.report(1);
        assert_eq!((figure(&missed, ENERGY, "total"), &missed["status"]), (30.0, &"partial".into()));
        assert_has(&node.read("state/gpuacct.log"), "job 1: no epilog came: its GPU went to another job");
        node.wait_for_sampler_to_exit();
    }
}

#[test]
fn a_neighbours_prolog_ends_no_job_on_a_gpu_that_may_be_shared() {
    for (file, contents) in [
        ("gres.conf", format!("{GPU_LINE}Name=shard Count=8\n")),
        ("gres.conf", format!("{GPU_LINE}Name=MPS Count=100\n")),
        ("slurm.conf", "NodeName=n1 Gres=gpu:1,shard:8\n".to_owned()),
        ("slurm.conf", "NodeName=n1 Gres=gpu:no_consume:1\n".to_owned()),
        ("slurm.conf", "GresTypes=gpu,shard\n".to_owned()),
    ] {
        let node = Node::with_gpus(1);
        node.write("etc/gres.conf", GPU_LINE);
        node.write(&format!("etc/{file}"), &contents);
        node.prolog(1, "0");
        let _task = node.rank(1, 0);
        node.report(1);
        fs::remove_dir_all(node.path("cgroup")).unwrap();
        node.report(1);
        node.prolog(2, "0");
        assert_eq!(node.epilog(1)["nodes"][0]["notes"], serde_json::json!([]), "{contents}");
    }
}

#[test]
fn jobs_whose_gpus_are_named_in_options_may_share_them() {
    let node = Node::with_gpus(1);
    node.write("etc/gres.conf", GPU_LINE);
    for job in ["1", "2"] {
        node.gpuacct(&["prolog", "--job-id", job, "--gpus", "0"]).out();
    }
    node.spend(0, 100);
    assert_eq!([1, 2].map(|job| figure(&node.epilog(job), ENERGY, "total")), [50.0; 2]);
}

#[test]
fn a_doubled_prolog_gives_one_record() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    node.prolog(1, "0");
    node.spend(0, 60);
    let job = node.epilog(1);
    assert_eq!((figure(&job, ENERGY, "total"), &job["status"]), (60.0, &"complete".into()));
    assert_eq!(items(&node.gpuacct(&["1", "--all", "--format", "json"]).json()), [job]);
}

#[test]
fn a_stopped_sampler_is_replaced_while_runs_are_open() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    let first = node.sampler_pid().unwrap();
    kill(first, Signal::SIGTERM).unwrap();
    eventually("another sampler", || node.sampler_pid().filter(|pid| *pid != first));
    assert_eq!(node.report(1)["status"], "running");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    for args in [["report", "1"], ["samples", "1"], ["list", "-a"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(text(&node.gpuacct(&args).stdout(writer).exits(0).stderr), "", "{args:?}");
    }
}

#[test]
fn the_sampler_and_its_threads_keep_to_their_cpus() {
    let own = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)).unwrap();
    let cpu = (0..nix::sched::CpuSet::count()).rfind(|cpu| own.is_set(*cpu) == Ok(true)).unwrap();
    let node = Node::with_gpus(1);
    node.configure(&format!("sampler_cpus = [{cpu}]"));
    node.prolog(1, "0");
    for thread in fs::read_dir(format!("/proc/{}/task", node.sampler_pid().unwrap())).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        assert_has(&status, &format!("Cpus_allowed_list:\t{cpu}\n"));
    }
    node.epilog(1);
    node.wait_for_sampler_to_exit();

    node.configure("sampler_cpus = [99999]");
    node.prolog(2, "0");
    assert_eq!(node.epilog(2)["status"], "complete");
    assert_has(&node.read("state/gpuacct.log"), "cannot keep to `sampler_cpus` [99999]");
}

#[test]
fn under_run_in_job_a_zero_exit_code_is_unknown() {
    let node = Node::with_gpus(0);
    let cases = [("Alloc", "0", Some("0:0")), ("x11,runinjob", "0", None), ("RunInJob", "768", Some("3:0"))];
    for (job, (flags, wait_status, expected)) in (1..).zip(cases) {
        node.write("etc/slurm.conf", format!("PrologFlags={flags}\n"));
        node.prolog(job, "");
        let names = ["SLURM_JOB_EXIT_CODE", "SLURM_JOB_DERIVED_EC"];
        node.hook("epilog", job, "").envs(names.map(|name| (name, wait_status))).out();
        let report = node.report(job);
        assert_eq!(["exit_code", "worst_step_exit_code"].map(|key| report[key].as_str()), [expected; 2]);
    }
}
