//! Takes the probe sections and a [`Selection`], and gives where the selected records start, with the names and
//! checksums of the functions in them. It reads every record, so it also finds any damage.

use foldhash::{HashMap, HashSet};
use gimli::Reader;

use super::ProbeSections;
use super::fields::{DescriptorHeader, FIELDS_LEN, Input};
use super::walk::{Visitor, Walker};
use crate::base::address::ElfAddress;
use crate::base::error::Result;
use crate::base::intern::Interner;
use crate::io::section::Section;
use crate::model::profile::location::Location;
use crate::model::profile::names::{Guid, Names};
use crate::model::symbols::probes::{ProbeIndex, RecordStart};

/// Which records to decode, and where the symbols are that their addresses count from.
#[derive(Default)]
pub struct Selection {
    /// The outermost functions whose records are wanted, with all that was inlined into them.
    pub functions: HashSet<Guid>,
    /// The address of each symbol, by the GUID of its name.
    pub symbol_starts: HashMap<Guid, ElfAddress>,
}

/// An index that has no names yet. Making it takes most of the time, and can go on beside other work.
pub struct Scan {
    index: ProbeIndex,
    functions: FunctionList,
}

impl Scan {
    pub fn of(sections: &ProbeSections, selection: Selection) -> Result<Self> {
        let mut functions = FunctionList::default();
        let starts = find_starts(&sections.records, &selection, &mut functions)?;
        let index = ProbeIndex { starts, symbol_starts: selection.symbol_starts, ..ProbeIndex::default() };
        Ok(Self { index, functions })
    }

    /// Adds the functions of the selected records to `names`.
    pub fn into_index(self, sections: &ProbeSections, names: &mut Names) -> Result<ProbeIndex> {
        let Self { mut index, functions } = self;
        read_descriptors(&sections.descriptors, &functions.0, names, &mut index)?;
        // A function without a descriptor is known by its GUID alone.
        for &guid in functions.0.values() {
            index.names.entry(guid).or_insert_with(|| names.intern_guid(guid));
        }
        Ok(index)
    }
}

fn find_starts(section: &Section, selection: &Selection, functions: &mut FunctionList) -> Result<Vec<RecordStart>> {
    let mut starts = Vec::new();
    let mut walker = Walker::new(Input::records(section, section.len()), &selection.symbol_starts);
    while !walker.input.is_at_end() {
        let position = walker.input.position;
        let header = walker.header()?;
        if !selection.functions.contains(&header.function) {
            walker.record(header, &mut Skip)?;
            continue;
        }
        if !walker.has_absolute_addresses
            && let Some(&start) = selection.symbol_starts.get(&header.function)
            && start.0 != 0
        {
            walker.address = start;
        }
        let address = walker.address;
        walker.record(header, functions)?;
        starts.push(RecordStart { function: header.function, bytes: position..walker.input.position, address });
    }
    Ok(starts)
}

/// Notes the names and checksums of `functions`. Where a function has several descriptors, the first counts.
fn read_descriptors(
    section: &Section,
    functions: &Interner<Guid>,
    names: &mut Names,
    index: &mut ProbeIndex,
) -> Result<()> {
    let mut input = Input::descriptors(section);
    while !input.is_at_end() {
        let DescriptorHeader { guid, checksum, name_len } = input.read(FIELDS_LEN, DescriptorHeader::parse)?;
        input.read(name_len, |bytes| {
            let spelling = bytes.split(name_len)?.slice();
            if functions.find(&guid).is_some() && !index.names.contains_key(&guid) {
                let name = names.intern_with(spelling, || guid);
                index.names.insert(guid, name);
                index.checksums.set(name, checksum);
            }
            Ok(())
        })?;
    }
    Ok(())
}

struct Skip;

impl Visitor for Skip {
    type Record = ();

    fn record(&mut self, _function: Guid, _caller: Option<((), Location)>) {}
}

#[derive(Default)]
struct FunctionList(Interner<Guid>);

impl Visitor for FunctionList {
    type Record = ();

    #[inline]
    fn record(&mut self, function: Guid, _caller: Option<((), Location)>) {
        self.0.intern(function);
    }
}
