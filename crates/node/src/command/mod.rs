//! Recording one command in this process, with no hooks and no sampler.

pub mod child;
pub mod group_signal;
pub mod rendezvous;
pub mod task_group;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::time::{Duration, Instant};

use config::{Config, RetentionConfig};
use model::{GpuIdentity, GpuSelector, NoteCode, Record, Run, RunGpu, SRUN_FIRST};
use probes::gpu::{GpuError, Inventory, LONGEST_START, Opener, Session, remote, resolve};
use probes::host::Members;
use scheduler::slurm::step_env;
use storage::StorageLocation;
use sys::clock::{self, Stamp};
use sys::log::Log;
use task_group::{Follower, GROUP_POLL, TaskGroup};

use crate::persistence::Persistence;
use crate::persistence::reopening_db::RETRY_AFTER;
use crate::publish::needs_new_record;
use crate::publish::uploader::Uploader;
use crate::runs::live::{Ending, LiveRun, Plan};
use crate::sampling::Recorder;
use crate::sampling::instrumentation::Inside;

/// What is not delivered by then goes with the next `run` on this host.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
/// Slurm or MPI may be waiting for our exit to end the other tasks.
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// Another `run` may hold the databases for a moment.
const DELIVERY_TRIES: usize = 3;

pub struct CommandRun {
    runs: Vec<LiveRun>,
    recorder: Recorder,
    group: TaskGroup,
    persistence: Option<Persistence>,
    uploader: Option<Uploader>,
    retention: RetentionConfig,
    has_warned_of_srun: bool,
    /// Tell instrumented programs where to record.
    pub variables: Vec<(String, String)>,
    _rank_dir: Option<tempfile::TempDir>,
}

