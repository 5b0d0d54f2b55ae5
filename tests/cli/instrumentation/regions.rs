//! Regions across ranks, where killed ranks were, and the GPUs' use by region.

use serde_json::{Value, json};

use super::{JOB, ScriptedRank, node_with_job, region, scripted_program, squeezed};
use crate::node::Node;
use crate::support::{
    GIB, GPUACCT, Run, assert_has, assert_near, codes, csv_rows, eventually, instrument, items, text,
};

const LOW_THRESHOLDS: &str = "advice.min_runtime = \"1s\"\nadvice.slow_region_share = 0.01";

fn seconds(region: &Value, time: &str, which: &str) -> f64 {
    region[format!("{time}_seconds")][which]["value"].as_f64().unwrap()
}

#[test]
fn regions_are_matched_by_name_and_the_slow_rank_is_named() {
    let node = node_with_job(0, LOW_THRESHOLDS);
    let mut ranks = [0, 1, 2].map(|rank| ScriptedRank::start(&node, rank, &[]));
    ranks[0].run("begin output\nend output\nbegin step\nbegin solve\nend solve\nend step");
    ranks[1].run("begin solve\nend solve\nbegin step\nbegin solve\nsleep 1500\nend solve\nend step");
    ranks[2].run("begin step\ncall-in-child solve\nbegin solve\nend solve\nend step");
    ranks.iter_mut().for_each(ScriptedRank::exit);
    let job = node.epilog(JOB);

    let [step, solve, output] = ["step", "solve", "output"].map(|name| region(&job, name));
    assert_eq!(
        [step, solve, output].map(|region| json!([region["calls"], region["ranks"]])),
        [json!([3, 3]), json!([5, 3]), json!([1, 1])]
    );
    assert_eq!(
        [&step["inclusive_seconds"]["max"]["rank"], &solve["exclusive_seconds"]["max"]["rank"]],
        [1, 1]
    );
    assert!(seconds(solve, "exclusive", "max") >= 1.5 && seconds(step, "inclusive", "max") >= 1.5);
    assert_eq!(job["instrumented"][0]["places"], json!([]));

    let finding = items(&job["findings"]).iter().find(|finding| finding["code"] == "slow-region").unwrap();
    assert_eq!(
        [&finding["region"], &finding["ranks"], &finding["owner"]],
        [&json!("solve"), &json!([1]), &json!("job")]
    );
    let text = squeezed(&node.text_report(JOB));
    assert_has(&text, "JOB ISSUE: rank 1 spent");
    assert_has(&text, "Regions: time per rank, across 3\n");
    assert_has(&text, "\n! solve ");
    assert_has(
        &node.gpuacct(&["7", "--format", "html"]).out(),
        "<tr class=\"marked\"><td class=\"l\">  solve</td>",
    );

    let rows = csv_rows(&node.gpuacct(&["7", "--format", "csv", "--per", "region"]).out());
    let of_step = rows.iter().find(|row| row["rank"] == "1" && row["region"] == "step").unwrap();
    let [inclusive, exclusive] =
        ["inclusive_seconds", "exclusive_seconds"].map(|key| of_step[key].parse::<f64>().unwrap());
    assert!(inclusive - exclusive >= 1.5, "{of_step:?}");
    assert_eq!((rows.len(), &of_step["gpu_energy_joules"][..]), (8, ""));
}

#[test]
fn nested_regions_are_a_tree_with_their_shares_of_the_run() {
    let node = node_with_job(0, "");
    let mut rank = ScriptedRank::start(&node, 0, &[]);
    rank.run("begin output\nsleep 300\nend output");
    rank.run("begin step\nbegin solve\nsleep 600\nbegin halo\nend halo\nend solve\nend step");
    rank.exit();
    let job = node.epilog(JOB);
    let parents = ["step", "solve", "halo", "output"].map(|name| region(&job, name)["parent"].as_str());
    assert_eq!(parents, [None, Some("step"), Some("solve"), None]);
    let rows = csv_rows(&node.gpuacct(&["7", "--format", "csv", "--per", "region"]).out());
    assert_eq!(rows.iter().find(|row| row["region"] == "halo").unwrap()["parent"], "solve");

    let text = node.text_report(JOB);
    let line =
        |start: &str| text.find(&format!("\n{start} ")).unwrap_or_else(|| panic!("{start:?} in {text}"));
    let [step, solve, halo, output] = ["  step", "    solve", "      halo", "  output"].map(line);
    assert!(step < solve && solve < halo && (halo < output || output < step), "{text}");
    let share: f64 = text[solve..].split_whitespace().nth(1).unwrap().trim_end_matches('%').parse().unwrap();
    let life = job["instrumented"][0]["mean_seconds"].as_f64().unwrap();
    assert_near(share, 100.0 * seconds(region(&job, "solve"), "inclusive", "max") / life, 0.51);
}

