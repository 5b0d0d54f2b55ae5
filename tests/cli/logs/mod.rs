//! Importing nvidia-smi logs in the forms in which people save them.

mod amd_smi;
mod clocks;
mod damage;
mod dmon;
mod headers;
mod limits;
mod programs;
mod rounds;
mod tables;

use serde_json::Value;

use crate::node::Node;
use crate::support::{Run, assert_has, assert_near, figure, items, text};

const HEADER: &str = "timestamp, index, utilization.gpu [%], memory.used [MiB], power.draw [W]";

/// Two GPUs, read five times, ten seconds apart. GPU 0 ramps up; GPU 1 is steady.
fn rows() -> Vec<[String; 5]> {
    let row = |step: u32, gpu: u32| {
        let (busy, watts) = if gpu == 0 { (20 * step, 100 + 50 * step) } else { (90, 300) };
        let time = format!("2026/03/14 09:00:{:02}.{:03}", 10 * step, 100 + gpu);
        [time, gpu.to_string(), format!("{busy} %"), "20146 MiB".to_owned(), format!("{watts}.50 W")]
    };
    (0..5).flat_map(|step| [row(step, 0), row(step, 1)]).collect()
}

fn body(change: impl Fn([String; 5]) -> String) -> String {
    rows().into_iter().map(|row| change(row) + "\n").collect()
}

pub fn clean() -> String {
    format!("{HEADER}\n{}", body(|row| row.join(", ")))
}

pub fn import(node: &Node, log: impl AsRef<[u8]>, options: &[&str]) -> Value {
    node.write("log.csv", log);
    node.gpuacct(&["import", "log.csv", "--format", "json"]).args(options).json()[0].take()
}

fn refusal(node: &Node, log: impl AsRef<[u8]>, options: &[&str]) -> String {
    node.write("log.csv", log);
    let complaint = node.gpuacct(&["import", "log.csv"]).args(options).complaint();
    assert_has(&complaint, "log.csv");
    complaint
}

/// The report's notes, one to a line.
fn notes(job: &Value) -> String {
    let notes = job["nodes"][0]["notes"].as_array().into_iter().flatten();
    notes.map(|note| format!("{}\n", note["message"].as_str().unwrap())).collect()
}

/// Each GPU's energy, to the nearest joule.
fn joules(job: &Value) -> Vec<f64> {
    items(&job["gpus"]).iter().map(|gpu| figure(gpu, "gpu_energy_joules", "total").round()).collect()
}

/// nvidia-smi's timestamp for so many milliseconds after nine.
fn stamp(ms: u32) -> String {
    format!("2026/03/14 09:{:02}:{:02}.{:03}", ms / 60_000, ms / 1000 % 60, ms % 1000)
}

#[test]
fn a_log_is_folded_on_its_own_timestamps() {
    let job = import(&Node::with_gpus(0), clean(), &[]);
    assert_eq!(
        [&job["start"], &job["end"], &job["status"]],
        ["2026-03-14T09:00:00.1Z", "2026-03-14T09:00:40.101Z", "complete"]
    );
    let [ramp, steady] = items(&job["gpus"]) else { panic!("{job:#}") };
    assert_near(figure(ramp, "gpu_energy_joules", "total"), 200.5 * 40.0, 1e-6);
    assert_near(figure(steady, "gpu_energy_joules", "total"), 300.5 * 40.0, 1e-6);
    assert_eq!(
        ["min", "p50", "mean", "p95", "max"].map(|statistic| figure(
            ramp,
            "gpu_utilization_ratio",
            statistic
        )),
        [0.0, 0.4, 0.4, 0.8, 0.8]
    );
    assert_near(figure(&job, "gpu_utilization_ratio", "mean"), 0.65, 1e-9);
    assert_eq!(figure(&job, "gpu_power_watts", "max"), 601.0);
    assert_eq!(job["metrics"]["gpu_energy_joules"]["source"], "estimated");
    assert_eq!(notes(&job), "");
}

