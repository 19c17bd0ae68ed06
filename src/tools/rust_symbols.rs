//! Takes a flat profile of Rust code and the programs of a build, and gives the profile under that build's symbols.
//!
//! The compiler finds a function's samples by its symbol, which holds a hash of the crate's version, features and
//! settings. So a new version number renames every function, and a test harness has other symbols than the program
//! that it tests. Here a symbol that the build lacks is replaced by the one that differs from it only in hashes.
//!
//! The older of Rust's two manglings spells all instances of a generic function alike, and both do so for two versions
//! of a crate. Where the build has several such functions, none is chosen.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use foldhash::HashMap;
use object::read::archive::ArchiveFile;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::id::IdVec;
use crate::base::{add, sum};
use crate::formats::elf::ElfFile;
use crate::formats::elf::symbols::{SymbolTable, canonical_name};
use crate::model::compat::Compat;
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::samples::{Counted, Samples};
use crate::model::profile::tree::{NodeId, Tree};
use crate::model::profile::{Profile, Structure};

/// Execution counts, by what became of the function that they are in.
#[derive(Default, Debug, PartialEq, Eq)]
pub struct Fit {
    pub same: u64,
    pub renamed: u64,
    /// The build has several functions that it could be.
    pub ambiguous: u64,
    pub absent: u64,
}

impl Fit {
    pub fn kept(&self) -> u64 {
        sum([self.same, self.renamed])
    }

    pub fn total(&self) -> u64 {
        sum([self.kept(), self.ambiguous, self.absent])
    }
}

/// Whether a profile is of the kind that rustc's programs give, with names that can be read.
pub fn can_rename(profile: &Profile) -> bool {
    profile.structure == Structure::Nested && !profile.traits.is_probe_based && !profile.names().are_hashes
}

/// Whether it is a static library, of Rust's own kind or of C's.
pub fn is_archive(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "rlib" || extension == "a")
}

/// Whether a static library holds LLVM's bitcode in place of machine code, as it does for link-time optimization.
pub fn has_bitcode(library: &Path) -> Result<bool> {
    let mut found = false;
    let visit = |member: &[u8]| {
        found |= member.starts_with(b"BC\xc0\xde");
        Ok(())
    };
    for_each_member(library, visit).in_file(library)?;
    Ok(found)
}

/// The programs need debug info, and may be static libraries. This recurses, so it needs a worker's stack.
pub fn rename_for(profile: &Profile, programs: &[PathBuf]) -> Result<(Profile, Fit)> {
    let mut candidates = Candidates::for_names(profile.names());
    for program in programs {
        let offer = if is_archive(program) { offer_names_of_archive } else { offer_names };
        offer(program, &mut candidates).of_kind(ErrorKind::Binary).in_file(program)?;
    }
    Ok(Renamer::run(profile, candidates))
}

/// The symbol table lacks the functions that were always inlined. The debug info's strings have those, but a linker may
/// store a short name such as `main` only as the end of a longer one.
fn offer_names(program: &Path, candidates: &mut Candidates) -> Result<()> {
    let file = ElfFile::open(program)?;
    for_each_debug_string(&file, |string| candidates.offer_debug_string(string))?;
    let Some(table) = SymbolTable::of(&file, &file)? else { return Ok(()) };
    let names = table.names();
    table.for_each(|symbol| {
        if symbol.is_function && symbol.size != 0 {
            candidates.offer(canonical_name(&names.get(symbol.name)?));
        }
        Ok(())
    })
}

fn offer_names_of_archive(library: &Path, candidates: &mut Candidates) -> Result<()> {
    for_each_member(library, |member| {
        if !member.starts_with(&object::elf::ELFMAG) {
            return Ok(());
        }
        let file = ElfFile64::<LittleEndian>::parse(member)?;
        if let Some(strings) = file.section_by_name(".debug_str") {
            for string in strings.data()?.split_str("\0") {
                candidates.offer_debug_string(string);
            }
        }
        for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() != 0) {
            candidates.offer(canonical_name(symbol.name_bytes()?));
        }
        Ok(())
    })
}

