//! Counts `GPUACCT_PAPI_EVENTS` for every thread of the process, as one statistics group.
//!
//! PAPI can follow new threads by itself only where there are hardware counters, so each thread starts
//! a set of its own. A thread of ours reads them all, which keeps the counts of a hung or killed process.

use std::collections::HashMap;
use std::ffi::c_void;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, TryLockError};
use std::time::Duration;

use gpuacct_format::layout::header::DROPPED_THREADS;
use gpuacct_format::rank::flags;
use gpuacct_papi::{Error, Event, EventSet, Papi};

use crate::lock;
use crate::recorder::Recorder;
use crate::settings::variable;
use crate::system::{self, DescriptorWatch, ThreadEnd};

const PERIOD: Duration = Duration::from_secs(1);
const MAX_EVENTS: usize = 64;
/// Shells and small tools inherit the setting too. A program from these directories is left out until it
/// has used some CPU time or recorded something else.
const TOOL_DIRS: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
const TOOL_CPU_NS: u64 = 50_000_000;

/// It stays set in a forked child, whose copy of PAPI holds the parent's counters.
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static THREAD_END: ThreadEnd = ThreadEnd::new(end_thread);

/// A running set, with the rows of its events and their last values.
struct Running {
    set: EventSet,
    rows: Vec<usize>,
    values: Vec<u64>,
}

#[derive(Default)]
pub struct Counters {
    papi: Option<Arc<Papi>>,
    /// As they were asked for, each with its event if that is being counted.
    rows: Vec<(String, Option<Event>)>,
    /// Every thread that has not ended, by ID.
    threads: HashMap<u32, Option<Running>>,
    /// The sets of components other than the CPU's, which count for more than a thread.
    shared: Vec<Running>,
    /// By row.
    of_ended_threads: Vec<u64>,
    watch: Option<DescriptorWatch>,
    problems: Vec<String>,
    lost_threads: u64,
    /// The CPU time from which the process is worth a file.
    worth_from: u64,
    places: Option<Vec<&'static AtomicU64>>,
}

/// Begins counting with the calling thread, if it is asked for and has not begun.
pub fn begin() {
    if HAS_BEGUN.swap(true, Relaxed) {
        return;
    }
    let Some(list) = variable("GPUACCT_PAPI_EVENTS") else { return };
    let recorder = system::recorder();
    if recorder.settings.rank_dir.is_none() {
        return;
    }
    let (watch, mut counters) = DescriptorWatch::around(|| Counters::open(recorder, &list));
    counters.watch = Some(watch);
    let is_tool = std::env::current_exe()
        .is_ok_and(|program| TOOL_DIRS.iter().any(|dir| program.parent() == Some(Path::new(dir))));
    counters.worth_from = if is_tool { system::cpu_time() + TOOL_CPU_NS } else { 0 };
    counters.publish(recorder);
    THREAD_END.arm();
    // Before the counters are shared, so that this thread is not counted.
    system::spawn_deaf(move || {
        let counters = recorder.counters.wait();
        // It must not keep alive a process whose own threads have all ended.
        while !lock(counters).threads.is_empty() {
            std::thread::sleep(PERIOD);
            lock(counters).publish(recorder);
        }
    });
    let _ = recorder.counters.set(Mutex::new(counters));
}

pub fn are_running() -> bool {
    system::recorder_if_any().is_some_and(|recorder| recorder.counters.get().is_some())
}

/// For a new thread.
pub fn begin_thread() {
    let Some(counters) = system::recorder().counters.get() else { return };
    let counters = &mut *lock(counters);
    let rows: Vec<usize> = counters.rows_of(0).collect();
    let running =
        counters.papi.clone().filter(|_| !rows.is_empty() && !system::is_short_of_memory()).map(|papi| {
            let mut set = EventSet::new(&papi, 0)?;
            rows.iter()
                .filter_map(|row| counters.rows[*row].1.as_ref())
                .try_for_each(|event| set.add(event))?;
            set.start().map(|()| Running { set, values: vec![0; rows.len()], rows })
        });
    if let Some(Err(error)) = &running {
        counters.lost_threads += 1;
        counters.note(format!("PAPI's counts leave out some threads: {error}"));
    }
    counters.threads.insert(system::tid(), running.and_then(Result::ok));
    THREAD_END.arm();
}

extern "C" fn end_thread(_: *mut c_void) {
    system::guarded(|| {
        let counters = &mut *lock(system::recorder_if_any()?.counters.get()?);
        counters.check_descriptors();
        let mut running = counters.threads.remove(&system::tid())??;
        running.read();
        running.add_to(&mut counters.of_ended_threads);
        drop(running);
        counters.papi.as_ref().map(|papi| papi.forget_thread())
    });
}

