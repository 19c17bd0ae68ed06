//! `profgen check`: takes a profile and a build, and gives the share of the samples that the compiler can still apply.
//!
//! | Module | Gives |
//! | --- | --- |
//! | [`usage`] | what the profile has of each function |
//! | [`change`] | whether a function's lines have moved |
//! | [`score`] | the samples that are applied, and those that each function loses |
//! | [`successor`] | the new name of a function that is not found |

mod change;
pub mod score;
mod successor;
mod usage;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use bstr::ByteSlice;
use score::{Loss, Score};
use serde::Serialize;
use successor::{Successor, Successors};

use super::function::FunctionName;
use super::kind::Kind;
use super::outline::{Build, BuildFiles, Function, Wanted, stem};
use crate::base::error::Result;
use crate::base::{add, sum};
use crate::diagnose::warning::Warning;
use crate::diagnose::{counted, percent, thousands};
use crate::formats::codec::Stored;
use crate::model::profile::names::{NameId, Names};

/// The JSON. A field is never removed or given another meaning.
#[derive(Serialize)]
pub struct Findings {
    kind: Kind,
    /// The applied samples, in percent of all.
    pub score: f64,
    /// The sum of the execution counts that have a place in the source.
    samples: u64,
    applied: u64,
    /// Those of the applied samples that are in functions whose lines or calls have moved.
    doubtful: u64,
    /// Those of the applied samples whose code was, it seems, only optimized away in this build.
    assumed: u64,
    lost: BTreeMap<Cause, u64>,
    /// Every function with lost or doubtful samples, the one with most first.
    functions: Vec<StaleFunction>,
    /// How many of them the text lists.
    #[serde(skip)]
    listed: usize,
}

#[derive(Serialize, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "kebab-case")]
enum Cause {
    Gone,
    Renamed,
    UniqueSuffix,
    RustHash,
    Checksum,
    MovedLines,
    MovedCallSites,
}

#[derive(Serialize)]
struct StaleFunction {
    #[serde(flatten)]
    function: FunctionName,
    /// The one that loses most.
    cause: Cause,
    /// They include those of the inlinees that are lost through it.
    lost: u64,
    doubtful: u64,
    new_symbol: Option<String>,
}

/// The profile must have samples.
pub fn check(stored: &Stored, files: &BuildFiles, listed: usize, warnings: &mut Vec<Warning>) -> Result<Findings> {
    let mut wanted = Wanted::by(&stored.profile);
    let mut build = files.read(&wanted, warnings)?;
    let score = Score::of(stored, &build);

    // Without checksums, a renamed function is told by its lines. Only now is it known whose lines to look at.
    if !build.is_probe_based {
        let not_found = score.losses.iter().filter(|(_, loss)| loss.not_found != 0);
        let guids = not_found.map(|(&name, _)| stored.profile.names().guid(name));
        let candidates = Successors::new(&build, &score.usages).candidates(guids);
        if !candidates.is_empty() {
            wanted.functions.extend(candidates);
            drop(build);
            build = files.read(&wanted, &mut Vec::new())?;
        }
    }
    Ok(findings(stored, &build, &score, listed))
}

fn findings(stored: &Stored, build: &Build, score: &Score, listed: usize) -> Findings {
    let successors = Successors::new(build, &score.usages);
    let names = stored.profile.names();
    let mut lost = BTreeMap::new();
    let mut functions = Vec::new();
    for (&name, loss) in &score.losses {
        if loss.total() == 0 && loss.doubtful == 0 {
            continue;
        }
        let symbol = spelling(names, name, build);
        let successor = if loss.not_found == 0 { Successor::None } else { successors.of(names.guid(name), symbol) };
        let parts = by_cause(loss, cause_of_absence(symbol, &successor));
        let cause_of_doubt = if build.is_probe_based { Cause::MovedCallSites } else { Cause::MovedLines };
        let mut greatest = CauseCount { cause: cause_of_doubt, samples: 0 };
        for part in parts.into_iter().filter(|part| part.samples != 0) {
            add(lost.entry(part.cause).or_default(), part.samples);
            if part.samples > greatest.samples {
                greatest = part;
            }
        }
        functions.push(StaleFunction {
            function: FunctionName::new(symbol),
            cause: greatest.cause,
            lost: loss.total(),
            doubtful: loss.doubtful,
            new_symbol: known_successor(&successor).map(|function| function.name.to_str_lossy().into_owned()),
        });
    }
    functions.sort_by_cached_key(|found| {
        (Reverse(found.lost.saturating_add(found.doubtful)), found.function.symbol.clone())
    });
    Findings {
        kind: Kind::of(&stored.profile),
        score: share(score.applied, score.total()),
        samples: score.total(),
        applied: score.applied,
        assumed: score.assumed,
        doubtful: sum(functions.iter().map(|function| function.doubtful)),
        lost,
        functions,
        listed,
    }
}

