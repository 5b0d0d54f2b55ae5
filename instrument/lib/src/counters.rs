//! Counts `GPUACCT_PAPI_EVENTS` for every thread of the process, as one statistics group.
//!
//! PAPI can follow new threads by itself only where there are hardware counters, so each thread starts its
//! own event set. A background thread saves all the counts, so that a hung or killed process has them too.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, TryLockError};
use std::time::Duration;

use gpuacct_format::layout::header::DROPPED_THREADS;
use gpuacct_format::rank::flags;
use gpuacct_papi::{Error, Event, EventSet, Papi};

use crate::rank_file::StatisticLabel;
use crate::recorder::Recorder;
use crate::system::{self, DescriptorCanary, lock};

const PERIOD: Duration = Duration::from_secs(1);
const MAX_EVENTS: usize = 64;
/// Shells and small tools inherit the setting too. A program from these directories is left out until it
/// has used some CPU time or recorded something else.
const TOOL_DIRS: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
const TOOL_CPU_NS: u64 = 50_000_000;

/// Empty unless events are being counted.
#[derive(Default)]
pub struct Counters(OnceLock<Mutex<CounterState>>);

#[derive(Default)]
struct CounterState {
    papi: Option<Arc<Papi>>,
    /// In the order that the user listed them.
    rows: Vec<CounterRow>,
    /// Every live thread by ID, with its event set if it has one.
    threads: HashMap<u32, Option<RunningSet>>,
    /// The sets of components other than the CPU's, which count for the whole process or node.
    shared: Vec<RunningSet>,
    /// For each row, the sum over the sets that no longer run.
    ended_totals: Vec<u64>,
    canary: Option<DescriptorCanary>,
    problems: Vec<String>,
    lost_threads: u64,
    /// The counters create no rank file until the process has used this much CPU time.
    min_cpu_time_ns: u64,
    /// Each row's value in the rank file.
    cells: Option<Vec<&'static AtomicU64>>,
}

struct CounterRow {
    name: String,
    /// `None` if it cannot be counted.
    event: Option<Event>,
}

/// A running event set, with the rows of its events and their last values.
struct RunningSet {
    set: EventSet,
    rows: Vec<usize>,
    values: Vec<u64>,
}

impl Counters {
    /// Starts counting the listed events on the calling thread, and starts the background thread.
    pub fn start(&'static self, recorder: &'static Recorder, list: &str) {
        let (canary, mut state) = DescriptorCanary::around(|| CounterState::open(recorder, list));
        state.canary = Some(canary);
        let is_tool = std::env::current_exe()
            .is_ok_and(|program| TOOL_DIRS.iter().any(|dir| program.parent() == Some(Path::new(dir))));
        state.min_cpu_time_ns = if is_tool { system::cpu_time() + TOOL_CPU_NS } else { 0 };
        state.publish(recorder);
        // The thread is spawned before the state is shared, so that it is not counted itself.
        system::spawn_with_signals_blocked(move || {
            let state = self.0.wait();
            // It must not keep alive a process whose own threads have all ended.
            while !lock(state).threads.is_empty() {
                std::thread::sleep(PERIOD);
                lock(state).publish(recorder);
            }
        });
        let _ = self.0.set(Mutex::new(state));
    }

    pub fn are_running(&self) -> bool {
        self.0.get().is_some()
    }

    /// Starts an event set for the calling thread, which is new.
    pub fn begin_thread(&self) {
        let Some(state) = self.0.get() else { return };
        let state = &mut *lock(state);
        let rows: Vec<usize> = state.rows_of(0).collect();
        let running =
            state.papi.clone().filter(|_| !rows.is_empty() && !system::is_short_of_memory()).map(|papi| {
                let mut set = EventSet::new(&papi, 0)?;
                rows.iter()
                    .filter_map(|row| state.rows[*row].event.as_ref())
                    .try_for_each(|event| set.add(event))?;
                set.start().map(|()| RunningSet { set, values: vec![0; rows.len()], rows })
            });
        if let Some(Err(error)) = &running {
            state.lost_threads += 1;
            state.note(format!("PAPI's counts leave out some threads: {error}"));
        }
        state.threads.insert(system::tid(), running.and_then(Result::ok));
    }

    /// Adds the calling thread's final counts to the totals, and releases its event set.
    pub fn end_thread(&self) -> Option<()> {
        let state = &mut *lock(self.0.get()?);
        state.check_descriptors();
        let mut running = state.threads.remove(&system::tid())??;
        running.read();
        running.add_to(&mut state.ended_totals);
        drop(running);
        state.papi.as_ref().map(|papi| papi.forget_thread())
    }

    /// Saves the final counts. The exit may come from a signal handler that interrupted the lock's holder,
    /// so the wait for the lock is bounded.
    pub fn finish(&self, recorder: &Recorder) {
        let Some(state) = self.0.get() else { return };
        for _ in 0..200 {
            match state.try_lock() {
                Ok(mut state) => return state.publish(recorder),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
                Err(TryLockError::Poisoned(_)) => return,
            }
        }
    }
}

