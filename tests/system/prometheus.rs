//! The real node_exporter serves the textfile, and promtool accepts every Prometheus output.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::{Command, Stdio};

use crate::lab::{Lab, slowly};
use crate::node::Node;
use crate::support::amd::{MI300X, Sysfs};
use crate::support::*;

const CONFIG: &str = r#"
prometheus.textfile_dir = "/var/lib/textfile"
prometheus.ranks = true
prometheus.labels = ["user", "job_name", "account", "partition"]
host.sys_root = "/var/lib/sys"
"#;
const TEXTFILE: &str = "n1/var/lib/textfile/gpuacct.prom";
/// On the lab's own loopback device.
const EXPORTER: &str = "127.0.0.1:9100";

/// With the fields and GPM metrics below, every value that the stand-in can give.
const EVERYTHING: &str = "serial 1\nvbios 92.00\narchitecture 7\ncapability 8 0\npci 00000000:3B:00.0
    persistence_mode 1\ncompute_mode 0\npstate 0\nmem_util 20\nmemory_reserved 1024\nbar1 4096 1024
    power_limit_configured 400000\npower_limit_default 400000\npower_limit_range 100000 400000
    temperature 60\nfan 0 40\nreasons 0\nsupported_reasons 0x1ff
    graphics_clock 1400\nsm_clock 1400\nmem_clock 1200\nvideo_clock 1100
    pcie_tx 1\npcie_rx 1\npcie_replays 1\npcie_gen 4\npcie_gen_max 4\npcie_width 16\npcie_width_max 16
    nvlink 0 1\necc_mode 1 1\nremapped_rows 1 0 0 0\nretired_pages_pending 0\nmig_mode 0 0
    retired_pages single_bit 1\nretired_pages double_bit 0
    ecc_corrected volatile 1\necc_corrected aggregate 1\necc_uncorrected volatile 0\necc_uncorrected aggregate 0
    encoder_util 1\ndecoder_util 1\nencoder_stats 1 30 5\nfbc_stats 1 30 5
    encoder_session 1 1 0 640 480 30 5\nfbc_session 1 1 1 640 480 30 5";
const UNIT: &str = "name S2050\nid 1\nserial 2\nfirmware 6.2\npsu 10 12 120 Normal\nled 1 Fan\nfan 0 3000 0
    temperature intake 20\ntemperature exhaust 30\ntemperature board 40\ndevices 2";

fn equip(lab: &Lab) {
    let mut lines = vec![EVERYTHING.to_owned()];
    lines.extend((1..300).map(|id| format!("field {id} 1")));
    lines.extend((1..70).map(|id| format!("gpm {id} 10")));
    for domain in ["graphics", "sm", "mem", "video"] {
        let clocks = ["app_clock", "default_app_clock", "boost_clock", "max_clock"];
        lines.extend(clocks.map(|clock| format!("{clock} {domain} 1400")));
        lines.push(format!("pstate_clocks {domain} 200 1400"));
    }
    let limits = "shutdown slowdown mem_max gpu_max acoustic_min acoustic_current acoustic_max gps";
    lines.extend(limits.split(' ').map(|limit| format!("temperature_threshold {limit} 90")));
    let policies = "power thermal sync_boost board_limit low_utilization reliability app_clocks base_clocks";
    lines.extend(policies.split(' ').map(|policy| format!("violation {policy} 1")));
    lab.gpu("n1", 2, &lines.join("\n"));
    UNIT.lines().for_each(|line| lab.script("n1", &format!("unit0 {}", line.trim())));
    lab.script("n1", "system nvml 12.570\nsystem cuda 12.8");

    lab.gpu("n1", 0, "mig_mode 1 1\nmig_max 7");
    for slice in [0, 1] {
        let lines = format!("uuid MIG-{slice}\ngi {}\nci 0\nslices 3\nmemory_total {GIB}", slice + 1);
        lab.gpu("n1", format!("0.mig{slice}"), &lines);
    }
    for (file, value) in [
        ("infiniband/mlx5_0/ports/1/counters/port_xmit_data", "1"),
        ("infiniband/mlx5_0/ports/1/counters/port_rcv_data", "1"),
        ("infiniband/mlx5_0/ports/1/counters/symbol_error", "1"),
        ("powercap/intel-rapl:0/name", "package-0"),
        ("powercap/intel-rapl:0/energy_uj", "1"),
        ("powercap/intel-rapl:0:0/name", "dram"),
        ("powercap/intel-rapl:0:0/energy_uj", "1"),
    ] {
        let path = lab.path("n1/var/lib/sys/class").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, value).unwrap();
    }
}

#[track_caller]
fn lint(lab: &Lab, exposition: &str) {
    lab.write("linted.prom", exposition);
    let file = File::open(lab.path("linted.prom")).unwrap();
    Command::new("promtool").args(["check", "metrics"]).stdin(file).out();
}

fn series(exposition: &str) -> Vec<&str> {
    exposition.lines().filter(|line| line.starts_with("gpuacct_")).collect()
}

fn names(exposition: &str) -> BTreeSet<&str> {
    series(exposition)
        .into_iter()
        .filter_map(|line| line["gpuacct_".len()..].split(['{', ' ']).next())
        .collect()
}

/// The textfile, a job's report and `devices` of a node with an AMD card and a meter of its own.
fn of_an_amd_node() -> [String; 3] {
    let node = Node::with_gpus(0);
    node.configure("prometheus.textfile_dir = \"prom\"");
    Sysfs::at(node.path("sys")).add("03", MI300X, 1, "");
    node.write("sys/cray/pm_counters/energy", "5000 J 1 us\n");
    node.start_sampler_with_kfd();
    node.prolog(1, "0");
    node.run_for(1, 0.5);
    node.epilog(1);
    let written = slowly("the card's errors in the textfile", || {
        Some(node.read("prom/gpuacct.prom")).filter(|written| names(written).contains("gpu_xgmi_errors"))
    });
    let print = |command: &[&str]| node.gpuacct(command).arg("--format=prometheus").out();
    [written, print(&["report", "1", "--full"]), print(&["devices"])]
}

