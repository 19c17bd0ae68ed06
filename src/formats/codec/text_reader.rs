//! Reads the text format.

use std::io::{BufReader, Read};

use bstr::ByteSlice;

use super::{Doubt, Stored, context};
use crate::base::error::{Error, Result};
use crate::base::text::{decimal, for_each_line};
use crate::io::last_byte::LastByte;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::tree::{NodeId, Tree, attribute};
use crate::model::profile::{Profile, Structure, Traits};

pub fn read(input: impl Read, names: Names) -> Result<Stored> {
    let profile = Profile::new(Structure::Nested, Traits::default(), Tree::new(names));
    let mut reader = Reader { profile, open: Vec::new(), awaits_checksum: false };
    let mut input = BufReader::new(LastByte::new(input));
    for_each_line(&mut input, |line| reader.line(line))?;
    reader.close_to(0);
    let doubt = if input.get_ref().is_inside_line() {
        Some(Doubt::EndsInsideLine)
    } else if reader.profile.traits.is_probe_based && reader.awaits_checksum {
        Some(Doubt::LacksLastChecksum)
    } else {
        None
    };
    Ok(Stored { profile: reader.profile, doubt })
}

struct Reader {
    profile: Profile,
    /// The current top-level profile and the inlinees within it.
    open: Vec<(NodeId, Samples)>,
    /// Whether the current top-level profile has had no checksum so far.
    awaits_checksum: bool,
}

fn expected(what: &str) -> Error {
    Error::new(format_args!("expected {what}"))
}

/// Splits `TEXT:NUMBER` at its last colon.
fn counted(text: &[u8]) -> Option<(&[u8], u64)> {
    text.rsplit_once_str(":").and_then(|(name, count)| Some((name, decimal(count)?)))
}

impl Reader {
    fn line(&mut self, line: &[u8]) -> Result<()> {
        let text = line.trim_ascii_start();
        let depth = line.len() - text.len();
        if text.starts_with(b"#") {
            return Ok(());
        }
        let is_first = self.open.is_empty();
        self.close_to(depth);
        if depth == 0 {
            self.awaits_checksum = true;
            return self.heading(text, is_first);
        }
        let (node, samples) = self.open.last_mut().ok_or_else(|| expected("NAME:TOTAL:HEAD"))?;
        let (tree, traits) = (&mut self.profile.tree, &mut self.profile.traits);
        let number = |text: &[u8]| decimal(text.trim_ascii()).ok_or_else(|| expected("a number"));
        if let Some(checksum) = text.strip_prefix(b"!CFGChecksum:") {
            (samples.checksum, traits.is_probe_based) = (number(checksum)?, true);
            if depth == 1 {
                self.awaits_checksum = false;
            }
        } else if let Some(attributes) = text.strip_prefix(b"!Attributes:") {
            tree.set_attributes(*node, number(attributes)? as u8);
            traits.is_preinlined |= tree.attributes(*node) & attribute::SHOULD_BE_INLINED != 0;
        } else if text != b"!Flat" {
            let parts = text.split_once_str(": ").and_then(|(location, rest)| Some((Location::parse(location)?, rest)));
            let (location, rest) = parts.ok_or_else(|| expected("LINE: COUNT, or LINE: NAME:TOTAL"))?;
            let (first, others) = rest.split_once_str(" ").unwrap_or((rest, b""));
            if let Some(count) = decimal(first) {
                samples.push(location, Counted::Executions, count);
                named_counts(others, &mut tree.names, |name, count| {
                    samples.push(location, Counted::Calls(name), count)
                })?;
            } else if first == b"vtables" {
                // They are listed again after the inlinees at their location.
                let is_repeat = samples
                    .entries
                    .iter()
                    .any(|entry| entry.location == location && matches!(entry.counted, Counted::Vtable(_)));
                let listed = if is_repeat { &[] } else { others };
                named_counts(listed, &mut tree.names, |name, count| {
                    samples.push(location, Counted::Vtable(name), count)
                })?;
            } else {
                let (name, total) = counted(rest).ok_or_else(|| expected("LINE: NAME:TOTAL"))?;
                let name = tree.names.intern(name);
                let inlinee = tree.child(*node, name, location);
                super::check_nesting(self.profile.structure, self.open.len())?;
                self.open.push((inlinee, Samples { total, ..Samples::default() }));
            }
        }
        Ok(())
    }

    fn heading(&mut self, text: &[u8], is_first: bool) -> Result<()> {
        let parts = counted(text).and_then(|(rest, head)| Some((counted(rest)?, head)));
        let ((name, total), head) = parts.ok_or_else(|| expected("NAME:TOTAL:HEAD"))?;
        let (structure, frames) = match name {
            [b'[', context @ .., b']'] => (Structure::Contexts, context::parse(context)?),
            _ => (Structure::Nested, vec![(name, Location::default())]),
        };
        if std::mem::replace(&mut self.profile.structure, structure) != structure && !is_first {
            return Err(Error::new("the profile mixes contexts with plain functions"));
        }
        let tree = &mut self.profile.tree;
        let mut frames: Vec<_> = frames.into_iter().map(|(name, call)| (tree.names.intern(name), call)).collect();
        let (leaf, _) = frames.pop().ok_or_else(|| expected("a context with at least one frame"))?;
        self.open.push((tree.context(Tree::ROOT, frames, leaf), Samples { total, head, ..Samples::default() }));
        Ok(())
    }

    fn close_to(&mut self, depth: usize) {
        for (node, samples) in self.open.drain(depth.min(self.open.len())..) {
            self.profile.accumulate(node, samples);
        }
    }
}

/// Reads `NAME:COUNT NAME:COUNT ...`, in which a name may hold spaces and colons.
fn named_counts(text: &[u8], names: &mut Names, mut found: impl FnMut(NameId, u64)) -> Result<()> {
    let (mut start, mut word_start) = (0, 0);
    for end in text.find_iter(" ").chain([text.len()]) {
        if let Some((name, count)) =
            counted(&text[word_start..end]).and_then(|_| counted(text[start..end].trim_ascii_start()))
        {
            found(names.intern(name), count);
            start = end;
        }
        word_start = end;
    }
    if start == text.len() { Ok(()) } else { Err(expected("NAME:COUNT")) }
}
