//! What KFD, the compute part of AMD's driver, says in sysfs: its nodes, and the processes on them.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sys::dirs::{entries, name_of};

use super::files::{self, number, text};
use crate::gpu::limits::{MAX_BYTES, at_most};

/// All cards of one round share one listing of the processes.
const LISTING_LASTS: Duration = Duration::from_millis(20);

/// A GPU as programs see it: a whole card, or one of its compute partitions.
#[derive(Clone, Debug)]
pub struct Node {
    /// ROCm counts GPUs in the order of these numbers.
    pub number: u32,
    /// Names the node in the files of processes.
    pub gpu_id: Option<u32>,
    pub render_minor: u32,
    /// The card's PCI address, with a partition's number in place of the function.
    pub address: String,
    pub partition: u32,
    pub dies: Option<u32>,
    pub max_megahertz: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// Such as `gfx942`.
    pub target: Option<String>,
}

pub struct Topology {
    pub nodes: Vec<Node>,
    /// Whether a device cgroup hides some nodes from this process.
    pub has_hidden: bool,
}

/// A process on one node.
#[derive(Clone, Copy)]
pub struct Process {
    pub pid: u32,
    pub gpu_id: u32,
    pub memory_bytes: Option<i64>,
}

pub struct Kfd {
    dir: PathBuf,
    listing: Mutex<Option<(Instant, Vec<Process>)>>,
}

impl Kfd {
    pub fn new(sys_root: &Path) -> Self {
        Self { dir: sys_root.join("class/kfd/kfd"), listing: Mutex::new(None) }
    }

    pub fn topology(&self) -> Topology {
        let mut topology = Topology { nodes: Vec::new(), has_hidden: false };
        for dir in entries(&self.dir.join("topology/nodes")) {
            match fs::read_to_string(dir.join("properties")) {
                Ok(properties) => topology.nodes.extend(node(&dir, &properties)),
                Err(error) => topology.has_hidden |= error.kind() == ErrorKind::PermissionDenied,
            }
        }
        topology.nodes.sort_by_key(|node| node.number);
        topology
    }

    /// The processes on all nodes. `None` if they cannot be listed.
    pub fn processes(&self) -> Option<Vec<Process>> {
        let mut listing = self.listing.lock();
        if listing.as_ref().is_none_or(|(listed, _)| listed.elapsed() > LISTING_LASTS) {
            let dirs = fs::read_dir(self.dir.join("proc")).ok()?.flatten();
            let processes = dirs.filter_map(|dir| uses(&dir.path())).flatten().collect();
            *listing = Some((Instant::now(), processes));
        }
        listing.as_ref().map(|(_, processes)| processes.clone())
    }
}

/// `None` for a CPU's node.
fn node(dir: &Path, properties: &str) -> Option<Node> {
    let property = |key| files::value(properties, key, ' ')?.parse::<u32>().ok();
    let positive = |key| property(key).filter(|value| *value > 0);
    positive("simd_count")?;
    let location = property("location_id")?;
    let (bus, slot, partition) = (location >> 8 & 0xff, location >> 3 & 0x1f, location & 0x7);
    let memory = text(&dir.join("mem_banks/0/properties"));
    Some(Node {
        number: name_of(dir).parse().ok()?,
        gpu_id: text(&dir.join("gpu_id")).and_then(|id| id.parse().ok()),
        render_minor: positive("drm_render_minor")?,
        address: format!("{:04x}:{bus:02x}:{slot:02x}.{partition}", property("domain").unwrap_or(0)),
        partition,
        dies: positive("num_xcc"),
        max_megahertz: positive("max_engine_clk_fcompute"),
        memory_bytes: memory.and_then(|memory| files::value(&memory, "size_in_bytes", ' ')?.parse().ok()),
        target: positive("gfx_target_version")
            .map(|version| format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100)),
    })
}

/// The nodes that a process uses. Whoever opens `/dev/kfd` is listed, with a file for every node, so
/// only memory counts; or a queue, for a process without any GPU memory of its own, as on an APU.
fn uses(dir: &Path) -> Option<Vec<Process>> {
    let pid = name_of(dir).parse().ok()?;
    let with_memory = |file: PathBuf| {
        let gpu_id = name_of(&file).strip_prefix("vram_")?.parse().ok()?;
        let bytes = number(&file).filter(|bytes| *bytes > 0)?;
        Some(Process { pid, gpu_id, memory_bytes: at_most(MAX_BYTES, bytes) })
    };
    let with_queue = |queue: PathBuf| {
        Some(Process { pid, gpu_id: text(&queue.join("gpuid"))?.parse().ok()?, memory_bytes: None })
    };
    let mut uses: Vec<_> = entries(dir).filter_map(with_memory).collect();
    if uses.is_empty() {
        uses.extend(entries(&dir.join("queues")).filter_map(with_queue));
        uses.sort_by_key(|process| process.gpu_id);
        uses.dedup_by_key(|process| process.gpu_id);
    }
    Some(uses)
}
