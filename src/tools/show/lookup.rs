//! Takes what a user typed, and gives the one function that it means.

use std::cmp::Reverse;

use bstr::ByteSlice;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::id::IdVec;
use crate::diagnose::names::demangled;
use crate::diagnose::thousands;
use crate::model::overview::FunctionSums;
use crate::model::profile::names::{Guid, NameId, Names};

/// How many functions an error offers.
const OFFERED: usize = 5;

/// How well a name matches, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Name,
    /// All but the parameters or a suffix.
    Stem,
    Part,
}

/// A symbol or its hash decides at once. Otherwise the best kind of [`Match`] must have only one function.
pub fn find(names: &Names, sums: &IdVec<NameId, FunctionSums>, wanted: &[u8]) -> Result<NameId> {
    let guid = Guid::of(wanted);
    if let Some(name) = names.ids().find(|&name| names.get(name) == wanted || names.guid(name) == guid) {
        return Ok(name);
    }
    let refuse = |problem: String, fix: &str| Err(Error::new(problem).of_kind(ErrorKind::Settings).fix(fix));
    let wanted = wanted.to_str_lossy();
    if names.are_hashes {
        return refuse(
            format!("no function has the MD5 hash of `{wanted}`"),
            "give its whole symbol, as `nm` prints it",
        );
    }

    let mut matches = Vec::new();
    for name in names.ids() {
        matches.extend(match_of(names.get(name), &wanted).map(|kind| (kind, name)));
    }
    matches.sort_unstable_by_key(|&(kind, name)| (kind, Reverse(sums[name].total), names.get(name)));
    match matches.chunk_by(|(a, _), (b, _)| a == b).next() {
        None => refuse(format!("no function's name has `{wanted}` in it"), "try a shorter part of the name"),
        Some(&[(_, name)]) => Ok(name),
        Some(several) => {
            let symbols: Vec<_> =
                several.iter().take(OFFERED).map(|&(_, name)| names.get(name).to_str_lossy()).collect();
            let problem = format!("`{wanted}` fits {} functions", thousands(several.len() as u64));
            refuse(problem, &format!("give more of the name, or a symbol; the hottest: {}", symbols.join(", ")))
        }
    }
}

fn match_of(symbol: &[u8], wanted: &str) -> Option<Match> {
    let name = demangled(symbol);
    match name.strip_prefix(wanted) {
        Some("") => Some(Match::Name),
        Some(rest) if rest.starts_with(['(', '.']) || rest.starts_with(" [") => Some(Match::Stem),
        _ => (name.contains(wanted) || symbol.contains_str(wanted)).then_some(Match::Part),
    }
}
