//! Contexts as text, `main:3 @ foo:1.2 @ bar`, and a walk over a tree's contexts in a format's order.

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
    let frames: Vec<_> =
        text.split_str(SEPARATOR).filter(|_| !text.is_empty()).take(limits::CONTEXT_DEPTH + 1).collect();
    if frames.len() > limits::CONTEXT_DEPTH {
        return Err(Error::limit(format_args!(
            "a context has more frames than the limit of {}",
            limits::CONTEXT_DEPTH
        )));
    }
    Ok(frames)
}

/// Each frame's function and location. The last one's location is zero.
pub fn parse(text: &[u8]) -> Result<Vec<(&[u8], Location)>> {
    let mut frames = split(text)?;
    let leaf = frames.pop().map(|name| (name, Location::default()));
    let callers = frames.into_iter().map(|frame| {
        let caller = frame.rsplit_once_str(":").and_then(|(name, location)| Some((name, Location::parse(location)?)));
        caller.ok_or_else(|| Error::new("a frame of the context is not NAME:LINE"))
    });
    callers.chain(leaf.map(Ok)).collect()
}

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

pub fn write_caller(out: &mut impl Write, name: &[u8], call: Option<Location>) -> io::Result<()> {
    out.write_all(name)?;
    call.iter().try_for_each(|call| write!(out, ":{call}"))?;
    out.write_all(SEPARATOR.as_bytes())
}

/// Visits each node that has a value, with its callers. Contexts are compared frame by frame, through `key`: a frame
/// has a location if it is a caller's, and none if it is the last.
pub fn walk<K: Ord, E>(
    tree: &Tree,
    key: &impl Fn(NameId, Option<Location>) -> K,
    visit: &mut impl FnMut(&[Frame], NodeId) -> Result<(), E>,
) -> Result<(), E> {
    walk_siblings(tree, &tree.children(Tree::ROOT).collect::<Vec<_>>(), &mut Vec::new(), key, visit)
}

/// `siblings` all have the same callers.
fn walk_siblings<K: Ord, E>(
    tree: &Tree,
    siblings: &[NodeId],
    callers: &mut Vec<Frame>,
    key: &impl Fn(NameId, Option<Location>) -> K,
    visit: &mut impl FnMut(&[Frame], NodeId) -> Result<(), E>,
) -> Result<(), E> {
    let mut next: Vec<((NameId, Option<Location>), NodeId)> = Vec::new();
    for &node in siblings {
        next.extend(tree.value(node).map(|_| ((tree.name(node), None), node)));
        next.extend(tree.children(node).map(|child| ((tree.name(node), Some(tree.frame(child).1)), child)));
    }
    next.sort_by_cached_key(|&((name, call), _)| key(name, call));
    for group in next.chunk_by(|a, b| a.0 == b.0) {
        let ((name, Some(call)), _) = group[0] else {
            visit(callers, group[0].1)?;
            continue;
        };
        callers.push((name, call));
        walk_siblings(tree, &group.iter().map(|&(_, node)| node).collect::<Vec<_>>(), callers, key, visit)?;
        callers.pop();
    }
    Ok(())
}
