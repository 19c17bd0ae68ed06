//! Chooses the pseudo probes to decode: those of the profiled functions.
//!
//! The probe section knows a function only by the GUID of its name, and counts addresses from the starts of symbols.
//! So the decoder has to be told both.

use foldhash::{HashMap, HashSet};

use super::function_names::{NamedFunction, ranges_of};
use crate::base::address::ElfAddress;
use crate::base::error::Result;
use crate::binary::Binary;
use crate::model::profile::names::{Guid, Names};

/// The GUIDs under which the records of the profiled functions can stand.
pub fn guids(binary: &Binary, profiled: &[NamedFunction], names: &Names) -> HashSet<Guid> {
    let mut guids = HashSet::default();
    for function in profiled {
        guids.extend(binary.functions.aliases(function.id));
        guids.insert(names.guid(function.name));
    }
    guids
}

/// The address of each symbol that starts a range of a profiled function, by the GUID of its name.
pub fn symbol_starts(binary: &Binary, profiled: &[NamedFunction]) -> Result<HashMap<Guid, ElfAddress>> {
    let range_starts = || ranges_of(binary, profiled).map(|range| binary.layout.elf_address(range.start));
    let mut guids_at: HashMap<ElfAddress, Vec<Guid>> = range_starts().map(|start| (start, Vec::new())).collect();
    let symbol_names = binary.symbols.names();
    binary.symbols.for_each(|symbol| {
        if symbol.address.0 != 0
            && let Some(guids) = guids_at.get_mut(&symbol.address)
        {
            guids.push(Guid::of(&symbol_names.get(symbol.name)?));
        }
        Ok(())
    })?;

    // Static functions of one name share a GUID, so the probes of all land in the one that is listed last.
    let mut starts = HashMap::default();
    for start in range_starts() {
        for &guid in &guids_at[&start] {
            starts.insert(guid, start);
        }
    }
    Ok(starts)
}
