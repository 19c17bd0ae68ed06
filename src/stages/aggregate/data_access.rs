//! Counts loads from virtual tables, in the `perf report -D` dump of a memory-access recording.

use std::ops::Range;

use bstr::ByteSlice;
use foldhash::HashMap;

use super::identity::{code_start, names_of};
use crate::base::address::{CodeAddress, ElfAddress, FileOffset, RuntimeAddress};
use crate::base::error::Result;
use crate::base::text::{decimal, for_each_line, hex, words};
use crate::binary::Binary;
use crate::formats::elf::symbols::Home;
use crate::formats::trace::event::{Event, Mapping};
use crate::formats::trace::text::events;
use crate::io::input::{Source, open_buffered};
use crate::model::counts::VtableLoads;

/// The binary's mappings in one process.
#[derive(Default)]
struct Process {
    code_start: Option<RuntimeAddress>,
    data: Vec<(Range<u64>, FileOffset)>,
}

/// `code_start` is where the main trace had the binary, for a dump that lacks the mapping of its code.
pub fn read(
    source: Source,
    binary: &Binary,
    code_start: RuntimeAddress,
    only_pids: &[u32],
) -> Result<Vec<VtableLoads>> {
    let (vtables, names) = (vtables(binary)?, names_of(binary));
    let (mut processes, mut last_mapper) = (HashMap::<u32, Process>::default(), 0);
    let mut counts = HashMap::<(CodeAddress, usize), u64>::default();
    let visit = |line: &[u8]| {
        let Some(event) = line.find(events::MARKER).map(|start| &line[start..]) else { return Ok(()) };
        if let Ok(Some(Event::Map(mapping))) = events::parse(event) {
            if names.iter().any(|name| name == mapping.file_name()) {
                last_mapper = mapping.task.pid;
                processes.entry(last_mapper).or_default().map(binary, &mapping);
            }
        } else if let Some((pid, ip, data)) =
            sample(event).filter(|&(pid, ..)| only_pids.is_empty() || only_pids.contains(&pid))
        {
            // A forked child has no mappings of its own.
            let Some(process) = processes.get(&pid).or(processes.get(&last_mapper)) else { return Ok(()) };
            let instruction =
                u32::try_from(ip.wrapping_sub(process.code_start.unwrap_or(code_start).0)).ok().map(CodeAddress);
            let vtable = process.elf_address(binary, data).and_then(|address| {
                let index = vtables.partition_point(|(range, _)| range.start <= address).checked_sub(1)?;
                vtables[index].0.contains(&address).then_some(index)
            });
            if let Some(key) = instruction.filter(|&address| address < binary.code.end()).zip(vtable) {
                *counts.entry(key).or_default() += 1;
            }
        }
        Ok(())
    };
    for_each_line(open_buffered(source)?, visit)?;
    let loads = |((instruction, index), count): ((_, usize), _)| VtableLoads {
        instruction,
        vtable: vtables[index].1.clone(),
        count,
    };
    Ok(counts.into_iter().map(loads).collect())
}

impl Process {
    fn map(&mut self, binary: &Binary, mapping: &Mapping) {
        if mapping.is_executable {
            self.code_start = code_start(binary, mapping, self.code_start).or(self.code_start);
        } else {
            self.data.push((mapping.start.0..mapping.start.0.saturating_add(mapping.size), mapping.offset));
        }
    }

    fn elf_address(&self, binary: &Binary, address: u64) -> Option<ElfAddress> {
        let (span, offset) = self.data.iter().rev().find(|(span, _)| span.contains(&address))?;
        binary.layout.data_address(FileOffset(offset.0.wrapping_add(address - span.start)))
    }
}

/// `PERF_RECORD_SAMPLE(IP, 0x4002): PID/TID: 0xIP period: N addr: 0xDATA`
fn sample(line: &[u8]) -> Option<(u32, u64, u64)> {
    let (_, fields) = line.strip_prefix(b"PERF_RECORD_SAMPLE(")?.split_once_str("):")?;
    match words(fields).collect::<Vec<_>>()[..] {
        [ids, ip, b"period:", _, b"addr:", data] => {
            Some((decimal(ids.split_once_str("/")?.0)?.try_into().ok()?, hex(ip)?, hex(data)?))
        }
        _ => None,
    }
}

/// The extent and name of each virtual table, sorted.
fn vtables(binary: &Binary) -> Result<Vec<(Range<ElfAddress>, Vec<u8>)>> {
    let (names, mut vtables) = (binary.symbols.names(), Vec::new());
    binary.symbols.for_each(|symbol| {
        if symbol.home == Home::Data {
            let name = Some(names.get(symbol.name)?).filter(|name| name.starts_with(b"_ZTV"));
            vtables.extend(
                name.map(|name| (symbol.address..ElfAddress(symbol.address.0.saturating_add(symbol.size)), name)),
            );
        }
        Ok(())
    })?;
    vtables.sort_by_key(|(range, _)| range.start);
    Ok(vtables)
}
