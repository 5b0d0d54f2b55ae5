//! `trace`. A system test has Perfetto itself load the JSON.

use std::fs;

use serde_json::{Value, json};

use super::{JOB, ScriptedRank, node_with_job};
use crate::node::Node;
use crate::support::{Run, assert_has, assert_near, csv_rows, items, text};

/// Rank 0 exits, after a put that a get overlaps. Rank 1 is killed after `seconds` in a get.
fn traced_job(seconds: f64) -> Node {
    let node = node_with_job(1, "");
    node.gpu(0, "power 200000");
    let mut ranks = [0, 1].map(|rank| ScriptedRank::start(&node, rank, &[("GPUACCT_TRACE", "regions")]));
    ranks[0].run("component ocean\nbegin step\nput sst\nget wind\nstop put\nflush\nstop get\nend step");
    ranks[1].run("get sst");
    node.run_for(JOB, seconds);
    ranks[0].exit();
    drop(ranks);
    node.epilog(JOB);
    node
}

fn slices(trace: &Value) -> Vec<&Value> {
    items(&trace["traceEvents"]).iter().filter(|event| event["ph"] == "X").collect()
}

#[test]
fn events_and_timelines_are_on_one_clock() {
    let node = traced_job(2.1);
    let (job, trace) = (node.report(JOB), node.gpuacct(&["trace", "7"]).json());
    assert_eq!(trace["otherData"]["origin"], job["start"]);
    let [step, put, get, hung] = slices(&trace)[..] else { panic!("{trace:#}") };
    assert_eq!(
        [step, put, get, hung].map(|slice| &slice["name"]),
        ["step", "put sst", "get wind", "get sst"]
    );
    assert_eq!(
        put["args"],
        json!({ "field": "sst", "grid": "t63", "date": "1850-01-02", "action": "avg", "put_index": 3 })
    );
    assert_ne!(put["tid"], get["tid"]);
    assert_eq!(hung["args"]["unfinished"], true);
    let [start, length] = ["ts", "dur"].map(|key| hung[key].as_f64().unwrap() / 1e6);
    assert!(length >= 2.09 && start + length <= job["elapsed_seconds"].as_f64().unwrap() + 0.1, "{hung}");

    let events = items(&trace["traceEvents"]);
    let name_of = |event: &Value| {
        let naming =
            events.iter().find(|other| other["name"] == "process_name" && other["pid"] == event["pid"]);
        naming.unwrap()["args"]["name"].clone()
    };
    let power = events.iter().rfind(|event| event["name"] == "gpu_power_watts").unwrap();
    assert_eq!(power["args"]["mean"], 200.0);
    assert_eq!(
        [power, put, hung].map(name_of),
        ["GPU 0 on n1", "rank 0 on n1 (ocean 0), launch 0", "rank 1 on n1, launch 0"]
    );

    let rows = csv_rows(&node.gpuacct(&["trace", "7", "--format", "csv"]).out());
    let row = rows.iter().find(|row| row["type"] == "put").unwrap();
    let cells = ["node", "rank", "name", "component", "grid", "put_index", "date", "action", "unfinished"];
    assert_eq!(
        cells.map(|column| &row[column][..]),
        ["n1", "0", "sst", "ocean", "t63", "3", "1850-01-02", "avg", "false"]
    );
    assert_near(row["start_seconds"].parse().unwrap(), put["ts"].as_f64().unwrap() / 1e6, 1e-8);
    assert!(
        rows.iter().any(|row| row["name"] == "gpu_power_watts" && row["gpu"] == "0" && row["value"] == "200")
    );
    assert_has(&node.text_report(JOB), "gpuacct trace 7 --output trace.json");
}

#[test]
fn moved_damaged_and_missing_events_are_named() {
    let node = traced_job(0.0);
    let trace = |words: &[&str]| {
        let output = node.gpuacct(&["trace"]).args(words).exits(0);
        (slices(&serde_json::from_slice(&output.stdout).unwrap()).len(), text(&output.stderr))
    };
    assert_eq!(trace(&[]), (4, String::new()));

    fs::rename(node.path("gpuacct-trace"), node.path("moved")).unwrap();
    let (count, warning) = trace(&["7"]);
    assert_eq!(count, 0);
    assert_has(&warning, "name them with --dir");

    node.write("moved/7/junk.trace", "garbage ".repeat(4000));
    nix::unistd::mkfifo(&node.path("moved/7/fifo.trace"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for dir in ["moved", "moved/7"] {
        let (count, warning) = trace(&["7", "--dir", dir]);
        assert_eq!(count, 4);
        assert_has(&warning, "junk.trace: it is not a trace file");
        assert_has(&warning, "fifo.trace: it is not a regular file");
    }

    fs::create_dir(node.path("gpuacct-trace")).unwrap();
    fs::rename(node.path("moved/7"), node.path("gpuacct-trace/8")).unwrap();
    let (count, warning) = trace(&["8"]);
    assert_eq!(count, 4);
    assert_has(&warning, "so the trace has no GPU timelines");
    assert_has(&node.gpuacct(&["trace", "9"]).complaint(), "job 9");
}
