//! ROCTx's ranges, from programs that are linked with a stand-in for that library.

use std::fs;

use gpuacct_format::TimerKind;

use super::recording::{Recording, calls, quietly, timer};
use crate::support::Run;

const PASSED_ON: &str = "start epoch\npush step\npush aten::mm, seq = 7\npop\nstop 42\npop\n";

fn built() -> Recording {
    let recording = Recording::new();
    fs::create_dir(recording.path("lib")).unwrap();
    for (source, words) in [
        ("library", "-shared -fPIC -o lib/libroctx64.so"),
        ("user", "-Llib -lroctx64 -o linked"),
        ("user", "-shared -fPIC -Llib -lroctx64 -o extension.so"),
        ("user", "-DLOADER -ldl -o loader"),
    ] {
        let source = format!("{}/tests/cli/attach/programs/roctx_{source}.c", env!("CARGO_MANIFEST_DIR"));
        recording.command("cc", &["-Wall", "-Werror", &source]).args(words.split(' ')).out();
    }
    recording
}

#[test]
fn on_a_node_with_amd_s_driver_ranges_are_recorded_and_passed_on() {
    for program in ["./linked", "./loader"] {
        let recording = built();
        fs::write(recording.path("gpuacct.toml"), "host.sys_root = 'sys'").unwrap();
        assert_eq!(
            (quietly(&mut recording.exec(&[program])).as_str(), recording.ranks()),
            (PASSED_ON, vec![])
        );

        fs::create_dir_all(recording.path("sys/class/kfd")).unwrap();
        assert_eq!(quietly(&mut recording.exec(&["--trace", program])), PASSED_ON);
        let rank = recording.rank();
        assert_eq!(calls(&rank), [("aten::mm", 1), ("epoch", 1), ("step", 1)]);
        assert!(rank.timers.iter().all(|timer| timer.kind == TimerKind::Roctx && timer.inclusive_ns > 0));
        assert_eq!(timer(&rank.timers, "aten::mm").parent.as_deref(), Some("step"));
        let (_, events) = recording.trace();
        assert_eq!(events.iter().filter(|event| event.timer == Some(TimerKind::Roctx)).count(), 3);
    }
}

#[test]
fn with_nowhere_to_record_every_call_is_still_passed_on() {
    let recording = built();
    let mut command = recording.exec(&["--roctx", "sh", "-c", "echo $LD_PRELOAD >preloaded; ./linked"]);
    assert_eq!(quietly(command.env_remove("GPUACCT_RANK_DIR")), PASSED_ON);
    assert!(fs::read_to_string(recording.path("preloaded")).unwrap().contains("libgpuacct.so"));
}
