//! Counters as text: what `--skip-symbolization` writes and `--unsymbolized-profile` reads.
//!
//! ```text
//! [main:3 @ bar]      the context, if there are any; with probes, [0x11a4 @ 0x1290]
//!   1                 the number of ranges
//!   270-271:6         first-last:count
//!   1                 the number of branches
//!   271->230:6        source->target:count
//! ```

use std::io::{self, Write};

use bstr::ByteSlice;

use super::context;
use crate::base::error::{Error, Result};
use crate::base::text::{decimal, hex};
use crate::model::profile::location::Location;
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::symbols::sampled::{BranchCount, RangeCount};
use crate::model::unsymbolized::{Base, Item, Unsymbolized};

impl Unsymbolized {
    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        let (base, has_locations, tree, tallies) = match self {
            Self::Flat { base, mut ranges, mut branches } => {
                return write_counts(out, base, "", &mut ranges, &mut branches);
            }
            Self::Contexts { base, has_locations, tree, tallies } => (base, has_locations, tree, tallies),
        };
        let mut ranges = Vec::new();
        let mut branches = Vec::new();
        let mut write_block = |callers: &[_], node: NodeId| {
            let Some(tally) = tree.value(node) else { return Ok(()) };
            out.write_all(b"[")?;
            if node != Tree::ROOT {
                context::write(out, &tree.names, callers, tree.name(node), has_locations)?;
            }
            out.write_all(b"]\n")?;
            for (item, count) in tallies.items(tally) {
                match item {
                    Item::Range(start, last) => ranges.push(RangeCount { start, last, count }),
                    Item::Branch(source, target) => branches.push(BranchCount { source, target, count }),
                }
            }
            RangeCount::normalize(&mut ranges);
            BranchCount::normalize(&mut branches);
            write_counts(out, base, "  ", &mut ranges, &mut branches)
        };
        // Blocks are in the order of their text.
        let text = |name, call: Option<Location>| {
            let mut text = Vec::new();
            match call {
                Some(call) => context::write_caller(&mut text, tree.names.get(name), has_locations.then_some(call)),
                None => text.write_all(tree.names.get(name)),
            }
            .map_or_else(|_| Vec::new(), |()| text)
        };
        write_block(&[], Tree::ROOT)?;
        context::walk(&tree, &text, &mut write_block)
    }
}

/// Writes the sorted ranges and branches, and leaves both lists empty.
fn write_counts(
    out: &mut impl Write,
    base: Base,
    indent: &str,
    ranges: &mut Vec<RangeCount>,
    branches: &mut Vec<BranchCount>,
) -> io::Result<()> {
    writeln!(out, "{indent}{}", ranges.len())?;
    for RangeCount { start, last, count } in ranges.drain(..) {
        writeln!(out, "{indent}{:x}-{:x}:{count}", base.offset(start), base.offset(last))?;
    }
    // External sources come first.
    let internal = branches.partition_point(|branch| !branch.source.is_external());
    branches.rotate_left(internal);
    writeln!(out, "{indent}{}", branches.len())?;
    for BranchCount { source, target, count } in branches.drain(..) {
        writeln!(out, "{indent}{:x}->{:x}:{count}", base.offset(source), base.offset(target))?;
    }
    Ok(())
}

pub enum Line<'a> {
    Context(&'a [u8]),
    Length,
    Count(Item<u64>, u64),
}

#[derive(Default)]
pub struct Parser {
    /// What comes once `remaining` items have been read.
    next: Part,
    remaining: u64,
    has_contexts: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Part {
    #[default]
    Block,
    Ranges,
    Branches,
}

impl Parser {
    pub fn line<'a>(&mut self, line: &'a [u8]) -> Result<Line<'a>> {
        let line = line.trim_ascii_start();
        if self.remaining != 0 {
            self.remaining -= 1;
            let (separator, item): (_, fn(_, _) -> _) =
                if self.next == Part::Branches { ("-", Item::Range) } else { ("->", Item::Branch) };
            let parsed = line.split_once_str(":").and_then(|(pair, count)| {
                let (from, to) = pair.split_once_str(separator)?;
                Some(Line::Count(item(hex(from)?, hex(to)?), decimal(count)?))
            });
            return parsed.ok_or_else(|| Error::new(format_args!("expected ADDRESS{separator}ADDRESS:COUNT")));
        }
        if self.next == Part::Block {
            let context = line.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]"));
            if *self.has_contexts.get_or_insert(context.is_some()) != context.is_some() {
                return Err(Error::new("the file mixes blocks with and without a context"));
            }
            self.next = Part::Ranges;
            if let Some(context) = context {
                return Ok(Line::Context(context));
            }
        }
        let (what, next) =
            if self.next == Part::Ranges { ("ranges", Part::Branches) } else { ("branches", Part::Block) };
        self.remaining = decimal(line).ok_or_else(|| Error::new(format_args!("expected the number of {what}")))?;
        self.next = next;
        Ok(Line::Length)
    }

    pub fn finish(&self) -> Result<()> {
        if self.remaining == 0 && self.next == Part::Block {
            Ok(())
        } else {
            Err(Error::new("the file ends inside a block"))
        }
    }
}
