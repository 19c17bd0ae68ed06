//! Turns the events of a trace into changes to its address spaces, and lists the files that it mentions.

use foldhash::HashMap;

use super::FileMatcher;
use super::event::{Event, Mapping};
use super::spaces::{Change, MapChange, Spaces};
use crate::base::address::RuntimeAddress;
use crate::base::build_id::BuildId;
use crate::base::intern::Interner;
use crate::base::limits;
use crate::base::watcher::Watcher;
use crate::model::facts::recording::{FileId, MappedFile, Recording};
use crate::model::settings::TraceSettings;

pub struct Tracker<'a, C> {
    matcher: &'a C,
    watcher: &'a dyn Watcher,
    pub spaces: Spaces,
    /// The spaces before any event.
    first_spaces: Spaces,
    pub recording: Recording,
    files: Interner<MappedFile>,
    /// The build IDs that perf.data lists apart from the mappings, by path.
    listed_ids: HashMap<Vec<u8>, Vec<BuildId>>,
    foreign_mappings: usize,
}

impl<'a, C: FileMatcher> Tracker<'a, C> {
    pub fn new(matcher: &'a C, settings: &TraceSettings, watcher: &'a dyn Watcher, may_lack_pids: bool) -> Self {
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
        }
    }

    pub fn list_build_id(&mut self, path: &[u8], id: BuildId) {
        let ids = self.listed_ids.entry(path.to_vec()).or_default();
        if ids.len() < 2 && !ids.contains(&id) {
            ids.push(id);
        }
    }

    pub fn change(&mut self, event: Event) -> Option<Change> {
        match event {
            Event::Task(event) => Some(Change::Task(event)),
            Event::Map(mapping) => self.map(mapping).map(Change::Map),
        }
    }

    /// Ends a recording. A file can hold several, one after another, which share neither processes nor build IDs.
    pub fn end_recording(&mut self) {
        // A pipe lists a file's build ID only after its mapping.
        for file in &self.files.values()[self.recording.files.len()..] {
            let build_id = file.build_id.clone().or_else(|| self.listed_id(&file.path));
            self.recording.files.push(MappedFile { path: file.path.clone(), build_id });
        }
        self.listed_ids.clear();
        self.spaces = self.first_spaces.clone();
    }

    pub fn finish(mut self) -> Recording {
        self.end_recording();
        self.recording
    }

    fn map(&mut self, mut mapping: Mapping) -> Option<MapChange> {
        self.recording.mapping_events += 1;
        self.watcher.file_mapped(mapping.path, mapping.start);
        if !mapping.is_executable || mapping.size == 0 {
            return None;
        }
        if mapping.build_id.is_none() {
            mapping.build_id = self.listed_id(mapping.path);
        }
        let files = &mut self.files;
        let mut intern =
            || FileId(files.intern(MappedFile { path: mapping.path.to_vec(), build_id: mapping.build_id.clone() }));
        let load = self.matcher.place(&mapping, &mut intern);
        self.foreign_mappings += usize::from(load.is_none());
        Some(MapChange {
            task: mapping.task,
            span: mapping.start..RuntimeAddress(mapping.start.0.saturating_add(mapping.size)),
            file: (load.is_some() || self.foreign_mappings <= limits::FOREIGN_MAPPINGS).then(intern),
            is_anonymous: mapping.is_anonymous(),
            load,
        })
    }

    /// A path that is listed with several IDs was replaced during the recording, so none of them is sure.
    fn listed_id(&self, path: &[u8]) -> Option<BuildId> {
        let path = if path.starts_with(b"[kernel.kallsyms]") { b"[kernel.kallsyms]" } else { path };
        match &self.listed_ids.get(path)?[..] {
            [id] => Some(id.clone()),
            _ => None,
        }
    }
}
