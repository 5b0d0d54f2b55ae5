//! Whether slurm.conf has Slurm call the hooks, early enough and with time enough.

use std::path::Path;
use std::time::Duration;

use scheduler::slurm::{SlurmConf, sacct};

use super::CheckContext;
use super::access::check_trusted;
use super::finding::{fault, note, ok, reaching, warning};
use super::scripts::{self, Call};

/// The flags that imply Alloc.
const EARLY_FLAGS: [&str; 5] = ["Alloc", "Contain", "X11", "RunInJob", "ForceRequeueOnFail"];

pub fn check(context: &CheckContext) {
    let path = context.slurm_path.display();
    let slurm = match &context.slurm_conf {
        Some(Ok(slurm)) => slurm,
        Some(Err(error)) => return fault(error, "Correct the file"),
        None => {
            let mend = "If this host belongs to a Slurm cluster, name its slurm.conf in $SLURM_CONF";
            return warning(format!("there is no {path}, so the hooks were not checked"), mend);
        }
    };
    if !context.is_compute_node() {
        note(format!(
            "{path} has no node {}, so this is taken for a login node or a controller",
            context.node
        ));
    }
    for key in ["Prolog", "Epilog"] {
        check_hook(context, slurm, key);
        check_timeout(context, slurm, key);
    }
    match EARLY_FLAGS.into_iter().find(|flag| slurm.lists("PrologFlags", flag)) {
        Some(flag) => ok(format!("PrologFlags has {flag}, so the prolog runs on every allocated node")),
        None => warning(
            "PrologFlags lacks Alloc, so a node on which a job runs no step gets a record without figures",
            format!("Add Alloc to PrologFlags in {path}, and restart slurmctld and slurmd"),
        ),
    }
}

fn check_hook(context: &CheckContext, slurm: &SlurmConf, key: &str) {
    let (hook, path) = (key.to_lowercase(), context.slurm_path.display());
    let shipped = format!("/etc/slurm/gpuacct/{hook}");
    let lines: Vec<&String> = slurm.values(key).iter().filter(|value| !value.is_empty()).collect();
    let Some(last) = lines.last() else {
        let mend = format!("Add {key}={shipped} to it, and restart slurmctld and slurmd");
        return fault(format!("{path} has no {key} line"), mend);
    };
    let (mut calls, mut doubts) = (Vec::new(), Vec::new());
    for line in &lines {
        // A configless slurmd keeps scripts with relative names beside slurm.conf.
        let trace = scripts::trace(&context.slurm_path.with_file_name("").join(line), &hook);
        calls.extend(trace.calls.into_iter().map(|call| (*line, call)));
        doubts.extend(trace.doubt);
    }
    let named = lines.iter().map(|line| format!("{key}={line}")).collect::<Vec<_>>().join(" or ");
    let missing = format!("no call of `gpuacct {hook}` was found from {named}");
    match (&calls[..], doubts.first()) {
        ([], _) if !context.is_compute_node() => {
            note(format!("{missing}. Only a compute node needs the scripts"))
        }
        ([], Some(doubt)) => {
            warning(format!("{missing}, but {doubt}"), "Find out with `gpuacct doctor --job`")
        }
        ([], None) => fault(
            missing,
            format!(
                "Name {shipped} in {key}=, or call it from your own script. `PREFIX/share/gpuacct/setup installed` puts it there"
            ),
        ),
        ([(line, call)], _) => {
            if check_call(call) && (line == last || check_in_force(context, key, line)) {
                let program = call.program.as_deref().unwrap_or(Path::new("gpuacct"));
                ok(format!("{key}={line} leads to `{} {hook}`", program.display()));
            }
        }
        (several, _) => {
            for (_, call) in several {
                check_call(call);
            }
            let places: Vec<_> =
                several.iter().map(|(_, call)| call.script().display().to_string()).collect();
            warning(
                format!("`gpuacct {hook}` is called {} times, in {}", places.len(), places.join(" and ")),
                "Keep one call",
            );
        }
    }
}

fn check_call(call: &Call) -> bool {
    call.defects.iter().for_each(|(defect, mend)| fault(defect, mend));
    let untrusted = call.scripts.iter().chain(&call.program).filter(|path| !check_trusted(path));
    untrusted.count() == 0 && call.defects.is_empty()
}

/// Newer releases of Slurm run every line with a hook's key, and older ones only the last. The
/// controller knows which.
fn check_in_force(context: &CheckContext, key: &str, value: &str) -> bool {
    reaching("slurmctld");
    let mut scontrol = sacct::command(context.config.cluster.slurm_bin_dir.as_deref(), "scontrol");
    // `Prolog = /path`, or `Prolog[1] = /path`.
    let shows = |line: &str| {
        line.split_once('=').is_some_and(|(name, theirs)| {
            name.split([' ', '[']).next() == Some(key) && theirs.trim() == value
        })
    };
    let mend =
        format!("Keep one {key} line, with a pattern such as {key}=/etc/slurm/{}.d/*", key.to_lowercase());
    match sacct::output_within(scontrol.args(["show", "config"]), context.limits.timeout / 4) {
        Ok(settings) if settings.lines().any(shows) => return true,
        Ok(_) => fault(format!("Slurm does not run {key}={value}, which another {key} line follows"), mend),
        Err(error) => warning(
            format!("an older Slurm runs only the last {key} line, which is not gpuacct's, and {error}"),
            mend,
        ),
    }
    false
}

fn check_timeout(context: &CheckContext, slurm: &SlurmConf, key: &str) {
    let keys = [format!("{key}Timeout"), "PrologEpilogTimeout".to_owned()];
    let limit = keys.iter().find_map(|key| Some((key, slurm.value(key)?.parse().ok()?)));
    let deadline = context.config.hook_deadline;
    if let Some((key, seconds)) =
        limit.filter(|(_, seconds)| *seconds > 0 && Duration::from_secs(*seconds) <= deadline)
    {
        fault(
            format!(
                "{key}={seconds} lets Slurm drain the node before `hook_deadline` ({}) has passed",
                humantime::format_duration(deadline)
            ),
            format!("Raise {key}, or lower `hook_deadline`"),
        );
    }
}