/// In percent.
pub fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64 * 100.0
}

/// A name of the profile or, for an MD5 hash, the name that the build has for it.
pub fn spelling<'a>(names: &'a Names, name: NameId, build: &'a Build) -> &'a [u8] {
    build.functions.get(&names.guid(name)).map_or(names.get(name), |function| &function.name)
}

fn cause_of_absence(symbol: &[u8], successor: &Successor) -> Cause {
    match successor {
        Successor::None => Cause::Gone,
        Successor::Renamed(_) => Cause::Renamed,
        Successor::SameStem { some, .. } if stem::has_unique_suffix(symbol) || stem::has_unique_suffix(&some.name) => {
            Cause::UniqueSuffix
        }
        Successor::SameStem { .. } => Cause::RustHash,
    }
}

fn known_successor<'a>(successor: &Successor<'a>) -> Option<&'a Function> {
    match *successor {
        Successor::Renamed(function) | Successor::SameStem { some: function, is_only_one: true } => Some(function),
        Successor::SameStem { .. } | Successor::None => None,
    }
}

struct CauseCount {
    cause: Cause,
    samples: u64,
}

fn by_cause(loss: &Loss, absence: Cause) -> [CauseCount; 4] {
    [
        CauseCount { cause: absence, samples: loss.not_found },
        CauseCount { cause: Cause::Checksum, samples: loss.checksum },
        CauseCount { cause: Cause::MovedLines, samples: loss.lines },
        CauseCount { cause: Cause::MovedCallSites, samples: loss.call_sites },
    ]
}

impl Cause {
    fn words(self) -> &'static str {
        match self {
            Self::Gone => "gone",
            Self::Renamed => "renamed",
            Self::UniqueSuffix => "another .__uniq suffix",
            Self::RustHash => "another Rust hash",
            Self::Checksum => "changed checksum",
            Self::MovedLines => "moved lines",
            Self::MovedCallSites => "moved call sites",
        }
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_all = |samples| percent(samples, self.samples);
        // Rounding up would show a score that passes a limit which it fails.
        let score = (self.score * 10.0).floor() / 10.0;
        writeln!(f, "applies  {score:.1}% of {} samples ({})", thousands(self.samples), self.kind)?;
        if self.assumed != 0 {
            let assumed = of_all(self.assumed);
            writeln!(
                f,
                "assumed  {assumed} is taken to apply: its code is not in the binary, but nothing around it moved"
            )?;
        }
        if self.doubtful != 0 {
            let doubtful = of_all(self.doubtful);
            writeln!(
                f,
                "doubtful {doubtful} applies in functions whose lines or calls moved, and so in part to the wrong code"
            )?;
        }
        if self.functions.is_empty() {
            return Ok(());
        }
        if !self.lost.is_empty() {
            let causes = self.lost.iter().map(|(cause, &samples)| format!("{} {}", of_all(samples), cause.words()));
            writeln!(f, "lost     {}", causes.collect::<Vec<_>>().join(", "))?;
        }

        writeln!(f, "\n  lost  doubtful  {:<22}  function", "cause")?;
        for function in self.functions.iter().take(self.listed) {
            let doubtful = if function.doubtful == 0 { String::new() } else { of_all(function.doubtful) };
            let cause = function.cause.words();
            write!(f, "{:>6}  {doubtful:>8}  {cause:<22}  {}", of_all(function.lost), function.function)?;
            if let (Cause::Renamed, Some(new_symbol)) = (function.cause, &function.new_symbol) {
                write!(f, ", now {}", FunctionName::new(new_symbol.as_bytes()))?;
            }
            writeln!(f)?;
        }
        if let Some(rest) = self.functions.get(self.listed..).filter(|rest| !rest.is_empty()) {
            let lost = of_all(sum(rest.iter().map(|function| function.lost)));
            writeln!(f, "{lost:>6}  in {}", counted(rest.len() as u64, "more function"))?;
        }
        Ok(())
    }
}
