//! One address space: which file is at each address, and where the binaries of interest are.
//!
//! It takes mappings, and answers for an address. Files and loads are kept apart, because they change differently: a
//! later mapping takes over just its own part of a file, while a load stays or goes as a whole.

use std::ops::{Bound, Range};
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::event::Task;
use crate::base::address::RuntimeAddress;
use crate::base::id::id_type;
use crate::model::facts::recording::FileId;

id_type! {
    /// The position of a binary among those that a run was given.
    pub BinaryId
}

id_type! {
    /// A set of files whose samples are counted together for one binary. Only the [`super::FileMatcher`] knows which.
    pub CandidateId
}

/// Where a binary lies in an address space, if a mapped file is that binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub binary: BinaryId,
    pub candidate: CandidateId,
    /// The address of its code address 0.
    pub start: RuntimeAddress,
}

/// A file of interest, placed in an address space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    /// All the code of the placements.
    pub span: Range<RuntimeAddress>,
    /// One for each binary that the file may be.
    pub placements: Arc<[Placement]>,
    /// Absent while the file is only assumed to be there.
    pub mapped_by: Option<Mapper>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapper {
    pub pid: u32,
    /// The path by which the process mapped the file.
    pub path: Arc<[u8]>,
}

impl Load {
    fn shares_a_binary_with(&self, other: &Self) -> bool {
        self.placements.iter().any(|ours| other.placements.iter().any(|theirs| ours.binary == theirs.binary))
    }
}

/// An executable mapping, with all that had to be looked up for it.
#[derive(Clone)]
pub struct MapChange {
    pub task: Task,
    pub span: Range<RuntimeAddress>,
    /// Absent once too many mappings have been remembered.
    pub file: Option<FileId>,
    /// Present if the file may be a binary of interest.
    pub load: Option<Load>,
    pub is_anonymous: bool,
    /// Whether it is the text of a kernel module.
    pub is_module: bool,
}

/// Whose mappings a space holds.
#[derive(Clone, Copy)]
pub(super) enum Owners {
    /// Those of one process, or of the kernel.
    One,
    /// Those of many processes, laid over each other.
    Many,
}

/// Up to this many loads, visiting them all is cheaper than searching for the ones that a sample touches.
const FEW_LOADS: usize = 8;

/// Both maps are by start address. They are persistent, so a clone costs two reference counts.
#[derive(Clone, Default)]
pub struct Space {
    files: RedBlackTreeMapSync<RuntimeAddress, FileSpan>,
    loads: RedBlackTreeMapSync<RuntimeAddress, Load>,
}

/// What is left of a file's mapping, from its key in [`Space::files`] on.
#[derive(Clone, Copy)]
struct FileSpan {
    end: RuntimeAddress,
    file: FileId,
}

impl Space {
    #[inline]
    pub fn file_at(&self, address: RuntimeAddress) -> Option<FileId> {
        let below = at_or_below(&self.files, address)?;
        (address < below.end).then_some(below.file)
    }

    /// Whether anything is mapped at the address, or assumed to be.
    pub fn holds(&self, address: RuntimeAddress) -> bool {
        self.file_at(address).is_some() || self.load_at(address).is_some()
    }

    /// Calls `visit` once for each load that holds any of `addresses`, and perhaps for others.
    #[inline]
    pub fn for_each_load(&self, addresses: impl Iterator<Item = RuntimeAddress>, mut visit: impl FnMut(&Load)) {
        if self.loads.size() <= 1 {
            // This is the usual case, and an iterator over the map would allocate.
            if let Some((_, load)) = self.loads.first() {
                visit(load);
            }
        } else if self.loads.size() <= FEW_LOADS {
            self.loads.values().for_each(visit);
        } else {
            self.loads_holding(addresses).into_iter().for_each(visit);
        }
    }

    fn loads_holding(&self, addresses: impl Iterator<Item = RuntimeAddress>) -> Vec<&Load> {
        let mut found: Vec<&Load> = Vec::new();
        for address in addresses {
            let is_found = found.iter().any(|load| load.span.contains(&address));
            if !is_found && let Some(load) = self.load_at(address) {
                found.push(load);
            }
        }
        found
    }

    #[inline]
    pub(super) fn load_at(&self, address: RuntimeAddress) -> Option<&Load> {
        at_or_below(&self.loads, address).filter(|load| load.span.contains(&address))
    }

    /// A space with the same loads.
    pub(super) fn without_files(&self) -> Self {
        Self { files: RedBlackTreeMapSync::default(), loads: self.loads.clone() }
    }

