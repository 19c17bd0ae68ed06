//! Takes what a profile has of a function and the function's lines in a build, and tells whether the lines have moved.
//!
//! Lines have no checksum. And a location that the binary lacks proves little, since an optimizer that has a profile
//! merges and drops other instructions than one that has none. So this looks for what optimization cannot explain.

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
    /// Some lines are at other offsets, where they get the counts of their neighbours.
    Moved,
}

/// The farthest that lines without calls are looked for.
const LONGEST_SHIFT: i32 = 32;

pub fn of(usage: &Usage, function: &Function, build: &Build) -> Change {
    let missing = usage.locations.iter().filter(|&&location| !function.lines.has(location)).count();
    if usage.calls.iter().any(|&call| has_moved(call, usage, function, build)) {
        Change::Moved
    } else if missing == 0 {
        Change::None
    } else if fits_better_shifted(usage, function, missing) {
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
