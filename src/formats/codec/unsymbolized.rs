//! Writes and parses llvm-profgen's text for counts that are not yet symbolized.
//!
//! Such a file is much smaller than a trace, and many of them can be added up later. It is a list of blocks, in which
//! addresses are hexadecimal offsets:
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
use crate::base::address::CodeAddress;
use crate::base::error::{Error, Result};
use crate::base::text::{decimal, hex};
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::symbols::sampled::{BranchCount, RangeCount};
use crate::model::tallies::Tallies;
use crate::model::unsymbolized::{Base, Item, Unsymbolized};

impl Unsymbolized {
    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Flat { base, ranges, branches } => Block { ranges, branches }.write_and_clear(out, base, ""),
            Self::Contexts { base, has_locations, tree, tallies } => {
                write_contexts(out, base, has_locations, &tree, &tallies)
            }
        }
    }
}

/// Writes a block for each node that has a tally, in the order of the contexts' text.
fn write_contexts(
    out: &mut impl Write,
    base: Base,
    has_locations: bool,
    tree: &Tree,
    tallies: &Tallies<Item<CodeAddress>>,
) -> io::Result<()> {
    let mut block = Block::default();
    let mut write_node = |callers: &[_], node: NodeId| {
        let Some(tally) = tree.value(node) else { return Ok(()) };
        out.write_all(b"[")?;
        if node != Tree::ROOT {
            context::write(out, &tree.names, callers, tree.name(node), has_locations)?;
        }
        out.write_all(b"]\n")?;
        for (item, count) in tallies.items(tally) {
            match item {
                Item::Range(start, last) => block.ranges.push(RangeCount { start, last, count }),
                Item::Branch(source, target) => block.branches.push(BranchCount { source, target, count }),
            }
        }
        RangeCount::normalize(&mut block.ranges);
        BranchCount::normalize(&mut block.branches);
        block.write_and_clear(out, base, "  ")
    };
    // The root has the counts whose context is empty.
    write_node(&[], Tree::ROOT)?;
    context::walk(tree, &|name, call| frame_text(&tree.names, name, call, has_locations), &mut write_node)
}

/// The text of one frame of a context. A caller's has a `call`, and ends with the separator.
fn frame_text(names: &Names, name: NameId, call: Option<Location>, has_locations: bool) -> Vec<u8> {
    let Some(call) = call else { return names.get(name).to_vec() };
    let mut text = Vec::new();
    context::write_caller(&mut text, names.get(name), has_locations.then_some(call))
        .expect("writing to a vector does not fail");
    text
}

/// The counts of one context, or of a whole file without contexts.
#[derive(Default)]
struct Block {
    ranges: Vec<RangeCount>,
    branches: Vec<BranchCount>,
}

impl Block {
    /// Both lists must be sorted.
    fn write_and_clear(&mut self, out: &mut impl Write, base: Base, indent: &str) -> io::Result<()> {
        writeln!(out, "{indent}{}", self.ranges.len())?;
        for RangeCount { start, last, count } in self.ranges.drain(..) {
            writeln!(out, "{indent}{:x}-{:x}:{count}", base.offset(start), base.offset(last))?;
        }

        // An external source sorts last here, but llvm-profgen has it as the address 1, and so first.
        let internal_len = self.branches.partition_point(|branch| !branch.source.is_external());
        self.branches.rotate_left(internal_len);
        writeln!(out, "{indent}{}", self.branches.len())?;
        for BranchCount { source, target, count } in self.branches.drain(..) {
            writeln!(out, "{indent}{:x}->{:x}:{count}", base.offset(source), base.offset(target))?;
        }
        Ok(())
    }
}

/// What one line of a file says.
pub enum Line<'a> {
    /// A block starts, and this is the text between its brackets.
    Context(&'a [u8]),
    /// A list of ranges or of branches starts.
    Length,
    /// A range or a branch, by its offsets, was counted this often.
    Count(Item<u64>, u64),
}

/// Takes the lines of a file in order, and says what each is. Only its position tells that.
#[derive(Default)]
pub struct Parser {
    expected: Expected,
    /// Whether blocks start with a context. The first block decides.
    has_contexts: Option<bool>,
}

/// What the next line has to be.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expected {
    /// A context or, in a file without them, the number of ranges.
    #[default]
    Block,
    Length(List),
    /// `remaining` includes that line, and so is never 0.
    Count {
        list: List,
        remaining: u64,
    },
}

/// One of the two lists of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
enum List {
    Ranges,
    Branches,
}

impl Parser {
    pub fn line<'a>(&mut self, line: &'a [u8]) -> Result<Line<'a>> {
        let line = line.trim_ascii_start();
        match self.expected {
            Expected::Block => self.block_start(line),
            Expected::Length(list) => self.length(line, list),
            Expected::Count { list, remaining } => {
                self.expect_counts(list, remaining - 1);
                let separator = list.separator();
                parse_count(line, list)
                    .ok_or_else(|| Error::new(format_args!("expected ADDRESS{separator}ADDRESS:COUNT")))
            }
        }
    }

    /// Fails if the file must not end here.
    pub fn finish(&self) -> Result<()> {
        if self.expected == Expected::Block { Ok(()) } else { Err(Error::new("the file ends inside a block")) }
    }

    fn block_start<'a>(&mut self, line: &'a [u8]) -> Result<Line<'a>> {
        let context = line.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]"));
        let file_has_contexts = *self.has_contexts.get_or_insert(context.is_some());
        if context.is_some() != file_has_contexts {
            return Err(Error::new("the file mixes blocks with and without a context"));
        }
        self.expected = Expected::Length(List::Ranges);
        match context {
            Some(context) => Ok(Line::Context(context)),
            None => self.length(line, List::Ranges),
        }
    }

    fn length<'a>(&mut self, line: &[u8], list: List) -> Result<Line<'a>> {
        let len = decimal(line).ok_or_else(|| Error::new(format_args!("expected the number of {}", list.name())))?;
        self.expect_counts(list, len);
        Ok(Line::Length)
    }

    /// Expects `remaining` more lines of `list`, and after them whatever follows that list.
    fn expect_counts(&mut self, list: List, remaining: u64) {
        self.expected = match (remaining, list) {
            (0, List::Ranges) => Expected::Length(List::Branches),
            (0, List::Branches) => Expected::Block,
            _ => Expected::Count { list, remaining },
        };
    }
}

impl List {
    fn name(self) -> &'static str {
        match self {
            Self::Ranges => "ranges",
            Self::Branches => "branches",
        }
    }

    /// What stands between the two addresses of a line.
    fn separator(self) -> &'static str {
        match self {
            Self::Ranges => "-",
            Self::Branches => "->",
        }
    }
}

fn parse_count<'a>(line: &[u8], list: List) -> Option<Line<'a>> {
    let (addresses, count) = line.split_once_str(":")?;
    let (from, to) = addresses.split_once_str(list.separator())?;
    let item = match list {
        List::Ranges => Item::Range(hex(from)?, hex(to)?),
        List::Branches => Item::Branch(hex(from)?, hex(to)?),
    };
    Some(Line::Count(item, decimal(count)?))
}
