//! The *open* stage takes the path of a binary, and gives a [`Binary`] with its layout, code and functions.
//!
//! It comes before the trace is read, because samples are unwound against the code as they arrive. It finds the files
//! that hold the debug info, and reads of them only what every address needs. The rest waits until it is known what
//! was sampled.

#[cfg(test)]
mod inline_stack_tests;
pub mod modules;
mod patches;

use std::path::Path;

use crate::base::address::CodeAddress;
use crate::base::error::{Error, ErrorKind, InFile, Remedy, Result};
use crate::binary::Binary;
use crate::binary::code::Code;
use crate::binary::functions::Functions;
use crate::formats::dwarf::{DebugInfo, Sources};
use crate::formats::elf::symbols::{Home, SymbolTable};
use crate::formats::elf::{ElfFile, debug_file, module, open_object_file};
use crate::formats::probes::ProbeSections;
use crate::io::section::ObjectFile;
use crate::model::compat::Compat;
use crate::model::layout::Layout;
use crate::model::settings::OpenSettings;

/// The variable by which LLVM marks code built with flow-sensitive discriminators.
const FS_DISCRIMINATOR_MARK: &[u8] = b"__llvm_fs_discriminator__";
/// The names of larger variables need not be read to find it.
const MAX_MARK_BYTES: u64 = 8;

pub fn open(path: &Path, settings: &OpenSettings, compat: Compat) -> Result<Binary> {
    load(path, settings, compat).in_file(path).of_kind(ErrorKind::Binary)
}

fn load(path: &Path, settings: &OpenSettings, compat: Compat) -> Result<Binary> {
    let mut elf = ElfFile::open(path)?;
    module::load(&mut elf)?;
    let layout = elf.layout()?;
    let mut code = Code::new(&elf, &layout)?;
    let mut debug_file = separate_debug_file(&elf, settings)?;
    if let Some(debug) = &mut debug_file {
        module::load_debug_file(debug, &elf).in_file(&debug.path)?;
    }
    let debug = debug_file.as_ref().unwrap_or(&elf);
    let probes = if settings.ignores_probes { None } else { probe_sections([&elf, debug])? };
    if probes.is_none() && !debug.has(".debug_info") {
        return Err(no_debug_info(debug));
    }

    let symbols = symbol_table(&elf, debug)?;
    let SymbolScan { code_addresses, has_fs_discriminators } = scan_symbols(&symbols, &layout)?;
    code.set_symbols(code_addresses);
    let is_kernel = settings.is_kernel || layout.is_kernel();
    let finder = patches::Finder { elf: &elf, layout: &layout, code: &code, is_kernel };
    let (patches, kernel_notes) = finder.find(&symbols, compat)?;
    code.set_patches(patches);

    let debug_info = index_debug_info(&elf, debug, &layout, settings)?;
    let recovers_functions = probes.is_some() && settings.adds_functions_from_symbols;
    let functions = Functions::new(debug_info.subprograms(), &symbols, &layout, recovers_functions)?;
    Ok(Binary {
        path: elf.path.clone(),
        build_id: elf.build_id.clone(),
        is_position_independent: elf.is_position_independent,
        has_interpreter: elf.has(".interp"),
        is_kernel,
        module: elf.module.clone(),
        ignores_build_id: settings.ignores_build_id,
        has_fs_discriminators,
        kernel_notes,
        layout,
        code,
        functions,
        symbols,
        debug_info,
        probes,
    })
}

/// The debug file that the user named or, if the binary has no debug info of its own, the one that can be found.
fn separate_debug_file(binary: &ElfFile, settings: &OpenSettings) -> Result<Option<ElfFile>> {
    if let Some(path) = &settings.debug_file {
        return debug_file::named(binary, path, settings.ignores_build_id).map(Some);
    }
    if binary.has(".debug_info") {
        return Ok(None);
    }
    debug_file::find(binary, &settings.debug_directories)
}

/// The sections of pseudo probes in the first file that has both.
fn probe_sections(files: [&ElfFile; 2]) -> Result<Option<ProbeSections>> {
    for file in files {
        let records = file.section(".pseudo_probe")?;
        let descriptors = file.section(".pseudo_probe_desc")?;
        if let (Some(records), Some(descriptors)) = (records, descriptors) {
            return Ok(Some(ProbeSections { records, descriptors }));
        }
    }
    Ok(None)
}

/// The binary's own symbol table or, if it is stripped, that of the debug file.
fn symbol_table(binary: &ElfFile, debug: &ElfFile) -> Result<SymbolTable> {
    for file in [binary, debug] {
        if let Some(table) = SymbolTable::of(file, binary)? {
            return Ok(table);
        }
    }
    Err(Error::new("the binary is stripped: it has no symbol table and no debug info").remedy(Remedy::DebugFile))
}

/// What one pass over the symbol table finds.
#[derive(Default)]
struct SymbolScan {
    /// The addresses of the symbols in executable sections.
    code_addresses: Vec<CodeAddress>,
    has_fs_discriminators: bool,
}

fn scan_symbols(symbols: &SymbolTable, layout: &Layout) -> Result<SymbolScan> {
    let mut scan = SymbolScan::default();
    let names = symbols.names();
    symbols.for_each(|symbol| {
        if symbol.home == Home::Code
            && let Some(address) = layout.code_address(symbol.address)
        {
            scan.code_addresses.push(address);
        }
        let may_be_mark = symbol.home == Home::Data && symbol.size <= MAX_MARK_BYTES;
        if may_be_mark && names.get(symbol.name)? == FS_DISCRIMINATOR_MARK {
            scan.has_fs_discriminators = true;
        }
        Ok(())
    })?;
    Ok(scan)
}

fn index_debug_info(binary: &ElfFile, debug: &ElfFile, layout: &Layout, settings: &OpenSettings) -> Result<DebugInfo> {
    let supplement = debug_file::supplement(debug, &settings.debug_directories)?;
    let sources = Sources {
        file: debug,
        supplement: supplement.as_ref().map(|file| file as &dyn ObjectFile),
        package: settings.dwarf_package.as_deref(),
        binary_path: &binary.path,
        open: open_object_file,
    };
    DebugInfo::index(&sources, layout)
}

fn no_debug_info(file: &ElfFile) -> Error {
    let error = if file.has(".zdebug_info") {
        Error::new("the debug info is compressed in the obsolete .zdebug format")
            .fix("convert it with `objcopy --compress-debug-sections=zlib-gabi`")
    } else if file.has(".gnu_debuglink") {
        Error::new(
            "the binary has no debug info, and the file that its .gnu_debuglink names is missing or of another build",
        )
    } else {
        Error::new("the binary has no debug info")
    };
    error.in_file(&file.path).remedy(Remedy::DebugFileOrRebuild)
}
