//! How every tool names a function.

use std::fmt;

use bstr::ByteSlice;
use serde::Serialize;

use crate::diagnose::Printable;
use crate::diagnose::names::demangled;
use crate::model::profile::names::{NameId, Names};

/// The JSON. A field is never removed or given another meaning.
#[derive(Serialize)]
pub struct FunctionName {
    /// It is demangled.
    pub name: String,
    /// As the profile has it. A hash is in decimal.
    pub symbol: String,
}

impl FunctionName {
    pub fn of(names: &Names, name: NameId) -> Self {
        Self::new(names.get(name))
    }

    pub fn new(symbol: &[u8]) -> Self {
        Self { name: demangled(symbol), symbol: symbol.to_str_lossy().into_owned() }
    }
}

impl fmt::Display for FunctionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.name).fmt(f)
    }
}
