//! A finished profile: read, walked and written.

use std::cmp::Reverse;
use std::fmt;
use std::io::{self, Cursor, Read, Seek, Write};
use std::sync::OnceLock;

use super::Error;
use crate::base::error::{self, ErrorKind, InFile, temporary_file_error};
use crate::diagnose::stored::doubt_in_words;
use crate::formats::codec;
use crate::io::input::Source;
use crate::model::compat::Compat;
use crate::model::profile::samples::{Counted, Packed};
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::profile::{self as model, Structure};
use crate::model::settings::{Format, WriteSettings};
use crate::pipeline::with_threads;

/// A sample profile, flat or context-sensitive, by lines or by pseudo probes.
pub struct Profile {
    model: Box<model::Profile>,
    compat: Compat,
    /// By node, once the callers of a context have been asked for.
    parents: OnceLock<Vec<NodeId>>,
}

/// The counts of one function: on its own, in one calling context, or where it was inlined.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    profile: &'a Profile,
    node: NodeId,
}

/// A place in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    /// The line, counted from the function's first; or the index of a probe.
    pub line: u32,
    /// Tells apart the blocks of one line.
    pub discriminator: u32,
}

/// The calls of one function from one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call<'a> {
    /// Where the caller makes them.
    pub location: Location,
    /// The name of the function that is called.
    pub callee: &'a [u8],
    /// How many were counted.
    pub count: u64,
}

impl Profile {
    pub(super) fn new(model: Box<model::Profile>, compat: Compat) -> Self {
        Self { model, compat, parents: OnceLock::new() }
    }

    /// Reads a profile in any [`Format`], compressed or not. A list of symbols in it is not kept.
    ///
    /// # Errors
    ///
    /// If the reader fails, or its bytes are no whole profile.
    pub fn read(mut reader: impl Read) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).of_kind(ErrorKind::Input)?;
        let source = Source::Stream { name: "the profile".into(), stream: Box::new(Cursor::new(bytes)) };
        // The tree is built by recursion, which needs the workers' large stacks.
        let stored = with_threads(Some(1), || codec::read(source, Compat::OFF.new_names()))?;
        if let Some(doubt) = stored.doubt {
            let problem = format!("the profile is cut short or damaged: {}", doubt_in_words(doubt));
            return Err(error::Error::new(problem).of_kind(ErrorKind::Input).fix("copy or write it again").into());
        }
        Ok(Self::new(Box::new(stored.profile), Compat::OFF))
    }

    /// Writes the profile.
    ///
    /// # Errors
    ///
    /// If the writer fails, or the format cannot hold this kind of profile. In that case nothing has been written.
    pub fn write(&self, format: Format, mut writer: impl Write) -> Result<(), Error> {
        // A table at the start of the extensible format is filled in last, and not every writer can seek.
        let mut spool = io::BufWriter::new(tempfile::tempfile().map_err(temporary_file_error)?);
        let settings = WriteSettings { format, ..WriteSettings::default() };
        with_threads(None, || codec::write(&self.model, &[], &settings, self.compat, &mut spool))?;
        spool.rewind().map_err(temporary_file_error)?;
        io::copy(spool.get_mut(), &mut writer).of_kind(ErrorKind::Output)?;
        Ok(writer.flush().of_kind(ErrorKind::Output)?)
    }

    /// Whether locations are pseudo probes rather than lines.
    pub fn is_probe_based(&self) -> bool {
        self.model.traits.is_probe_based
    }

    /// The functions that have a profile of their own, by descending total. Where contexts are kept apart, a function
    /// comes once for each, and [`Function::callers`] tells them apart.
    pub fn functions(&self) -> Vec<Function<'_>> {
        let tree = &self.model.tree;
        let mut nodes = Vec::new();
        let mut pending = vec![Tree::ROOT];
        while let Some(parent) = pending.pop() {
            let children = self.sorted(tree.children(parent));
            nodes.extend(children.iter().filter(|&&child| self.model.samples(child).is_some()));
            if self.model.structure == Structure::Contexts {
                pending.extend(children);
            }
        }
        nodes.sort_by_key(|&node| Reverse(self.model.total(node)));
        nodes.into_iter().map(|node| Function { profile: self, node }).collect()
    }

    /// Siblings in an order that does not depend on the run: by location, and then by name.
    fn sorted(&self, siblings: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
        let mut nodes: Vec<_> = siblings.collect();
        nodes.sort_unstable_by_key(|&node| {
            let (name, call) = self.model.tree.frame(node);
            (call, self.model.names().get(name))
        });
        nodes
    }

    fn parent(&self, node: NodeId) -> NodeId {
        let tree = &self.model.tree;
        let parents = self.parents.get_or_init(|| {
            let mut parents = vec![Tree::ROOT; tree.len()];
            let mut pending = vec![Tree::ROOT];
            while let Some(parent) = pending.pop() {
                for child in tree.children(parent) {
                    parents[usize::from(child)] = parent;
                    pending.push(child);
                }
            }
            parents
        });
        parents[usize::from(node)]
    }
}

