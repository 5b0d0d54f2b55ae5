//! `watch`

use std::fs::File;
use std::io::Read;

use nix::pty::{Winsize, openpty};

use super::*;
use crate::support::*;

/// GPU 0 works for job 42, GPU 1 idles, and GPU 2 is lost.
fn working_node() -> Node {
    let node = Node::with_gpus(3);
    node.gpu(0, &format!("util 97\nmemory_used {}\ntemperature 71\nsm_clock 1410\nreasons 0x24", 30 * GIB));
    PROFILING.iter().for_each(|(_, id, _)| node.gpu(0, &format!("gpm {id} {}", 10 + id)));
    node.script("gpu1 reasons 1\ngpu2 all error 15");
    node.prolog(42, "0");
    node
}

#[test]
fn the_compact_view_has_jobs_reasons_and_all_twelve_metrics() {
    let node = working_node();
    let screen = fitting(node.gpuacct(&["watch", "--count", "1"]).out());
    assert_row(&screen, "0 42 97% 30.0 GiB 50 W 71 °C 1410 MHz power cap, software thermal");
    assert_row(&screen, "0 11% 12% 13% 23% 22% 21% 14% 15% 17% 19% 16% 20%");
    assert_row(&screen, "1 - 0% 0 B 50 W - - idle");
    assert_row(&screen, "2 the GPU is lost: it has fallen off the bus or needs a reset");
    node.epilog(42);
    assert_row(&node.gpuacct(&["watch", "--count", "1"]).out(), "0 - 97%");
}

#[test]
fn the_full_view_names_owners_and_metrics() {
    let screen = fitting(working_node().gpuacct(&["watch", "--full", "--count", "1"]).out());
    assert_row(&screen, "GPU 0 NVIDIA A100 job 42 (alice)");
    assert_row(&screen, "Graphics engine 11% SM active 12% SM occupancy 13%");
    assert_row(&screen, "Clock reasons power cap, software thermal");
    assert_row(&screen, "GPU 1 NVIDIA A100 no job");
    assert_row(&screen, "GPU 2 the GPU is lost:");
}

#[test]
fn slices_show_their_own_jobs() {
    let node = Node::with_gpus(1);
    partition(&node);
    node.prolog(7, "MIG-b");
    node.prolog(8, "MIG-b");
    let screen = fitting(node.gpuacct(&["watch", "--count", "1"]).out());
    assert_row(&screen, "0.5 - - 3.00 GiB");
    assert_row(&screen, "0.1 7,8 - 7.00 GiB");
}

#[test]
fn screens_are_appended_to_a_pipe() {
    let screens = Node::with_gpus(1).gpuacct(&["watch", "--count", "3", "--interval", "100ms"]).out();
    assert_eq!(screens.lines().filter(|line| line.starts_with("n1 ")).count(), 3);
    assert!(!screens.contains('\x1b'));
}

/// The screens that a terminal of this height is sent.
fn on_terminal(node: &Node, rows: u16, options: &[&str]) -> Vec<String> {
    let pty = openpty(&Winsize { ws_row: rows, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    let mut command = node.gpuacct(&["watch", "--count", "2", "--interval", "100ms"]);
    let mut child = command.args(options).stdout(pty.slave).spawn().unwrap();
    drop(command);
    // Other tests' children may inherit the terminal, so its end may never come.
    let (mut master, mut sent) = (File::from(pty.master), String::new());
    while sent.matches("\x1b[J").count() < 2 {
        let mut buffer = [0; 4096];
        let length = master.read(&mut buffer).unwrap();
        sent += &text(&buffer[..length]);
    }
    assert!(child.wait().unwrap().success());
    sent.split("\x1b[H").skip(1).map(str::to_owned).collect()
}

#[test]
fn a_terminal_is_redrawn_in_place_and_never_scrolls() {
    let node = Node::with_gpus(8);
    for (rows, options, is_cut) in [(24, &[][..], false), (24, &["--full"], true), (0, &["--full"], false)] {
        let screens = on_terminal(&node, rows, options);
        assert_eq!(screens.len(), 2);
        for screen in screens {
            assert!(rows == 0 || screen.matches('\n').count() < rows.into(), "{screen}");
            assert_eq!(screen.contains("more lines"), is_cut, "{screen}");
        }
    }
}

#[test]
fn an_interval_too_short_for_the_driver_is_wrong_usage() {
    let output = Node::with_gpus(1).gpuacct(&["watch", "--count", "1", "--interval", "0s"]).exits(2);
    assert_has(&text(&output.stderr), "100ms");
}
