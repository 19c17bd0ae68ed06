//! Adds an unsymbolized profile, as `--skip-symbolization` writes it, to a binary's counters.

use std::path::Path;

use super::Ledger;
use super::counters::{Key, Step};
use super::stacks::StackId;
use crate::address::CodeAddress;
use crate::binary::Binary;
use crate::error::{Error, Result};
use crate::format::unsymbolized::{Base, Item, Line, Parser};
use crate::format::{context, unsymbolized};
use crate::options::Options;
use crate::profile::location::Location;
use crate::support::intern::{BytesInterner, Interner};
use crate::support::text::{for_each_line, hex};
use crate::trace::input::open_buffered;

/// The frames of line-based contexts, which such a profile gives by name rather than by address.
#[derive(Default)]
pub struct NamedFrames {
    names: BytesInterner,
    frames: Interner<(u32, Location)>,
}

impl NamedFrames {
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Location)> {
        self.frames.values().iter().map(|&(name, location)| (self.names.get(name), location))
    }
}

/// Returns whether the profile has contexts, if it has any counts.
pub(super) fn read(path: &Path, binary: &Binary, options: &Options, ledger: &mut Ledger) -> Result<Option<bool>> {
    let base = Base::new(&binary.layout, &options.unsymbolized);
    let (mut parser, mut stack) = (Parser::default(), StackId::ABSENT);
    let (mut items, mut misfits) = (0u64, 0u64);
    for_each_line(open_buffered(path)?, |line| {
        match parser.line(line)? {
            Line::Context(text) => stack = intern_context(text, binary, base, ledger)?,
            Line::Count(item, count) => {
                let internal =
                    |offset| base.code_address(offset).filter(|&address| binary.code.class(address).is_instruction());
                let step = match item {
                    Item::Range(start, last) => internal(start)
                        .zip(internal(last))
                        .filter(|(start, last)| start <= last)
                        .map(|(start, source)| Step { start, source, target: CodeAddress::EXTERNAL }),
                    Item::Branch(source, target) => internal(target).map(|target| Step {
                        start: CodeAddress::EXTERNAL,
                        source: internal(source).unwrap_or(CodeAddress::EXTERNAL),
                        target,
                    }),
                };
                (items, misfits) = (items + 1, misfits + u64::from(step.is_none()));
                step.into_iter().for_each(|step| ledger.counters.add((Key::new(stack, step), count)));
            }
            Line::Length => {}
        }
        Ok(())
    })
    .and_then(|()| parser.finish())
    .map_err(|error| error.fix(unsymbolized::FIX))?;
    // They were instructions when the profile was written, so even a few that are not show a mistake.
    if misfits > items / 10 {
        let binary = binary.path.display();
        return Err(Error::new(format_args!("{misfits} of its {items} counts are not at instructions of {binary}"))
            .fix(
                "pass the same binary, --use-offset and --use-first-loadable-segment-as-base as when it was written",
            ));
    }
    Ok((items != 0).then_some(stack != StackId::ABSENT))
}

fn intern_context(text: &[u8], binary: &Binary, base: Base, ledger: &mut Ledger) -> Result<StackId> {
    let other_mode = || {
        Error::new("its contexts are of the other kind, line-based or probe-based, than this run's")
            .fix("pass --use-dwarf-correlation both when writing and when reading it, or neither time")
    };
    if binary.probes.is_some() {
        return context::split(text)?.into_iter().try_fold(StackId::EMPTY, |stack, frame| {
            let offset = hex(frame).filter(|_| frame.starts_with(b"0x")).ok_or_else(other_mode)?;
            Ok(base.code_address(offset).map_or(StackId::EMPTY, |call| ledger.stacks.push(stack, call.0)))
        });
    }
    if text.starts_with(b"0x") {
        return Err(other_mode());
    }
    let NamedFrames { names, frames } = &mut ledger.named_frames;
    let push = |stack, (name, location)| ledger.stacks.push(stack, frames.intern((names.intern(name), location)));
    Ok(context::parse(text)?.into_iter().fold(StackId::NAMED, push))
}
