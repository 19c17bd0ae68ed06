//! The *write* stage: from what a run made to the bytes of a file.

use std::io::{Seek, Write};

use crate::base::error::Result;
use crate::formats::codec;
use crate::model::compat::Compat;
use crate::model::profile::Profile;
use crate::model::settings::WriteSettings;
use crate::model::unsymbolized::Unsymbolized;

/// What a run makes of one binary.
pub enum Product {
    /// `symbol_list` is the section of that name, for the formats that have one.
    Profile {
        profile: Box<Profile>,
        symbol_list: Vec<u8>,
    },
    Counters(Unsymbolized),
}

pub fn write(product: Product, settings: &WriteSettings, compat: Compat, out: &mut (impl Write + Seek)) -> Result<()> {
    match product {
        Product::Profile { profile, symbol_list } => codec::write(&profile, &symbol_list, settings, compat, out),
        Product::Counters(counters) => Ok(counters.write(out)?),
    }
}
