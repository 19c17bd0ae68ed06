//! Flat profiles: one for each function, with the inlinees of the profiled binary nested in it.
//!
//! It takes the spans and the branches, which are summed over all call stacks, and gives the tree. The inline path of
//! an address alone says which node it belongs to. A node's samples are packed, and changing them means unpacking them.
//! So additions are gathered, and applied in batches.

use crate::base::add;
use crate::base::address::CodeAddress;
use crate::base::id::IdVec;
use crate::binary::Binary;
use crate::formats::dwarf::discriminator::Discriminators;
use crate::model::counts::VtableLoads;
use crate::model::profile::Profile;
use crate::model::profile::inline_paths::PathId;
use crate::model::profile::location::Location;
use crate::model::profile::samples::{Counted, Entry, Samples};
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::settings::GenerateSettings;
use crate::model::symbols::Symbols;
use crate::model::symbols::probes::Probes;
use crate::model::symbols::sampled::BranchCount;
use crate::model::symbols::source_map::{SourceRange, SourceRangeId};
use crate::model::symbols::spans::Span;

/// Additions are sorted by node and applied this many at a time.
const BATCH: usize = 4096;

/// What one source range, probe or branch adds to a node's samples.
struct Addition {
    node: NodeId,
    entry: Option<Entry>,
    total: u64,
    head: u64,
}

pub struct FlatBuilder<'a> {
    /// Until it is finished, totals leave out the inlinees.
    profile: Profile,
    binary: &'a Binary,
    symbols: &'a Symbols,
    discriminators: Discriminators,
    totals_are_sums: bool,
    /// The node of each inline path, or the root until it has one.
    nodes: IdVec<PathId, NodeId>,
    pending: Vec<Addition>,
    /// The samples of the node that is being changed.
    unpacked: Samples,
}

impl<'a> FlatBuilder<'a> {
    pub fn new(profile: Profile, binary: &'a Binary, symbols: &'a Symbols, settings: &GenerateSettings) -> Self {
        Self {
            profile,
            binary,
            symbols,
            discriminators: super::discriminators(binary, settings),
            totals_are_sums: settings.totals_are_sums,
            nodes: vec![Tree::ROOT; symbols.paths.len()].into(),
            pending: Vec::new(),
            unpacked: Samples::default(),
        }
    }

    /// Adds all counts of a line-based profile.
    pub fn add_lines(&mut self, vtable_loads: &[VtableLoads]) {
        self.add_executed_lines();
        self.add_calls_from_lines();
        for loads in vtable_loads {
            if let Some(source) = self.symbols.source_map.at(loads.instruction) {
                let vtable = self.profile.tree.names.intern(&loads.vtable);
                self.add_at_line(source, Counted::Vtable(vtable), loads.count, 0);
            }
        }
    }

    /// Adds all counts of a probe-based profile.
    pub fn add_probes(&mut self, probes: &Probes) {
        self.add_executed_probes(probes);
        self.add_calls_from_probes(probes);
    }

    pub fn finish(mut self) -> Profile {
        self.apply_pending();
        let mut functions = self.profile.tree.first_child(Tree::ROOT);
        while let Some(function) = self.profile.tree.next(&mut functions) {
            self.finish_node(function, true);
        }
        self.profile.store.forget_index();
        self.profile
    }

    fn add_executed_lines(&mut self) {
        let Symbols { spans, source_map, .. } = self.symbols;
        let mut position = SourceRangeId(0);
        for span in spans {
            position = source_map.advance(position, span.range.start);
            for (part, source) in source_map.within_from(position, span.range.clone()) {
                let bytes = self.binary.code.instruction_bytes(part);
                if bytes == 0 {
                    continue;
                }
                let factor = self.discriminators.duplication_factor(source.location.discriminator);
                let count = span.count.saturating_mul(factor);
                // As in llvm-profgen, the total of a flat profile counts executed bytes.
                let total = span.count.saturating_mul(bytes);
                self.add_at_line(source, Counted::Executions, count, total);
            }
        }
    }

    /// A call counts at its line in the caller, and in the head count of the callee.
    fn add_calls_from_lines(&mut self) {
        let Symbols { source_map, sampled, callees, external_caller, .. } = self.symbols;
        for &BranchCount { source, target, count } in &sampled.branches {
            let Some(&callee) = callees.get(&target) else { continue };
            let caller = if source.is_external() { external_caller.as_ref() } else { source_map.at(source) };
            if let Some(caller) = caller {
                self.add_at_line(caller, Counted::Calls(callee), count, 0);
            }
            let node = self.profile.tree.base(callee);
            self.pending.push(Addition { node, entry: None, total: 0, head: count });
        }
    }

    fn add_executed_probes(&mut self, probes: &Probes) {
        let mut span: Option<&Span> = None;
        for record in probes.records() {
            for id in probes.of_record(record) {
                let probe = probes.get(id);
                // Neighbouring probes are mostly in one span.
                if !span.is_some_and(|span| span.range.contains(&probe.address)) {
                    span = span_at(&self.symbols.spans, probe.address);
                }
                let Some(&Span { count, .. }) = span else { continue };
                if !self.binary.code.class(probe.address).is_instruction() {
                    continue;
                }
                let node = self.node(probes.path(record));
                let entry = Entry { location: probes.location(id), counted: Counted::Executions, count };
                let head = if probe.is_entry() { count } else { 0 };
                self.add(Addition { node, entry: Some(entry), total: count, head });
            }
        }
    }

