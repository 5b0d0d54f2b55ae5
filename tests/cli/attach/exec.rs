use std::collections::HashMap;
use std::fs;
use std::process::{Command, Stdio};

use super::recording::{Recording, quietly};
use super::with_program;
use crate::support::{GPUACCT, Run, assert_has, instrument, text};

fn environment(command: &mut Command) -> HashMap<String, String> {
    let output = quietly(command.args(["--", "env"]));
    output
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn library(name: &str) -> String {
    instrument::library_dir().join(name).canonicalize().unwrap().display().to_string()
}

#[test]
fn it_becomes_the_program() {
    let recording = Recording::new();
    let mut command =
        recording.exec(&["--mpi", "sh", "-c", "ls >/dev/null; echo $$ $1; exit 7", "sh", "--mpi"]);
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    let (pid, output) = (child.id(), child.wait_with_output().unwrap());
    assert_eq!((text(&output.stdout), output.status.code()), (format!("{pid} --mpi\n"), Some(7)));
    assert_eq!(recording.ranks(), []);
    assert_has(&text(&recording.exec(&["./absent"]).exits(127).stderr), "cannot run ./absent");
    recording.exec(&["./gpuacct.toml"]).exits(126);
    recording.exec(&["--trace=all", "true"]).exits(2);
}

#[test]
fn it_sets_what_its_options_and_the_configuration_ask_for() {
    let recording = Recording::new();
    fs::write(recording.path("gpuacct.toml"), "runtime_dir = 'elsewhere'\nhost.sys_root = 'sys'").unwrap();
    let plain = environment(&mut recording.exec(&[]));
    for name in ["NVTX_INJECTION64_PATH", "KOKKOS_TOOLS_LIBS"] {
        assert_eq!(plain[name], library("libgpuacct.so"));
    }
    assert!(!plain.contains_key("KOKKOS_PROFILE_LIBRARY"));
    assert_eq!(plain["GPUACCT_RUNTIME_DIR"], recording.path("elsewhere").display().to_string());
    assert!(!plain.contains_key("LD_PRELOAD") && !plain.contains_key("GPUACCT_TRACE"));

    let all =
        environment(&mut recording.exec(&["--papi", "A,B", "--papi", "C", "--trace", "--trace-dir", "t"]));
    assert_eq!((&*all["GPUACCT_PAPI_EVENTS"], &*all["GPUACCT_TRACE"]), ("A,B,C", "regions"));
    assert_eq!(all["GPUACCT_TRACE_DIR"], recording.path("t").display().to_string());
    assert_eq!(all["LD_PRELOAD"], library("libgpuacct.so"));
}

#[test]
fn a_profilers_settings_stay() {
    let recording = Recording::new();
    let theirs =
        [("NVTX_INJECTION64_PATH", "nsys.so"), ("KOKKOS_TOOLS_LIBS", "kp.so"), ("LD_PRELOAD", "libm.so.6")];
    let set = environment(recording.exec(&["--mpi", GPUACCT, "exec", "--mpi"]).envs(theirs));
    assert_eq!((&*set["NVTX_INJECTION64_PATH"], &*set["KOKKOS_TOOLS_LIBS"]), ("nsys.so", "kp.so"));
    assert!(!set.contains_key("KOKKOS_PROFILE_LIBRARY"));
    assert_eq!(
        set["LD_PRELOAD"],
        format!("{}:{}:libm.so.6", library("libgpuacct_mpi.so"), library("libgpuacct.so"))
    );
}

#[test]
fn a_kokkos_tool_under_the_old_name_leaves_the_new_name_unset() {
    let set = environment(Recording::new().exec(&[]).env("KOKKOS_PROFILE_LIBRARY", "kp.so"));
    assert_eq!((&*set["KOKKOS_PROFILE_LIBRARY"], set.get("KOKKOS_TOOLS_LIBS")), ("kp.so", None));
}

#[test]
fn the_program_runs_whatever_is_wrong_with_the_installation() {
    let recording = Recording::new();
    let warning = |command: &mut Command| {
        let output = command.args(["--mpi", "echo", "ran"]).exits(0);
        assert_eq!(text(&output.stdout), "ran\n");
        text(&output.stderr)
    };
    assert_has(
        &warning(recording.exec(&[]).env("GPUACCT_LIBRARY_DIR", "ranks")),
        "libgpuacct.so is not in GPUACCT_LIBRARY_DIR, ranks",
    );
    instrument::install(&recording.path("a b"));
    assert_has(&warning(recording.exec(&[]).env("GPUACCT_LIBRARY_DIR", "a b")), "no space or colon");
    fs::write(recording.path("gpuacct.toml"), "interval = ").unwrap();
    assert_has(&warning(&mut recording.exec(&[])), "going on without the configuration");
}

#[test]
fn the_libraries_are_found_from_the_executable() {
    let recording = Recording::new();
    fs::create_dir(recording.path("bin")).unwrap();
    // `cp` does the copying, because a descriptor open for writing here could leak into another test's child.
    recording.command("cp", &[GPUACCT, "bin"]).out();
    let installed = || {
        let mut command = recording.command("bin/gpuacct", &["exec"]);
        command.env_remove("GPUACCT_LIBRARY_DIR");
        command
    };
    assert_has(&text(&installed().arg("true").exits(0).stderr), "`cargo install` leaves the libraries out");
    for dir in ["lib/gpuacct", "lib64", "lib", "bin"] {
        instrument::install(&recording.path(dir));
        let expected = recording.path(dir).join("libgpuacct.so").canonicalize().unwrap();
        assert_eq!(environment(&mut installed())["NVTX_INJECTION64_PATH"], expected.display().to_string());
    }
}

#[test]
fn without_papi_the_report_and_the_command_say_so() {
    let recording = with_program("timers");
    let absent = [("GPUACCT_PAPI_LIBRARY", "/absent/libpapi.so")];
    quietly(recording.exec(&["--papi", "PAPI_TOT_INS", "sh", "-c", "ls; ./timers once; ls"]).envs(absent));
    let reason =
        "cannot use PAPI: /absent/libpapi.so: cannot open shared object file: No such file or directory";
    assert_eq!(recording.rank().problems, [format!("no CPU events were counted: {reason}")]);
    assert_eq!(
        recording.command(GPUACCT, &["papi-events"]).envs(absent).complaint(),
        format!("gpuacct: {reason}\n")
    );
    let other =
        recording.command(GPUACCT, &["papi-events"]).env("GPUACCT_PAPI_LIBRARY", "libm.so.6").complaint();
    assert_has(&other, "undefined symbol: PAPI_library_init");
}