impl RunningSet {
    fn read(&mut self) {
        if let Ok(values) = self.set.read() {
            self.values = values;
        }
    }

    fn add_to(&self, totals: &mut [u64]) {
        self.rows
            .iter()
            .zip(&self.values)
            .for_each(|(row, value)| totals[*row] = totals[*row].wrapping_add(*value));
    }
}

impl CounterState {
    fn open(recorder: &Recorder, list: &str) -> Self {
        let mut counters = Self { threads: [(system::tid(), None)].into(), ..Self::default() };
        let papi = match lock(&recorder.papi).open_for_counters() {
            Ok(papi) => papi,
            Err(error) => {
                return Self { problems: vec![format!("no CPU events were counted: {error}")], ..counters };
            }
        };
        for name in list.split([',', ' ']).filter(|name| !name.is_empty()).take(MAX_EVENTS) {
            if !counters.rows.iter().any(|row| row.name == name) {
                let event =
                    papi.event(name).map_err(|error| counters.note(format!("cannot count {name}: {error}")));
                counters.rows.push(CounterRow { name: name.to_owned(), event: event.ok() });
            }
        }
        let mut components: Vec<u32> =
            counters.rows.iter().filter_map(|row| Some(row.event.as_ref()?.component)).collect();
        components.sort_unstable();
        components.dedup();
        for component in components {
            match counters.start(&papi, component) {
                running if component == 0 => drop(counters.threads.insert(system::tid(), running)),
                running => counters.shared.extend(running),
            }
        }
        Self { papi: Some(papi), ended_totals: vec![0; counters.rows.len()], ..counters }
    }

    fn rows_of(&self, component: u32) -> impl Iterator<Item = usize> {
        (0..self.rows.len()).filter(move |row| {
            self.rows[*row].event.as_ref().is_some_and(|event| event.component == component)
        })
    }

    /// Starts as many of a component's events as it can, and disables the others.
    fn start(&mut self, papi: &Arc<Papi>, component: u32) -> Option<RunningSet> {
        let (mut set, mut rows) = (EventSet::new(papi, component), Vec::new());
        for row in self.rows_of(component).collect::<Vec<_>>() {
            let event = self.rows[row].event.as_ref()?;
            match set.as_mut().map_err(|error| error.clone()).and_then(|set| set.add(event)) {
                Ok(()) => rows.push(row),
                Err(error) => self.disable(row, &error),
            }
        }
        let mut set = set.ok().filter(|_| !rows.is_empty())?;
        set.start().map_err(|error| rows.iter().for_each(|row| self.disable(*row, &error))).ok()?;
        Some(RunningSet { set, values: vec![0; rows.len()], rows })
    }

    fn disable(&mut self, row: usize, error: &Error) {
        self.rows[row].event = None;
        self.note(format!("cannot count {} on this node: {error}", self.rows[row].name));
    }

    fn note(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Abandons the sets, without closing them, if their descriptors may now be the program's files.
    fn check_descriptors(&mut self) {
        if self.canary.take_if(|canary| !canary.is_intact()).is_some() {
            for running in self.threads.values_mut().filter_map(Option::take).chain(self.shared.drain(..)) {
                running.add_to(&mut self.ended_totals);
                std::mem::forget(running);
            }
            if self.papi.take().is_some() {
                self.note("PAPI's counts stop early: the program closed their file descriptors".into());
            }
        }
    }

    /// Reads every set, and writes the totals and any problems to the rank file.
    fn publish(&mut self, recorder: &Recorder) {
        let needs_file = recorder.existing_file().is_some() || system::cpu_time() >= self.min_cpu_time_ns;
        let Some(file) = (needs_file && !system::is_short_of_memory()).then(|| recorder.file()).flatten()
        else {
            return;
        };
        self.check_descriptors();
        self.problems.iter().for_each(|problem| file.add_problem(problem));
        (0..std::mem::take(&mut self.lost_threads)).for_each(|_| file.header.count_dropped(DROPPED_THREADS));
        if self.rows.is_empty() {
            return;
        }
        let cells = self.cells.get_or_insert_with(|| {
            let rows = self.rows.iter().map(|CounterRow { name, event }| {
                let kind =
                    if event.as_ref().is_some_and(|event| event.is_double) { flags::DOUBLE } else { 0 };
                StatisticLabel {
                    name: name.as_bytes(),
                    flags: flags::MIN | flags::MEDIAN | flags::MAX | kind,
                }
            });
            file.add_group(b"PAPI", true, &rows.collect::<Vec<_>>()).unwrap_or_default()
        });
        let mut totals = self.ended_totals.clone();
        for running in self.threads.values_mut().flatten().chain(&mut self.shared) {
            running.read();
            running.add_to(&mut totals);
        }
        let counted = cells.iter().zip(totals).zip(&self.rows).filter(|(_, row)| row.event.is_some());
        counted.for_each(|((cell, total), _)| cell.store(total, Relaxed));
    }
}
