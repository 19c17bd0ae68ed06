//! Takes a file in the text format, which `text` shows, and gives the profile in it.
//!
//! It reads a line at a time, and the indentation says which function or inlinee a line belongs to. A function that is
//! listed twice gets the sum.

use std::io::{BufReader, Read};

use bstr::ByteSlice;
use foldhash::HashSet;

use super::{Doubt, Stored, context};
use crate::base::error::{Error, Result};
use crate::base::text::{decimal, for_each_line};
use crate::io::last_byte::LastByte;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::tree::{NodeId, Tree, attribute};
use crate::model::profile::{Profile, Structure};
use crate::model::settings::Format;

pub fn read(input: impl Read, names: Names) -> Result<Stored> {
    let mut stored = Stored::empty(Format::Text, names);
    let mut reader =
        Reader { profile: &mut stored.profile, open: Vec::new(), awaits_checksum: false, has_vtables: false };
    let mut input = BufReader::new(LastByte::new(input));
    for_each_line(&mut input, |line| reader.line(line))?;
    reader.close_to(0);
    stored.has_vtables = reader.has_vtables;
    stored.doubt = if input.get_ref().is_inside_line() {
        Some(Doubt::EndsInsideLine)
    } else if reader.profile.traits.is_probe_based && reader.awaits_checksum {
        Some(Doubt::LacksLastChecksum)
    } else {
        None
    };
    Ok(stored)
}

struct Reader<'a> {
    profile: &'a mut Profile,
    /// The current top-level profile, and then the inlinees within it that the last line was in.
    open: Vec<OpenFunction>,
    /// Whether the current top-level profile has had no checksum so far.
    awaits_checksum: bool,
    has_vtables: bool,
}

/// A top-level profile or an inlinee of which more lines may follow.
struct OpenFunction {
    node: NodeId,
    samples: Samples,
    /// The locations whose virtual tables have been read.
    vtable_locations: HashSet<Location>,
}

impl OpenFunction {
    fn new(node: NodeId, total: u64, head: u64) -> Self {
        Self { node, samples: Samples { total, head, ..Samples::default() }, vtable_locations: HashSet::default() }
    }
}

