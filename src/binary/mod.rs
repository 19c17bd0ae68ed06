//! The *open* stage: from the path of a binary to its layout, code and functions.
//!
//! Nothing large stays in memory. Sections are handles to ranges of open files, which later stages read in part.

pub mod blocks;
pub mod build_id;
pub mod code;
mod debug_file;
pub mod elf;
pub mod functions;
pub mod inflation;
pub mod layout;
pub mod paged;
pub mod section;
pub mod symbols;
mod x86;

use std::path::{Path, PathBuf};

use build_id::BuildId;
use code::{Class, Code};
use elf::ElfFile;
use functions::Functions;
use layout::Layout;
use section::Section;
use symbols::{Home, SymbolTable};

use crate::address::CodeAddress;
use crate::dwarf::DebugInfo;
use crate::error::{Error, InFile, Result};
use crate::options::BinaryOptions;

/// The variable by which LLVM marks code built with flow-sensitive discriminators.
const FS_DISCRIMINATOR_MARK: &[u8] = b"__llvm_fs_discriminator__";

pub struct Binary {
    pub path: PathBuf,
    pub build_id: Option<BuildId>,
    pub is_position_independent: bool,
    /// Whether it is a dynamically linked program.
    pub has_interpreter: bool,
    pub is_kernel: bool,
    pub has_fs_discriminators: bool,
    pub layout: Layout,
    pub code: Code,
    pub functions: Functions,
    pub symbols: SymbolTable,
    pub debug_info: DebugInfo,
    /// Present if the profile is to be keyed by pseudo probes rather than by lines.
    pub probes: Option<ProbeSections>,
}

pub struct ProbeSections {
    pub records: Section,
    pub descriptors: Section,
}

impl Binary {
    pub fn open(path: &Path, options: &BinaryOptions) -> Result<Self> {
        Self::load(path, options).in_file(path)
    }

    fn load(path: &Path, options: &BinaryOptions) -> Result<Self> {
        let elf = ElfFile::open(path)?;
        let layout = Layout::of(&elf)?;
        let mut code = Code::new(&elf, &layout)?;
        let separate = match &options.debug_binary {
            Some(debug_path) => Some(debug_file::named(&elf, debug_path, options.ignore_build_id)?),
            None if elf.has(".debug_info") => None,
            None => debug_file::find(&elf, &options.debug_file_directory)?,
        };
        let debug = separate.as_ref().unwrap_or(&elf);
        let probes = if options.use_dwarf_correlation { None } else { probe_sections([&elf, debug])? };
        if probes.is_none() && !debug.has(".debug_info") {
            return Err(no_debug_info(debug));
        }
        let symbols = match SymbolTable::of(&elf, &elf)? {
            Some(symbols) => symbols,
            None => SymbolTable::of(debug, &elf)?.ok_or_else(|| {
                Error::new("the binary is stripped: it has no symbol table and no debug info")
                    .fix("pass the unstripped build or its debug file as --debug-binary")
            })?,
        };

        let (mut starts, mut has_fs_discriminators) = (Vec::new(), false);
        let names = symbols.names();
        symbols.for_each(|symbol| {
            match symbol.home {
                Home::Code => starts.extend(layout.code_address(symbol.address)),
                Home::Data if symbol.size <= 8 => {
                    has_fs_discriminators |= names.get(symbol.name)? == FS_DISCRIMINATOR_MARK
                }
                _ => {}
            }
            Ok(())
        })?;
        code.set_symbols(starts);

        let supplement = debug_file::supplement(debug, &options.debug_file_directory)?;
        let debug_info = DebugInfo::index(debug, supplement.as_ref(), options.dwp.as_deref(), &elf.path, &layout)?;
        let recover = probes.is_some() && options.load_function_from_symbol;
        let functions = Functions::new(debug_info.subprograms(), &symbols, &layout, recover)?;
        Ok(Self {
            path: elf.path.clone(),
            build_id: elf.build_id.clone(),
            is_position_independent: elf.is_position_independent,
            has_interpreter: elf.has(".interp"),
            is_kernel: options.kernel || layout.is_kernel(),
            has_fs_discriminators,
            layout,
            code,
            functions,
            symbols,
            debug_info,
            probes,
        })
    }

    /// Whether the frame pointer may not describe the current function yet, or any more: in the first two
    /// instructions of a function, and in a return and the instruction before it.
    pub fn is_prologue_or_epilogue(&self, instruction: CodeAddress) -> bool {
        let starts_function = |address| self.functions.starting_at(address).is_some();
        self.code.class(instruction) == Class::Return
            || self.code.class(self.code.end_of(instruction)) == Class::Return
            || starts_function(instruction)
            || self.code.previous(instruction).is_some_and(starts_function)
    }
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
    error.in_file(&file.path).fix("pass the unstripped build or its debug file as --debug-binary, or build with -g")
}
