//! A node's inventory and present state.

use std::fmt::Write;

use model::Vendor;
use model::device_status::{DeviceStatus, NodeStatus, Properties, Property, Value};
use model::metrics::human;
use model::prometheus::{Exposition, Sample, labels};
use model::text::plain;

use crate::csv;
use crate::table::{self, Align, Column, DASH, WIDTH, cut, pad};

/// A unit's suffix in a property's name, and how people read it.
type Unit = (&'static str, fn(f64) -> String);

const UNITS: [Unit; 9] = [
    ("_bytes_per_second", |rate| format!("{}/s", human::bytes(rate))),
    ("_bytes", human::bytes),
    ("_ratio", human::percent),
    ("_watts", human::watts),
    ("_joules", human::energy),
    ("_hertz", human::megahertz),
    ("_celsius", |degrees| format!("{degrees} °C")),
    ("_seconds", human::duration),
    ("_mask", |mask| format!("{:#x}", mask as u64)),
];

/// The words of a property's name that are not in lower case in its label.
const SPELLINGS: [&str; 15] = [
    "BAR1", "CBU", "CRC", "DRAM", "ECC", "GPS", "GPUs", "ID", "L1", "L2", "LED", "MIG", "NVLink", "PCIe",
    "XGMI",
];

fn label(property: &Property) -> String {
    // The name of the GPU's own clock is NVIDIA's, but AMD's cards have it too.
    let name = property.name.replace("sm_clock", "core_clock");
    let name = name.trim_start_matches("gpu_").trim_start_matches("unit_");
    let unit = UNITS.iter().find(|(suffix, _)| name.ends_with(suffix) && *suffix != "_mask");
    let words = name[..name.len() - unit.map_or(0, |(suffix, _)| suffix.len())].split('_');
    let spell = |word| SPELLINGS.into_iter().find(|known| known.eq_ignore_ascii_case(word)).unwrap_or(word);
    words.map(spell).collect::<Vec<_>>().join(" ")
}

fn format_value(name: &str, value: &Value) -> String {
    match value {
        Value::Number(number) => UNITS
            .iter()
            .find(|(suffix, _)| name.ends_with(suffix))
            .map_or(number.to_string(), |(_, show)| show(*number)),
        Value::Flag(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        Value::Text(text) => plain(text),
    }
}

/// The inventory of a device, by the names that it has in JSON.
fn inventory(gpu: &DeviceStatus) -> [(&'static str, Option<String>); 10] {
    let identity = &gpu.identity;
    [
        ("gpu", Some(identity.label())),
        ("uuid", identity.uuid.clone()),
        ("board_uuid", identity.mig.as_ref().map(|slice| slice.board_uuid.clone())),
        ("minor", identity.minor.map(|minor| minor.to_string())),
        ("pci_address", identity.pci_address.clone()),
        ("model", identity.model.clone()),
        ("serial", identity.serial.clone()),
        ("vbios", identity.vbios.clone()),
        ("compute_capability", identity.compute_capability.clone()),
        ("error", gpu.error.clone()),
    ]
}

fn versions(node: &NodeStatus) -> [(&'static str, Option<&str>); 3] {
    let system = &node.system;
    [
        ("driver_version", &system.driver_version),
        ("nvml_version", &system.nvml_version),
        ("cuda_version", &system.cuda_version),
    ]
    .map(|(name, version)| (name, version.as_deref()))
}

pub fn text(node: &NodeStatus, full: bool) -> String {
    let [driver, nvml, cuda] = versions(node).map(|(_, version)| plain(version.unwrap_or(DASH)));
    let is_amd = !node.gpus.is_empty() && node.gpus.iter().all(|gpu| gpu.identity.vendor == Vendor::Amd);
    let libraries = if is_amd { String::new() } else { format!(", NVML {nvml}, CUDA {cuda}") };
    let mut text = format!("{}: driver {driver}{libraries}\n\n", plain(&node.node));
    if node.gpus.is_empty() && node.system.units.is_empty() {
        return text + "The driver lists no GPUs.\n";
    }
    let value =
        |name: &'static str| node.gpus.iter().map(move |gpu| Some(format_value(name, gpu.values.get(name)?)));
    let columns = vec![
        Column::left("GPU", node.gpus.iter().map(|gpu| Some(gpu.identity.label()))),
        Column::left("Model", node.gpus.iter().map(|gpu| gpu.identity.model.as_deref().map(plain))),
        Column::right("", "Busy", value("gpu_utilization_ratio")),
        Column::right("", "Memory", value("gpu_memory_used_bytes")),
        Column::right("", "of", value("gpu_memory_total_bytes")),
        Column::right("", "Power", value("gpu_power_watts")),
        Column::right("", "of", value("gpu_power_limit_watts")).expendable(1),
        Column::right("", "Temp", value("gpu_temperature_celsius")),
        Column::right("", "Clock", value("gpu_sm_clock_hertz")).expendable(2),
    ];
    let (headings, rows) = table::render(columns, WIDTH);
    let indent = headings[0].find("Model").unwrap_or(0);
    let rows = rows.into_iter().zip(&node.gpus).map(|(row, gpu)| match &gpu.error {
        Some(error) => cut(&format!("{:<indent$}{}", gpu.identity.label(), plain(error)), WIDTH),
        None => row,
    });
    text.extend(headings.into_iter().chain(rows).map(|line| line + "\n"));
    for gpu in node.gpus.iter().filter(|gpu| gpu.identity.uuid.is_some()) {
        let [name, uuid, _, minor, pci, _, serial, vbios, capability, _] =
            inventory(gpu).map(|(_, value)| plain(value.as_deref().unwrap_or(DASH)));
        let gap = if full || gpu.identity.mig.is_none() { "\n" } else { "  " };
        let _ = writeln!(text, "{gap}GPU {name}  {uuid}");
        if gpu.identity.mig.is_none() {
            let _ = writeln!(
                text,
                "  minor {minor}, PCI {pci}, {} {capability}\n  serial {serial}, VBIOS {vbios}",
                crate::vendor::terms(gpu.identity.vendor).target
            );
        }
        if full {
            text += &grouped_lines(&gpu.values);
        }
    }
    text.extend(node.system.units.iter().map(|unit| format!("\nS-class unit\n{}", lines(unit.all()))));
    if !full {
        text += "\ngpuacct devices --full shows every value.\n";
    }
    text
}

/// All properties, under the headings of their groups.
fn grouped_lines(properties: &Properties) -> String {
    let groups = properties.all().chunk_by(|a, b| a.group == b.group);
    groups.map(|group| format!("  {}\n{}", group[0].group, lines(group))).collect()
}

fn lines(properties: &[Property]) -> String {
    let line = |property: &Property| {
        let value =
            property.value.as_ref().map_or(DASH.to_owned(), |value| format_value(&property.name, value));
        let indent = format!("    {} ", pad(&label(property), 37, Align::Left));
        let options = textwrap::Options::new(WIDTH).initial_indent(&indent).subsequent_indent("      ");
        textwrap::fill(&value, options) + "\n"
    };
    properties.iter().map(line).collect()
}

/// A row for each device and unit, and a column for each property of any of them.
pub fn csv(node: &NodeStatus) -> String {
    let units =
        node.system.units.iter().map(|unit| DeviceStatus { values: unit.clone(), ..DeviceStatus::default() });
    let units: Vec<DeviceStatus> = units.collect();
    let mut names: Vec<&str> = Vec::new();
    for property in node.gpus.iter().chain(&units).flat_map(|device| device.values.all()) {
        if !names.contains(&property.name.as_str()) {
            names.push(&property.name);
        }
    }
    let headings = versions(node)
        .map(|(name, _)| name)
        .into_iter()
        .chain(inventory(&DeviceStatus::default()).map(|(name, _)| name));
    let mut text = csv::line(["node"].into_iter().chain(headings).chain(names.iter().copied()));
    for device in node.gpus.iter().chain(&units) {
        let own = inventory(device).map(|(_, value)| value.filter(|_| device.identity.index.is_some()));
        let described = versions(node).map(|(_, version)| version.map(str::to_owned)).into_iter().chain(own);
        let described = [Some(node.node.clone())]
            .into_iter()
            .chain(described)
            .map(|value| csv::text(&value.unwrap_or_default()));
        let values = names.iter().map(|name| match device.values.get(name) {
            Some(Value::Number(number)) => number.to_string(),
            Some(Value::Flag(flag)) => flag.to_string(),
            Some(Value::Text(text)) => csv::text(text),
            None => String::new(),
        });
        text += &csv::line(described.chain(values));
    }
    text
}

pub fn prometheus(node: &NodeStatus, with_comments: bool) -> String {
    let mut exposition = Exposition::default();
    let of_node = labels("", [("node", Some(node.node.as_str()))]);
    exposition.extend([Sample::new(
        "driver_info",
        "Versions of the driver's parts.",
        &labels(&of_node, versions(node)),
        1.0,
    )]);
    for gpu in &node.gpus {
        let described = inventory(gpu);
        let pairs = described.iter().map(|(name, value)| (*name, value.as_deref()));
        let of_gpu = labels(&of_node, pairs.clone().take(2));
        exposition.extend([
            Sample::new(
                "device_info",
                "Inventory of a GPU or a slice of one.",
                &labels(&of_node, pairs),
                1.0,
            ),
            Sample::new(
                "device_accessible",
                "1 if the GPU can be read.",
                &of_gpu,
                u8::from(gpu.error.is_none()).into(),
            ),
        ]);
        exposition.extend(samples(&gpu.values, &of_gpu));
    }
    for (index, unit) in node.system.units.iter().enumerate() {
        let of_unit = labels(&of_node, [("unit", Some(index.to_string().as_str()))]);
        let texts = unit.all().iter().filter_map(|property| match &property.value {
            Some(Value::Text(text)) => Some((property.name.trim_start_matches("unit_"), Some(text.as_str()))),
            _ => None,
        });
        exposition.extend([Sample::new(
            "unit_info",
            "Inventory of an S-class unit.",
            &labels(&of_unit, texts),
            1.0,
        )]);
        exposition.extend(samples(unit, &of_unit));
    }
    exposition.render(with_comments)
}

fn samples<'a>(properties: &'a Properties, labels: &'a str) -> impl Iterator<Item = Sample> + 'a {
    properties.all().iter().filter_map(move |property| {
        let value = match property.value.as_ref()? {
            Value::Number(number) => *number,
            Value::Flag(flag) => u8::from(*flag).into(),
            Value::Text(_) => return None,
        };
        let name =
            property.name.strip_prefix("gpu_").map_or(property.name.clone(), |name| format!("device_{name}"));
        Some(Sample::new(
            name,
            format!("{}: {}, as it is now.", property.group, label(property)),
            labels,
            value,
        ))
    })
}
