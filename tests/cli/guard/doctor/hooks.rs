//! The hook lines in slurm.conf, and the scripts behind them.

use super::*;

/// Replaces the Prolog line.
fn with_prolog(node: &Node, lines: &str) -> Found {
    node.hook_lines(&HOOK_LINES.replace("Prolog=@/etc/gpuacct/prolog", lines));
    node.doctor("hooks")
}

fn with_prolog_d() -> Node {
    let node = installed();
    node.install_script("etc/prolog.d/10-scratch", "mkdir -p /scratch/$SLURM_JOB_ID # then gpuacct prolog");
    node.install_script("etc/prolog.d/50-accounting", "@/etc/gpuacct/prolog || true");
    node
}

const LEADS: &str = "bin/gpuacct prolog`";
const NO_CALL: &str = "no call of `gpuacct prolog` was found";

#[test]
fn a_call_is_found_through_patterns_relative_names_and_wrappers() {
    let node = with_prolog_d();
    for line in
        ["prolog = \"@/etc/gpuacct/prolog\" # ours", "Prolog=@/etc/prolog.d/*", "Prolog=gpuacct/prolog"]
    {
        with_prolog(&node, line).passes().has("ok", LEADS);
    }
    let wrappers = [
        "@/bin/gpuacct --config /etc/other.toml prolog",
        "GPUACCT=@/bin/gpuacct\ntimeout 20 \"$GPUACCT\" prolog",
        "run-parts --report @/etc/prolog.d",
        "for script in @/etc/prolog.d/*; do\n  [ -x \"$script\" ] && \"$script\"\ndone",
        "DIR=${DIR:-@/etc}\nfor f in $(ls $DIR/prolog.d/* | sort); do . $f; done",
        "for f in \"$(dirname \"$0\")\"/prolog.d/[0-9]*; do $f; done",
        "@/etc/wrapper\nif [ -x @/etc/gpuacct/prolog ]; then exec @/etc/gpuacct/prolog; fi",
    ];
    for wrapper in wrappers {
        node.install_script("etc/wrapper", wrapper);
        with_prolog(&node, "Prolog=@/etc/wrapper").passes().has("ok", LEADS);
    }
}

#[test]
fn a_hook_that_never_reaches_gpuacct_is_a_fault_unless_the_script_is_beyond_us() {
    let node = with_prolog_d();
    with_prolog(&node, "#Prolog=@/etc/gpuacct/prolog\nTaskProlog=@/etc/gpuacct/prolog")
        .faults("has no Prolog line");
    for line in ["@/etc/absent", "@/etc/prolog.d/1*", "@/etc/gpuacct/epilog"] {
        with_prolog(&node, &format!("Prolog={line}")).faults(NO_CALL);
    }
    node.install_script("etc/wrapper", "echo gpuacct prolog\n#@/etc/gpuacct/prolog");
    with_prolog(&node, "Prolog=@/etc/wrapper").faults(NO_CALL);
    node.install_script("etc/wrapper", "run-parts \"$SITE/hooks\"");
    node.doctor("hooks").only_warns("runs files that variables name");
    with_prolog(&node, "Prolog=/bin/true").only_warns("is a compiled program");
    with_prolog(&node, "Prolog=@/bin/gpuacct").faults("no arguments, so it fails and drains the node");
}

#[test]
fn a_call_that_cannot_work_is_a_fault() {
    let node = with_prolog_d();
    node.chmod("etc/prolog.d/50-accounting", 0o644);
    with_prolog(&node, "Prolog=@/etc/prolog.d/*").faults("50-accounting is not executable");
    node.chmod("etc/prolog.d/50-accounting", 0o755);
    node.chmod("etc/prolog.d", 0o777);
    node.doctor("hooks").faults(&node.placed("chmod o-w @/etc/prolog.d"));
    for (script, defect) in
        [("#!/bin/sh\r\n@/bin/gpuacct prolog\r\n", "Windows line ends"), ("@/bin/gpuacct prolog", "#!")]
    {
        node.write("etc/wrapper", node.placed(script));
        node.chmod("etc/wrapper", 0o755);
        with_prolog(&node, "Prolog=@/etc/wrapper").faults(defect);
    }
    node.install_script("etc/wrapper", "PATH=@/sbin\ngpuacct prolog");
    node.doctor("hooks").faults("calls gpuacct, which is not installed on its PATH");
    node.install_script("etc/wrapper", "@/etc/gpuacct/prolog\n@/bin/gpuacct prolog");
    node.doctor("hooks").only_warns("is called 2 times");
}

#[test]
fn of_several_lines_the_controller_says_which_run() {
    let node = installed();
    with_prolog(&node, "Prolog=/bin/true\nProlog=@/etc/gpuacct/prolog").passes().has("ok", LEADS);
    with_prolog(&node, "Prolog=@/etc/gpuacct/prolog\nProlog=/bin/true")
        .only_warns("an older Slurm runs only the last");
    node.install_script(
        "bin/scontrol",
        "echo 'Prolog    = /bin/true'; echo 'TaskProlog = @/etc/gpuacct/prolog'",
    );
    node.doctor("hooks").faults("Slurm does not run Prolog=");
    node.install_script(
        "bin/scontrol",
        "echo 'Prolog[0]    = @/etc/gpuacct/prolog'; echo 'Prolog[1] = /bin/true'",
    );
    node.doctor("hooks").passes().has("ok", LEADS);
}

#[test]
fn flags_timeouts_and_a_slurm_conf_that_cannot_be_read() {
    let node = installed();
    let with = |lines: &str| {
        node.hook_lines(&HOOK_LINES.replace("PrologFlags=Alloc", lines));
        node.doctor("hooks")
    };
    with("PrologFlags=Serial").only_warns("PrologFlags lacks Alloc");
    with("PrologFlags=serial,contain\nPrologEpilogTimeout=21").passes();
    with("PrologFlags=Alloc\nPrologEpilogTimeout=20")
        .faults("PrologEpilogTimeout=20 lets Slurm drain the node");
    with("PrologFlags=Alloc\nPrologEpilogTimeout=99\nEpilogTimeout=3").faults("Raise EpilogTimeout");
    with("Include absent.conf").faults("gpuacct.conf: line 3: cannot include");
    with("Include slurm.conf").faults("circle");
    with("NodeName=m[1-9999999999]").faults("more than 1048576 names");
    node.make_hang("etc/gpuacct.conf");
    node.doctor_until_fault("hooks", "slurm.conf did not answer");
}

#[test]
fn files_from_a_windows_editor_read_the_same() {
    let node = installed();
    let clean = node.doctor("hooks,gpus");
    for file in ["etc/slurm.conf", "etc/gpuacct.conf", "etc/gres.conf"] {
        node.write(
            file,
            format!("\u{feff}{}", node.read(file).replace('\n', " \r\n\r\n").replace(' ', "\t")),
        );
    }
    assert_eq!(node.doctor("hooks,gpus").0, clean.passes().0);
}