    fn add_calls_from_probes(&mut self, probes: &Probes) {
        let Symbols { sampled, callees, .. } = self.symbols;
        for &BranchCount { source, target, count } in &sampled.branches {
            if let Some(&callee) = callees.get(&target)
                && let Some((id, probe)) = probes.call_at(source)
            {
                let node = self.node(probes.path_of(id));
                let entry = Entry { location: Location::probe(probe.index()), counted: Counted::Calls(callee), count };
                self.add(Addition { node, entry: Some(entry), total: 0, head: 0 });
            }
        }
    }

    /// Adds `count` at the line of `source`, and `total` to the total of its function.
    fn add_at_line(&mut self, source: &SourceRange, counted: Counted, count: u64, total: u64) {
        let node = self.node(source.path);
        let entry = Entry { location: self.discriminators.base_location(source.location), counted, count };
        self.add(Addition { node, entry: Some(entry), total, head: 0 });
    }

    #[inline]
    fn add(&mut self, addition: Addition) {
        self.pending.push(addition);
        if self.pending.len() >= BATCH {
            self.apply_pending();
        }
    }

    fn apply_pending(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_unstable_by_key(|addition| addition.node);
        for additions in pending.chunk_by(|a, b| a.node == b.node) {
            self.apply(additions[0].node, additions);
        }
        pending.clear();
        self.pending = pending;
    }

    fn apply(&mut self, node: NodeId, additions: &[Addition]) {
        self.unpack(node);
        let samples = &mut self.unpacked;
        for addition in additions {
            if let Some(Entry { location, counted, count }) = addition.entry {
                samples.push(location, counted, count);
            }
            add(&mut samples.total, addition.total);
            add(&mut samples.head, addition.head);
        }
        if self.symbols.probes.is_some() {
            samples.normalize();
        } else {
            samples.normalize_lines();
        }
        // Most nodes are changed only once. One that is changed a second time gets a value that can be overwritten.
        match self.profile.samples(node) {
            None => self.profile.share_samples(node, samples),
            Some(_) => self.profile.replace_samples(node, samples),
        }
    }

    /// Adds the totals of a node's inlinees to its own, and returns the sum.
    fn finish_node(&mut self, node: NodeId, is_top_level: bool) -> u64 {
        let mut inlinee_total = 0;
        let mut inlinees = self.profile.tree.first_child(node);
        while let Some(inlinee) = self.profile.tree.next(&mut inlinees) {
            add(&mut inlinee_total, self.finish_node(inlinee, false));
        }
        let is_unchanged = inlinee_total == 0 && !is_top_level && !self.totals_are_sums;
        if is_unchanged && let Some(samples) = self.profile.samples(node) {
            return samples.total;
        }

        self.unpack(node);
        let samples = &mut self.unpacked;
        if is_top_level {
            samples.raise_to_call_sums();
        }
        if self.totals_are_sums {
            samples.total = samples.body_sum();
        }
        add(&mut samples.total, inlinee_total);
        self.profile.share_samples(node, samples);
        samples.total
    }

    /// Puts a node's samples into `self.unpacked`. They are empty if it has none yet.
    fn unpack(&mut self, node: NodeId) {
        self.unpacked.clear();
        if let Some(packed) = self.profile.samples(node) {
            self.unpacked.unpack(packed);
        }
        if let Some(probes) = &self.symbols.probes {
            self.unpacked.checksum = probes.checksum(self.profile.tree.name(node));
        }
    }

    /// The node of an inline path. It is made if there is none, and so are those of its callers.
    fn node(&mut self, path: PathId) -> NodeId {
        if self.nodes[path] == Tree::ROOT {
            let (parent, call) = match self.inlined_at(path) {
                Some((caller, call)) => (self.node(caller), call),
                None => (Tree::ROOT, Location::default()),
            };
            self.nodes[path] = self.profile.tree.child(parent, self.symbols.paths.name(path), call);
        }
        self.nodes[path]
    }

    /// The path that a function was inlined into, and the location of the call as the profile has it.
    fn inlined_at(&self, path: PathId) -> Option<(PathId, Location)> {
        let (caller, call) = self.symbols.paths.caller(path)?;
        if self.symbols.probes.is_none() {
            return Some((caller, self.discriminators.base_location(call)));
        }
        // Probe index 0 is a call site that the compiler lost track of, so the inlinee stands alone.
        if call.line == 0 { None } else { Some((caller, call)) }
    }
}

/// `spans` is sorted.
#[inline]
fn span_at(spans: &[Span], address: CodeAddress) -> Option<&Span> {
    let index = spans.partition_point(|span| span.range.end <= address);
    spans.get(index).filter(|span| span.range.contains(&address))
}