#[test]
fn of_two_ranks_without_mpi_timers_neither_is_blamed() {
    let node = node_with_job(0, LOW_THRESHOLDS);
    let mut ranks = [0, 1].map(|rank| ScriptedRank::start(&node, rank, &[]));
    ranks[0].run("begin solve\nend solve\nbegin exchange");
    ranks[1].run("begin solve\nsleep 1200\nend solve\nbegin exchange\nend exchange");
    ranks[0].run("end exchange");
    ranks.iter_mut().for_each(ScriptedRank::exit);
    let job = node.epilog(JOB);
    assert_eq!(region(&job, "solve")["inclusive_seconds"]["max"]["rank"], 1);
    assert!(!codes(&job).contains(&"slow-region"));
}

#[test]
fn a_region_that_is_slow_on_a_hot_gpu_is_the_nodes_fault() {
    let node = node_with_job(3, LOW_THRESHOLDS);
    node.gpu(1, "supported_reasons 0x1ff\nreasons 0x20\ntemperature 91");
    let mut ranks = [0, 1, 2].map(|rank| ScriptedRank::start(&node, rank, &[]));
    for (index, rank) in ranks.iter_mut().enumerate() {
        node.gpu(index, &format!("util 95\npower 300000\nprocess {} {GIB} 95", rank.pid()));
        rank.run("begin solve\nend solve");
    }
    ranks[1].run("begin solve");
    node.run_for(JOB, 2.0);
    ranks[1].run("end solve");
    ranks.iter_mut().for_each(ScriptedRank::exit);
    let job = node.epilog(JOB);
    let finding = items(&job["findings"]).iter().find(|finding| finding["code"] == "slow-region").unwrap();
    assert_eq!([&finding["owner"], &finding["caused_by"]], ["node", "thermal-throttled"]);
    let text = node.text_report(JOB);
    assert!(
        text.contains("NODE FAULT") && text.contains("[slow-region]") && !text.contains("JOB ISSUE: rank 1"),
        "{text}"
    );
}

#[test]
fn the_report_says_where_running_and_killed_ranks_are() {
    let node = node_with_job(0, "");
    let mut ranks =
        [0, 1, 2, 3].map(|rank| ScriptedRank::start(&node, rank, &[("GPUACCT_TRACE", "coupling")]));
    for (rank, scripted) in ranks.iter_mut().enumerate() {
        scripted.run("begin step").run(if rank == 2 { "begin solve" } else { "get sst" });
    }
    node.run_for(JOB, 0.5);
    let live = squeezed(&node.text_report(JOB));
    assert_has(&live, "Where the ranks are now\n");
    assert_has(&live, "\n2 running step > solve ");

    drop(ranks);
    let job = node.epilog(JOB);
    let places = items(&job["instrumented"][0]["places"]);
    let places: Vec<_> =
        places.iter().map(|place| json!([place["ranks"], place["fate"], place["open"]])).collect();
    assert_eq!(
        places,
        [json!([[2], "killed", ["step", "solve"]]), json!([[0, 1, 3], "killed", ["step", "get sst"]])]
    );
    let open_for = seconds(region(&job, "solve"), "exclusive", "max");
    assert!((0.5..job["elapsed_seconds"].as_f64().unwrap()).contains(&open_for), "{open_for}");
    assert_has(&squeezed(&node.text_report(JOB)), "\n0-1,3 killed step > get sst ");
}

#[test]
fn open_regions_get_their_ranks_gpu_readings_even_across_a_killed_sampler() {
    let node = node_with_job(2, "");
    let mut ranks = [0, 1].map(|rank| ScriptedRank::start(&node, rank, &[]));
    for (index, rank) in ranks.iter_mut().enumerate() {
        node.gpu(index, &format!("process {} {GIB} 50", rank.pid()));
        rank.run("begin all");
    }
    for (name, busy, joules) in [("train", 90, 900), ("load", 10, 1000)] {
        node.gpu(0, &format!("util {busy}"));
        node.run_for(JOB, 0.0);
        ranks[0].run(&format!("begin {name}"));
        node.run_for(JOB, 0.0);
        node.spend(0, joules);
        node.spend(1, 7);
        node.run_for(JOB, 0.2);
        ranks[0].run(&format!("end {name}"));
        node.run_for(JOB, 0.0);
    }
    ranks[0].run("begin between readings\nend between readings");
    let sampler = node.sampler_pid().unwrap();
    eventually("the credits in the store", || {
        let store = rusqlite::Connection::open(node.path("state/store.db")).ok()?;
        let header: Vec<u8> = store.query_row("SELECT header FROM headers", [], |row| row.get(0)).ok()?;
        text(&zstd::decode_all(&header[..]).ok()?).contains("between readings").then_some(())
    });
    nix::sys::signal::kill(sampler, nix::sys::signal::SIGKILL).unwrap();
    eventually("another sampler", || node.sampler_pid().filter(|pid| *pid != sampler));
    ranks.iter_mut().for_each(ScriptedRank::exit);
    let job = node.epilog(JOB);

    for (name, busy, joules) in [("train", 0.9, 900.0), ("load", 0.1, 100.0)] {
        let gpu = &region(&job, name)["gpu"];
        assert_near(gpu["gpu_utilization_ratio"].as_f64().unwrap(), busy, 1e-9);
        assert_eq!([&gpu["gpu_energy_joules"], &gpu["source"]], [&json!(joules), &json!("sampled")]);
    }
    assert_eq!(region(&job, "all")["gpu"]["gpu_energy_joules"], 1007.0);
    assert_has(&squeezed(&node.text_report(JOB)), "; GPU figures are sampled\n");
}

