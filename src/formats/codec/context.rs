//! Reads and writes a calling context as text, and walks over a tree's contexts in the order that a format wants.
//!
//! The text is `main:3 @ foo:1.2 @ bar`: each caller with the location of its call, outermost first, and then the
//! function itself. Text profiles and unsymbolized counts both use it.

use std::io::{self, Write};

use bstr::ByteSlice;

use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::location::Location;
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::tree::{NodeId, Tree};

pub const SEPARATOR: &str = " @ ";

/// The text of each frame, outermost first.
pub fn split(text: &[u8]) -> Result<Vec<&[u8]>> {
    if text.is_empty() {
        return Ok(Vec::new());
    }
    let limit = limits::CONTEXT_DEPTH;
    let frames: Vec<_> = text.split_str(SEPARATOR).take(limit + 1).collect();
    if frames.len() > limit {
        return Err(Error::limit(format_args!("a context has more frames than the limit of {limit}")));
    }
    Ok(frames)
}

/// Each frame's function and location. The last one's location is zero.
pub fn parse(text: &[u8]) -> Result<Vec<(&[u8], Location)>> {
    let texts = split(text)?;
    let Some((&leaf, callers)) = texts.split_last() else { return Ok(Vec::new()) };
    let mut frames = Vec::with_capacity(texts.len());
    for caller in callers {
        let frame = parse_caller(caller).ok_or_else(|| Error::new("a frame of the context is not NAME:LINE"))?;
        frames.push(frame);
    }
    frames.push((leaf, Location::default()));
    Ok(frames)
}

/// Reads `NAME:LOCATION`, in which the name may hold colons.
fn parse_caller(text: &[u8]) -> Option<(&[u8], Location)> {
    let (name, location) = text.rsplit_once_str(":")?;
    Some((name, Location::parse(location)?))
}

/// Writes a whole context. `callers` has the outermost first.
pub fn write(
    out: &mut impl Write,
    names: &Names,
    callers: &[Frame],
    leaf: NameId,
    with_locations: bool,
) -> io::Result<()> {
    for &(name, call) in callers {
        write_caller(out, names.get(name), with_locations.then_some(call))?;
    }
    out.write_all(names.get(leaf))
}

/// Writes one caller's frame, and the separator after it.
pub fn write_caller(out: &mut impl Write, name: &[u8], call: Option<Location>) -> io::Result<()> {
    out.write_all(name)?;
    if let Some(call) = call {
        write!(out, ":{call}")?;
    }
    out.write_all(SEPARATOR.as_bytes())
}

/// Visits each node that has a value, with its callers.
///
/// Contexts come in the order of a dictionary whose letters are frames, and `key` gives the order of those. It gets a
/// location for a caller's frame, and none for the last frame.
pub fn walk<K: Ord, E>(
    tree: &Tree,
    key: &impl Fn(NameId, Option<Location>) -> K,
    visit: &mut impl FnMut(&[Frame], NodeId) -> Result<(), E>,
) -> Result<(), E> {
    let outermost: Vec<NodeId> = tree.children(Tree::ROOT).collect();
    walk_siblings(tree, &outermost, &mut Vec::new(), key, visit)
}

/// One way for a context to go on after the callers that are already fixed.
#[derive(Clone, Copy)]
struct Continuation {
    /// The function of the next frame.
    name: NameId,
    /// Where that function makes a call. It is absent if the context ends in the function.
    call: Option<Location>,
    /// The node of the callee or, if there is no call, of the function.
    node: NodeId,
}

/// Visits the contexts that start with `callers` and go on through one of `siblings`.
fn walk_siblings<K: Ord, E>(
    tree: &Tree,
    siblings: &[NodeId],
    callers: &mut Vec<Frame>,
    key: &impl Fn(NameId, Option<Location>) -> K,
    visit: &mut impl FnMut(&[Frame], NodeId) -> Result<(), E>,
) -> Result<(), E> {
    let mut continuations = Vec::new();
    for &node in siblings {
        let name = tree.name(node);
        if tree.value(node).is_some() {
            continuations.push(Continuation { name, call: None, node });
        }
        for child in tree.children(node) {
            continuations.push(Continuation { name, call: Some(tree.call_location(child)), node: child });
        }
    }
    continuations.sort_by_cached_key(|next| key(next.name, next.call));

    for same_frame in continuations.chunk_by(|a, b| a.name == b.name && a.call == b.call) {
        let Continuation { name, call, node } = same_frame[0];
        if let Some(call) = call {
            let callees: Vec<NodeId> = same_frame.iter().map(|next| next.node).collect();
            callers.push((name, call));
            walk_siblings(tree, &callees, callers, key, visit)?;
            callers.pop();
        } else {
            visit(callers, node)?;
        }
    }
    Ok(())
}
