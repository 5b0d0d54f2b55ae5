//! What the threads of a process share.

use std::sync::{Mutex, OnceLock};

use gpuacct_format::TimerKind;
use gpuacct_format::layout::header::{DROPPED_NAMES, DROPPED_THREADS};

use crate::counters::Counters;
use crate::launcher::Place;
use crate::names::{Index, TimerId};
use crate::papi_users::PapiUsers;
use crate::ranges::Ranges;
use crate::rank_file::RankFile;
use crate::settings::Settings;
use crate::stats::Groups;
use crate::thread::Thread;
use crate::trace::Tracer;
use crate::words::{Mapped, shortened};
use crate::{lock, system};

pub struct Recorder {
    pub settings: Settings,
    pub tracer: Tracer,
    pub ranges: Mutex<Ranges>,
    pub groups: Groups,
    pub papi: Mutex<PapiUsers>,
    pub counters: OnceLock<Mutex<Counters>>,
    pub is_forked: bool,
    /// Made when there is first something to record.
    file: OnceLock<Option<RankFile>>,
    names: Mutex<Index>,
    /// Left by threads that have ended, for new ones to take over.
    #[allow(clippy::vec_box, reason = "each comes from, and goes back to, a thread's pointer")]
    spare_threads: Mutex<Vec<Box<Thread>>>,
}

impl Recorder {
    pub fn new(is_forked: bool) -> Self {
        let settings = Settings::read();
        Self {
            tracer: Tracer::new(&settings.trace),
            settings,
            ranges: Mutex::default(),
            groups: Groups::default(),
            papi: Mutex::default(),
            counters: OnceLock::new(),
            is_forked,
            file: OnceLock::new(),
            names: Mutex::default(),
            spare_threads: Mutex::default(),
        }
    }

    pub fn file(&self) -> Option<&RankFile> {
        let create = || {
            let for_sampler =
                self.settings.rank_dir.as_ref().map(|dir| RankFile::create(dir, self.is_forked));
            let file =
                for_sampler.and_then(Result::ok).or_else(|| RankFile::in_memory(self.is_forked).ok())?;
            self.settings.problems.iter().for_each(|problem| file.add_problem(problem));
            Some(file)
        };
        self.file.get_or_init(|| self.settings.has_somewhere_to_record().then(create).flatten()).as_ref()
    }

    pub fn file_if_any(&self) -> Option<&RankFile> {
        self.file.get()?.as_ref()
    }

    /// The mapping that keeps the rank file's lock.
    pub fn locked_mapping(&self) -> Option<Mapped> {
        self.file_if_any().map(RankFile::mapping)
    }

    /// Naming a timer is not yet something to record.
    pub fn timer(&self, kind: TimerKind, name: &[u8]) -> TimerId {
        if name.is_empty() || !self.settings.has_somewhere_to_record() {
            return TimerId::default();
        }
        let id = lock(&self.names).find_or_add(kind, shortened(name));
        if id.is_none()
            && let Some(file) = self.file()
        {
            file.header.count_dropped(DROPPED_NAMES);
        }
        id.unwrap_or_default()
    }

    pub fn begin_thread(&'static self) -> Option<Box<Thread>> {
        let file = self.file()?;
        let spare = lock(&self.spare_threads).pop();
        let new = || (!system::is_short_of_memory()).then(|| Thread::new(self, file)).flatten().map(Box::new);
        let Some(mut thread) = spare.or_else(new) else {
            file.header.count_dropped(DROPPED_THREADS);
            return None;
        };
        thread.begin();
        Some(thread)
    }

    pub fn end_thread(&self, mut thread: Box<Thread>) {
        thread.end();
        lock(&self.spare_threads).push(thread);
    }

    /// Without a place, the launcher's stands.
    pub fn set_component(&self, name: &[u8], place: Option<Place>) {
        let Some(file) = self.file() else { return };
        file.header.set_component(shortened(name));
        if let Some(place) = place {
            file.header.set_place(Some(place));
            self.tracer.choose(&self.settings.trace, Some(place));
        }
        self.tracer.header().inspect(|header| header.follow(file.header));
    }

    pub fn exit(&self) {
        Counters::finish(self);
        let now = system::now();
        let headers = [self.file_if_any().map(|file| file.header), self.tracer.header()];
        headers.into_iter().flatten().for_each(|header| header.set_exit(now));
    }
}
