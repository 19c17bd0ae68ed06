//! Adds an unsymbolized profile to a binary's counters.

use std::io::BufReader;

use super::CountsBuilder;
use crate::base::add;
use crate::base::address::{CodeAddress, CodeRange};
use crate::base::error::{Error, ErrorKind, Remedy, Result};
use crate::base::text::{for_each_line, hex};
use crate::binary::Binary;
use crate::formats::codec::context;
use crate::formats::codec::unsymbolized::{Line, Parser};
use crate::io::input::{Source, open_buffered};
use crate::io::last_byte::LastByte;
use crate::model::counts::counters::{Key, Step};
use crate::model::counts::stacks::{StackEntry, StackId};
use crate::model::facts::Shard;
use crate::model::instruction::Class;
use crate::model::settings::OffsetSettings;
use crate::model::unsymbolized::{Base, Item};

pub(super) fn read(
    source: Source,
    binary: &Binary,
    offsets: OffsetSettings,
    builder: &mut CountsBuilder,
) -> Result<Shard> {
    let base = Base::new(&binary.layout, offsets);
    let mut shard = Shard {
        path: source.name(),
        has_contexts: None,
        counts: 0,
        misfits: 0,
        left_out: 0,
        is_blank: true,
        ends_inside_line: false,
    };
    let mut parser = Parser::default();
    let mut stack = StackId::ABSENT;
    let mut is_context_possible = true;
    let mut input = BufReader::new(LastByte::new(open_buffered(source)?));
    for_each_line(&mut input, |line| {
        shard.is_blank = false;
        match parser.line(line)? {
            Line::Context(text) => {
                stack = intern_context(text, binary, base, builder)?;
                is_context_possible = binary.probes.is_none() || are_calls(text, binary, base)?;
            }
            Line::Count(item, count) => {
                let item = at_sites(item, binary, base);
                shard.has_contexts = Some(stack != StackId::ABSENT);
                add(&mut shard.counts, count);
                let step = step_of(item, binary, base);
                match step {
                    Some(step) => builder.counters.add((Key::new(stack, step), count)),
                    None if ends_in_thunk(item, binary, base) => return Ok(()),
                    None => add(&mut shard.left_out, count),
                }
                if step.is_none() || !is_context_possible || !is_possible(item, binary, base) {
                    add(&mut shard.misfits, count);
                }
            }
            Line::Length => {}
        }
        Ok(())
    })
    .and_then(|()| parser.finish())
    .map_err(|error| error.remedy(Remedy::WholeShard))?;
    shard.ends_inside_line = input.get_ref().is_inside_line();

    // They were at instructions when the profile was written, so even a small share that is not shows a mistake.
    if shard.left_out > shard.counts / 10 {
        let Shard { left_out, counts, .. } = shard;
        let problem = format!("{left_out} of its {counts} counts are not at instructions of {}", binary.path.display());
        return Err(Error::new(problem).of_kind(ErrorKind::Mismatch).remedy(Remedy::SameOffsets));
    }
    Ok(shard)
}

/// Counts that were made without the patch tables can have addresses inside a site, which is one instruction here.
fn at_sites(item: Item<u64>, binary: &Binary, base: Base) -> Item<u64> {
    let moved = |offset: u64, end_of_site: fn(CodeRange) -> CodeAddress| {
        let address = base.code_address(offset).filter(|&address| binary.code.class(address) == Class::Interior)?;
        let end = end_of_site(binary.code.site_around(address)?);
        Some(offset.wrapping_add(end.0.into()).wrapping_sub(address.0.into()))
    };
    let as_source = |offset| moved(offset, |site| site.start).unwrap_or(offset);
    let as_target = |offset| moved(offset, |site| site.end).unwrap_or(offset);
    match item {
        Item::Range(start, last) if start <= last => {
            Item::Range(as_target(start).min(as_source(last)), as_source(last))
        }
        Item::Range(..) => item,
        Item::Branch(source, target) => Item::Branch(as_source(source), as_target(target)),
    }
}

/// Such counts also have the thunks, which are no part of a profile.
fn ends_in_thunk(item: Item<u64>, binary: &Binary, base: Base) -> bool {
    let (Item::Range(_, end) | Item::Branch(_, end)) = item;
    base.code_address(end).is_some_and(|end| matches!(binary.code.class(end), Class::Thunk | Class::Prefix))
}

/// Gives nothing unless the item is at the binary's instructions.
fn step_of(item: Item<u64>, binary: &Binary, base: Base) -> Option<Step> {
    let instruction = |offset| base.code_address(offset).filter(|&address| binary.code.class(address).is_instruction());
    match item {
        Item::Range(start, last) => {
            let start = instruction(start)?;
            let last = instruction(last)?;
            (start <= last).then_some(Step { start, source: last, target: CodeAddress::EXTERNAL })
        }
        Item::Branch(source, target) => Some(Step {
            start: CodeAddress::EXTERNAL,
            source: instruction(source).unwrap_or(CodeAddress::EXTERNAL),
            target: instruction(target)?,
        }),
    }
}

/// Whether the code can run so. In another build, an address is often that of an instruction by chance.
fn is_possible(item: Item<u64>, binary: &Binary, base: Base) -> bool {
    match item {
        Item::Range(start, last) => match (base.code_address(start), base.code_address(last)) {
            (Some(start), Some(last)) => binary.code.runs_through(start, last),
            _ => false,
        },
        Item::Branch(source, _) => {
            let class = base.code_address(source).map_or(Class::Outside, |source| binary.code.class(source));
            matches!(class, Class::Outside | Class::Thunk) || class.transfers_control()
        }
    }
}

/// Whether each address of a probe-based context that is in the code is that of a call.
fn are_calls(context: &[u8], binary: &Binary, base: Base) -> Result<bool> {
    let mut addresses = context::split(context)?.into_iter().filter_map(|frame| base.code_address(hex(frame)?));
    Ok(addresses.all(|address| matches!(binary.code.class(address), Class::Call | Class::PatchedCall | Class::Outside)))
}

fn intern_context(text: &[u8], binary: &Binary, base: Base, builder: &mut CountsBuilder) -> Result<StackId> {
    let other_mode = || {
        Error::new("its contexts are of the other kind, line-based or probe-based, than this run's")
            .remedy(Remedy::SameCorrelation)
    };
    if binary.probes.is_some() {
        let mut stack = StackId::EMPTY;
        for frame in context::split(text)? {
            let Some(offset) = frame.starts_with(b"0x").then(|| hex(frame)).flatten() else {
                return Err(other_mode());
            };
            // A frame outside the code cuts off the callers above it.
            stack = match base.code_address(offset) {
                Some(call) => builder.stacks.push(stack, StackEntry::call(call)),
                None => StackId::EMPTY,
            };
        }
        return Ok(stack);
    }
    if text.starts_with(b"0x") {
        return Err(other_mode());
    }
    let mut stack = StackId::NAMED;
    for (name, location) in context::parse(text)? {
        let frame = builder.named_frames.intern(name, location);
        stack = builder.stacks.push(stack, StackEntry::named_frame(frame));
    }
    Ok(stack)
}