impl CommandRun {
    /// Takes the start snapshot, then lets the group begin. `visible` is the value of CUDA_VISIBLE_DEVICES.
    pub fn start(
        config: &Config,
        opener: Opener,
        visible: Option<&str>,
        home: Option<StorageLocation>,
        mut run: Run,
        mut group: TaskGroup,
    ) -> Self {
        let log = Log::default();
        let mut recorder = Recorder::new(config, &log, opener.clone());
        let failure = recorder.session.open(LONGEST_START, true).err();
        let boards = recorder.session.boards();
        let mut gpus = visible_gpus(&boards, visible);
        let is_own =
            |uuid: &String| boards.iter().copied().flatten().any(|own| own.board.uuid.as_ref() == Some(uuid));
        let borrowed: Vec<_> =
            group.boards.drain(..).filter(|(uuid, _)| !is_own(uuid)).map(|(_, line)| line).collect();
        if !borrowed.is_empty() {
            recorder = Recorder::new(config, &log, remote::with_borrowed(opener, borrowed));
            let _ = recorder.session.open(LONGEST_START, true);
        }
        for uuid in group.gpus.drain(..) {
            let found = resolve(&GpuSelector::Uuid(uuid), &recorder.session.boards()).ok().flatten();
            gpus.extend(found.filter(|gpu| !gpus.contains(gpu)));
        }
        if group.has_followers() {
            gpus.sort_by_key(|gpu| gpu.index);
        }
        if gpus.is_empty() {
            let why = match (failure, visible) {
                (Some(error), _) => error.to_string(),
                (None, Some(list)) => format!("CUDA_VISIBLE_DEVICES={list} names none"),
                (None, None) => "the driver offers none".to_owned(),
            };
            run.note(NoteCode::NoDriver, format!("no GPU was measured: {why}"));
        }
        if group.has_hidden_tasks() {
            run.note(
                NoteCode::RanksDropped,
                "tasks in other PID namespaces have no rows, and the node's memory is unknown; \
                 put `gpuacct run` before the container's command",
            );
        }
        run.gpus = gpus.into_iter().map(|identity| RunGpu { identity, ..RunGpu::default() }).collect();
        // Others may be at work on this machine, and nothing here would know.
        run.node_shared = true;
        let stamp = Stamp::now();
        run.start = stamp.time();
        // The recorder goes on asking for a GPU that has not answered, and notes why it does not.
        let pending =
            |gpu: &RunGpu| gpu.identity.index.filter(|_| gpu.identity.uuid.is_none()).map(GpuSelector::Index);
        let claims = run.gpus.iter().map(pending).collect();
        let refuses_dcgm = std::env::var_os("GPUACCT_DCGM").is_some_and(|value| value == "off");
        let plan = Plan {
            claims,
            refuses_dcgm,
            ..Plan::new(
                config,
                sys::clock::boot_id(&config.host.proc_root),
                stamp.boot_ms,
                Members::OwnDescendants,
            )
        };
        let writer = Some(run.id.clone());
        let mut live = LiveRun::new(run, plan);
        live.companions = group.companions.clone();
        let rank_dir = tempfile::Builder::new()
            .prefix("gpuacct-ranks-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .ok();
        let mut variables = vec![("GPUACCT_JOB_ID".to_owned(), live.run.job.job_id.clone())];
        live.inside =
            Inside::in_dir(rank_dir.as_ref().map(|dir| dir.path()), nix::unistd::geteuid().as_raw());
        variables.extend(
            rank_dir.iter().map(|dir| ("GPUACCT_RANK_DIR".to_owned(), dir.path().display().to_string())),
        );
        let mut runs = vec![live];
        recorder.round(&mut runs);
        group.start(&variables);
        recorder.let_go(&mut runs);
        let persistence = home.as_ref().map(|home| Persistence::new(home, &log));
        let uploader = home
            .and_then(|home| home.destination)
            .map(|to| Uploader::new(to, config.cluster.provisional_every, writer, &log));
        let mut recording = Self {
            runs,
            recorder,
            group,
            persistence,
            uploader,
            retention: config.retention.clone(),
            has_warned_of_srun: false,
            variables,
            _rank_dir: rank_dir,
        };
        recording.warn_of_srun();
        recording
    }

    /// Once the command is known to call srun, says so while the user can still start again, and
    /// makes the record one node's part of the whole job.
    fn warn_of_srun(&mut self) {
        let live = &mut self.runs[0];
        if self.has_warned_of_srun || !live.run.has_note(NoteCode::TasksElsewhere) {
            return;
        }
        self.has_warned_of_srun = true;
        Log::default().warn(format!("the tasks that srun starts will not be measured. {SRUN_FIRST}"));
        if let Some((count, list)) = step_env::job_nodes() {
            live.run.job.nodes_expected = count;
            live.run.job.node_list = list;
            live.saving.header_changed = true;
        }
    }

    pub fn due_in(&self) -> Duration {
        self.recorder.due_in(&self.runs).unwrap_or_default()
    }

    pub fn read(&mut self) {
        self.recorder.routine_round(&mut self.runs);
        self.warn_of_srun();
        let next_in = Some(self.due_in());
        let Some(persistence) = &mut self.persistence else {
            return;
        };
        persistence.save(&mut self.runs, next_in);
        if let Some(live) = self.runs.first_mut().filter(|live| needs_new_record(live)) {
            live.published_ms = live.summary.last_ms();
            persistence.archive(&[Record::provisional(&live.run, &live.summary)]);
            if let Some(uploader) = &mut self.uploader {
                uploader.dispatch(persistence, &self.runs, Duration::from_secs(1));
            }
        }
    }

    /// Waits for the group and takes the end snapshot. Returns the record, and whether it was archived.
    pub fn finish(mut self, exit_code: (i32, i32), must_stop: impl Fn() -> bool) -> (Record, bool) {
        let began = Instant::now();
        while self.group.is_at_work()
            && !must_stop()
            && (exit_code == (0, 0) || began.elapsed() < WAIT_AFTER_FAILURE)
        {
            std::thread::sleep(self.due_in().min(GROUP_POLL));
            if self.due_in().is_zero() {
                self.read();
            }
        }
        let exit_code = exit_code.max(self.group.worst_exit());
        let live = &mut self.runs[0];
        if self.group.is_at_work() {
            live.note(NoteCode::NoEpilog, "the recording task had to leave while others were still running");
        }
        let end_ms = clock::boot_ms() - live.plan.start_boot_ms;
        live.run.job.set_exit(exit_code.0, exit_code.1);
        live.ending = Some(Ending::new(end_ms, Some(i64::MAX)));
        self.recorder.round(&mut self.runs);
        self.recorder.let_go(&mut self.runs);

        let live = self.runs.remove(0);
        let record = Record::finished(&live.run, &live.summary, end_ms);
        let (Some(mut persistence), Some(ending)) = (self.persistence, live.ending) else {
            return (record, false);
        };
        let _ = persistence.finish(live, ending);
        for tries_left in (0..DELIVERY_TRIES).rev() {
            persistence.save(&mut [], None);
            persistence.archive(&[]);
            if tries_left == 0 || !persistence.is_busy() {
                break;
            }
            std::thread::sleep(RETRY_AFTER);
        }
        let is_archived = persistence.is_archived();
        if let Some(mut uploader) = self.uploader {
            uploader.dispatch(&mut persistence, &[], DELIVERY_TIMEOUT);
        }
        persistence.settle(&self.retention);
        (record, is_archived)
    }
}

/// Hands this task's GPUs to the node's recorder. `None` if that is gone, or not our own.
pub fn follow(leader: &SocketAddr, opener: &Opener, visible: Option<&str>) -> Option<Follower> {
    let mut session = Session::new(opener.clone());
    let _ = session.open(LONGEST_START, true);
    Follower::join(leader, opener, &visible_gpus(&session.boards(), visible)).ok()
}

/// As CUDA does it: numbers count the GPUs that we may use, and the list ends at its first bad entry.
/// A GPU that has failed keeps its number. If the list names it, its identity is only its index.
fn visible_gpus(boards: &[&Result<Inventory, GpuError>], visible: Option<&str>) -> Vec<GpuIdentity> {
    let permitted: Vec<_> =
        (0..).zip(boards).filter(|(_, board)| ***board != Err(GpuError::Forbidden)).collect();
    let find = |name: &str| match GpuSelector::parse(name.trim(), GpuSelector::Index) {
        GpuSelector::Index(number) => {
            let claim = GpuSelector::Index(permitted.get(number as usize)?.0);
            resolve(&claim, boards).unwrap_or(Some(claim.known_identity()))
        }
        claim => resolve(&claim, boards).ok().flatten(),
    };
    let inventories = || boards.iter().copied().flatten();
    let devices: Vec<GpuIdentity> = match visible {
        Some(list) => list.split(',').map_while(find).collect(),
        None => inventories().map(|inventory| inventory.board.clone()).collect(),
    };
    let mut gpus: Vec<GpuIdentity> = Vec::new();
    for device in devices {
        let inventory = inventories().find(|inventory| inventory.board == device);
        let slices = inventory.map(|inventory| inventory.slices.clone()).filter(|slices| !slices.is_empty());
        for device in slices.unwrap_or(vec![device]) {
            if !gpus.contains(&device) {
                gpus.push(device);
            }
        }
    }
    gpus
}
