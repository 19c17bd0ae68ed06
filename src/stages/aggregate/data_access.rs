//! Counts loads from virtual tables.
//!
//! Takes the `perf report -D` dump of a memory-access recording, and gives how often each instruction loaded from each
//! table. The compiler uses that to tell which types a virtual call sees.

use std::ops::Range;

use bstr::ByteSlice;
use foldhash::HashMap;

use super::matching::identity::{code_start, names_of};
use crate::base::address::{CodeAddress, ElfAddress, FileOffset, RuntimeAddress};
use crate::base::error::Result;
use crate::base::id::{IdVec, id_type};
use crate::base::text::{decimal, for_each_line, hex, words};
use crate::binary::Binary;
use crate::formats::elf::symbols::Home;
use crate::formats::trace::event::{Event, Mapping};
use crate::formats::trace::text::events;
use crate::io::input::{Source, open_buffered};
use crate::model::counts::VtableLoads;

id_type! {
    /// A virtual table, by the order of their addresses.
    VtableId
}

struct Vtable {
    extent: Range<ElfAddress>,
    name: Vec<u8>,
}

/// One sampled load.
struct Access {
    pid: u32,
    instruction: RuntimeAddress,
    data: RuntimeAddress,
}

/// The binary's mappings in one process.
#[derive(Default)]
struct Process {
    code_start: Option<RuntimeAddress>,
    data: Vec<DataMapping>,
}

struct DataMapping {
    span: Range<RuntimeAddress>,
    offset: FileOffset,
}

struct Reader<'a> {
    binary: &'a Binary,
    names: Vec<Vec<u8>>,
    vtables: IdVec<VtableId, Vtable>,
    /// Where the main trace had the binary, for a dump that lacks the mapping of its code.
    usual_start: RuntimeAddress,
    /// By pid.
    processes: HashMap<u32, Process>,
    last_mapper: u32,
    counts: HashMap<(CodeAddress, VtableId), u64>,
}

/// An empty `only_pids` chooses every process.
pub fn read(
    source: Source,
    binary: &Binary,
    usual_start: RuntimeAddress,
    only_pids: &[u32],
) -> Result<Vec<VtableLoads>> {
    let mut reader = Reader {
        binary,
        names: names_of(binary),
        vtables: vtables(binary)?,
        usual_start,
        processes: HashMap::default(),
        last_mapper: 0,
        counts: HashMap::default(),
    };
    for_each_line(open_buffered(source)?, |line| {
        let Some(event) = line.find(events::MARKER).map(|start| &line[start..]) else { return Ok(()) };
        if let Ok(Some(Event::Map(mapping))) = events::parse(event) {
            reader.add_mapping(&mapping);
        } else if let Some(access) = parse_access(event)
            && (only_pids.is_empty() || only_pids.contains(&access.pid))
            && let Some(key) = reader.locate(&access)
        {
            *reader.counts.entry(key).or_default() += 1;
        }
        Ok(())
    })?;
    let mut loads = Vec::new();
    for ((instruction, vtable), count) in reader.counts {
        loads.push(VtableLoads { instruction, vtable: reader.vtables[vtable].name.clone(), count });
    }
    Ok(loads)
}

impl Reader<'_> {
    fn add_mapping(&mut self, mapping: &Mapping) {
        if !self.names.iter().any(|name| name == mapping.file_name()) {
            return;
        }
        self.last_mapper = mapping.task.pid;
        let process = self.processes.entry(mapping.task.pid).or_default();
        if mapping.is_executable {
            process.code_start = code_start(self.binary, mapping, process.code_start).or(process.code_start);
        } else {
            let end = RuntimeAddress(mapping.start.0.saturating_add(mapping.size));
            process.data.push(DataMapping { span: mapping.start..end, offset: mapping.offset });
        }
    }

    /// The instruction and the table, if both are the binary's.
    fn locate(&self, access: &Access) -> Option<(CodeAddress, VtableId)> {
        // A forked child has no mappings of its own.
        let process = self.processes.get(&access.pid).or(self.processes.get(&self.last_mapper))?;
        let start = process.code_start.unwrap_or(self.usual_start);
        let instruction = CodeAddress(access.instruction.0.wrapping_sub(start.0).try_into().ok()?);

        let mapping = process.data.iter().rev().find(|mapping| mapping.span.contains(&access.data))?;
        let offset = FileOffset(mapping.offset.0.wrapping_add(access.data.0 - mapping.span.start.0));
        let address = self.binary.layout.data_address(offset)?;
        let after = self.vtables.raw.partition_point(|vtable| vtable.extent.start <= address);
        let vtable = VtableId::from(after.checked_sub(1)?);

        let is_ours = instruction < self.binary.code.end() && self.vtables[vtable].extent.contains(&address);
        is_ours.then_some((instruction, vtable))
    }
}

/// `PERF_RECORD_SAMPLE(IP, 0x4002): PID/TID: 0xIP period: N addr: 0xDATA`
fn parse_access(line: &[u8]) -> Option<Access> {
    let (_, fields) = line.strip_prefix(b"PERF_RECORD_SAMPLE(")?.split_once_str("):")?;
    let [ids, ip, b"period:", _, b"addr:", data] = words(fields).collect::<Vec<_>>()[..] else { return None };
    let (pid, _) = ids.split_once_str("/")?;
    Some(Access {
        pid: decimal(pid)?.try_into().ok()?,
        instruction: RuntimeAddress(hex(ip)?),
        data: RuntimeAddress(hex(data)?),
    })
}

fn vtables(binary: &Binary) -> Result<IdVec<VtableId, Vtable>> {
    let names = binary.symbols.names();
    let mut vtables = IdVec::new();
    binary.symbols.for_each(|symbol| {
        if symbol.home != Home::Data {
            return Ok(());
        }
        let name = names.get(symbol.name)?;
        if name.starts_with(b"_ZTV") {
            let end = ElfAddress(symbol.address.0.saturating_add(symbol.size));
            vtables.push(Vtable { extent: symbol.address..end, name });
        }
        Ok(())
    })?;
    vtables.sort_by_key(|vtable| vtable.extent.start);
    Ok(vtables)
}