/// The exporter ends with the lab.
fn scrape(lab: &Lab) -> String {
    let listen = format!("--web.listen-address={EXPORTER}");
    let mut exporter = lab.command("n1", "bob", &["setsid", "--fork", "prometheus-node-exporter", &listen]);
    exporter.args(["--collector.disable-defaults", "--collector.textfile"]);
    exporter.arg("--collector.textfile.directory=/var/lib/textfile");
    assert!(exporter.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
    slowly("the exporter answer", || {
        let answer = lab
            .command("n1", "bob", &["curl", "-sf", &format!("http://{EXPORTER}/metrics")])
            .output()
            .unwrap();
        answer.status.success().then(|| text(&answer.stdout))
    })
}

#[test]
fn node_exporter_and_promtool_accept_everything() {
    let lab = Lab::start(CONFIG);
    equip(&lab);
    let options = ["--nodelist=n1", "--ntasks=2", "--gres=gpu:2", "--job-name=say \"hi\"\\\nbye"];
    let job = lab.submit("alice", &options, "srun gpu-task never");
    let await_ranks = |attempt: u32| {
        lab.report_when("n1", "alice", job, |report| {
            report["attempt"] == attempt && (0..2).all(|rank| report["ranks"][rank]["gpus"][0].is_string())
        })
    };
    await_ranks(0);
    lab.requeue(job);
    await_ranks(1);
    // The lab's Slurm has no MIG devices to hand out.
    for hook in ["prolog", "epilog"] {
        lab.command("n1", "root", &["gpuacct", hook, "--job-id=900", "--gpus=MIG-0,MIG-1"]).out();
    }

    let (served, written) = slowly("the running attempt's ranks in the textfile", || {
        let written = lab.read(TEXTFILE);
        let is_there = |line: &&str| {
            line.starts_with("gpuacct_rank_current_gpu_memory") && line.contains("attempt=\"1\"")
        };
        (series(&written).into_iter().filter(is_there).count() == 2)
            .then(|| (scrape(&lab), lab.read(TEXTFILE)))
    });
    assert_has(&served, "\nnode_textfile_scrape_error 0\n");
    // The exporter drops a duplicate series without a word.
    assert_eq!(series(&served).len(), series(&written).len(), "{served}\n{written}");
    let has_series = |name: &str, parts: &[&str]| {
        let is_it = |line: &&str| {
            line.starts_with(&format!("{name}{{")) && parts.iter().all(|part| line.contains(part))
        };
        assert!(series(&served).iter().any(is_it), "no {name} with {parts:?} in\n{served}");
    };
    for attempt in [r#"attempt="0""#, r#"attempt="1""#] {
        let name = r#"job_name="say \"hi\"\\\nbye""#;
        has_series("gpuacct_gpu_energy_joules", &[attempt, name, "GPU-n1-3", "} 2000"]);
        has_series("gpuacct_rank_peak_gpu_memory_used_bytes", &[attempt, r#"rank="0""#, "} 1.073741824e+09"]);
    }
    for slice in ["MIG-0", "MIG-1"] {
        has_series("gpuacct_gpu_energy_joules", &[r#"job_id="900""#, slice]);
    }

    // One metric needs a suspension.
    lab.admin(&["scontrol", "suspend", &job.to_string()]);
    lab.report_when("n1", "alice", job, |report| report["metrics"]["suspended_seconds"].is_object());
    lab.admin(&["scontrol", "resume", &job.to_string()]);
    // Some need a foreign process on a GPU. Bob's job comes last, as it changes that GPU's figures.
    let intrude = format!("echo gpu3 process $$ {GIB} 10 >>/var/lib/gpu/nvml.d/jobs; sleep 600");
    lab.submit("bob", &["--nodelist=n1"], &intrude);
    lab.report_when("n1", "alice", job, |report| report["metrics"]["gpu_foreign_seconds"].is_object());
    let written = slowly("the foreign process in the textfile", || {
        Some(lab.read(TEXTFILE)).filter(|written| names(written).contains("gpu_foreign_seconds"))
    });

    let gpuacct = |words: &[&str]| lab.command("n1", "alice", &["gpuacct"]).args(words).out();
    let id = job.to_string();
    let report = gpuacct(&["report", &id, "--format=prometheus", "--full"]);
    let table = csv_rows(&gpuacct(&["report", &id, "--format=csv", "--per=job"]));
    let metrics: Vec<_> = table[0].keys().filter_map(|column| column.strip_suffix("_coverage")).collect();
    assert!(metrics.contains(&"gpu_energy_joules") && metrics.contains(&"dram_energy_joules"));
    let of_amd = of_an_amd_node();
    of_amd.iter().for_each(|exposition| lint(&lab, exposition));
    for (exposition, of_amd) in [&written, &report].into_iter().zip(&of_amd) {
        let linted = &names(exposition) | &names(of_amd);
        let missing: Vec<_> = metrics.iter().filter(|metric| !linted.contains(*metric)).collect();
        assert!(missing.is_empty(), "{missing:?} would escape the lint");
        lint(&lab, exposition);
    }
    let devices = csv_rows(&gpuacct(&["devices", "--format=csv"]));
    let blank: Vec<_> =
        devices[0].keys().filter(|key| devices.iter().all(|row| row[*key].is_empty())).collect();
    assert_eq!(blank, ["error"], "these would escape the lint");
    lint(&lab, &gpuacct(&["devices", "--format=prometheus"]));
}
