//! Reports reaching their owners on a real cluster. Only the mail program is a stand-in.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::lab::{Lab, Setup, slowly};
use crate::python;
use crate::support::*;

const REPORTSEFF: [&str; 2] = ["reportseff==2.10.3", "click==8.5.1"];
/// Every report has this once.
const REPORT: &str = "\nData ";

const MAIL: &str = r#"#!/bin/sh
{ echo "$(id -un) $*"; cat; } >>"$(dirname "$(readlink -f /etc/gpuacct.toml)")/log/mail"
"#;

/// The real sacctmgr under a newer number, so that it judges our arguments, which are also noted.
const NEWER_SACCTMGR: &str = r#"#!/bin/sh
[ "$1" != --version ] || exec echo slurm 23.02.7
echo "$*" >>"$0.calls"
exec /usr/bin/sacctmgr "$@"
"#;

#[test]
fn every_channel_on_one_cluster() {
    let lab = Lab::with(&Setup { slurm_conf: "MailProg=/usr/local/bin/mail-prog", ..Setup::default() });
    let wrapper = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("slurm/mail")).unwrap();
    install(&lab, "bin/mail-prog", &wrapper);
    install(&lab, "bin/mail", MAIL);
    lab.admin(&["install", "-d", "spool", "central"]);
    lab.admin(&["install", "-d", "-o", "slurm", "-m", "700", "queue"]);
    let [spool, archive, queue] = ["spool", "central/archive.db", "queue"].map(|name| lab.path(name));
    lab.configure(&format!(
        "cluster.deliver_to = {spool:?}\ncluster.archive = {archive:?}\nannounce.mail_queue = {queue:?}
announce.collector = \"ctl\"\nannounce.wait = \"1h\"\nannounce.mail_program = \"/usr/local/bin/mail\"
announce.output_file = true\nannounce.admin_comment = true"
    ));
    collect(&lab);

    a_two_node_job_is_announced_once(&lab);
    a_link_reaches_nothing_that_its_owner_could_not(&lab);
    install(&lab, "bin/sacctmgr", NEWER_SACCTMGR);
    reportseff_shows_our_figures(&lab);
    each_part_of_an_array_or_a_heterogeneous_job_gets_its_own(&lab);
    a_broken_configuration_loses_no_mail(&lab);
}

fn install(lab: &Lab, relative: &str, script: &str) {
    lab.write(relative, script);
    fs::set_permissions(lab.path(relative), Permissions::from_mode(0o755)).unwrap();
}

/// One pass. Returns its warnings.
fn collect(lab: &Lab) -> String {
    text(&lab.command("ctl", "root", &["gpuacct", "collect"]).exits(0).stderr)
}

/// Collects until the warnings so far, or anything else, meet a condition. Then once more.
#[track_caller]
fn collect_until(lab: &Lab, what: &str, is_done: impl Fn(&str) -> bool) -> String {
    let mut warnings = String::new();
    slowly(what, || {
        warnings += &collect(lab);
        is_done(&warnings).then_some(())
    });
    warnings + &collect(lab)
}

fn comment(lab: &Lab, job: &str) -> String {
    lab.admin(&["sacct", "-nPX", "-j", job, "-o", "AdminComment"]).trim().to_owned()
}

/// What was given to sacctmgr for a job.
fn given_comment(lab: &Lab, job: &str) -> Option<String> {
    let calls = lab.read("bin/sacctmgr.calls");
    let call = calls.lines().find(|call| call.contains(&format!(" jobid={job} ")))?;
    Some(call.split_once("AdminComment=")?.1.to_owned())
}

fn a_two_node_job_is_announced_once(lab: &Lab) {
    let options =
        ["-N2", "--gres=gpu:1", "-Jduo", "--mail-type=BEGIN,END", "-o%x-%4j-%J-%N-%n-%t-%s-%u-%A-%a.out"];
    let job = lab.run_job(&options, "srun gpu-task; echo done");
    slowly("slurmctld's mails", || {
        (fs::read_dir(lab.path("queue")).unwrap().count() == 1 && lab.read("log/mail").contains("Began"))
            .then_some(())
    });
    assert!(!lab.read("log/mail").contains("Ended"));

    let name = fs::read_dir(lab.path("home/alice")).unwrap().next().unwrap().unwrap().file_name();
    let output = || lab.read(&format!("home/alice/{}", name.display()));
    let warnings = collect_until(lab, "the mail", |_| lab.read("log/mail").contains("Ended"));
    let report = lab.command("ctl", "alice", &["gpuacct", "report", &job.to_string()]).out();
    assert_eq!(items(&lab.report("ctl", job)["nodes"]).len(), 2);
    assert_eq!(output(), format!("done\n\n{report}"), "{name:?}: {warnings}");

    let mails = lab.read("log/mail");
    let [began, ended, body] = mails.splitn(3, '\n').collect::<Vec<_>>()[..] else { panic!("{mails}") };
    assert_has(began, &format!("slurm -s Slurm Job_id={job} Name=duo Began"));
    assert_has(ended, &format!("slurm -s Slurm Job_id={job} Name=duo Ended"));
    assert!(ended.ends_with("ExitCode 0 alice"), "{ended}");
    assert_eq!(body, report);

    assert_has(&warnings, &format!("skips job {job}: the sacctmgr of slurm-wlm 22.05"));
    assert_eq!(comment(lab, &job.to_string()), "");
}

