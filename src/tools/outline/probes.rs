//! Takes a binary's pseudo probes, and adds them and the checksums to the functions of a [`Build`].

use std::convert::identity;

use super::builder::Builder;
use super::calls::Entries;
use super::{Build, Mark};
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
    let index = Scan::of(sections, select_all(binary, &builder.build)?)?.into_index(sections, &mut names)?;
    for (&guid, &name) in &index.names {
        builder.function(guid, names.get(name)).checksum = index.checksums.get(name);
    }

    let are_lines_wanted = builder.wanted.is_for_alignment;
    let mut placed = Vec::new();
    let add_records = |records: Records| {
        for (path, probes) in records.iter() {
            let name = records.paths.name(path);
            let guid = names.guid(name);
            let function = builder.function(guid, names.get(name));
            if function.is_outlined {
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
                if caller.is_outlined {
                    caller.probes.push(call, Mark::Call(guid));
                }
            }
        }
    };
    ProbeReader { sections, layout: &binary.layout, index: &index }.read(&index.starts, identity, add_records)?;
    placed.sort_unstable_by_key(|probe| probe.address);
    Ok(placed)
}

/// A record is selected by the name of its function, and counts its addresses from a symbol.
fn select_all(binary: &Binary, build: &Build) -> Result<Selection> {
    let mut selection = Selection::default();
    selection.functions.extend(build.functions.keys());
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
