//! An imitation of the sysfs of a node with AMD's cards, from `tests/standin/amd`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;

use super::Run;

pub const MI300X: &str = "74a1";

static FIRMWARE: LazyLock<PathBuf> = LazyLock::new(|| compile("firmware", &[]));
/// The library that imitates KFD's events when it is preloaded.
pub static KFD: LazyLock<PathBuf> = LazyLock::new(|| compile("kfd", &["-shared", "-fPIC"]));

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/standin/amd").join(name)
}

fn compile(name: &str, flags: &[&str]) -> PathBuf {
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("amd-{name}"));
    // Another test process may be running the last one that was built.
    let draft = built.with_extension(std::process::id().to_string());
    let mut cc = Command::new("cc");
    cc.args(["-std=gnu11", "-O1", "-Wall", "-Wextra", "-Werror"]).args(flags);
    cc.arg(source(&format!("{name}.c"))).arg("-o").arg(&draft).out();
    fs::rename(draft, &built).unwrap();
    built
}

/// Cards are named by their PCI bus, such as `"03"`.
pub struct Sysfs {
    pub root: PathBuf,
    cards: u32,
    nodes: u32,
    firmware: Option<Child>,
}

impl Sysfs {
    pub fn at(root: PathBuf) -> Self {
        Self { root, cards: 0, nodes: 0, firmware: None }
    }

    /// Adds an idle card, with the next render minors and KFD nodes. The first card's node is 1.
    pub fn add(&mut self, bus: &str, device_id: &str, partitions: u32, keys: &str) {
        let [number, node, count] = [self.cards, self.nodes + 1, partitions].map(|number| number.to_string());
        Command::new(source("add-card")).arg(&self.root).args([&number, bus, device_id, &node, &count]).out();
        self.cards += 1;
        self.nodes += partitions;
        self.set(bus, &format!("partitions={partitions} {keys}"));
    }

    pub fn file(&self, bus: &str, name: &str) -> PathBuf {
        self.root.join(format!("class/pci/0000:{bus}:00.0/{name}"))
    }

    /// Replaces one of a card's files in one step.
    pub fn write(&self, bus: &str, name: &str, text: &str) {
        fs::write(self.file(bus, ".text"), text).unwrap();
        fs::rename(self.file(bus, ".text"), self.file(bus, name)).unwrap();
    }

    /// Gives a card's firmware these `KEY=VALUE` words, and has it write its table.
    pub fn set(&self, bus: &str, keys: &str) {
        Command::new(&*FIRMWARE).arg(self.file(bus, "")).args(keys.split_whitespace()).out();
    }

    /// From now on the tables follow the clock, as real ones do.
    pub fn start_firmware(&mut self) {
        self.firmware =
            Some(Command::new(&*FIRMWARE).arg("--live").arg(&self.root).arg("20").spawn().unwrap());
    }

    /// Lists a process with so much memory on a KFD node, and with none on the others.
    pub fn process(&self, pid: u32, node: u32, bytes: u64) {
        let dir = self.root.join(format!("class/kfd/kfd/proc/{pid}"));
        fs::create_dir_all(&dir).unwrap();
        for other in 1..=self.nodes {
            let own = if other == node { bytes } else { 0 };
            fs::write(dir.join(format!("vram_{}", 1000 + other)), format!("{own}\n")).unwrap();
        }
    }
}

impl Drop for Sysfs {
    fn drop(&mut self) {
        if let Some(firmware) = &mut self.firmware {
            let _ = firmware.kill().and_then(|()| firmware.wait());
        }
    }
}

pub fn uuid(bus: &str) -> String {
    format!("GPU-0a0d0000000000{bus}")
}
