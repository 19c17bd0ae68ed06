//! Flat profiles: one per function, with the inlinees of the profiled binary nested in it.

use crate::base::add;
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
use crate::model::symbols::spans::Span;

/// Additions are sorted by node and applied this many at a time.
const BATCH: usize = 4096;

/// What one instruction run, probe or branch adds to a node.
struct Addition {
    node: NodeId,
    entry: Option<Entry>,
    total: u64,
    head: u64,
}

pub struct FlatBuilder<'a> {
    /// Until it is finished, totals leave out the inlinees.
    profile: Profile,
    symbols: &'a Symbols,
    discriminators: Discriminators,
    /// By path: its node, or the root until it has one.
    nodes: Vec<NodeId>,
    pending: Vec<Addition>,
    samples: Samples,
}

impl<'a> FlatBuilder<'a> {
    pub fn new(profile: Profile, symbols: &'a Symbols, discriminators: Discriminators) -> Self {
        let nodes = vec![Tree::ROOT; symbols.paths.len()];
        Self { profile, symbols, discriminators, nodes, pending: Vec::new(), samples: Samples::default() }
    }

    pub fn add_lines(&mut self, binary: &Binary, vtable_loads: &[VtableLoads]) {
        let Symbols { spans, source_map, sampled, callees, external_caller, .. } = self.symbols;
        let mut first_run = 0;
        for span in spans {
            first_run = source_map.advance(first_run, span.range.start);
            for (part, run) in source_map.within_from(first_run, span.range.clone()) {
                let bytes = binary.code.instruction_bytes(part);
                if bytes != 0 {
                    let count =
                        span.count.saturating_mul(self.discriminators.duplication_factor(run.location.discriminator));
                    self.add(run.path, run.location, Counted::Executions, count, span.count.saturating_mul(bytes), 0);
                }
            }
        }
        for &BranchCount { source, target, count } in &sampled.branches {
            let Some(&callee) = callees.get(&target) else { continue };
            if let Some(run) = source_map.at(source).or(external_caller.as_ref().filter(|_| source.is_external())) {
                self.add(run.path, run.location, Counted::Calls(callee), count, 0, 0);
            }
            let node = self.profile.tree.base(callee);
            self.pending.push(Addition { node, entry: None, total: 0, head: count });
        }
        for loads in vtable_loads {
            if let Some(run) = source_map.at(loads.instruction) {
                let vtable = self.profile.tree.names.intern(&loads.vtable);
                self.add(run.path, run.location, Counted::Vtable(vtable), loads.count, 0, 0);
            }
        }
    }

    pub fn add_probes(&mut self, binary: &Binary, probes: &Probes) {
        let Symbols { spans, sampled, callees, .. } = self.symbols;
        // Neighbouring probes are mostly in one span.
        let mut span = None::<&Span>;
        for (record, id) in probes.records().flat_map(|record| probes.of_record(record).map(move |id| (record, id))) {
            let probe = probes.get(id);
            let has_probe = |span: &&Span| span.range.contains(&probe.address);
            let search = || spans.get(spans.partition_point(|span| span.range.end <= probe.address)).filter(has_probe);
            span = span.filter(has_probe).or_else(search);
            if let Some(&Span { count, .. }) = span.filter(|_| binary.code.class(probe.address).is_instruction()) {
                let head = if probe.is_entry() { count } else { 0 };
                self.add(probes.path(record), probes.location(id), Counted::Executions, count, count, head);
            }
        }
        for &BranchCount { source, target, count } in &sampled.branches {
            if let Some(&callee) = callees.get(&target)
                && let Some((id, probe)) = probes.call_at(source)
            {
                self.add(probes.path_of(id), Location::probe(probe.index()), Counted::Calls(callee), count, 0, 0);
            }
        }
    }

    pub fn finish(mut self, settings: &GenerateSettings) -> Profile {
        self.apply_pending();
        let mut functions = self.profile.tree.first_child(Tree::ROOT);
        while let Some(function) = self.profile.tree.next(&mut functions) {
            self.finish_node(function, true, settings);
        }
        self.profile.store.forget_index();
        self.profile
    }

    /// Returns the node's total.
    fn finish_node(&mut self, node: NodeId, is_top_level: bool, settings: &GenerateSettings) -> u64 {
        let (mut inlinees, mut total) = (self.profile.tree.first_child(node), 0);
        while let Some(inlinee) = self.profile.tree.next(&mut inlinees) {
            add(&mut total, self.finish_node(inlinee, false, settings));
        }
        let own_total = self.profile.samples(node).map(|samples| samples.total);
        if let Some(own_total) = own_total.filter(|_| total == 0 && !is_top_level && !settings.totals_are_sums) {
            return own_total;
        }
        self.load(node);
        if is_top_level {
            self.samples.raise_to_call_sums();
        }
        add(&mut total, if settings.totals_are_sums { self.samples.body_sum() } else { self.samples.total });
        self.samples.total = total;
        self.profile.share_samples(node, &self.samples);
        total
    }

    fn add(&mut self, path: PathId, location: Location, counted: Counted, count: u64, total: u64, head: u64) {
        let (node, location) = (self.node(path), self.key(location));
        self.pending.push(Addition { node, entry: Some(Entry { location, counted, count }), total, head });
        if self.pending.len() >= BATCH {
            self.apply_pending();
        }
    }

    fn apply_pending(&mut self) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_unstable_by_key(|addition| addition.node);
        for additions in pending.chunk_by(|a, b| a.node == b.node) {
            let node = additions[0].node;
            self.load(node);
            for &Addition { entry, total, head, .. } in additions {
                entry.into_iter().for_each(|entry| self.samples.push(entry.location, entry.counted, entry.count));
                add(&mut self.samples.total, total);
                add(&mut self.samples.head, head);
            }
            if self.symbols.probes.is_some() {
                self.samples.normalize()
            } else {
                self.samples.normalize_lines()
            }
            match self.profile.samples(node) {
                None => self.profile.share_samples(node, &self.samples),
                Some(_) => self.profile.replace_samples(node, &self.samples),
            }
        }
        pending.clear();
        self.pending = pending;
    }

    fn load(&mut self, node: NodeId) {
        self.samples.clear();
        self.profile.samples(node).into_iter().for_each(|samples| self.samples.unpack(samples));
        self.samples.checksum =
            self.symbols.probes.as_ref().map_or(0, |probes| probes.checksum(self.profile.tree.name(node)));
    }

    fn key(&self, location: Location) -> Location {
        if self.symbols.probes.is_some() { location } else { self.discriminators.base_location(location) }
    }

    fn node(&mut self, path: PathId) -> NodeId {
        if self.nodes[path.0 as usize] == Tree::ROOT {
            let paths = &self.symbols.paths;
            // Probe index 0 is a call site that the compiler lost track of, so the inlinee stands alone.
            let (parent, call) =
                match paths.caller(path).filter(|(_, call)| self.symbols.probes.is_none() || call.line != 0) {
                    Some((parent, call)) => (self.node(parent), self.key(call)),
                    None => (Tree::ROOT, Location::default()),
                };
            self.nodes[path.0 as usize] = self.profile.tree.child(parent, paths.name(path), call);
        }
        self.nodes[path.0 as usize]
    }
}
