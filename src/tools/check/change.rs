//! Takes what a profile has of a function and the function's lines in a build, and tells whether the lines have moved.
//!
//! Lines have no checksum. And a location that the binary lacks proves little, since an optimizer that has a profile
//! merges and drops other instructions than one that has none. So this looks for what optimization cannot explain.

use foldhash::HashSet;

use super::usage::Usage;
use crate::model::profile::location::Location;
use crate::tools::outline::{Build, Call, CallMatch, Function, Point};

/// The slightest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// Nothing says that the source is another.
    None,
    /// Some counts have no location any more, but there is no sign that the others are in the wrong place.
    Edited,
    /// Some lines or calls are at other locations, where they get the counts of their neighbours.
    Moved,
}

/// The farthest that lines without calls are looked for.
const LONGEST_SHIFT: i32 = 32;

pub fn of(usage: &Usage, function: &Function, build: &Build) -> Change {
    if usage.calls.iter().any(|&call| is_exchanged(call, usage, function, build)) {
        return Change::Moved;
    }
    if build.is_probe_based {
        return Change::None;
    }
    let missing = usage.locations.iter().filter(|&&location| !function.lines.has(location)).count();
    if usage.calls.iter().any(|&call| has_moved(call, usage, function, build)) {
        Change::Moved
    } else if missing == 0 {
        Change::None
    } else if fits_better_shifted(usage, function, missing) || (missing == 1 && is_shifted_run(usage, function)) {
        Change::Moved
    } else if is_much_replaced(usage, function, missing) {
        Change::Edited
    } else {
        Change::None
    }
}

/// Optimization can take away most of a function's locations, but then it seldom brings up others.
fn is_much_replaced(usage: &Usage, function: &Function, missing: usize) -> bool {
    let all = usage.locations.len();
    let is_much = missing * 2 >= all || (missing > 1 && missing * 4 > all);
    is_much && function.lines.points.iter().any(|point| !usage.locations.contains(&point.location))
}

/// Whether the call has changed places with another. That can leave the lines and the checksum as they were.
fn is_exchanged(call: Call, usage: &Usage, function: &Function, build: &Build) -> bool {
    let outline = build.outline(function);
    let is_replaced = |call: Call| {
        build.calls(function, call.location, call.callee) == CallMatch::Other
            && !usage.confirms_call_at(call.location, outline)
    };
    if !is_replaced(call) {
        return false;
    }
    outline.calls().filter(|moved| moved.callee == call.callee).any(|moved| {
        let mut others = outline.callees_at(call.location).map(|callee| Call { location: moved.location, callee });
        others.any(|other| usage.calls.contains(&other) && is_replaced(other))
    })
}

/// Whether all locations are found, and a new one explained, if the last two or more lines are shifted by one.
///
/// Consecutive lines mostly land on each other then, so only one location goes missing.
fn is_shifted_run(usage: &Usage, function: &Function) -> bool {
    let is_missing = |location: &&Location| !function.lines.has(**location);
    // No edit moves the function's first line.
    let Some(missing) = usage.locations.iter().find(is_missing).filter(|missing| missing.line != 0) else {
        return false;
    };
    let lines: HashSet<u32> = usage.locations.iter().map(|location| location.line).collect();
    // Lines that move up leave the last of their run empty, and lines that move down the first.
    let mut top_of_run = missing.line;
    while top_of_run > 1 && lines.contains(&(top_of_run - 1)) {
        top_of_run -= 1;
    }
    [(missing.line, 1), (top_of_run, -1)].into_iter().any(|(first, shift)| {
        let moved = usage.locations.iter().filter(|location| location.line >= first);
        let shifted: Vec<Location> =
            moved.map(|&location| Location { line: location.line.wrapping_add_signed(shift), ..location }).collect();
        shifted.iter().any(|location| location.line != shifted[0].line)
            && shifted.iter().all(|&location| location.line != 0 && function.lines.has(location))
            && shifted.iter().any(|location| !usage.locations.contains(location))
    })
}

/// Whether the call is not where it was, and the function is called at a place that the profile does not know of.
fn has_moved(call: Call, usage: &Usage, function: &Function, build: &Build) -> bool {
    let is_not_there = if usage.has_calls_from_stacks {
        !function.lines.on_line(call.location.line).iter().any(Point::is_call)
    } else {
        matches!(build.calls(function, call.location, call.callee), CallMatch::Other | CallMatch::NoCall)
            && !usage.confirms_call_at(call.location, &function.lines)
    };
    is_not_there && function.lines.calls().any(|other| other.callee == call.callee && !usage.calls.contains(&other))
}

/// Whether most of the `missing` locations are found, and few others lost, if all from some line on are shifted alike.
fn fits_better_shifted(usage: &Usage, function: &Function, missing: usize) -> bool {
    let mut locations: Vec<Location> = usage.locations.iter().copied().collect();
    locations.sort_unstable();
    for shift in -LONGEST_SHIFT..=LONGEST_SHIFT {
        let mut gain = 0isize;
        for on_line in locations.chunk_by(|a, b| a.line == b.line).rev() {
            for &location in on_line {
                let shifted = Location { line: location.line.wrapping_add_signed(shift), ..location };
                gain += isize::from(function.lines.has(shifted)) - isize::from(function.lines.has(location));
            }
            if gain >= 2 && gain.unsigned_abs() * 2 > missing {
                return true;
            }
        }
    }
    false
}
