//! Turns the events of a trace into changes to its address spaces, and lists the files that it mentions.
//!
//! It takes the events in the order of the file, and gives each as a [`Change`], in which the file has been looked up
//! and matched with the binaries. The splitter applies the change, since perf.data must first put it in order of time.

use foldhash::HashMap;

use super::FileMatcher;
use super::event::{Event, KERNEL_IMAGE, Mapping};
use super::processes::{Change, Spaces};
use super::spaces::MapChange;
use crate::base::address::RuntimeAddress;
use crate::base::build_id::BuildId;
use crate::base::intern::Interner;
use crate::base::limits;
use crate::base::watcher::Watcher;
use crate::model::facts::recording::{FileId, MappedFile, Recording};
use crate::model::settings::TraceSettings;

pub struct Tracker<'a, Matcher> {
    matcher: &'a Matcher,
    watcher: &'a dyn Watcher,
    pub spaces: Spaces,
    /// The spaces before any event.
    first_spaces: Spaces,
    pub recording: Recording,
    files: Interner<MappedFile>,
    /// The build IDs that perf.data lists apart from the mappings, by path.
    listed_ids: HashMap<Vec<u8>, Vec<BuildId>>,
    /// How many executable mappings were of no binary of interest.
    foreign_mappings: usize,
    /// The build ID that came with the last module's mapping, and the path that it first came with.
    last_module: Option<MappedFile>,
}

impl<'a, Matcher: FileMatcher> Tracker<'a, Matcher> {
    pub fn new(matcher: &'a Matcher, settings: &TraceSettings, watcher: &'a dyn Watcher, may_lack_pids: bool) -> Self {
        let spaces = Spaces::new(matcher.assumed(), may_lack_pids, &settings.pids);
        Self {
            matcher,
            watcher,
            first_spaces: spaces.clone(),
            spaces,
            recording: Recording::default(),
            files: Interner::default(),
            listed_ids: HashMap::default(),
            foreign_mappings: 0,
            last_module: None,
        }
    }

    /// Notes an entry of perf.data's table of build IDs.
    pub fn list_build_id(&mut self, path: &[u8], id: BuildId) {
        let ids = self.listed_ids.entry(path.to_vec()).or_default();
        // Two are enough to show that the path is ambiguous.
        if ids.len() < 2 && !ids.contains(&id) {
            ids.push(id);
        }
    }

    /// Gives nothing for a mapping that holds no code.
    pub fn change(&mut self, event: Event) -> Option<Change> {
        match event {
            Event::Task(event) => Some(Change::Task(event)),
            Event::Map(mapping) => self.map(mapping).map(Change::Map),
        }
    }

    /// Ends a recording. A file can hold several, one after another, which share neither processes nor build IDs.
    pub fn end_recording(&mut self) {
        // A pipe lists a file's build ID only after its mapping.
        let new_files = &self.files.values()[self.recording.files.len()..];
        for file in new_files {
            let build_id = file.build_id.clone().or_else(|| self.listed_id(&file.path));
            self.recording.files.push(MappedFile { path: file.path.clone(), build_id });
        }
        self.listed_ids.clear();
        self.last_module = None;
        self.spaces = self.first_spaces.clone();
    }

    pub fn finish(mut self) -> Recording {
        self.end_recording();
        self.recording
    }

    fn map(&mut self, mut mapping: Mapping) -> Option<MapChange> {
        self.recording.mapping_events += 1;
        self.watcher.file_mapped(mapping.path, mapping.start);
        if !mapping.is_executable || mapping.size == 0 || mapping.is_hidden() {
            return None;
        }
        let is_module = mapping.module().is_some();
        if is_module {
            self.drop_stale_build_id(&mut mapping);
        }
        if mapping.build_id.is_none() {
            mapping.build_id = self.listed_id(mapping.path);
        }
        // A file is listed only when its id is asked for, so that the list stays bounded.
        let mut file_id = || {
            let file = MappedFile { path: mapping.path.to_vec(), build_id: mapping.build_id.clone() };
            FileId(self.files.intern(file))
        };
        let load = self.matcher.place(&mapping, &mut file_id);
        if load.is_none() {
            self.foreign_mappings += 1;
        }
        let is_remembered = load.is_some() || self.foreign_mappings <= limits::FOREIGN_MAPPINGS;
        let file = if is_remembered { Some(file_id()) } else { None };
        let end = RuntimeAddress(mapping.start.0.saturating_add(mapping.size));
        Some(MapChange {
            task: mapping.task,
            span: mapping.start..end,
            file,
            load,
            is_anonymous: mapping.is_anonymous(),
            is_module,
        })
    }

    /// With `--buildid-mmap`, perf 6.12 gives a module whose ID it cannot read that of the module before it.
    fn drop_stale_build_id(&mut self, module: &mut Mapping) {
        match &self.last_module {
            Some(last) if last.build_id == module.build_id && last.path != module.path => module.build_id = None,
            _ => self.last_module = Some(MappedFile { path: module.path.to_vec(), build_id: module.build_id.clone() }),
        }
    }

    /// A path that is listed with several IDs was replaced during the recording, so none of them is sure.
    fn listed_id(&self, path: &[u8]) -> Option<BuildId> {
        let path = if path.starts_with(KERNEL_IMAGE) { KERNEL_IMAGE } else { path };
        match self.listed_ids.get(path)?.as_slice() {
            [id] => Some(id.clone()),
            _ => None,
        }
    }
}