fn for_each_member(library: &Path, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let bytes = std::fs::read(library)?;
    for member in ArchiveFile::parse(bytes.as_slice())?.members() {
        visit(member?.data(bytes.as_slice())?)?;
    }
    Ok(())
}

fn for_each_debug_string(file: &ElfFile, mut visit: impl FnMut(&[u8])) -> Result<()> {
    let section = file.section(".debug_str")?.ok_or_else(|| Error::new("it has no debug info"))?;
    let mut scanner = section.scanner();
    let mut position = 0;
    let mut wanted = 1;
    while position + wanted <= section.len() {
        let bytes = scanner.ahead(position, wanted)?;
        match bytes.find_byte(0) {
            Some(len) => {
                visit(&bytes[..len]);
                position += len + 1;
                wanted = 1;
            }
            None => wanted = bytes.len() + 1,
        }
    }
    Ok(())
}

/// A function's path, without hashes. A symbol of C or of `#[no_mangle]` is its own.
fn path_of(symbol: &[u8]) -> Vec<u8> {
    let demangled = addr2line::demangle(&symbol.to_str_lossy(), gimli::DW_LANG_Rust);
    demangled.map_or_else(|| symbol.to_vec(), String::into_bytes)
}

/// Each crate that uses a generic or inline function has a copy of it. The newer mangling ends with that crate, as in
/// `Cs9Ku4PqrhSxi_5hello`, or with a reference such as `B4_` if the path has named the crate already.
fn copy_in_same_crate<'a>(symbol: &[u8], copies: &'a [Box<[u8]>]) -> Option<&'a [u8]> {
    fn ending(symbol: &[u8]) -> Option<&[u8]> {
        Some(symbol.strip_prefix(b"_R")?.rsplit_once_str("_")?.1)
    }
    let wanted = ending(symbol)?;
    let mut alike = copies.iter().filter(|copy| ending(copy) == Some(wanted));
    let first = alike.next()?;
    alike.next().is_none().then_some(first)
}

struct Candidates {
    /// For each path that the profile has, the build's symbols with that path.
    by_path: HashMap<Vec<u8>, Vec<Box<[u8]>>>,
    /// Whether the profile has any symbol that is mangled as Rust's are.
    is_of_rust: bool,
}

#[derive(Clone, Copy)]
enum Counterpart {
    Same(NameId),
    Renamed(NameId),
    Ambiguous,
    Absent,
}

impl Candidates {
    fn for_names(names: &Names) -> Self {
        let by_path = names.ids().map(|name| (path_of(names.get(name)), Vec::new())).collect();
        Self { by_path, is_of_rust: names.ids().any(|name| path_of(names.get(name)) != names.get(name)) }
    }

    /// These strings hold the short name of every Rust function too, which a C function may have by chance.
    fn offer_debug_string(&mut self, string: &[u8]) {
        if self.is_of_rust {
            self.offer(string);
        }
    }

    fn offer(&mut self, symbol: &[u8]) {
        // Every program has this one, so it does not show that a profile is of this program.
        if !self.is_of_rust && symbol == b"main" {
            return;
        }
        if let Some(symbols) = self.by_path.get_mut(&path_of(symbol)) {
            symbols.push(symbol.into());
        }
    }

    fn sort(&mut self) {
        for symbols in self.by_path.values_mut() {
            symbols.sort_unstable();
            symbols.dedup();
        }
    }

