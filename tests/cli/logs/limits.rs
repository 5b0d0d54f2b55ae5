//! The largest logs that are read, and the smallest that are refused.

use std::io::Write;
use std::process::Stdio;

use super::*;

#[test]
fn a_thousand_gpus_and_two_thousand_columns_are_read_and_no_more() {
    let node = Node::with_gpus(0);
    let of_gpus = |count: u32| {
        let rows =
            (0..2 * count).map(|row| format!("2026/03/14 09:00:0{}.5, {}, 100\n", row / count, row % count));
        format!("timestamp, index, power.draw\n{}", rows.collect::<String>())
    };
    assert_eq!(figure(&import(&node, of_gpus(1024), &[]), "gpu_energy_joules", "total"), 102_400.0);
    assert_has(&refusal(&node, of_gpus(1025), &[]), "line 1026: more than 1024 GPUs");

    let of_columns = |count: usize| clean().replace('\n', &(", other".repeat(count - 5) + "\n"));
    assert_eq!(import(&node, of_columns(2000), &[])["gpus"], import(&node, clean(), &[])["gpus"]);
    assert_has(&refusal(&node, of_columns(2001), &[]), "more than 2000 columns");
}

#[test]
fn what_never_ends_is_refused_without_reading_it_all() {
    let node = Node::with_gpus(0);
    for (start, endless, cause) in [
        (clean(), "9", "line 12: it is longer than 1 MiB"),
        (
            clean() + "\"",
            "2026/03/14 09:01:00.100, 0, 1 %, 1 MiB, 1 W\n",
            "line 12: it is longer than 1 MiB, or opens",
        ),
        (String::new(), "some other program's output\n", "found no header"),
        (String::new(), "\0", "not a text file"),
    ] {
        let mut command = node.gpuacct(&["import", "/dev/stdin"]);
        let mut import = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut pipe, chunk) = (import.stdin.take().unwrap(), endless.repeat(65_536 / endless.len()));
        pipe.write_all(start.as_bytes()).unwrap();
        let taken = (0..100).take_while(|_| pipe.write_all(chunk.as_bytes()).is_ok()).count();
        drop(pipe);
        assert_has(&text(&import.wait_with_output().unwrap().stderr), cause);
        assert!(taken < 100, "{cause}");
    }
}
