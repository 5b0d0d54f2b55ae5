//! Plain nvidia-smi tables, saved in a loop.

use super::*;

const MIB: f64 = 1_048_576.0;

/// Each layout as its title and headings, and one GPU's lines. `@` is the index, and `WWW` the watts.
const LAYOUTS: [(&str, &str, &str); 5] = [
    (
        "304.88",
        "+------------------------------------------------------+
| NVIDIA-SMI 4.304.88   Driver Version: 304.88         |
|-------------------------------+----------------------+----------------------+
| GPU  Name                     | Bus-Id        Disp.  | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap| Memory-Usage         | GPU-Util  Compute M. |
|===============================+======================+======================|
",
        "|   @  Tesla X 16GB             | 0000:0@:00.0     Off |                    0 |
| 30%   61C    P0   WWWW / 300W |  55% 9000MB / 16384MB |     75%      Default |
+-------------------------------+----------------------+----------------------+
",
    ),
    (
        "418.67",
        "+-----------------------------------------------------------------------------+
| NVIDIA-SMI 418.67       Driver Version: 418.67       CUDA Version: 10.1     |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |
|===============================+======================+======================|
",
        "|   @  Tesla X 16GB        Off  | 00000000:0@:00.0 Off |                  N/A |
|100%   61C    P2   WWWW / 300W |   9000MiB / 16384MiB |     75%   E. Process |
+-------------------------------+----------------------+----------------------+
",
    ),
    (
        "471.11",
        "+-----------------------------------------------------------------------------+
| NVIDIA-SMI 471.11       Driver Version: 471.11       CUDA Version: 11.4     |
|-------------------------------+----------------------+----------------------+
| GPU  Name            TCC/WDDM | Bus-Id        Disp.A | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |
|                               |                      |               MIG M. |
|===============================+======================+======================|
",
        "|   @  Tesla X 16GB       WDDM  | 00000000:0@:00.0  On |                  Off |
| N/A   61C    P0   WWWW / 300W |   9000MiB / 16384MiB |     75%      Default |
|                               |                      |                  N/A |
+-------------------------------+----------------------+----------------------+
",
    ),
    ("570.86.15", NEW_HEAD, NEW_GPU),
    (
        "610.43.02",
        "+-----------------------------------------------------------------------------------------+
| NVIDIA-SMI 610.43.02              KMD Version: 610.43.02     CUDA UMD Version: 13.3     |
+-----------------------------------------+------------------------+----------------------+
",
        NEW_GPU,
    ),
];
const NEW_HEAD: &str = "\
+-----------------------------------------------------------------------------------------+
| NVIDIA-SMI 570.86.15              Driver Version: 570.86.15      CUDA Version: 12.8     |
|-----------------------------------------+------------------------+----------------------+
| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |
| Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |
|                                         |                        |               MIG M. |
|=========================================+========================+======================|
";
const NEW_GPU: &str = "\
|   @  Tesla X 16GB                   On  |   00000000:0@:00.0 Off |                    0 |
| N/A   61C    P0            WWWW /  300W |    9000MiB /  16384MiB |     75%      Default |
|                                         |                        |             Disabled |
+-----------------------------------------+------------------------+----------------------+
";
const PROCESSES: &str = "
+-----------------------------------------------------------------------------------------+
| Processes:                                                                              |
|  GPU   GI   CI              PID   Type   Process name                        GPU Memory |
|=========================================================================================|
|    0   N/A  N/A            4242      C   a | 7 / 8 | name                       8990MiB |
+-----------------------------------------------------------------------------------------+
";

/// Two GPUs at 100 W and 250 W.
fn table(head: &str, gpu: &str, second: u32) -> String {
    let gpus =
        [("0", "100"), ("1", "250")].map(|(index, watts)| gpu.replace('@', index).replace("WWW", watts));
    format!("Wed Mar  4 09:00:{second:02} 2026       \n{head}{}{PROCESSES}", gpus.concat())
}

/// Five tables in the newest layout, five seconds apart, each changed by `change`.
fn tables(change: impl Fn(u32, String) -> String) -> String {
    (0..5).map(|round| change(round, table(NEW_HEAD, NEW_GPU, 5 * round))).collect()
}

