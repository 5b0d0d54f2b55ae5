//! The settings, files and tables that the threads of a process share.

use std::sync::{Mutex, OnceLock};

use gpuacct_format::TimerKind;
use gpuacct_format::layout::header::DROPPED_NAMES;

use crate::launcher::Place;
use crate::names::{NameIndex, TimerId};
use crate::papi_loader::PapiLoader;
use crate::ranges::OpenRanges;
use crate::rank_file::RankFile;
use crate::settings::Settings;
use crate::stats::StatsGroups;
use crate::system::{self, lock};
use crate::trace::Tracer;
use crate::words::truncate_name;

pub struct Recorder {
    pub settings: Settings,
    pub tracer: Tracer,
    pub ranges: OpenRanges,
    pub groups: StatsGroups,
    pub papi: Mutex<PapiLoader>,
    is_forked: bool,
    file: OnceLock<Option<RankFile>>,
    names: Mutex<NameIndex>,
}

impl Recorder {
    pub fn new(is_forked: bool) -> Self {
        let settings = Settings::read();
        Self {
            tracer: Tracer::new(&settings.trace),
            settings,
            ranges: OpenRanges::default(),
            groups: StatsGroups::default(),
            papi: Mutex::default(),
            is_forked,
            file: OnceLock::new(),
            names: Mutex::default(),
        }
    }

    /// Returns the rank file, and creates it on first use. `None` means that nothing is recorded.
    pub fn file(&self) -> Option<&RankFile> {
        let create = || {
            let for_sampler =
                self.settings.rank_dir.as_ref().map(|dir| RankFile::create(dir, self.is_forked));
            let file =
                for_sampler.and_then(Result::ok).or_else(|| RankFile::in_memory(self.is_forked).ok())?;
            self.settings.problems.iter().for_each(|problem| file.add_problem(problem));
            Some(file)
        };
        self.file.get_or_init(|| self.settings.is_recording().then(create).flatten()).as_ref()
    }

    pub fn existing_file(&self) -> Option<&RankFile> {
        self.file.get()?.as_ref()
    }

    /// Returns the timer of this name, and registers it if it is new. That alone creates no rank file.
    pub fn timer(&self, kind: TimerKind, name: &[u8]) -> TimerId {
        if name.is_empty() || !self.settings.is_recording() {
            return TimerId::default();
        }
        let id = lock(&self.names).find_or_add(kind, truncate_name(name));
        if id.is_none()
            && let Some(file) = self.file()
        {
            file.header.count_dropped(DROPPED_NAMES);
        }
        id.unwrap_or_default()
    }

    /// Writes the component's name to both files. With `place`, it also overrides the launcher's rank.
    pub fn set_component(&self, name: &[u8], place: Option<Place>) {
        let Some(file) = self.file() else { return };
        file.header.set_component(truncate_name(name));
        if let Some(place) = place {
            file.header.set_place(Some(place));
            self.tracer.select_rank(&self.settings.trace, Some(place));
        }
        self.tracer.header().inspect(|header| header.copy_identity(file.header));
    }

    pub fn record_exit(&self) {
        let now = system::now();
        let headers = [self.existing_file().map(|file| file.header), self.tracer.header()];
        headers.into_iter().flatten().for_each(|header| header.set_exit(now));
    }
}
