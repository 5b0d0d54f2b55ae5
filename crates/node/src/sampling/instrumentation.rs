//! Reads the rank files of a run's instrumented programs into its profiles.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuacct_format::rank::EXTENSION;
use model::instrumentation::{Fate, Meter, Profile, RunProfile};
use model::{Frame, NoteCode, Run, RunRank};
use probes::instrumentation::{MAX_PROCESSES, RankDirs, RankFiles, Round, Sighting, UserDir};
use sys::clock;
use sys::worker::Worker;

use crate::runs::live::LiveRun;

/// How long a round may spend on one run's files. Those that it does not reach go first in the next.
const ROUND_BUDGET: Duration = Duration::from_millis(50);
/// How often changed profiles are saved. The files outlive a killed sampler, so only GPU credits can be lost.
const SAVE_EVERY_MS: i64 = 5000;
/// A profile costs at least as much to save as this many entries, because of its other fields.
const PROFILE_ENTRIES: usize = 16;
/// How much earlier than its rank a process may seem to start, since the two times come from different clocks.
const SLACK_MS: i64 = 100;

/// A run's directory of rank files, and the state of reading it.
#[derive(Default)]
pub struct RankFileReader {
    /// Whether the directory has been looked for.
    is_set_up: bool,
    dir: Option<Arc<UserDir>>,
    /// Started when the first file appears. It is a worker because a user can make opening a file hang.
    reader: Option<Worker<Duration, Round>>,
    /// The directory's time of change when it was last listed.
    listed_at: Option<i64>,
    meter: Meter,
    saved_ms: Option<i64>,
    is_unsaved: bool,
}

impl RankFileReader {
    pub fn in_dir(path: Option<&Path>, owner: u32) -> Self {
        let dir = path.and_then(|path| UserDir::open(path, Some(owner)).ok());
        Self { is_set_up: true, dir: dir.map(Arc::new), ..Self::default() }
    }

    /// Whether any rank file exists. Most jobs make none, so the directory is listed only after a change.
    fn has_files(&mut self) -> bool {
        let Some((dir, changed)) = self.dir.as_ref().and_then(|dir| Some((dir, dir.changed()?))) else {
            return false;
        };
        if self.listed_at == Some(changed) {
            return false;
        }
        // A further change within the same second would not show.
        self.listed_at = Some(changed).filter(|changed| *changed < jiff::Timestamp::now().as_second() - 1);
        dir.names(EXTENSION, 2 * MAX_PROCESSES).is_ok_and(|names| !names.is_empty())
    }

    /// Starts a reading. Returns the answer to an earlier request that timed out, if it has come since.
    fn ask(&mut self, run: &Run, budget: Duration) -> Option<Round> {
        if self.reader.is_none()
            && self.has_files()
            && let Some(dir) = &self.dir
        {
            let mut files = RankFiles::new(dir.clone(), &run.profiles);
            self.reader =
                Some(Worker::spawn("rank-files", move |worker| worker.serve(|budget| files.read(budget))));
        }
        let reader = self.reader.as_mut()?;
        let late = reader.late_answer();
        reader.ask(budget);
        late
    }
}

impl LiveRun {
    /// Gives a job's programs their directory. It must be there when the prolog returns.
    pub fn set_up_rank_dir(&mut self, dirs: &RankDirs) -> std::io::Result<()> {
        if std::mem::replace(&mut self.instrumentation.is_set_up, true) {
            return Ok(());
        }
        let job = &self.run.job;
        let own_uid = nix::unistd::geteuid();
        let Some(owner) = job.uid.filter(|uid| own_uid.is_root() || *uid == own_uid.as_raw()) else {
            return Ok(());
        };
        let dir = dirs.path(&job.job_id, self.plan.start_boot_ms);
        if self.ending.is_none() {
            dirs.provide(&dir, &job.job_id, owner)?;
        }
        self.instrumentation = RankFileReader::in_dir(Some(&dir), owner);
        Ok(())
    }

    /// Starts reading the rank files. Runs read theirs side by side, so that their waits do not add up.
    pub fn ask_rank_files(&mut self, timeout: Duration) {
        let budget = if self.ending.is_some() { timeout / 2 } else { ROUND_BUDGET };
        if let Some(late) = self.instrumentation.ask(&self.run, budget) {
            self.take_round(late);
        }
    }

    /// Takes in what was read, and credits the open regions with the GPU rows of this round's frame.
    pub fn collect_rank_files(&mut self, frame: Option<&Frame>, until: Instant) {
        let Some(round) = self.instrumentation.reader.as_mut().and_then(|reader| reader.answer(until)) else {
            return;
        };
        let open = self.take_round(round);
        if let Some(frame) = frame {
            self.credit(frame, &open);
        }
        // A large header takes long to write, so it waits a millisecond more for each entry.
        let entries: usize =
            self.run.profiles.values().map(|known| known.profile.entries().max(PROFILE_ENTRIES)).sum();
        let now_ms = clock::boot_ms();
        let is_due = |saved_ms| now_ms - saved_ms >= SAVE_EVERY_MS.max(entries as i64);
        if self.instrumentation.saved_ms.is_none_or(is_due)
            && std::mem::take(&mut self.instrumentation.is_unsaved)
        {
            self.instrumentation.saved_ms = Some(now_ms);
            self.saving.header_changed = true;
        }
    }

