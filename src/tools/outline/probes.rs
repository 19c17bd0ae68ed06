//! Takes a binary's pseudo probes, and adds them and the checksums to the functions of a [`Build`](super::Build).

use std::convert::identity;

use foldhash::HashSet;

use super::builder::Builder;
use super::calls::Entries;
use super::{Mark, Outline};
use crate::base::address::CodeAddress;
use crate::base::error::Result;
use crate::binary::Binary;
use crate::formats::elf::symbols::{Home, origin_name};
use crate::formats::probes::{ProbeReader, Scan, Selection};
use crate::model::profile::location::Location;
use crate::model::profile::names::{Guid, Names};
use crate::model::symbols::probes::{Probe, Records};

/// One copy of a probe.
pub struct PlacedProbe {
    pub address: CodeAddress,
    pub index: u32,
    pub function: Guid,
}

/// Gives the probes whose lines are wanted, sorted by address. Without probes, it does nothing.
pub fn read(binary: &Binary, entries: &Entries, builder: &mut Builder) -> Result<Vec<PlacedProbe>> {
    let Some(sections) = &binary.probes else { return Ok(Vec::new()) };
    let mut names = Names::default();
    let index = Scan::of(sections, select_all(binary, builder)?)?.into_index(sections, &mut names)?;
    let mut passed_over = HashSet::default();
    for (&guid, &name) in &index.names {
        if !add_version(builder, guid, names.get(name), index.checksums.get(name)) {
            passed_over.insert(guid);
        }
    }

    let are_lines_wanted = builder.wanted.is_for_alignment;
    let mut placed = Vec::new();
    let add_records = |records: Records| {
        for (path, probes) in records.iter() {
            let name = records.paths.name(path);
            let guid = names.guid(name);
            let function = builder.function(guid, names.get(name));
            if function.is_outlined && !passed_over.contains(&guid) {
                for &Probe { address, location, is_call } in probes {
                    let mark = if is_call { entries.mark(binary.code.call_target(address)) } else { Mark::Block };
                    function.probes.push(Location::probe(location.line), mark);
                    if are_lines_wanted {
                        placed.push(PlacedProbe { address, index: location.line, function: guid });
                    }
                }
            }
            if let Some((caller, call)) = records.paths.caller(path) {
                let name = records.paths.name(caller);
                let caller = builder.function(names.guid(name), names.get(name));
                if caller.is_outlined && !passed_over.contains(&names.guid(name)) {
                    caller.probes.push(call, Mark::Call(guid));
                }
            }
        }
    };
    ProbeReader { sections, layout: &binary.layout, index: &index }.read(&index.starts, identity, add_records)?;
    placed.sort_unstable_by_key(|probe| probe.address);
    Ok(placed)
}

/// Notes a function's checksum in one binary, and returns whether that version is the one to be outlined.
///
/// Binaries can have different functions of one name. The one that the profile has is preferred, in any order.
fn add_version(builder: &mut Builder, guid: Guid, name: &[u8], checksum: u64) -> bool {
    let wanted = builder.wanted;
    let rank = |checksum| (wanted.versions.contains(&(guid, checksum)), checksum);
    let function = builder.function(guid, name);
    if function.checksum == 0 {
        function.checksum = checksum;
    }
    if checksum == 0 || checksum == function.checksum {
        return true;
    }
    if rank(checksum) < rank(function.checksum) {
        function.other_checksums.push(checksum);
        return false;
    }
    function.other_checksums.push(function.checksum);
    function.checksum = checksum;
    function.probes = Outline::default();
    true
}

/// A record is selected by the name of its function, and counts its addresses from a symbol.
fn select_all(binary: &Binary, builder: &Builder) -> Result<Selection> {
    let mut selection = Selection::default();
    selection.functions.extend(builder.build.functions.keys());
    // Without debug info, the probes of an inlined function are in a record of their own, which no symbol names.
    selection.functions.extend(&builder.wanted.functions);
    let names = binary.symbols.names();
    binary.symbols.for_each(|symbol| {
        if symbol.home == Home::Code {
            let name = names.get(symbol.name)?;
            selection.functions.insert(Guid::of(origin_name(&name)));
            selection.symbol_starts.insert(Guid::of(&name), symbol.address);
        }
        Ok(())
    })?;
    Ok(selection)
}
