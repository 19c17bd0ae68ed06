//! The settings of the stages, and the data that passes between them. Nothing here reads a file.
//!
//! | Data | Made by | Used by |
//! | --- | --- | --- |
//! | [`counts`] | aggregate | symbolize, generate |
//! | [`facts`] | aggregate | diagnose |
//! | [`symbols`] | symbolize | generate, refine |
//! | [`profile`] | generate | refine, write |
//! | [`overview`] | a finished profile | the report, the tools |
//! | [`unsymbolized`], [`tallies`] | generate | write |

pub mod compat;
pub mod counts;
pub mod facts;
pub mod function;
pub mod instruction;
pub mod layout;
pub mod module_name;
pub mod overview;
pub mod profile;
pub mod recursion;
pub mod settings;
pub mod symbols;
pub mod tallies;
pub mod unsymbolized;