    /// They must have been sorted. The id is one of `new_names`.
    fn counterpart(&self, symbol: &[u8], new_names: &mut Names) -> Counterpart {
        let symbols = &self.by_path[&path_of(symbol)];
        if symbols.binary_search_by(|other| (**other).cmp(symbol)).is_ok() {
            return Counterpart::Same(new_names.intern(symbol));
        }
        match &symbols[..] {
            [] => Counterpart::Absent,
            [only] => Counterpart::Renamed(new_names.intern(only)),
            several => match copy_in_same_crate(symbol, several) {
                Some(copy) => Counterpart::Renamed(new_names.intern(copy)),
                None => Counterpart::Ambiguous,
            },
        }
    }
}

impl Counterpart {
    fn name(self) -> Option<NameId> {
        match self {
            Self::Same(name) | Self::Renamed(name) => Some(name),
            Self::Ambiguous | Self::Absent => None,
        }
    }
}

struct Renamer<'a> {
    old: &'a Profile,
    new: Profile,
    counterparts: IdVec<NameId, Counterpart>,
    fit: Fit,
}

impl<'a> Renamer<'a> {
    fn run(old: &'a Profile, mut candidates: Candidates) -> (Profile, Fit) {
        candidates.sort();
        let mut names = Compat::OFF.new_names();
        let counterparts = old.names().ids().map(|name| candidates.counterpart(old.names().get(name), &mut names));
        let counterparts = counterparts.collect();
        let new = Profile::new(old.structure, old.traits, Tree::new(names));
        let mut renamer = Self { old, new, counterparts, fit: Fit::default() };
        for function in old.top_level() {
            renamer.copy(function, false, None);
        }
        (renamer.new, renamer.fit)
    }

    /// Copies a node with its inlinees. If the build lacks it, as it does a benchmark's loop, they become functions of
    /// their own.
    fn copy(&mut self, node: NodeId, is_inlinee: bool, new_caller: Option<NodeId>) {
        let old = self.old;
        let (old_name, call) = old.tree.frame(node);
        let counterpart = self.counterparts[old_name];
        self.count(node, counterpart);
        let copy = counterpart.name().map(|name| match new_caller {
            Some(caller) => self.new.tree.child(caller, name, call),
            None => self.new.tree.base(name),
        });
        if let (Some(copy), Some(packed)) = (copy, old.samples(node)) {
            let mut samples = Samples { total: packed.total, head: packed.head, ..Samples::default() };
            // An inlinee has no head count.
            if new_caller.is_none() && is_inlinee {
                samples.head = packed.entry_estimate();
            }
            for entry in packed.entries() {
                if let Some(counted) = self.renamed(entry.counted) {
                    samples.push(entry.location, counted, entry.count);
                }
            }
            self.new.accumulate(copy, samples);
        }
        for inlinee in old.inlinees(node) {
            self.copy(inlinee, true, copy);
        }
    }

    fn renamed(&self, counted: Counted) -> Option<Counted> {
        match counted {
            Counted::Executions => Some(counted),
            Counted::Calls(callee) => self.counterparts[callee].name().map(Counted::Calls),
            Counted::Vtable(table) => self.counterparts[table].name().map(Counted::Vtable),
        }
    }

    fn count(&mut self, node: NodeId, counterpart: Counterpart) {
        let Some(samples) = self.old.samples(node) else { return };
        let share = match counterpart {
            Counterpart::Same(_) => &mut self.fit.same,
            Counterpart::Renamed(_) => &mut self.fit.renamed,
            Counterpart::Ambiguous => &mut self.fit.ambiguous,
            Counterpart::Absent => &mut self.fit.absent,
        };
        add(share, sum(samples.body().map(|(_, count)| count)));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;
    use crate::formats::codec;
    use crate::io::input::Source;
    use crate::model::settings::{Format, WriteSettings};

    /// Writes out `<function:digit>` as the symbol of `app::function` with a hash of that digit.
    fn mangled(text: &str) -> String {
        let mut pieces = text.split('<');
        let mut whole = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let (symbol, rest) = piece.split_once('>').unwrap();
            let (function, digit) = symbol.split_once(':').unwrap();
            whole += &format!("_ZN3app{}{function}17h{}E{rest}", function.len(), digit.repeat(16));
        }
        whole
    }

