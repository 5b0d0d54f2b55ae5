//! A run's processes, followed from one reading to the next, and what they have used together.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use model::metrics::{self, Values};

use super::accrual::Ledger;
use super::environ::Mark;
use super::memory::{Footprint, resident_bytes};
use super::stat::{Image, Stat, Ticks, ticks_to_ms};
use super::{Listing, is_trusted, reread, table_entry};

/// Of one run at one time. Those on a GPU are followed even beyond this.
pub const MAX_PROCESSES: usize = 4096;
/// This many keep their files open, which saves most of a read's cost.
const MAX_HELD_OPEN: usize = 64;
pub const STEP_DAEMON: &str = "slurmstepd";

pub struct Process {
    pub stat: Stat,
    pub step: Option<String>,
    /// The program whose environment has been read. `None` until there has been time for that.
    pub classified: Option<Image>,
    /// Its own, or its parent's where it has none.
    pub marks: Vec<Mark>,
    /// A position in the list of ranks.
    pub rank: Option<usize>,
    /// What the ranks' accounts know of.
    pub charged: Ticks,
    pub footprint: Footprint,
    /// Bytes read and written, reaped children included.
    io: [u64; 2],
    stat_file: Option<File>,
    io_file: Option<File>,
}

pub struct Processes {
    pub proc_root: PathBuf,
    /// Oldest first, so parents come before their children.
    pub list: Vec<Process>,
    positions: BTreeMap<u32, usize>,
    ticks: Ledger,
    io: [Ledger; 2],
    /// Ticks of processes that have ended, with the rank in whose count they will turn up again.
    pub bequests: Vec<(usize, u64)>,
    /// Whether the run has more processes than are followed.
    pub is_partial: bool,
    pub clients: Clients,
}

/// Which programs a run has called that have a daemon start processes for them.
#[derive(Default)]
pub struct Clients {
    pub srun: bool,
    pub docker: bool,
}

impl Clients {
    fn note(&mut self, stat: &Stat) {
        let name = stat.name();
        self.srun |= name == "srun";
        self.docker |= name.starts_with("docker");
    }
}

/// Any program can take the name, but not root's real user ID.
pub fn is_step_daemon(proc_root: &Path, stat: &Stat) -> bool {
    let real_uid = || {
        let status = fs::read(proc_root.join(format!("{}/status", stat.pid))).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("Uid:")?.split_whitespace().next()?.parse().ok())
    };
    stat.name() == STEP_DAEMON && real_uid().is_some_and(is_trusted)
}

impl Processes {
    pub fn new(proc_root: PathBuf) -> Self {
        Self {
            proc_root,
            list: Vec::new(),
            positions: BTreeMap::new(),
            ticks: Ledger::default(),
            io: [Ledger::default(); 2],
            bequests: Vec::new(),
            is_partial: false,
            clients: Clients::default(),
        }
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.list.get(*self.positions.get(&pid)?)
    }

    pub fn get_mut(&mut self, pid: u32) -> Option<&mut Process> {
        self.list.get_mut(*self.positions.get(&pid)?)
    }

    /// The processes of each rank, by its position. Ranks after the last living one are left out.
    pub fn by_rank(&self) -> Vec<Vec<&Process>> {
        let mut ranks = Vec::new();
        for (process, rank) in self.list.iter().filter_map(|process| Some((process, process.rank?))) {
            ranks.resize_with(ranks.len().max(rank + 1), Vec::new);
            ranks[rank].push(process);
        }
        ranks
    }

    /// Slurm's daemons share the job's cgroup. None of them is a job's child, or on a GPU.
    fn is_slurms(&self, stat: &Stat, on_gpus: &BTreeSet<u32>) -> bool {
        self.get(stat.parent).is_none()
            && !on_gpus.contains(&stat.pid)
            && is_step_daemon(&self.proc_root, stat)
    }

    /// Reads every process again. Returns whether any has ended or runs another program.
    ///
    /// Parents go first: a child that was read, then reaped, and then found in its parent's
    /// count would count twice.
    pub fn refresh(&mut self, on_gpus: &BTreeSet<u32>) -> bool {
        let (mut are_alive, mut has_changed) = (Vec::with_capacity(self.list.len()), false);
        for position in 0..self.list.len() {
            let Process { stat: old, stat_file, .. } = &self.list[position];
            let new = stat_file.as_ref().map_or_else(|| Stat::of(&self.proc_root, old.pid), Stat::read);
            let is_the_same = |new: &Stat| {
                new.started == old.started && (new.image == old.image || !self.is_slurms(new, on_gpus))
            };
            let new = new.filter(is_the_same);
            has_changed |= new.is_none_or(|new| new.image != old.image);
            are_alive.push(new.is_some());
            if let Some(new) = new {
                let used = new.ticks.since(old.ticks);
                self.ticks.credit(used.own, used.reaped);
                let process = &mut self.list[position];
                if new.image.layout() != process.stat.image.layout() {
                    process.footprint = Footprint::default();
                }
                process.stat = new;
                self.clients.note(&new);
            }
        }
        self.bury(&are_alive);
        has_changed
    }