#[test]
fn every_layout_gives_the_same_figures() {
    let node = Node::with_gpus(0);
    for (driver, head, gpu) in LAYOUTS {
        let job = import(&node, (0..5).map(|round| table(head, gpu, 5 * round)).collect::<String>(), &[]);
        assert_eq!((joules(&job), notes(&job)), (vec![2000.0, 5000.0], String::new()), "{driver}");
        assert_eq!([&job["start"], &job["status"]], ["2026-03-04T09:00:00Z", "complete"]);
        let gpu = &job["gpus"][1];
        assert_eq!([&gpu["model"], &gpu["driver_version"]], ["Tesla X 16GB", driver]);
        assert_eq!(gpu["memory_total_bytes"], 16u64 << 30);
        assert_eq!(gpu["start_snapshot"]["power_limit_watts"], 300.0);
        assert_eq!(
            ["gpu_utilization_ratio", "gpu_memory_used_bytes", "gpu_temperature_celsius"]
                .map(|of| figure(gpu, of, "max")),
            [0.75, 9000.0 * MIB, 61.0]
        );
    }
}

#[test]
fn whatever_stands_between_the_tables_changes_nothing() {
    let node = Node::with_gpus(0);
    let expected = import(&node, tables(|_, table| table), &[]);
    let before = |text: &str| tables(|_, table| format!("{text}{table}"));
    for (form, log) in [
        ("date", before("Wed Mar  4 08:00:00 UTC 2026\n")),
        ("date -Is and a rule", before("2026-03-04T08:00:00+00:00\n==========\n")),
        ("watch", before("Every 5.0s: nvidia-smi          node7: Wed Mar  4 08:59:59 2026\n\n")),
        ("clear", before("\x1b[H\x1b[2J")),
        (
            "a job's output",
            before("+ nvidia-smi\n| epoch | loss | time |\n| 3 | 0.5 | 9 |\n 40%|###  | 4/10"),
        ),
        ("Windows", format!("\u{feff}{}", tables(|_, table| table.replace('\n', "\r\n")))),
        ("indented and double-spaced", tables(|_, table| table.replace('\n', "\n\n    "))),
        ("only date's dates", tables(|_, table| table.replace(" 2026  ", " UTC 2026"))),
        ("no processes", tables(|_, table| table.replace(PROCESSES, ""))),
    ] {
        let job = import(&node, log, &[]);
        assert_eq!(
            (&job["gpus"], &job["start"], notes(&job)),
            (&expected["gpus"], &expected["start"], String::new()),
            "{form}"
        );
    }
}

#[test]
fn cells_without_a_value_are_unknown_and_not_zero() {
    let node = Node::with_gpus(0);
    let failed = |table: String| {
        let readings = "| N/A   61C    P0            250W /  300W |    9000MiB /  16384MiB |     75% ";
        table
            .replace(readings, "|ERR!  ERR! ERR!           ERR! / ERR! |   Not Supported |    ERR! ")
            .replace("1  Tesla X 16GB", "1  ERR!")
    };
    let job = import(&node, tables(|round, table| if round == 0 { failed(table) } else { table }), &[]);
    let gpu = &job["gpus"][1];
    assert_eq!(["min", "coverage"].map(|of| figure(gpu, "gpu_utilization_ratio", of)), [0.75, 0.75]);
    assert_eq!((joules(&job), &gpu["model"]), (vec![2000.0, 3750.0], &"Tesla X 16GB".into()));
    assert_eq!(gpu["start_snapshot"]["power_limit_watts"], 300.0);
    assert_has(&notes(&job), "printed ERR! for a value: 1, the first on line 14");

    let job = import(&node, tables(|_, table| table.replace("100W /  300W", "N/A  /  N/A ")), &[]);
    assert!(job["gpus"][0]["metrics"].get("gpu_power_watts").is_none());
    assert_eq!(figure(&job["gpus"][0], "gpu_utilization_ratio", "mean"), 0.75);
}