    pub(super) fn insert_load(&mut self, load: &Load) {
        self.loads.insert_mut(load.span.start, load.clone());
    }

    /// Applies a mapping. Returns whether it met a load of another process that is not the same as its own.
    pub(super) fn map(&mut self, change: &MapChange, assumed: &[Load], owners: Owners) -> bool {
        if change.is_module {
            self.map_module(change);
            return false;
        }
        let span = match &change.load {
            Some(load) => &load.span,
            None => &change.span,
        };
        let overlapped = self.loads_overlapping(span);
        // Anonymous memory over a binary is its own text, moved to huge pages.
        if change.is_anonymous && change.load.is_none() && !overlapped.is_empty() {
            return false;
        }

        let mut is_ambiguous = false;
        for old in overlapped {
            let is_of_another_process = match owners {
                Owners::One => false,
                Owners::Many => old.mapped_by.as_ref().is_some_and(|mapper| mapper.pid != change.task.pid),
            };
            let is_same = change.load.as_ref().is_some_and(|new| new.placements == old.placements);
            if is_of_another_process && !is_same {
                is_ambiguous = true;
            }
            // Another process may still be running the binary, so only a new load takes its place.
            if change.load.is_some() || !is_of_another_process {
                self.loads.remove_mut(&old.span.start);
            }
        }
        if let Some(load) = &change.load {
            self.remove_assumed_loads(load, assumed);
            self.insert_load(load);
        }

        self.unmap_files(&change.span);
        if let Some(file) = change.file {
            self.files.insert_mut(change.span.start, FileSpan { end: change.span.end, file });
        }
        is_ambiguous
    }

    /// perf takes a module's size from `/proc/modules`, which counts its data too. Since Linux 6.4 that lies elsewhere,
    /// and the text of other modules follows at once. So a module ends where the next starts, whichever is mapped first.
    fn map_module(&mut self, change: &MapChange) {
        let start = change.span.start;
        let above = (Bound::Excluded(start), Bound::Unbounded);
        let next_start = self.files.range(above).next().map_or(RuntimeAddress(u64::MAX), |(&next, _)| next);

        for mut old in self.loads_overlapping(&(start..RuntimeAddress(start.0.saturating_add(1)))) {
            self.loads.remove_mut(&old.span.start);
            old.span.end = start;
            if !old.span.is_empty() {
                self.insert_load(&old);
            }
        }
        if let Some(load) = &change.load {
            self.insert_load(&Load { span: start..load.span.end.min(next_start), ..load.clone() });
        }

        self.unmap_files(&(start..next_start));
        if let Some(file) = change.file {
            self.files.insert_mut(start, FileSpan { end: change.span.end.min(next_start), file });
        }
    }

    fn loads_overlapping(&self, span: &Range<RuntimeAddress>) -> Vec<Load> {
        let downwards = self.loads.range(..span.end).rev().map(|(_, load)| load);
        downwards.take_while(|load| load.span.end > span.start).cloned().collect()
    }

    /// Once a binary is mapped, it is no longer taken to be where it was linked.
    fn remove_assumed_loads(&mut self, mapped: &Load, assumed: &[Load]) {
        for load in assumed {
            if load.shares_a_binary_with(mapped) && self.loads.get(&load.span.start) == Some(load) {
                self.loads.remove_mut(&load.span.start);
            }
        }
    }

    /// Cuts `span` out of the files. What they have on either side of it stays.
    fn unmap_files(&mut self, span: &Range<RuntimeAddress>) {
        let downwards = self.files.range(..span.end).rev().map(|(&start, &old)| (start, old));
        let overlapped: Vec<_> = downwards.take_while(|(_, old)| old.end > span.start).collect();
        for (start, old) in overlapped {
            self.files.remove_mut(&start);
            if start < span.start {
                self.files.insert_mut(start, FileSpan { end: span.start, file: old.file });
            }
            if span.end < old.end {
                self.files.insert_mut(span.end, old);
            }
        }
    }
}

/// The value with the greatest key that is not above `address`.
#[inline]
fn at_or_below<V>(map: &RedBlackTreeMapSync<RuntimeAddress, V>, address: RuntimeAddress) -> Option<&V> {
    // A range query allocates. This spares it for an address below all mappings, and for the kernel's space, which is
    // usually empty.
    let (&lowest, _) = map.first()?;
    if address < lowest {
        return None;
    }
    let (_, value) = map.range(..=address).next_back()?;
    Some(value)
}
