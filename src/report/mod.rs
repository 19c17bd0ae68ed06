//! The page of `--report`: the account, a flame graph and the hot functions, in one bounded file.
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

/// Names of templates run to kilobytes, which would outweigh the rest of the page.
const NAME_CHARS: usize = 200;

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

#[derive(Serialize)]
struct Page<'a> {
    account: &'a Account,
    /// One for each of the account's profiles.
    sections: Vec<Section<'a>>,
}

#[derive(Serialize)]
struct Section<'a> {
    mode: String,
    causes: Vec<(u64, &'static str)>,
    digest: Option<&'a Digest>,
}

/// `digests` has one for each of the account's profiles, or none at all if they are unsymbolized.
pub fn write(out: &mut impl Write, account: &Account, digests: &[Digest]) -> io::Result<()> {
    let sections = account.profiles.iter().enumerate().map(|(index, profile)| Section {
        mode: profile.mode(),
        causes: profile.samples.dropped.causes(profile.basic_events).collect(),
        digest: digests.get(index),
    });
    let json = serde_json::to_string(&Page { account, sections: sections.collect() })?;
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

/// A symbol as people read it.
fn display_name(symbol: &[u8]) -> String {
    let mut name = addr2line::demangle_auto(String::from_utf8_lossy(symbol), None).into_owned();
    if let Some((end, _)) = name.char_indices().nth(NAME_CHARS) {
        name.replace_range(end.., "…");
    }
    name
}