#[test]
fn ranks_that_share_a_gpu_share_its_energy() {
    let node = node_with_job(1, "");
    let mut ranks = [0, 1].map(|rank| ScriptedRank::start(&node, rank, &[]));
    node.gpu(
        0,
        &format!("util 80\nprocess {} {GIB} 60\nprocess {} {GIB} 20", ranks[0].pid(), ranks[1].pid()),
    );
    node.run_for(JOB, 0.0);
    ranks[0].run("begin atmosphere");
    ranks[1].run("begin ocean");
    node.run_for(JOB, 0.0);
    node.spend(0, 500);
    node.run_for(JOB, 0.2);
    let job = node.report(JOB);
    for (name, busy) in [("atmosphere", 0.6), ("ocean", 0.2)] {
        assert_eq!(region(&job, name)["gpu"]["gpu_energy_joules"], 250.0);
        assert_near(region(&job, name)["gpu"]["gpu_utilization_ratio"].as_f64().unwrap(), busy, 1e-9);
    }
}

#[test]
fn run_records_its_commands_regions_and_leaves_nothing_behind() {
    let node = Node::with_gpus(1);
    node.write("tmp/input", "begin solve\nsleep 20\nend solve\n");
    let mut run = node.gpuacct(&["run", "--format", "json", "--output", "report.json", "--"]);
    run.args([GPUACCT, "exec", "--"]).env("GPUACCT_LIBRARY_DIR", instrument::library_dir());
    run.arg(scripted_program()).env("TMPDIR", node.path("tmp"));
    run.stdin(std::fs::File::open(node.path("tmp/input")).unwrap()).out();
    let job = serde_json::from_str::<Value>(&node.read("report.json")).unwrap()[0].take();
    assert_eq!(job["name"], "scripted");
    assert!(seconds(region(&job, "solve"), "inclusive", "max") >= 0.02);
    assert_eq!(std::fs::read_dir(node.path("tmp")).unwrap().count(), 1);
    let text = squeezed(&node.gpuacct(&[job["job_id"].as_str().unwrap()]).out());
    assert_has(&text, "Regions\nof the\nrun Calls Time\nsolve ");
}

#[test]
fn a_regions_name_is_escaped_in_every_output() {
    const NAME: &str = "=cmd()\u{1b}[2J<b>\u{202e}";
    let node = node_with_job(0, "");
    let mut rank = ScriptedRank::start(&node, 0, &[("GPUACCT_TRACE", "regions")]);
    rank.run(&format!("component {NAME}\nbegin {NAME}\nput {NAME}\nstatistic 0 1 {NAME}\ngroup {NAME}"));
    drop(rank);
    assert_eq!(region(&node.epilog(JOB), NAME)["calls"], 1);
    for words in [
        "7",
        "7 --full",
        "7 --format json",
        "7 --format html",
        "7 --format csv --per region",
        "7 --format csv --per statistic",
        "trace 7",
        "trace 7 --format csv",
    ] {
        let output = node.gpuacct(&words.split(' ').collect::<Vec<_>>()).out();
        assert_has(&output, "cmd()");
        assert!(!output.contains(['\u{1b}', '\u{202e}']), "{words}: {output}");
        assert!(!words.contains("html") || !output.contains("2J<b>"));
        if words.contains("csv") {
            assert!(csv_rows(&output).iter().flat_map(|row| row.values()).all(|cell| !cell.starts_with('=')));
        }
    }
}

#[test]
fn a_forked_worker_that_is_killed_in_a_region_is_reported_there() {
    let node = node_with_job(0, "");
    ScriptedRank::start(&node, 0, &[]).run("die-in-child solve");
    let place = &node.epilog(JOB)["instrumented"][0]["places"][0];
    assert_eq!([&place["fate"], &place["open"]], [&json!("killed"), &json!(["solve"])]);
}