    /// Forgets the processes that have ended, whose use will turn up again in an ancestor's.
    fn bury(&mut self, are_alive: &[bool]) {
        if !are_alive.contains(&false) {
            return;
        }
        let mut heirs: Vec<Option<usize>> = Vec::with_capacity(self.list.len());
        for (process, is_alive) in self.list.iter().zip(are_alive) {
            let parent = self.positions.get(&process.stat.parent);
            let heir = parent.and_then(|at| if are_alive[*at] { Some(*at) } else { *heirs.get(*at)? });
            heirs.push(heir);
            if let (Some(heir), false) = (heir, is_alive) {
                self.ticks.expect_from_parent(process.stat.ticks.sum());
                self.io.iter_mut().zip(process.io).for_each(|(all, bytes)| all.expect_from_parent(bytes));
                self.bequests.extend(self.list[heir].rank.map(|rank| (rank, process.charged.sum())));
            }
        }
        let mut are_alive = are_alive.iter();
        self.list.retain(|_| are_alive.next() == Some(&true));
        self.index();
    }

    fn index(&mut self) {
        self.positions = self.list.iter().enumerate().map(|(at, process)| (process.stat.pid, at)).collect();
    }

    /// Follows the listed processes, and if that is all of them, no others. Returns whether any is new.
    pub fn admit(&mut self, listing: &Listing, on_gpus: &BTreeSet<u32>) -> bool {
        if !listing.is_cut {
            let is_listed = |process: &Process| listing.steps.contains_key(&process.stat.pid);
            self.bury(&self.list.iter().map(is_listed).collect::<Vec<_>>());
        }
        let unknown = listing.steps.keys().copied().filter(|pid| self.get(*pid).is_none());
        let (urgent, others): (Vec<u32>, Vec<u32>) = unknown.partition(|pid| on_gpus.contains(pid));
        let (known, room) = (self.list.len(), MAX_PROCESSES.saturating_sub(self.list.len()));
        self.is_partial = listing.is_cut || others.len() > room;
        let chosen = urgent.into_iter().chain(others.into_iter().take(room));
        let mut newcomers: Vec<Stat> = chosen.filter_map(|pid| Stat::of(&self.proc_root, pid)).collect();
        newcomers.sort_by_key(|stat| (stat.started, stat.pid));
        let mut held = self.list.iter().filter(|process| process.stat_file.is_some()).count();
        for stat in newcomers {
            if self.is_slurms(&stat, on_gpus) {
                continue;
            }
            let stat_file = (held < MAX_HELD_OPEN).then(|| self.open(stat.pid, "stat")).flatten();
            held += usize::from(stat_file.is_some());
            self.clients.note(&stat);
            self.ticks.credit(stat.ticks.own, stat.ticks.reaped);
            self.positions.insert(stat.pid, self.list.len());
            self.list.push(Process {
                stat,
                step: listing.steps.get(&stat.pid).and_then(|step| step.as_deref().map(str::to_owned)),
                classified: None,
                marks: Vec::new(),
                rank: None,
                charged: Ticks::default(),
                footprint: Footprint::default(),
                io: [0; 2],
                stat_file,
                io_file: None,
            });
        }
        let has_new = self.list.len() > known;
        if has_new {
            self.list.sort_by_key(|process| (process.stat.started, process.stat.pid));
            self.index();
        }
        has_new
    }

    fn open(&self, pid: u32, name: &str) -> Option<File> {
        File::open(self.proc_root.join(format!("{pid}/{name}"))).ok()
    }

    /// For a run whose cgroup does not count its I/O.
    pub fn read_io(&mut self) {
        let mut buffer = [0; 512];
        for position in 0..self.list.len() {
            let held = self.list[position].io_file.take();
            let file = held.or_else(|| self.open(self.list[position].stat.pid, "io"));
            let table = file.as_ref().and_then(|file| str::from_utf8(reread(file, &mut buffer)?).ok());
            let process = &mut self.list[position];
            for (kind, key) in ["read_bytes:", "write_bytes:"].into_iter().enumerate() {
                if let Some(bytes) = table.and_then(|table| table_entry::<u64>(table, key)) {
                    // The kernel does not keep its children's apart from a process's own.
                    let reaped = bytes.saturating_sub(std::mem::replace(&mut process.io[kind], bytes));
                    self.io[kind].credit(0, reaped);
                }
            }
            process.io_file = file.filter(|_| process.stat_file.is_some());
        }
    }

    /// The sums over all processes, for what no cgroup counts. Empty unless all are followed.
    pub fn totals(&self, with_memory: bool) -> Values {
        let mut values = Values::with_capacity(8);
        if !self.list.is_empty() && !self.is_partial {
            values.set(metrics::CPU_TIME, ticks_to_ms(self.ticks.total) as i64);
            values.put(metrics::MEMORY, with_memory.then(|| resident_bytes(&Vec::from_iter(&self.list))));
            values.set(metrics::IO_READ, self.io[0].total as i64);
            values.set(metrics::IO_WRITE, self.io[1].total as i64);
        }
        values
    }

    /// CPU milliseconds, and bytes read and written, of the living and all that they reaped.
    pub fn living_totals(&self) -> [u64; 3] {
        let sum = |pick: fn(&Process) -> u64| self.list.iter().map(pick).sum::<u64>();
        let ticks = sum(|process| process.stat.ticks.sum());
        [ticks_to_ms(ticks), sum(|process| process.io[0]), sum(|process| process.io[1])]
    }
}