    fn renamed(profile: &str, symbols: &str) -> (String, Fit) {
        let source = Source::Stream { name: "test".into(), stream: Box::new(Cursor::new(mangled(profile))) };
        let old = codec::read(source, Compat::OFF.new_names()).unwrap().profile;
        let mut candidates = Candidates::for_names(old.names());
        for symbol in mangled(symbols).split(' ') {
            candidates.offer(symbol.as_bytes());
        }
        let (new, fit) = Renamer::run(&old, candidates);
        let mut text = Cursor::new(Vec::new());
        let settings = WriteSettings { format: Format::Text, ..WriteSettings::default() };
        codec::write(&new, &[], &settings, Compat::OFF, &mut text).unwrap();
        (String::from_utf8(text.into_inner()).unwrap(), fit)
    }

    #[test]
    fn functions_inlinees_and_callees_take_the_hashes_of_the_build() {
        let profile = "<parse:1>:70:5\n 1: 40 <next:1>:30 <gone:1>:9\n 2: <next:1>:30\n  0: 30\nmain:3:1\n 0: 3\n";
        let (text, fit) = renamed(profile, "<parse:2> <next:2> <next:2> main");
        assert_eq!(text, mangled("<parse:2>:70:5\n 1: 40 <next:2>:30\n 2: <next:2>:30\n  0: 30\nmain:3:1\n 0: 3\n"));
        assert_eq!(fit, Fit { same: 3, renamed: 70, ..Fit::default() });
    }

    #[test]
    fn what_was_inlined_into_a_harness_joins_its_own_function() {
        let profile = "<bench:1>:100:1\n 0: 10\n 1: <parse:1>:90\n  0: 20\n  1: 70\n<parse:2>:9:2\n 0: 2\n 1: 7\n";
        let (text, fit) = renamed(profile, "<parse:2>");
        assert_eq!(text, mangled("<parse:2>:99:22\n 0: 22\n 1: 77\n"));
        assert_eq!(fit, Fit { same: 9, renamed: 90, ambiguous: 0, absent: 10 });
    }

    #[test]
    fn a_symbol_of_another_language_fits_only_if_the_build_has_it() {
        let (text, fit) = renamed("exported:8:1\n 0: 8\nluaV_execute:5:1\n 0: 5\n_Z4nextm:2:1\n 0: 2\n", "exported");
        assert_eq!(text, "exported:8:1\n 0: 8\n");
        assert_eq!(fit, Fit { same: 8, absent: 7, ..Fit::default() });
    }

    #[test]
    fn of_the_copies_of_one_instance_that_in_the_same_crate_is_taken() {
        let copy_in = |ending: &str| format!("_RINvNtCsgEmfK2I1SDS_4core10intrinsics11rotate_leftyE{ending}");
        let profile = format!("{}:8:1\n 0: 8\n", copy_in("Cs111_3app"));
        let build = ["B4_", "Cs222_3app", "Cs333_6engine"].map(copy_in).join(" ");
        assert_eq!(renamed(&profile, &build).0, format!("{}:8:1\n 0: 8\n", copy_in("Cs222_3app")));

        let with_two_versions = format!("{build} {}", copy_in("Cs444_3app"));
        assert_eq!(renamed(&profile, &with_two_versions).1, Fit { ambiguous: 8, ..Fit::default() });
    }

    #[test]
    fn one_of_several_instances_is_never_guessed() {
        let (text, fit) = renamed("<sort:1>:8:1\n 0: 8\n<sort:2>:5:1\n 0: 5\n", "<sort:3> <sort:2>");
        assert_eq!(text, mangled("<sort:2>:5:1\n 0: 5\n"));
        assert_eq!(fit, Fit { same: 5, ambiguous: 8, ..Fit::default() });
    }
}
