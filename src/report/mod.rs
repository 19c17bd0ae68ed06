//! Takes the account of a run and its profiles, and gives one HTML page with the account, a flame graph and the hot
//! functions. The page needs no other file, and its size is bounded however large the profiles are.
//!
//! What a part shows is gone by the end of the run, so each is gathered early into a [`Digest`]:
//!
//! | Part | Taken from | When |
//! | --- | --- | --- |
//! | [`lines`] | the sampled ranges and the DWARF | before *generate* consumes the binary |
//! | [`flame`], [`functions`] | the profile | before *refine* merges and copies contexts |
//!
//! Rust only selects and serializes. The scripts in `page/` build the page from the JSON, as text nodes.

mod flame;
mod functions;
pub mod lines;
mod weights;

use std::io::{self, Write};

use flame::Flame;
use functions::Functions;
use lines::HotLines;
use serde::Serialize;

use crate::diagnose::Account;
use crate::model::profile::Profile;

/// Names of templates can be kilobytes long, which would outweigh the rest of the page.
const MOST_NAME_CHARS: usize = 200;

/// What the page shows of one profile.
#[derive(Serialize)]
pub struct Digest {
    flame: Flame,
    functions: Functions,
    /// What the source lines leave out, or why there are none.
    lines_note: String,
}

impl Digest {
    /// `lines` is absent if the profile was read rather than generated.
    pub fn of(profile: &Profile, lines: Option<HotLines>) -> Self {
        let lines = lines.unwrap_or_else(|| HotLines::absent("an existing profile has no addresses"));
        let weights = weights::Weights::of(profile);
        Self { flame: Flame::of(&weights), functions: Functions::of(&weights, &lines), lines_note: lines.note }
    }
}

/// The JSON that the scripts of the page get.
#[derive(Serialize)]
struct Page<'a> {
    account: &'a Account,
    /// There is one for each of the account's profiles.
    sections: Vec<Section<'a>>,
}

#[derive(Serialize)]
struct Section<'a> {
    mode: String,
    /// Why samples were dropped: a number of samples, and the words for their cause.
    causes: Vec<(u64, &'static str)>,
    digest: Option<&'a Digest>,
}

/// `digests` has one for each of the account's profiles, or none at all if they are unsymbolized.
pub fn write(out: &mut impl Write, account: &Account, digests: &[Digest]) -> io::Result<()> {
    let mut sections = Vec::new();
    for (index, profile) in account.profiles.iter().enumerate() {
        let causes = profile.samples.dropped.causes(profile.basic_events).collect();
        sections.push(Section { mode: profile.mode(), causes, digest: digests.get(index) });
    }
    let json = serde_json::to_string(&Page { account, sections })?;
    write!(
        out,
        include_str!("page/template.html"),
        style = include_str!("page/style.css"),
        script = concat!(
            include_str!("page/dom.js"),
            include_str!("page/flame.js"),
            include_str!("page/functions.js"),
            include_str!("page/script.js")
        ),
        // Only a `<` can end a script element or open a comment in it, and JSON has it only in strings.
        data = json.replace('<', r"\u003c"),
    )
}

/// A symbol as people read it: demangled, and cut if it is very long.
fn display_name(symbol: &[u8]) -> String {
    let mut name = addr2line::demangle_auto(String::from_utf8_lossy(symbol), None).into_owned();
    if let Some((end, _)) = name.char_indices().nth(MOST_NAME_CHARS) {
        name.replace_range(end.., "…");
    }
    name
}