impl Running {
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

impl Counters {
    fn open(recorder: &Recorder, list: &str) -> Self {
        let mut counters = Self { threads: [(system::tid(), None)].into(), ..Self::default() };
        let papi = match lock(&recorder.papi).keep() {
            Ok(papi) => papi,
            Err(error) => {
                return Self { problems: vec![format!("no CPU events were counted: {error}")], ..counters };
            }
        };
        for name in list.split([',', ' ']).filter(|name| !name.is_empty()).take(MAX_EVENTS) {
            if !counters.rows.iter().any(|(known, _)| known == name) {
                let event =
                    papi.event(name).map_err(|error| counters.note(format!("cannot count {name}: {error}")));
                counters.rows.push((name.to_owned(), event.ok()));
            }
        }
        let mut components: Vec<u32> =
            counters.rows.iter().filter_map(|(_, event)| Some(event.as_ref()?.component)).collect();
        components.sort_unstable();
        components.dedup();
        for component in components {
            match counters.start(&papi, component) {
                running if component == 0 => drop(counters.threads.insert(system::tid(), running)),
                running => counters.shared.extend(running),
            }
        }
        Self { papi: Some(papi), of_ended_threads: vec![0; counters.rows.len()], ..counters }
    }

    fn rows_of(&self, component: u32) -> impl Iterator<Item = usize> {
        (0..self.rows.len())
            .filter(move |row| self.rows[*row].1.as_ref().is_some_and(|event| event.component == component))
    }

    /// Starts as many of a component's events as it can, and gives up the others.
    fn start(&mut self, papi: &Arc<Papi>, component: u32) -> Option<Running> {
        let (mut set, mut rows) = (EventSet::new(papi, component), Vec::new());
        for row in self.rows_of(component).collect::<Vec<_>>() {
            let event = self.rows[row].1.as_ref()?;
            match set.as_mut().map_err(|error| error.clone()).and_then(|set| set.add(event)) {
                Ok(()) => rows.push(row),
                Err(error) => self.give_up(row, &error),
            }
        }
        let mut set = set.ok().filter(|_| !rows.is_empty())?;
        set.start().map_err(|error| rows.iter().for_each(|row| self.give_up(*row, &error))).ok()?;
        Some(Running { set, values: vec![0; rows.len()], rows })
    }

    fn give_up(&mut self, row: usize, error: &Error) {
        self.rows[row].1 = None;
        self.note(format!("cannot count {} on this node: {error}", self.rows[row].0));
    }

    fn note(&mut self, problem: String) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Abandons the sets, without closing them, if their descriptors may have become the program's.
    fn check_descriptors(&mut self) {
        if self.watch.take_if(|watch| !watch.is_intact()).is_some() {
            for running in self.threads.values_mut().filter_map(Option::take).chain(self.shared.drain(..)) {
                running.add_to(&mut self.of_ended_threads);
                std::mem::forget(running);
            }
            if self.papi.take().is_some() {
                self.note("PAPI's counts stop early: the program closed their file descriptors".into());
            }
        }
    }

    fn publish(&mut self, recorder: &Recorder) {
        let is_worth_it = recorder.file_if_any().is_some() || system::cpu_time() >= self.worth_from;
        let Some(file) = (is_worth_it && !system::is_short_of_memory()).then(|| recorder.file()).flatten()
        else {
            return;
        };
        self.check_descriptors();
        self.problems.iter().for_each(|problem| file.add_problem(problem));
        (0..std::mem::take(&mut self.lost_threads)).for_each(|_| file.header.count_dropped(DROPPED_THREADS));
        if self.rows.is_empty() {
            return;
        }
        let places = self.places.get_or_insert_with(|| {
            let rows = self.rows.iter().map(|(name, event)| {
                let kind =
                    if event.as_ref().is_some_and(|event| event.is_double) { flags::DOUBLE } else { 0 };
                (name.as_bytes(), flags::MIN | flags::MEDIAN | flags::MAX | kind)
            });
            file.add_group(b"PAPI", true, &rows.collect::<Vec<_>>()).unwrap_or_default()
        });
        let mut totals = self.of_ended_threads.clone();
        for running in self.threads.values_mut().flatten().chain(&mut self.shared) {
            running.read();
            running.add_to(&mut totals);
        }
        let counted = places.iter().zip(totals).zip(&self.rows).filter(|(_, (_, event))| event.is_some());
        counted.for_each(|((place, total), _)| place.store(total, Relaxed));
    }

    /// Takes the last counts. The exit may come from a signal handler that interrupted the lock's holder,
    /// so the wait for it is bounded.
    pub fn finish(recorder: &Recorder) {
        let Some(counters) = recorder.counters.get() else { return };
        for _ in 0..200 {
            match counters.try_lock() {
                Ok(mut counters) => return counters.publish(recorder),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
                Err(TryLockError::Poisoned(_)) => return,
            }
        }
    }
}
