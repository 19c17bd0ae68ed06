//! Takes the account of a run and its profiles, and gives one HTML page with the account, a flame graph and the hot
//! functions with their callers. The page needs no other file, and its size is bounded however large the profiles are.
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
mod widest;

use std::io::{self, Write};
use std::path::Path;

use flame::Flame;
use functions::Functions;
use lines::HotLines;
use serde::Serialize;

use crate::diagnose::warning::Warning;
use crate::diagnose::{Account, ProfileAccount};
use crate::model::overview::weights::Weights;
use crate::model::profile::Profile;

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
        let lines = lines.unwrap_or_else(|| HotLines::absent("a stored profile has no addresses"));
        let weights = Weights::of(profile);
        let functions = Functions::of(&weights, &lines);
        Self { flame: Flame::of(&weights, &functions), functions, lines_note: lines.note }
    }
}

/// The JSON that the scripts of the page get.
#[derive(Serialize)]
struct Page<'a> {
    profgen_version: &'static str,
    /// It is absent from the page of a stored profile.
    run: Option<&'a Account>,
    /// There is one for each profile.
    sections: Vec<Section<'a>>,
}

#[derive(Serialize)]
struct Section<'a> {
    /// The path of the binary, or of a stored profile.
    subject: String,
    kind: String,
    warnings: &'a [Warning],
    account: Option<&'a ProfileAccount>,
    /// Why samples were dropped: a number of samples, and the words for their cause.
    causes: Vec<(u64, &'static str)>,
    digest: Option<&'a Digest>,
}

/// Writes the page of a run. `digests` has one for each of its profiles, or none at all if they are unsymbolized.
pub fn write(out: &mut impl Write, run: &Account, digests: &[Digest]) -> io::Result<()> {
    let mut sections = Vec::new();
    for (index, account) in run.profiles.iter().enumerate() {
        sections.push(Section {
            subject: account.binary.clone(),
            kind: account.mode(),
            warnings: &account.warnings,
            account: Some(account),
            causes: account.samples.dropped.causes(account.basic_events).collect(),
            digest: digests.get(index),
        });
    }
    write_page(out, Some(run), sections)
}

/// Writes the page of a stored profile, which has no account.
pub fn write_stored(
    out: &mut impl Write,
    path: &Path,
    kind: String,
    profile: &Profile,
    warnings: &[Warning],
) -> io::Result<()> {
    let digest = Digest::of(profile, None);
    let subject = path.display().to_string();
    let section = Section { subject, kind, warnings, account: None, causes: Vec::new(), digest: Some(&digest) };
    write_page(out, None, vec![section])
}

fn write_page(out: &mut impl Write, run: Option<&Account>, sections: Vec<Section>) -> io::Result<()> {
    let json = serde_json::to_string(&Page { profgen_version: env!("CARGO_PKG_VERSION"), run, sections })?;
    write!(
        out,
        include_str!("page/template.html"),
        style = include_str!("page/style.css"),
        script = concat!(
            include_str!("page/dom.js"),
            include_str!("page/digest.js"),
            include_str!("page/list.js"),
            include_str!("page/layout.js"),
            include_str!("page/flame.js"),
            include_str!("page/functions.js"),
            include_str!("page/selection.js"),
            include_str!("page/account.js"),
            include_str!("page/script.js")
        ),
        // Only a `<` can end a script element or open a comment in it, and JSON has it only in strings.
        data = json.replace('<', r"\u003c"),
    )
}