fn a_link_reaches_nothing_that_its_owner_could_not(lab: &Lab) {
    // Root's group may write too, so keeping that would show as well.
    fs::create_dir(lab.path("private")).unwrap();
    lab.write("private/out", "root's\n");
    fs::set_permissions(lab.path("private/out"), Permissions::from_mode(0o660)).unwrap();
    lab.command("ctl", "alice", &["mkdir", "logs"]).out();
    let jobs = ["-oout", "-ologs/out"].map(|output| lab.submit("alice", &["--gres=gpu:1", output], "true"));
    jobs.iter().for_each(|job| lab.wait(*job));
    for (link, target) in [("home/alice/out", "private/out"), ("home/alice/logs", "private")] {
        fs::rename(lab.path(link), lab.path(&format!("{link}.old"))).unwrap();
        symlink(lab.path(target), lab.path(link)).unwrap();
    }
    // With root's group among the collector's supplementary ones.
    let words = ["setpriv", "--groups=0", "gpuacct", "collect"];
    let mut warnings = String::new();
    slowly("both refusals", || {
        warnings += &text(&lab.command("ctl", "root", &words).exits(0).stderr);
        (warnings.matches("announce.output_file skips").count() == 2).then_some(())
    });
    assert_has(&warnings, "alice/out: it is not a regular file");
    assert_has(&warnings, "alice/logs/out: Permission denied");
    assert_eq!(lab.read("private/out"), "root's\n");
}

fn reportseff_shows_our_figures(lab: &Lab) {
    python::install(&REPORTSEFF, &lab.path("python"));
    // The job gets the GPUs numbered 2 and 3, whose minors are 0 and 1.
    let loads = [("n1", 2, 81), ("n1", 3, 63), ("n2", 2, 40), ("n2", 3, 20)];
    for (node, index, percent) in loads {
        lab.gpu(node, index, &format!("util {percent}\nmemory_used {}", 10 * GIB));
        lab.gpu(node, index, &format!("busy_with_processes {percent} 300000"));
    }
    let job = lab.run_job(&["-N2", "--gres=gpu:2"], "srun sleep 2");
    let id = job.to_string();
    collect_until(lab, "the comment", |_| given_comment(lab, &id).is_some());
    let given = given_comment(lab, &id).unwrap();
    // This sacctmgr has found the right row, and shows why it is declined.
    assert_eq!(comment(lab, &id), given.to_lowercase());
    let sql = format!("UPDATE lab_job_table SET admin_comment = '{given}' WHERE id_job = {job}");
    lab.admin(&["mariadb", "--no-defaults", "-S", "/run/mariadb.sock", "slurm_acct_db", "-e", &sql]);

    let program = lab.path("python/bin/reportseff");
    let words =
        [program.to_str().unwrap(), "--parsable", "--node-and-gpu", "--format", "JobID,GPUEff,GPUMem", &id];
    let table = lab.command("ctl", "alice", &words).env("PYTHONPATH", lab.path("python")).out();
    let cells = |row: &str| row.split('|').map(str::trim).take(3).collect::<Vec<_>>().join(" ");
    let rows: Vec<String> = table.lines().skip(1).map(cells).collect();
    let shown: f64 = rows[0].split(' ').nth(1).unwrap().trim_end_matches('%').parse().unwrap();
    // reportseff takes the plain mean, where our figure for the job weighs each GPU by its time.
    let gpus = lab.report("ctl", job)["gpus"].clone();
    let each: Vec<f64> =
        items(&gpus).iter().map(|gpu| 100.0 * figure(gpu, "gpu_utilization_ratio", "mean")).collect();
    assert_near(shown, each.iter().sum::<f64>() / 4.0, 0.05);
    let parts =
        ["n1 72.0", "0 81.0", "1 63.0", "n2 30.0", "0 40.0", "1 20.0"].map(|part| format!("{part} 25.0"));
    assert_eq!(rows[1..].iter().map(|row| row.replace('%', "")).collect::<Vec<_>>(), parts, "{table}");
}

fn each_part_of_an_array_or_a_heterogeneous_job_gets_its_own(lab: &Lab) {
    let array = lab.submit("alice", &["--array=1-2", "--gres=gpu:1", "--mail-type=END"], "sleep 1");
    let mut sbatch = lab.command("ctl", "alice", &["sbatch", "--parsable", "--wrap=sleep 1", "--gres=gpu:1"]);
    let het: u32 = sbatch.args([":", "--gres=gpu:1"]).out().trim().parse().unwrap();
    lab.wait(array);
    lab.wait(het);
    let first_task = lab.admin(&["sacct", "-nPX", "-j", &format!("{array}_1"), "-o", "JobIDRaw"]);
    let ids = [format!("{array}_2"), first_task.trim().to_owned(), format!("{het}+0"), (het + 1).to_string()];
    let warnings =
        collect_until(lab, "four comments", |_| ids.iter().all(|id| given_comment(lab, id).is_some()));
    for id in &ids {
        assert_eq!(comment(lab, id), given_comment(lab, id).unwrap().to_lowercase(), "{id}");
    }
    for (name, reports) in [(format!("{array}_1"), 1), (format!("{array}_2"), 1), (het.to_string(), 2)] {
        let output = lab.read(&format!("home/alice/slurm-{name}.out"));
        assert_eq!(output.matches(REPORT).count(), reports, "{name}: {output}{warnings}");
    }
    lab.configure("announce.wait = \"0s\"");
    collect_until(lab, "the array's mail", |_| lab.read("log/mail").contains("Array Summary"));
    assert_eq!(lab.read("log/mail").split_once("Array Summary").unwrap().1.matches(REPORT).count(), 2);
}

fn a_broken_configuration_loses_no_mail(lab: &Lab) {
    lab.configure("announce.misspelt = true");
    lab.run_job(&["-Jplain", "--mail-type=END"], "true");
    slowly("the mail", || lab.read("log/mail").contains("Name=plain Ended").then_some(()));
    lab.command("ctl", "root", &["mail-prog", "-s", "Job", "-Xlog"]).exits(1);
    assert!(!lab.read("log/mail").contains("-Xlog"));
}
