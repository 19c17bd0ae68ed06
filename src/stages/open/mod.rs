//! The *open* stage: from the path of a binary to its layout, code and functions.

#[cfg(test)]
mod dwarf_tests;

use std::path::Path;

use crate::base::error::{Error, ErrorKind, InFile, Remedy, Result};
use crate::binary::Binary;
use crate::binary::code::Code;
use crate::binary::functions::Functions;
use crate::formats::dwarf::{DebugInfo, Sources};
use crate::formats::elf::symbols::{Home, SymbolTable};
use crate::formats::elf::{ElfFile, debug_file, open_object_file};
use crate::formats::probes::ProbeSections;
use crate::io::section::ObjectFile;
use crate::model::settings::OpenSettings;

/// The variable by which LLVM marks code built with flow-sensitive discriminators.
const FS_DISCRIMINATOR_MARK: &[u8] = b"__llvm_fs_discriminator__";

pub fn open(path: &Path, settings: &OpenSettings) -> Result<Binary> {
    load(path, settings).in_file(path).of_kind(ErrorKind::Binary)
}

fn load(path: &Path, settings: &OpenSettings) -> Result<Binary> {
    let elf = ElfFile::open(path)?;
    let layout = elf.layout()?;
    let mut code = Code::new(&elf, &layout)?;
    let separate = match &settings.debug_file {
        Some(debug_path) => Some(debug_file::named(&elf, debug_path, settings.ignores_build_id)?),
        None if elf.has(".debug_info") => None,
        None => debug_file::find(&elf, &settings.debug_directories)?,
    };
    let debug = separate.as_ref().unwrap_or(&elf);
    let probes = if settings.ignores_probes { None } else { probe_sections([&elf, debug])? };
    if probes.is_none() && !debug.has(".debug_info") {
        return Err(no_debug_info(debug));
    }
    let symbols = match SymbolTable::of(&elf, &elf)? {
        Some(symbols) => symbols,
        None => SymbolTable::of(debug, &elf)?.ok_or_else(|| {
            Error::new("the binary is stripped: it has no symbol table and no debug info").remedy(Remedy::DebugFile)
        })?,
    };

    let (mut starts, mut has_fs_discriminators) = (Vec::new(), false);
    let names = symbols.names();
    symbols.for_each(|symbol| {
        match symbol.home {
            Home::Code => starts.extend(layout.code_address(symbol.address)),
            Home::Data if symbol.size <= 8 => has_fs_discriminators |= names.get(symbol.name)? == FS_DISCRIMINATOR_MARK,
            _ => {}
        }
        Ok(())
    })?;
    code.set_symbols(starts);

    let supplement = debug_file::supplement(debug, &settings.debug_directories)?;
    let sources = Sources {
        file: debug,
        supplement: supplement.as_ref().map(|file| file as &dyn ObjectFile),
        package: settings.dwarf_package.as_deref(),
        binary_path: &elf.path,
        open: open_object_file,
    };
    let debug_info = DebugInfo::index(&sources, &layout)?;
    let recover = probes.is_some() && settings.adds_functions_from_symbols;
    let functions = Functions::new(debug_info.subprograms(), &symbols, &layout, recover)?;
    Ok(Binary {
        path: elf.path.clone(),
        build_id: elf.build_id.clone(),
        is_position_independent: elf.is_position_independent,
        has_interpreter: elf.has(".interp"),
        is_kernel: settings.is_kernel || layout.is_kernel(),
        ignores_build_id: settings.ignores_build_id,
        has_fs_discriminators,
        layout,
        code,
        functions,
        symbols,
        debug_info,
        probes,
    })
}

fn probe_sections(files: [&ElfFile; 2]) -> Result<Option<ProbeSections>> {
    for file in files {
        if let (Some(records), Some(descriptors)) =
            (file.section(".pseudo_probe")?, file.section(".pseudo_probe_desc")?)
        {
            return Ok(Some(ProbeSections { records, descriptors }));
        }
    }
    Ok(None)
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
