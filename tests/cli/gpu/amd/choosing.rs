//! Which cards a job or a command is given.

use super::*;

/// The cards' render minors, 128, 136 and 144, and their KFD nodes are in this order.
const BUSES: [&str; 3] = ["63", "03", "43"];

fn shuffled() -> (Node, Sysfs) {
    node_with(&BUSES.map(|bus| (bus, MI300X, "")))
}

/// The GPUs of `gpuacct run`, with an AMD card's UUID cut to its bus.
fn visible(node: &Node, variables: &[(&str, &str)]) -> String {
    let mut run = node.gpuacct(&["run", "--format", "json", "--output", "report", "--", "/bin/true"]);
    run.envs(variables.iter().copied()).out();
    let report: Value = serde_json::from_str(&node.read("report")).unwrap();
    uuids(&report[0]).join(" ").replace(&uuid(""), "")
}

fn held(node: &Node, job: u32, gres_conf: &str, indices: &str) -> String {
    node.write("etc/gres.conf", gres_conf);
    node.prolog(job, indices);
    uuids(&node.epilog(job)).join(" ").replace(&uuid(""), "")
}

#[test]
fn gres_indices_follow_the_files_or_the_bus() {
    let (node, _sys) = shuffled();
    let cases = [
        ("Name=gpu File=/dev/dri/renderD[128,136,144]", "63 03"),
        (
            "Name=gpu File=/dev/dri/renderD144\nName=gpu MultipleFiles=/dev/dri/card0,/dev/dri/renderD128",
            "43 63",
        ),
        ("AutoDetect=rsmi", "03 43"),
        ("AutoDetect=rsmi\nName=gpu File=/dev/dri/renderD[128,144]", "43 63"),
        ("AutoDetect=nvml\nNodeName=n1 AutoDetect=RSMI", "03 43"),
        ("Name=gpu File=/dev/dri/renderD[136,200]", "03 ?"),
    ];
    for (job, (gres_conf, expected)) in (1..).zip(cases) {
        assert_eq!(held(&node, job, gres_conf, "0,1"), expected, "{gres_conf}");
    }
    assert_has(&in_amd_s_words(&node.text_report(6)), "no device for /dev/dri/renderD200");
}

#[test]
fn run_counts_as_the_runtime_does() {
    let (node, _sys) = shuffled();
    let [rocr, hip, cuda] = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
    let by_name = format!("{},0", uuid("43").to_uppercase());
    let cases: [(&[(&str, &str)], &str); 10] = [
        (&[], "63 03 43"),
        (&[(rocr, "1")], "03"),
        (&[(hip, "2,0")], "43 63"),
        (&[(rocr, "2,1"), (hip, "1")], "03"),
        (&[(cuda, "1")], "03"),
        (&[(rocr, "2"), (cuda, "2")], "43"),
        (&[(rocr, "1,2"), (cuda, "1")], "43"),
        (&[(rocr, &by_name)], "43 63"),
        (&[(rocr, "0,7,1")], "63"),
        (&[(rocr, "")], ""),
    ];
    for (variables, expected) in cases {
        assert_eq!(visible(&node, variables), expected, "{variables:?}");
    }
    assert_has(&node.read("report"), "ROCR_VISIBLE_DEVICES= names none");
}

#[test]
fn both_vendors_in_one_node_keep_their_own_numbers() {
    let node = Node::with_gpus(2);
    let mut sys = Sysfs::at(node.path("sys"));
    sys.add("63", MI300X, 1, "");
    sys.add("03", MI300X, 1, "");
    // A Ryzen's own graphics is no GPU of a node that has NVIDIA's.
    sys.add("0e", "164e", 1, "");
    assert_eq!(
        held(&node, 1, "Name=gpu File=/dev/nvidia1\nName=gpu File=/dev/dri/renderD128", "0,1"),
        "GPU-1 63"
    );
    let gpus = &node.report(1)["gpus"];
    assert_eq!([&gpus[0]["vendor"], &gpus[1]["vendor"]], ["nvidia", "amd"]);
    assert_eq!([&gpus[0]["index"], &gpus[1]["index"]], [1, 3]);
    assert_lacks(&gpus[1], "gpu_xid_errors");
    assert_eq!(held(&node, 2, "AutoDetect=nvml", "1,2"), "GPU-1 ?");
    assert_eq!(held(&node, 3, "AutoDetect=rsmi", "0"), "03");
    assert_eq!(visible(&node, &[]), "GPU-0 GPU-1 63 03");
    assert_eq!(visible(&node, &[("CUDA_VISIBLE_DEVICES", "1")]), "GPU-1");
    assert_eq!(visible(&node, &[("HIP_VISIBLE_DEVICES", "1")]), "03");
}

#[test]
fn an_amd_card_never_stands_in_for_one_whose_nvidia_driver_is_broken() {
    for device_id in [MI300X, "164e"] {
        let (node, _sys) = node_with(&[("03", device_id, "")]);
        node.write("sys/bus/pci/devices/0000:41:00.0/vendor", "0x10de\n");
        node.write("sys/bus/pci/devices/0000:41:00.0/class", "0x030200\n");
        assert_eq!(held(&node, 1, "AutoDetect=nvml", "0"), "?");
        assert_has(&node.report(1)["nodes"][0]["notes"].to_string(), "no NVIDIA driver");
        assert_eq!(held(&node, 2, "AutoDetect=rsmi", "0"), if device_id == MI300X { "03" } else { "?" });
    }
}

#[test]
fn doctor_says_where_an_old_rsmi_library_would_count_otherwise() {
    let (node, _sys) = shuffled();
    node.write("etc/slurm.conf", "NodeName=n1 Gres=gpu:2\n");
    for (gres_conf, is_said) in [
        ("AutoDetect=rsmi\nName=gpu File=/dev/dri/renderD[128,136]", true),
        ("AutoDetect=rsmi\nName=gpu File=/dev/dri/renderD[136,144]", false),
        ("Name=gpu File=/dev/dri/renderD[136,128]", false),
    ] {
        node.write("etc/gres.conf", gres_conf);
        let said = doctor(&node);
        assert_has(&said, "GRES 1 is GPU");
        assert_eq!(said.contains("ROCm 5.7 or older"), is_said, "{gres_conf}");
    }
}
