//! Takes two versions of a function and their alignment, and gives the locations whose calls have gone elsewhere.
//!
//! When a condition is inverted and its branches are exchanged, the lines and the checksum can stay as they were. Only
//! the calls show that each count would land on the other branch.

use foldhash::HashSet;

use super::locations::LocationMap;
use super::renames::Renames;
use crate::model::profile::location::Location;
use crate::tools::outline::{Call, CallMatch, Function, Mark, Outline};

/// The old locations that call another function now, while their own callee is called at a new place.
pub fn locations(old: &Function, new: &Function, map: &LocationMap, renames: &Renames) -> HashSet<Location> {
    let old_outline = renames.old.outline(old);
    let carried = |call: Call| Some(Call { location: map.get(call.location)?, callee: renames.get(call.callee)? });
    let expected: HashSet<Call> = old_outline.calls().filter_map(carried).collect();
    let new_outline = renames.new.outline(new);
    let unexpected = new_outline.calls().filter(|call| !expected.contains(call));
    let called_elsewhere: HashSet<_> = unexpected.map(|call| call.callee).collect();

    let mut displaced = HashSet::default();
    for call in old_outline.calls() {
        let Some(Call { location, callee }) = carried(call) else { continue };
        if called_elsewhere.contains(&callee)
            && renames.new.calls(new, location, callee) == CallMatch::Other
            && !new_outline.callees_at(location).any(|callee| expected.contains(&Call { location, callee }))
        {
            displaced.insert(call.location);
            displaced.extend(block_of(call.location, &old.probes));
        }
    }
    displaced
}

/// The probe of the block that has a call, unless that is the entry block, which runs as often as before.
///
/// A block is numbered just before its calls. Older compilers number all blocks first, and then nothing tells.
fn block_of(call: Location, probes: &Outline) -> Option<Location> {
    let blocks = || probes.points.iter().filter(|point| point.mark == Mark::Block).map(|point| point.location);
    let first_call = probes.points.iter().find(|point| point.is_call())?.location;
    let is_interleaved = blocks().any(|block| block > first_call);
    blocks().skip(1).take_while(|&block| block < call).last().filter(|_| is_interleaved)
}
