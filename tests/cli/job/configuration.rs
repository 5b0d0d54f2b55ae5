//! Commands refuse a bad configuration by name.

use crate::node::Node;
use crate::support::{Run, assert_has};

#[test]
fn a_bad_setting_is_named_with_its_file() {
    for (setting, named) in [
        ("interval = \"often\"", "interval = \"often\""),
        ("interval = 5", "interval = 5"),
        ("interval = \"0s\"", "`interval` is 0s, but must be from 10ms to 1h"),
        ("gpu.nvml_libary = \"x\"", "unknown key `gpu.nvml_libary`; the nearest is `gpu.nvml_library`"),
        ("textfile_dir = \"x\"", "the nearest is `prometheus.textfile_dir`"),
        ("reports.formats = [\"pdf\"]", "pdf"),
        ("archive.mode = 644", "octal"),
        ("advice.low_gpu_busy = 25", "`advice.low_gpu_busy` is 25"),
        ("advice.disabled = [\"idle\"]", "idle-gpu"),
        ("energy.price_per_kwh = -1", "energy.price_per_kwh"),
    ] {
        let node = Node::with_gpus(0);
        node.configure(setting);
        let complaint = node.gpuacct(&["list"]).complaint();
        assert_has(&complaint, "gpuacct.toml");
        assert_has(&complaint, named);
    }
}

#[test]
fn the_option_outranks_the_variable_and_a_named_file_must_exist() {
    let node = Node::with_gpus(0);
    assert_has(&node.gpuacct(&["list", "--config", "absent.toml"]).complaint(), "absent.toml: No such file");
    node.gpuacct(&["--config", "gpuacct.toml", "list"]).env("GPUACCT_CONFIG", "absent.toml").out();
}

#[test]
fn a_file_from_a_windows_editor_reads_the_same() {
    let node = Node::with_gpus(1);
    node.prolog(1, "0");
    let clean = node.epilog(1);
    let windows = format!("\u{feff}{}", node.read("gpuacct.toml").replace('\n', "\r\n"));
    for bytes in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        node.write("gpuacct.toml", bytes);
        assert_eq!(node.report(1), clean);
    }
}

#[test]
fn wrong_usage_exits_2_and_an_unknown_job_1() {
    let node = Node::with_gpus(0);
    for args in [
        &["report", "1", "--format", "pdf"][..],
        &["list", "-o", "nosuch"],
        &["frobnicate"],
        &["run"],
        &["report", "1;2"],
    ] {
        node.gpuacct(args).exits(2);
    }
    assert_has(&node.gpuacct(&["404"]).complaint(), "no job 404 is recorded in");
    assert_has(&node.gpuacct(&["report"]).complaint(), "no job of yours");
}

#[test]
fn a_file_in_latin_1_or_of_absurd_size_is_refused() {
    let node = Node::with_gpus(0);
    let complaint = |contents: &[u8]| {
        node.write("gpuacct.toml", contents);
        node.gpuacct(&["list"]).complaint()
    };
    assert_has(&complaint(b"reports.dir = \"caf\xe9\""), "not in UTF-8");
    let keys = |count: usize| (0..count).map(|number| format!("key{number} = 1\n")).collect::<String>();
    assert_eq!(complaint(keys(1000).as_bytes()).matches("unknown key").count(), 20);
    assert_has(&complaint(keys(30_000).as_bytes()), "larger than 256 KiB");
}