impl<'a> Function<'a> {
    /// The linkage name. In a profile of MD5 hashes, it is the hash in decimal.
    pub fn name(&self) -> &'a [u8] {
        let model = &self.profile.model;
        model.names().get(model.tree.name(self.node))
    }

    /// The sum that the compiler ranks functions by. It includes the inlinees.
    pub fn total(&self) -> u64 {
        self.profile.model.total(self.node)
    }

    /// How often the function was entered.
    pub fn head(&self) -> u64 {
        self.samples().map_or(0, |samples| samples.head)
    }

    /// The count of each location, in order.
    pub fn counts(&self) -> impl Iterator<Item = (Location, u64)> + use<'a> {
        self.samples().into_iter().flat_map(Packed::body).map(|(location, count)| (location_of(location), count))
    }

    /// The calls that were not inlined, by location and then by name.
    pub fn calls(&self) -> Vec<Call<'a>> {
        let mut calls = Vec::new();
        for entry in self.samples().into_iter().flat_map(Packed::entries) {
            if let Counted::Calls(callee) = entry.counted {
                let callee = self.profile.model.names().get(callee);
                calls.push(Call { location: location_of(entry.location), callee, count: entry.count });
            }
        }
        calls.sort_unstable_by_key(|call| (call.location, call.callee));
        calls
    }

    /// The functions that are nested in this one, each with the place of its call.
    pub fn inlinees(&self) -> Vec<(Location, Self)> {
        let nodes = self.profile.sorted(self.profile.model.inlinees(self.node));
        nodes.into_iter().map(|node| Self { node, ..*self }).map(|inlinee| (inlinee.call(), inlinee)).collect()
    }

    /// The functions that it is called through or nested in, outermost first, each with the place of its call.
    pub fn callers(&self) -> Vec<(&'a [u8], Location)> {
        let mut callers = Vec::new();
        let mut callee = *self;
        loop {
            let caller = Self { node: self.profile.parent(callee.node), ..*self };
            if caller.node == Tree::ROOT {
                break;
            }
            callers.push((caller.name(), callee.call()));
            callee = caller;
        }
        callers.reverse();
        callers
    }

    fn call(&self) -> Location {
        let (_, call) = self.profile.model.tree.frame(self.node);
        location_of(call)
    }

    fn samples(&self) -> Option<Packed<'a>> {
        self.profile.model.samples(self.node)
    }
}

fn location_of(location: model::location::Location) -> Location {
    Location { line: location.line, discriminator: location.discriminator }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("is_probe_based", &self.is_probe_based()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Function<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = String::from_utf8_lossy(self.name());
        f.debug_struct("Function").field("name", &name).field("total", &self.total()).finish_non_exhaustive()
    }
}