/// What an indented line says.
enum BodyLine<'a> {
    /// `!CFGChecksum: NUMBER`
    Checksum(u64),
    /// `!Attributes: NUMBER`
    Attributes(u64),
    /// `!Flat`, which says nothing that is kept.
    Flat,
    /// `LOCATION: COUNT NAME:COUNT ...`
    Executions { location: Location, count: u64, calls: &'a [u8] },
    /// `LOCATION: vtables NAME:COUNT ...`
    Vtables { location: Location, counts: &'a [u8] },
    /// `LOCATION: NAME:TOTAL`
    Inlinee { location: Location, name: &'a [u8], total: u64 },
}

impl Reader<'_> {
    fn line(&mut self, line: &[u8]) -> Result<()> {
        let text = line.trim_ascii_start();
        if text.starts_with(b"#") {
            return Ok(());
        }
        let depth = line.len() - text.len();
        let is_first = self.open.is_empty();
        self.close_to(depth);
        if depth == 0 { self.heading(text, is_first) } else { self.body_line(text, depth) }
    }

    /// Opens a top-level profile. The first one decides whether the whole file has contexts.
    fn heading(&mut self, text: &[u8], is_first: bool) -> Result<()> {
        let malformed = || expected("NAME:TOTAL:HEAD");
        let (rest, head) = split_count(text).ok_or_else(malformed)?;
        let (name, total) = split_count(rest).ok_or_else(malformed)?;
        let (structure, frames) = match name {
            [b'[', context @ .., b']'] => (Structure::Contexts, context::parse(context)?),
            _ => (Structure::Nested, vec![(name, Location::default())]),
        };
        if is_first {
            self.profile.structure = structure;
        } else if structure != self.profile.structure {
            return Err(Error::new("the profile mixes contexts with plain functions"));
        }

        let tree = &mut self.profile.tree;
        let mut frames: Vec<_> = frames.into_iter().map(|(name, call)| (tree.names.intern(name), call)).collect();
        let (leaf, _) = frames.pop().ok_or_else(|| expected("a context with at least one frame"))?;
        let node = tree.context(Tree::ROOT, frames, leaf);
        self.open.push(OpenFunction::new(node, total, head));
        self.awaits_checksum = true;
        Ok(())
    }

    /// Adds an indented line to the innermost open function.
    fn body_line(&mut self, text: &[u8], depth: usize) -> Result<()> {
        let OpenFunction { node, samples, vtable_locations } =
            self.open.last_mut().ok_or_else(|| expected("NAME:TOTAL:HEAD"))?;
        let Profile { tree, traits, structure, .. } = &mut *self.profile;
        match BodyLine::parse(text)? {
            BodyLine::Checksum(checksum) => {
                samples.checksum = checksum;
                traits.is_probe_based = true;
                if depth == 1 {
                    self.awaits_checksum = false;
                }
            }
            BodyLine::Attributes(attributes) => {
                tree.set_attributes(*node, attributes as u8);
                traits.is_preinlined |= tree.has_attribute(*node, attribute::SHOULD_BE_INLINED);
            }
            BodyLine::Flat => {}
            BodyLine::Executions { location, count, calls } => {
                samples.push(location, Counted::Executions, count);
                let push_call = |name, count| samples.push(location, Counted::Calls(name), count);
                for_each_named_count(calls, &mut tree.names, push_call)?;
            }
            BodyLine::Vtables { location, counts } => {
                // They are listed again after the inlinees at their location, and must not count twice.
                if vtable_locations.insert(location) {
                    self.has_vtables = true;
                    let push_vtable = |name, count| samples.push(location, Counted::Vtable(name), count);
                    for_each_named_count(counts, &mut tree.names, push_vtable)?;
                }
            }
            BodyLine::Inlinee { location, name, total } => {
                let name = tree.names.intern(name);
                let inlinee = tree.child(*node, name, location);
                super::check_nesting(*structure, self.open.len())?;
                self.open.push(OpenFunction::new(inlinee, total, 0));
            }
        }
        Ok(())
    }

    /// Stores the samples of all open functions but the outermost `depth`.
    fn close_to(&mut self, depth: usize) {
        let kept = depth.min(self.open.len());
        for OpenFunction { node, samples, .. } in self.open.drain(kept..) {
            self.profile.accumulate(node, samples);
        }
    }
}

impl<'a> BodyLine<'a> {
    fn parse(text: &'a [u8]) -> Result<Self> {
        let number = |text: &[u8]| decimal(text.trim_ascii()).ok_or_else(|| expected("a number"));
        if let Some(checksum) = text.strip_prefix(b"!CFGChecksum:") {
            return Ok(Self::Checksum(number(checksum)?));
        }
        if let Some(attributes) = text.strip_prefix(b"!Attributes:") {
            return Ok(Self::Attributes(number(attributes)?));
        }
        if text == b"!Flat" {
            return Ok(Self::Flat);
        }

        let malformed = || expected("LINE: COUNT, or LINE: NAME:TOTAL");
        let (location, rest) = text.split_once_str(": ").ok_or_else(malformed)?;
        let location = Location::parse(location).ok_or_else(malformed)?;
        let (first_word, other_words) = rest.split_once_str(" ").unwrap_or((rest, b""));
        if let Some(count) = decimal(first_word) {
            Ok(Self::Executions { location, count, calls: other_words })
        } else if first_word == b"vtables" {
            Ok(Self::Vtables { location, counts: other_words })
        } else {
            let (name, total) = split_count(rest).ok_or_else(|| expected("LINE: NAME:TOTAL"))?;
            Ok(Self::Inlinee { location, name, total })
        }
    }
}

/// Reads `NAME:COUNT NAME:COUNT ...`. A name may hold spaces and colons, so an item goes on until a word ends in a
/// colon and a number.
fn for_each_named_count(text: &[u8], names: &mut Names, mut visit: impl FnMut(NameId, u64)) -> Result<()> {
    let mut item_start = 0;
    let mut word_start = 0;
    for word_end in text.find_iter(" ").chain([text.len()]) {
        // Only the word is searched at first, which keeps the time linear for a name of many words.
        let ends_item = split_count(&text[word_start..word_end]).is_some();
        if ends_item && let Some((name, count)) = split_count(text[item_start..word_end].trim_ascii_start()) {
            visit(names.intern(name), count);
            item_start = word_end;
        }
        word_start = word_end;
    }
    if item_start == text.len() { Ok(()) } else { Err(expected("NAME:COUNT")) }
}

/// Splits `TEXT:NUMBER` at its last colon.
fn split_count(text: &[u8]) -> Option<(&[u8], u64)> {
    let (before, count) = text.rsplit_once_str(":")?;
    Some((before, decimal(count)?))
}

fn expected(what: &str) -> Error {
    Error::new(format_args!("expected {what}"))
}