#[test]
fn however_it_was_saved_it_gives_the_same_figures() {
    let node = Node::with_gpus(0);
    let expected = import(&node, clean(), &[]);
    let bare = |cell: &str| cell.split(' ').next().unwrap().to_owned();
    let dated = |date: &str| clean().replace("2026/03/14", date);
    let german = |[time, gpu, busy, _, watts]: [String; 5]| {
        let time = time.replace('.', ",").replace("2026/03/14", "14.03.2026");
        format!("{time};{gpu};{};20.146;{};;", bare(&busy), bare(&watts).replace(".50", ",5"))
    };
    let restarted = |rest: &str| {
        clean().replace("\n2026/03/14 09:00:20.100", &format!("\n{rest}{HEADER}\n2026/03/14 09:00:20.100"))
    };
    let numbered = |spell: &dyn Fn(f64) -> String| {
        let row = |[time, b, c, d, e]: [String; 5]| {
            [spell(1000.0 * time[17..].parse::<f64>().unwrap()), b, c, d, e].join(", ")
        };
        format!("{HEADER}\n{}", body(row))
    };
    const FIELDS: &str = "timestamp,index,utilization.gpu,memory.used,power.draw";
    let forms: Vec<(&str, String, &[&str])> = vec![
        (
            "no units",
            format!("{HEADER}\n{}", body(|[a, b, c, d, e]| [a, b, bare(&c), bare(&d), bare(&e)].join(","))),
            &[],
        ),
        (
            "other order",
            format!(
                "power.draw,memory.used,index,utilization.gpu,timestamp\n{}",
                body(|[a, b, c, d, e]| [e, d, b, c, a].join(","))
            ),
            &[],
        ),
        (
            "no index",
            format!("{}\n{}", HEADER.replace(" index,", ""), body(|[a, _, c, d, e]| [a, c, d, e].join(", "))),
            &[],
        ),
        (
            "repeated headers",
            clean().replace("\n2026/03/14 09:00:20.100", &format!("\n{HEADER}\n2026/03/14 09:00:20.100")),
            &[],
        ),
        ("Windows", format!("\u{feff}{}", clean().replace('\n', "\r\n")), &[]),
        ("title and blank rows", format!("Run 7, 14 March\n\n{}", clean().replace('\n', "\n,,,,\n\n")), &[]),
        ("old Mac", clean().replace('\n', "\r"), &[]),
        (
            "retyped headings",
            clean()
                .replace("power.draw [W]", "Power Draw (W)")
                .replace("memory.", "memory_")
                .replace("[MiB]", "[Mi B]"),
            &[],
        ),
        ("no last line ending", clean().trim_end().to_owned(), &[]),
        ("cut in a row", clean() + "2026/03/14 09:00:50.100, 0, 9", &[]),
        ("cut in a number", clean() + "2026/03/14 09:00:50.100, 0, 9 %, 1 MiB, 3", &[]),
        (
            "a driver's message",
            clean().replacen(" W\n", " W\nUnable to determine the device handle\n", 1),
            &[],
        ),
        ("German spreadsheet", format!("sep=;\n{};;\n{}", HEADER.replace(", ", ";"), body(german)), &[]),
        (
            "tabs and quotes",
            clean().lines().map(|line| format!("\"{}\"\r\n", line.replace(", ", "\"\t\""))).collect(),
            &[],
        ),
        ("American dates", dated("3/14/26"), &[]),
        ("ISO dates", dated("2026-03-14").replace(" 09:", "T09:"), &[]),
        (
            "a column of N/A",
            format!("{HEADER}, temperature.memory\n{}", body(|row| row.join(", ") + ", [N/A]")),
            &[],
        ),
        ("killed and restarted", restarted("2026/03/14 09:00:15.100, 0, 9"), &[]),
        ("killed in a timestamp", restarted("2026/0"), &[]),
        ("restarted on a new line", restarted("2026/03/14 09:00:15.100, 0, 9\n"), &[]),
        (
            "a lost GPU's row",
            clean().replacen(
                " W\n",
                " W\n2026/03/14 09:00:00.100, [GPU is lost], [GPU is lost], [N/A], [N/A]\n",
                1,
            ),
            &[],
        ),
        ("a row of totals", clean() + "Total, 5, 650, 201460, 2505\n, , 65, 20146, 250.5\n", &[]),
        ("month names", dated("14-Mar-2026"), &[]),
        ("twelve hours", dated("3/14/2026").replace(".100,", ".100 AM,").replace(".101,", ".101 AM,"), &[]),
        ("a spreadsheet's days", numbered(&|ms| format!("{:.11}", 46_095.375 + ms / 86_400_000.0)), &[]),
        ("Unix seconds", numbered(&|ms| format!("{:.3}", 1_773_478_800.0 + ms / 1000.0)), &[]),
        ("no header", body(|row| row.join(", ")), &["--columns", FIELDS]),
    ];
    for (form, log, options) in forms {
        let job = import(&node, &log, options);
        assert_eq!(
            (&job["metrics"], &job["gpus"], &job["start"]),
            (&expected["metrics"], &expected["gpus"], &expected["start"]),
            "{form}"
        );
    }
    let unicode_text: Vec<u8> =
        format!("\u{feff}{}", clean()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(import(&node, unicode_text, &[])["gpus"], expected["gpus"]);
    let by_uuid = import(&node, clean().replace("index", "uuid"), &[]);
    assert_eq!(by_uuid["metrics"], expected["metrics"]);
}

#[test]
fn what_cannot_be_read_safely_is_refused_with_its_line_and_cause() {
    let node = Node::with_gpus(0);
    let cases: Vec<(String, &[&str], &str)> = vec![
        (String::new(), &[], "it is empty"),
        (format!("{HEADER}\n"), &[], "no readings"),
        ("PK\u{3}\u{4}\0\0".to_owned(), &[], "not a text file"),
        (body(|row| row.join(", ")), &[], "--columns"),
        (
            body(|row| row.join(", ")),
            &["--columns", "timestamp,index,power.draw"],
            "line 1: it has 5 fields, but 3 are named",
        ),
        (
            body(|row| row.join(", ")),
            &["--columns", "timestamp,index,utilisation.gpu,memory.used,power.draw"],
            "did you mean utilization.gpu?",
        ),
        (
            clean().replace("40 %", "lots").replace('\n', "\r\n"),
            &[],
            "line 6: the value \"lots\" of utilization.gpu [%] is not a number",
        ),
        (clean().replace(", 20146 MiB, 150.50 W", ""), &[], "line 4: it has fewer than the 5 fields"),
        (clean().replace("2026/03/14", "03/04/2026"), &[], "could be either way round; choose --time-format"),
        (
            clean().replace("09:00:30", "08:00:30"),
            &[],
            "line 8: \"2026/03/14 08:00:30.100\" is earlier than the row before",
        ),
        (
            format!(
                "{HEADER}\n{}",
                body(|[_, b, c, d, e]| ["3/14/2026 9:00".to_owned(), b, c, d, e].join(","))
            ),
            &[],
            "too coarse",
        ),
        (clean().replace("2026/03/14 09:", ""), &[], "line 2: \"00:00.100\" has no date"),
        (clean().replace("[MiB]", "[GiB]").replace(" MiB", ""), &[], "\"memory.used [GiB]\" must be in MiB"),
        (clean().replace("power.draw", "power.drw"), &[], "did you mean power.draw?"),
        (
            clean().replace("40 %", "40 %,\"").replace(" 40 %,", ""),
            &[],
            "line 6: it opens a quotation that never ends",
        ),
        (
            "timestamp,index,uuid,power.draw\n2026/03/14 09:00:00,0,GPU-a,1\n2026/03/14 09:00:01,0,GPU-b,1\n"
                .to_owned(),
            &[],
            "line 3: \"GPU-b\" has the index of \"GPU-a\"",
        ),
        (
            clean() + "index, power.draw\n0, 100\n",
            &[],
            "line 13: unlike the rows before, it has no timestamp",
        ),
        (
            clean() + "timestamp, power.draw\n2026/03/14 09:00:50.100, 100\n",
            &[],
            "line 13: unlike the rows before, it names no GPU",
        ),
        ("==============NVSMI LOG==============\n".to_owned(), &[], "the output of `nvidia-smi -q`"),
        ("# gpu pid type sm mem\n# Idx # C/G % %\n0 77 C 50 9\n".to_owned(), &[], "`nvidia-smi pmon`"),
        (clean(), &["--only-gpus", "1,2"], "it has no GPU 2"),
        ("utilization.gpu [%]\n50 %\n60 %\n".to_owned(), &[], "--log-interval"),
    ];
    for (log, options, cause) in cases {
        assert_has(&refusal(&node, log, options), cause);
    }
}

#[test]
fn options_settle_what_a_log_leaves_open() {
    let node = Node::with_gpus(0);
    let job =
        import(&node, clean().replace("2026/03/14", "03/04/2026"), &["--time-format", "%d/%m/%Y %H:%M:%S"]);
    assert_eq!(job["start"], "2026-04-03T09:00:00.1Z");
    let job = import(
        &node,
        "power.draw [W]\n100\n300\n100\n300\n100\n300\n",
        &["--log-interval", "5s", "--gpu-count", "2"],
    );
    assert_eq!([0, 1].map(|gpu| figure(&job["gpus"][gpu], "gpu_energy_joules", "total")), [1000.0, 3000.0]);
}

#[test]
fn missing_values_and_pauses_lower_coverage_and_invent_nothing() {
    let node = Node::with_gpus(0);
    let log = |rows: &[(u32, &str)]| {
        let rows = rows.iter().map(|(second, busy)| {
            format!("2026/03/14 09:{:02}:{:02}.5, {busy}, 200\n", second / 60, second % 60)
        });
        format!("timestamp, utilization.gpu, power.draw\n{}", rows.collect::<String>())
    };
    for sentinel in ["[N/A]", "[Unknown Error]", "4294967295"] {
        let job = import(&node, log(&[(0, "50"), (1, sentinel), (2, "50")]), &[]);
        assert_eq!(
            ["mean", "max", "samples", "coverage"].map(|of| figure(&job, "gpu_utilization_ratio", of)),
            [0.5, 0.5, 2.0, 0.5]
        );
        assert_eq!(["total", "coverage"].map(|of| figure(&job, "gpu_energy_joules", of)), [400.0, 1.0]);
    }
    let job = import(&node, log(&[(0, "1"), (1, "1"), (2, "1"), (98, "1"), (99, "1"), (100, "1")]), &[]);
    assert_eq!(["total", "coverage"].map(|of| figure(&job, "gpu_energy_joules", of)), [800.0, 0.04]);
    assert_eq!(job["status"], "partial");
}
