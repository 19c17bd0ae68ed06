//! Flat profiles: one per function, with the inlinees of the profiled binary nested in it.

use crate::aggregate::data_access::VtableLoads;
use crate::binary::Binary;
use crate::dwarf::discriminator::Discriminators;
use crate::options::GenerateOptions;
use crate::profile::Profile;
use crate::profile::inline_paths::PathId;
use crate::profile::location::Location;
use crate::profile::samples::{Counted, Samples};
use crate::profile::tree::{NodeId, Tree};
use crate::support::add;
use crate::symbolize::Symbols;
use crate::symbolize::probes::Probes;

pub struct FlatBuilder<'a> {
    profile: Profile,
    symbols: &'a Symbols,
    discriminators: Discriminators,
    /// By path: its node, or the root until it has one.
    nodes: Vec<NodeId>,
    /// By node: the total without inlinees, and the head count.
    sums: Vec<(u64, u64)>,
    entries: Vec<(NodeId, Location, Counted, u64)>,
}

impl<'a> FlatBuilder<'a> {
    pub fn new(profile: Profile, symbols: &'a Symbols, discriminators: Discriminators) -> Self {
        let nodes = vec![Tree::ROOT; symbols.paths.len()];
        Self { profile, symbols, discriminators, nodes, sums: Vec::new(), entries: Vec::new() }
    }

    pub fn add_lines(&mut self, binary: &Binary, vtable_loads: &[VtableLoads]) {
        let Symbols { spans, source_map, survey, callees, .. } = self.symbols;
        for span in spans {
            for (part, run) in source_map.within(span.range.clone()) {
                let bytes = binary.code.instruction_bytes(part);
                if bytes != 0 {
                    let count =
                        span.count.saturating_mul(self.discriminators.duplication_factor(run.location.discriminator));
                    let node = self.push(run.path, run.location, Counted::Executions, count);
                    add(&mut self.sums(node).0, span.count.saturating_mul(bytes));
                }
            }
        }
        for &((source, target), count) in &survey.branches {
            let Some(&callee) = callees.get(&target) else { continue };
            if let Some(run) =
                source_map.at(source).or(self.symbols.external_caller.as_ref().filter(|_| source.is_external()))
            {
                self.push(run.path, run.location, Counted::Calls(callee), count);
            }
            let node = self.profile.tree.base(callee);
            add(&mut self.sums(node).1, count);
        }
        for loads in vtable_loads {
            if let Some(run) = source_map.at(loads.instruction) {
                let vtable = self.profile.tree.names.intern(&loads.vtable);
                self.push(run.path, run.location, Counted::Vtable(vtable), loads.count);
            }
        }
    }

    pub fn add_probes(&mut self, binary: &Binary, probes: &Probes) {
        let Symbols { spans, survey, callees, .. } = self.symbols;
        for span in spans {
            for (_, probe) in
                probes.within(span.range.clone()).filter(|(_, probe)| binary.code.class(probe.address).is_instruction())
            {
                let node = self.push(probes.path(probe), probe.location, Counted::Executions, span.count);
                let (total, head) = self.sums(node);
                add(total, span.count);
                add(head, if probe.is_entry() { span.count } else { 0 });
            }
        }
        for &((source, target), count) in &survey.branches {
            if let Some((&callee, (_, probe))) = callees.get(&target).zip(probes.call_at(source)) {
                self.push(probes.path(probe), Location::probe(probe.location.line), Counted::Calls(callee), count);
            }
        }
    }

    pub fn finish(mut self, options: &GenerateOptions) -> Profile {
        self.entries.sort_unstable_by_key(|&(node, ..)| node);
        self.sums.resize(self.profile.tree.len(), (0, 0));
        let mut functions = self.profile.tree.first_child(Tree::ROOT);
        while let Some(function) = self.profile.tree.next(&mut functions) {
            self.finish_node(function, true, options, &mut Samples::default());
        }
        self.profile
    }

    /// Returns the node's total.
    fn finish_node(
        &mut self,
        node: NodeId,
        is_top_level: bool,
        options: &GenerateOptions,
        samples: &mut Samples,
    ) -> u64 {
        let (mut inlinees, mut total) = (self.profile.tree.first_child(node), 0);
        while let Some(inlinee) = self.profile.tree.next(&mut inlinees) {
            add(&mut total, self.finish_node(inlinee, false, options, samples));
        }
        samples.clear();
        let rest = &self.entries[self.entries.partition_point(|&(other, ..)| other < node)..];
        rest.iter()
            .take_while(|&&(other, ..)| other == node)
            .for_each(|&(_, location, counted, count)| samples.push(location, counted, count));
        if let Some(probes) = &self.symbols.probes {
            samples.checksum = probes.checksum(self.profile.tree.name(node));
            samples.settle();
        } else {
            samples.settle_lines();
        }
        if is_top_level {
            samples.raise_to_call_sums();
        }
        let (own_total, head) = self.sums[node.0 as usize];
        add(&mut total, if options.update_total_samples { samples.body_sum() } else { own_total });
        (samples.total, samples.head) = (total, head);
        self.profile.init_samples(node, samples);
        total
    }

    fn push(&mut self, path: PathId, location: Location, counted: Counted, count: u64) -> NodeId {
        let (node, location) = (self.node(path), self.key(location));
        // Neighbouring spans mostly repeat a line; only its greatest count matters.
        match self.entries.last_mut().filter(|_| self.symbols.probes.is_none() && counted == Counted::Executions) {
            Some(last) if (last.0, last.1, last.2) == (node, location, counted) => last.3 = last.3.max(count),
            _ => self.entries.push((node, location, counted, count)),
        }
        node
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

    fn sums(&mut self, node: NodeId) -> &mut (u64, u64) {
        self.sums.resize(self.profile.tree.len(), (0, 0));
        &mut self.sums[node.0 as usize]
    }
}