#[test]
fn a_mig_board_has_its_power_and_memory_and_no_utilisation() {
    let slices = "
| MIG devices:                                                                            |
| GPU  GI  CI  MIG |                     Memory-Usage |        Vol|        Shared         |
|  0    1   0   0  |            8000MiB /  9984MiB    | 16      0 |  1   0    1    0    1 |
|                  |               0MiB /  6184MiB    |           |                       |
";
    let mig = |table: String| table.replace("75%", "N/A").replace(PROCESSES, &format!("{slices}{PROCESSES}"));
    let job = import(&Node::with_gpus(0), tables(|_, table| mig(table)), &[]);
    assert_eq!(joules(&job), [2000.0, 5000.0]);
    assert_eq!(figure(&job["gpus"][0], "gpu_memory_used_bytes", "min"), 9000.0 * MIB);
    assert!(job["metrics"].get("gpu_utilization_ratio").is_none());
    assert_has(&notes(&job), "MIG mode");
}

#[test]
fn a_table_that_is_cut_gives_only_its_whole_gpus() {
    let node = Node::with_gpus(0);
    let cut = |last: u32, at: &str, then: &str| {
        tables(
            |round, table| {
                if round == last { table[..table.find(at).unwrap()].to_owned() + then } else { table }
            },
        )
    };
    for at in ["0W /  300W |    9000MiB /  16384MiB |     75%      Default |\n|", "| N/A   61C"] {
        let job = import(&node, cut(4, at, ""), &[]);
        assert_eq!(joules(&job), [1500.0, 3750.0], "{at}");
        assert_has(&notes(&job), "is cut short and was left out");
    }
    assert_eq!(joules(&import(&node, cut(4, "50W", ""), &[])), [2000.0, 3750.0]);

    let restarted = import(&node, cut(2, "50W", ""), &[]);
    assert_eq!(
        items(&restarted["gpus"]).iter().map(|gpu| figure(gpu, "gpu_power_watts", "samples")).sum::<f64>(),
        9.0
    );
    assert_eq!(figure(&restarted["gpus"][1], "gpu_power_watts", "min"), 250.0);

    // The hole ends in a later table, whose readings must not get this table's date.
    let later = format!("\0\0\0 |\n{}", NEW_GPU.replace('@', "1").replace("WWW", "999"));
    let holed = import(&node, cut(2, "|   1", &later), &[]);
    assert_eq!(figure(&holed["gpus"][1], "gpu_power_watts", "max"), 250.0);
    assert_has(&notes(&holed), "zero bytes");
}

#[test]
fn what_is_no_series_of_one_nodes_tables_is_refused() {
    let node = Node::with_gpus(0);
    let undated = tables(|_, table| table.split_once('\n').unwrap().1.to_owned());
    assert_eq!(joules(&import(&node, &undated, &["--log-interval", "1s"])), [400.0, 1000.0]);
    for (log, cause) in [
        (undated, "--log-interval"),
        (tables(|_, table| table.repeat(3)), "too coarse"),
        (tables(|round, table| table.replace(":00.0", &format!(":0{round}.0"))), "each node's log by itself"),
        (tables(|_, table| table.replace('\n', "\n0: ")), "their lines have a prefix"),
        (
            format!("\x1b[H\x1b[2JEvery 2.0s: nvidia-smi\n{}\x1b[3;19H5", table(NEW_HEAD, NEW_GPU, 0)),
            "`watch`",
        ),
    ] {
        assert_has(&refusal(&node, log, &[]), cause);
    }
}

#[test]
fn of_several_kinds_in_one_file_the_series_is_read() {
    let node = Node::with_gpus(0);
    let job = import(&node, table(NEW_HEAD, NEW_GPU, 0) + &clean(), &[]);
    assert_eq!(joules(&job), [8020.0, 12_020.0]);
    assert_has(&notes(&job), "read for its CSV of --query-gpu, and not for its plain tables");
    let job = import(
        &node,
        "name, memory.used [MiB]\nTesla X, 0 MiB\n".to_owned() + &tables(|_, table| table),
        &[],
    );
    assert_eq!(joules(&job), [2000.0, 5000.0]);
}

#[test]
fn tables_can_be_replayed() {
    let node = Node::with_gpus(0);
    node.write("log.txt", tables(|_, table| table));
    node.gpuacct(&["run", "--replay", "log.txt", "--format", "json", "--output", "report", "sleep", "0.2"])
        .exits(0);
    let jobs: Value = serde_json::from_str(&node.read("report")).unwrap();
    assert_eq!(figure(&jobs[0]["gpus"][1], "gpu_power_watts", "max"), 250.0);
}
