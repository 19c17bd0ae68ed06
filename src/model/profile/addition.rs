//! Takes two profiles and a weight, and adds one into the other, as `llvm-profdata merge` does.
//!
//! Each profile has names of its own, so functions are paired by name, or by GUID if either has only hashes. Counts of
//! two versions of a function cannot be added. The version that was there first stays, and the other is reported.

use super::names::{NameId, Names};
use super::samples::{Counted, Samples};
use super::tree::{NodeId, Tree};
use super::{Profile, Structure};
use crate::base::add;
use crate::base::id::IdVec;

/// What each count of a profile is multiplied by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    /// The products are exact.
    Whole(u64),
    /// The products are rounded. A count never becomes 0, which would tell the compiler that the code did not run.
    Real(f64),
}

impl Weight {
    pub const ONE: Self = Self::Whole(1);

    /// A product that is too large stays at the maximum.
    pub fn apply(self, count: u64) -> u64 {
        match self {
            Self::Whole(factor) => count.saturating_mul(factor),
            Self::Real(_) if count == 0 => 0,
            Self::Real(factor) => ((count as f64 * factor).round() as u64).max(1),
        }
    }

    pub fn as_real(self) -> f64 {
        match self {
            Self::Whole(factor) => factor as f64,
            Self::Real(factor) => factor,
        }
    }
}

/// Why two profiles cannot be added at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The locations of one are pseudo probes, and those of the other are lines.
    ProbesAndLines,
    /// One keeps each calling context apart, and the other is flat or nested.
    ContextsAndNested,
    /// Only one has flow-sensitive discriminators.
    Discriminators,
}

/// What could not be added as it was.
#[derive(Default, Debug)]
pub struct Added {
    /// They are in no particular order. A function has one for each context or inlinee in which it conflicts.
    pub conflicts: Vec<Conflict>,
    /// Whether a count grew too large, and stayed at the maximum.
    pub has_saturated: bool,
}

/// Counts that were left out, because the profile has those of another version of their function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The id is one of the profile that was to be added.
    pub function: NameId,
    pub kept_checksum: u64,
    pub dropped_checksum: u64,
    /// The total that was left out, with that of its inlinees, before it was weighted.
    pub total: u64,
}

impl Profile {
    /// Whether no function has any samples, not even counts of 0.
    pub fn is_empty(&self) -> bool {
        self.tree.first_child(Tree::ROOT).is_empty()
    }

    /// Adds `other`, with each count multiplied by `weight`. Where both have a node, it keeps its attributes.
    ///
    /// An empty profile goes with any kind. If either has only hashes, so has the sum. After a mismatch, nothing has
    /// changed. This recurses, so it needs a worker's stack.
    pub fn add_profile(&mut self, other: &Profile, weight: Weight) -> Result<Added, Mismatch> {
        if other.is_empty() {
            return Ok(Added::default());
        }
        if self.is_empty() {
            self.structure = other.structure;
            self.traits = other.traits;
        }
        self.check_same_kind(other)?;
        self.traits.is_preinlined |= other.traits.is_preinlined;
        if other.names().are_hashes && !self.names().are_hashes {
            self.replace_names_by_hashes();
        }
        if self.names().are_hashes {
            self.tree.names.had_unique_suffixes |= other.names().has_unique_suffixes();
        }
        Ok(Adder::run(self, other, weight))
    }

    /// Whether a location of one means the same in the other, and a node too.
    pub fn check_same_kind(&self, other: &Profile) -> Result<(), Mismatch> {
        if self.traits.is_probe_based != other.traits.is_probe_based {
            Err(Mismatch::ProbesAndLines)
        } else if self.structure != other.structure {
            Err(Mismatch::ContextsAndNested)
        } else if self.traits.has_fs_discriminators != other.traits.has_fs_discriminators {
            Err(Mismatch::Discriminators)
        } else {
            Ok(())
        }
    }

    fn replace_names_by_hashes(&mut self) {
        let mut hashed = Profile::new(self.structure, self.traits, Tree::new(self.names().empty_for_hashes()));
        Adder::run(&mut hashed, self, Weight::ONE);
        *self = hashed;
    }
}

struct Adder<'a> {
    sum: &'a mut Profile,
    other: &'a Profile,
    weight: Weight,
    /// For each name of `other`, its id in `sum`.
    names: IdVec<NameId, NameId>,
    samples: Samples,
    added: Added,
}

impl<'a> Adder<'a> {
    fn run(sum: &'a mut Profile, other: &'a Profile, weight: Weight) -> Added {
        let names = intern_all(other.names(), &mut sum.tree.names);
        let mut adder = Self { sum, other, weight, names, samples: Samples::default(), added: Added::default() };
        adder.add_children(Tree::ROOT, Tree::ROOT);
        adder.added
    }

    fn add_children(&mut self, destination: NodeId, source: NodeId) {
        let other = self.other;
        for child in other.tree.children(source) {
            let (name, call) = other.tree.frame(child);
            let counterpart = self.sum.tree.child(destination, self.names[name], call);
            let was_added = self.add_node(counterpart, child);
            // The inlinees of another version hang at other locations, whereas a context stands alone.
            if was_added || other.structure == Structure::Contexts {
                self.add_children(counterpart, child);
            }
        }
    }

    /// Returns false if the checksums conflict.
    fn add_node(&mut self, destination: NodeId, source: NodeId) -> bool {
        let Some(addend) = self.other.samples(source) else { return true };
        let existing = self.sum.samples(destination);
        if let Some(existing) = existing
            && !existing.accepts(addend.checksum)
        {
            self.added.conflicts.push(Conflict {
                function: self.other.tree.name(source),
                kept_checksum: existing.checksum,
                dropped_checksum: addend.checksum,
                total: addend.total,
            });
            return false;
        }

        let samples = &mut self.samples;
        samples.unpack(addend);
        samples.total = self.weight.apply(samples.total);
        samples.head = self.weight.apply(samples.head);
        for entry in &mut samples.entries {
            entry.count = self.weight.apply(entry.count);
            if let Counted::Calls(name) | Counted::Vtable(name) = &mut entry.counted {
                *name = self.names[*name];
            }
        }
        if let Some(existing) = existing {
            add(&mut samples.total, existing.total);
            add(&mut samples.head, existing.head);
            samples.entries.extend(existing.entries());
        } else {
            self.sum.tree.set_attributes(destination, self.other.tree.attributes(source));
        }
        samples.normalize();

        let mut counts = samples.entries.iter().map(|entry| entry.count).chain([samples.total, samples.head]);
        self.added.has_saturated |= counts.any(|count| count == u64::MAX);
        self.sum.replace_samples(destination, samples);
        true
    }
}

fn intern_all(source: &Names, destination: &mut Names) -> IdVec<NameId, NameId> {
    let mut ids = IdVec::with_capacity(source.len());
    for name in source.ids() {
        let guid = source.guid(name);
        if destination.are_hashes {
            ids.push(destination.intern_guid(guid));
        } else {
            ids.push(destination.intern_with(source.get(name), || guid));
        }
    }
    ids
}
