//! One home for each outside format. None knows another, or a stage.
//!
//! | Module | Format |
//! | --- | --- |
//! | [`elf`] | sections, segments, symbols and debug links |
//! | [`x86`] | machine code |
//! | [`patch_tables`] | the places where Linux rewrites its code |
//! | [`dwarf`] | functions, inlining and lines |
//! | [`probes`] | LLVM's pseudo probes |
//! | [`trace`] | perf.data and the text of `perf script` |
//! | [`codec`] | LLVM's sample profiles and unsymbolized counters |

pub mod codec;
pub mod dwarf;
pub mod elf;
pub mod patch_tables;
pub mod probes;
pub mod trace;
pub mod x86;