    /// Updates the profiles. Returns the open regions of the processes that are still running, by file.
    fn take_round(&mut self, round: Round) -> BTreeMap<String, Vec<usize>> {
        self.note_problems(&round);
        let mut open = BTreeMap::new();
        for mut sighting in round.sightings {
            if sighting.profile.fate == Fate::Running && !sighting.open_regions.is_empty() {
                open.insert(sighting.file.clone(), std::mem::take(&mut sighting.open_regions));
            }
            self.update_profile(sighting);
            self.instrumentation.is_unsaved = true;
        }
        // Profiles of ended processes shrink too, to make room for later ones.
        self.run.profiles.values_mut().for_each(|known| known.profile.cut_to(round.room));
        open
    }

    /// Notes unreadable or surplus files, once each, so that they cannot crowd out the run's other notes.
    fn note_problems(&mut self, round: &Round) {
        let has_note = self.run.notes.iter().any(|note| note.code == NoteCode::RankFileUnreadable);
        if let Some(failure) = round.failure.as_ref().filter(|_| !has_note) {
            self.note(
                NoteCode::RankFileUnreadable,
                format!("an instrumentation file could not be read: {failure}"),
            );
        }
        if round.has_too_many {
            let limit =
                format!("only the first {MAX_PROCESSES} instrumented processes on this node were read");
            self.note(NoteCode::RanksDropped, limit);
        }
    }

    /// Replaces a file's profile, keeping the GPU use that its regions have been credited with.
    fn update_profile(&mut self, Sighting { file, mut profile, step, start_ns, alive_ns, .. }: Sighting) {
        let now_ms = clock::boot_ms() - self.plan.start_boot_ms;
        let now_ns = clock::monotonic_ns();
        let run_time = |stamp_ns: u64| (now_ms - (now_ns.saturating_sub(stamp_ns) / 1_000_000) as i64).max(0);
        profile.start = self.run.time_at(run_time(start_ns));
        profile.end = self.run.time_at(run_time(alive_ns));

        let earlier = self.run.profiles.remove(&file).unwrap_or_default();
        for region in earlier.profile.regions.into_iter().filter(|region| region.gpu.is_some()) {
            if let Some(position) = profile.region_position(&region.name) {
                profile.regions[position].gpu = region.gpu;
            }
        }
        let ranks = &self.run.ranks;
        let step = step.map(|step| step.to_string());
        let row = row_of(ranks, &profile, step.as_deref(), run_time(start_ns));
        let own = row.map(|row| &ranks[row].identity);
        profile.rank = own.and_then(|own| own.rank).or(profile.rank);
        profile.launch = own.map(|own| own.launch.clone()).or(step).unwrap_or("command".to_owned());
        self.run.profiles.insert(file, RunProfile { profile, row, alive_ns });
    }

    /// Credits the frame's GPU use to the `open` regions, which are by file. Only one process of a rank gets it.
    fn credit(&mut self, frame: &Frame, open: &BTreeMap<String, Vec<usize>>) {
        let Some(stretch) = self.instrumentation.meter.stretch(frame, self.plan.max_gap_ms) else {
            return;
        };
        let mut files: Vec<&String> = open.keys().collect();
        files.sort_by_key(|file| {
            self.run.profiles.get(*file).map(|known| (known.profile.is_forked, known.profile.start))
        });
        let mut credited = HashSet::new();
        for file in files {
            let row =
                self.run.profiles.get(file).and_then(|known| known.row).filter(|row| credited.insert(*row));
            let gpu_use = row.and_then(|row| stretch.gpu_use(&self.run, row));
            if let (Some(gpu_use), Some(known)) = (gpu_use, self.run.profiles.get_mut(file)) {
                open[file]
                    .iter()
                    .for_each(|position| gpu_use.add_to(&mut known.profile.regions[*position].gpu));
            }
        }
    }
}

/// Finds the rank that a process is part of, among those that were alive at its start. The pids match
/// only for a rank's top process outside a PID namespace. Other processes are matched by rank number.
fn row_of(ranks: &[RunRank], process: &Profile, step: Option<&str>, start_ms: i64) -> Option<usize> {
    let candidates = ranks.iter().enumerate().filter(|(_, rank)| {
        let lived = rank.started_ms - SLACK_MS..=rank.ended_ms.unwrap_or(i64::MAX);
        !rank.is_launcher && lived.contains(&start_ms)
    });
    let likeness = |RunRank { identity, started_ms, .. }: &RunRank| {
        let is_same_process = identity.pid == process.pid;
        let own_step = identity.step.as_deref().filter(|step| step.parse::<u32>().is_ok());
        let is_same_rank = identity.rank.is_some() && identity.rank == process.rank;
        (is_same_process || (is_same_rank && own_step == step)).then_some((is_same_process, *started_ms))
    };
    candidates.filter_map(|(row, rank)| Some((likeness(rank)?, row))).max().map(|(_, row)| row)
}
