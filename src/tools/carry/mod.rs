//! `profgen carry`: takes a profile, the build that it is of and a newer one, and gives a profile of the newer one.
//!
//! | Module | Gives |
//! | --- | --- |
//! | [`align`] | the pairs between two sequences |
//! | [`displaced`] | the locations whose calls have gone elsewhere |
//! | [`locations`] | the new location of each line or probe of one function |
//! | [`renames`] | the new name of each function |
//! | [`rewrite`] | the new profile, and what became of each function's samples |

mod align;
mod displaced;
mod locations;
mod renames;
mod rewrite;

use std::cmp::Reverse;
use std::fmt;

use bstr::ByteSlice;
use foldhash::HashSet;
use renames::Renames;
use rewrite::{Fate, Rewritten};
use serde::Serialize;

use super::check::score::Score;
use super::check::{share, spelling};
use super::function::FunctionName;
use super::kind::Kind;
use super::outline::{Build, BuildFiles, Wanted};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::sum;
use crate::diagnose::warning::Warning;
use crate::diagnose::{Printable, counted, percent, thousands};
use crate::formats::codec::Stored;
use crate::model::profile::names::{Guid, NameId};

/// The scores of the old build, in percent, below which it is refused, and doubted.
const LEAST_OLD_SCORE: f64 = 50.0;
const RECORDED_SCORE: f64 = 99.0;

/// The JSON. A field is never removed or given another meaning.
#[derive(Serialize)]
pub struct Account {
    pub output: String,
    kind: Kind,
    /// The sum of the execution counts that have a place in the source.
    samples: u64,
    /// Those that the compiler would have applied to the new build without any change.
    applied_before: u64,
    carried: u64,
    dropped: u64,
    #[serde(flatten)]
    fate: Fate,
    /// Every function that was changed or dropped, the one with most dropped samples first.
    functions: Vec<ChangedFunction>,
    /// How many of them the text lists.
    #[serde(skip)]
    listed: usize,
}

#[derive(Serialize)]
struct ChangedFunction {
    #[serde(flatten)]
    function: FunctionName,
    /// It is absent unless the function has another name now.
    new_symbol: Option<String>,
    #[serde(flatten)]
    fate: Fate,
}

/// Replaces the profile in `stored`, which must have samples.
pub fn carry(
    stored: &mut Stored,
    old_files: &BuildFiles,
    new_files: &BuildFiles,
    listed: usize,
    warnings: &mut Vec<Warning>,
) -> Result<Account> {
    let mut wanted = Wanted::by(&stored.profile);
    wanted.is_for_alignment = true;
    let old = old_files.read(&wanted, warnings)?;
    let foreign = foreign_functions(stored, &old, warnings).in_file(old_files.first())?;
    wanted.earlier = Some(&old);
    let new = new_files.read(&wanted, warnings)?;
    carry_between(stored, &old, &new, &foreign, listed, warnings).in_file(new_files.first())
}

/// The functions whose lines in the profile have moved in `old`. Fails unless the profile is mostly one of it.
fn foreign_functions(stored: &Stored, old: &Build, warnings: &mut Vec<Warning>) -> Result<HashSet<NameId>> {
    let score = Score::of(stored, old);
    let doubtful = sum(score.losses.values().map(|loss| loss.doubtful));
    let fitting = share(score.applied.saturating_sub(doubtful), score.total());
    let fix = "pass the build that was recorded as the old binary; are the two swapped?";
    if fitting < LEAST_OLD_SCORE {
        let problem = format!("the profile is not of this build: only {fitting:.1}% of its samples fit");
        return Err(Error::new(problem).of_kind(ErrorKind::Mismatch).fix(fix));
    }
    if fitting < RECORDED_SCORE {
        let message = format!("only {fitting:.1}% of the profile's samples fit the old binary, so the rest is dropped");
        warnings.push(Warning::new("not-of-old-binary", message, fix));
    }
    let foreign = score.losses.iter().filter(|(_, loss)| loss.doubtful != 0);
    Ok(foreign.map(|(&name, _)| name).collect())
}

fn carry_between(
    stored: &mut Stored,
    old: &Build,
    new: &Build,
    foreign: &HashSet<NameId>,
    listed: usize,
    warnings: &mut Vec<Warning>,
) -> Result<Account> {
    let applied_before = Score::of(stored, new).applied;
    let renames = Renames::find(old, new);
    let Rewritten { profile, fates, rearranged } = rewrite::rewrite(&stored.profile, &renames, foreign);
    warnings.extend(rearranged_calls(&rearranged, old));

    let names = stored.profile.names();
    let mut whole = Fate::default();
    let mut functions = Vec::new();
    let mut dropping = HashSet::default();
    for (name, fate) in fates {
        whole.add(&fate);
        if fate.dropped() != 0 {
            dropping.insert(names.guid(name));
        }
        if fate.carried() == fate.unchanged
            && fate.dropped() == 0
            && fate.without_caller == 0
            && fate.dropped_calls == 0
        {
            continue;
        }
        let symbol = spelling(names, name, old);
        let new_guid = renames.get(names.guid(name)).filter(|&guid| guid != names.guid(name));
        functions.push(ChangedFunction {
            function: FunctionName::new(symbol),
            new_symbol: new_guid.map(|guid| new.functions[&guid].name.to_str_lossy().into_owned()),
            fate,
        });
    }
    functions.sort_by_cached_key(|found| {
        (Reverse((found.fate.dropped(), found.fate.carried())), found.function.symbol.clone())
    });
    if whole.carried() == 0 {
        let error = Error::new("none of the profile's samples has a place in this build").of_kind(ErrorKind::Empty);
        return Err(error.fix("pass a later build of the same program, or record this one"));
    }

    stored.profile = profile;
    stored.symbol_list = carry_symbol_list(&stored.symbol_list, &renames, &dropping);
    Ok(Account {
        output: String::new(),
        kind: Kind::of(&stored.profile),
        samples: whole.carried().saturating_add(whole.dropped()),
        applied_before,
        carried: whole.carried(),
        dropped: whole.dropped(),
        fate: whole,
        functions,
        listed,
    })
}

fn rearranged_calls(functions: &HashSet<Guid>, old: &Build) -> Option<Warning> {
    let mut symbols: Vec<&[u8]> = functions.iter().map(|guid| &*old.functions[guid].name).collect();
    symbols.sort_unstable();
    let message = format!(
        "calls have changed places in {}, so their counts are dropped and those around them are in doubt; \
         the first: {}",
        counted(symbols.len() as u64, "function"),
        FunctionName::new(symbols.first()?)
    );
    let warning = Warning::new("rearranged-calls", message, "record the new build, if these functions are hot");
    Some(warning.with_details(symbols.into_iter().map(FunctionName::new)))
}

/// The compiler takes a listed function without samples to be cold. That is not known of one that is new, and is
/// untrue of one whose samples were dropped.
fn carry_symbol_list(list: &[u8], renames: &Renames, dropping: &HashSet<Guid>) -> Vec<u8> {
    let old_names = list.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    let new_guids =
        old_names.map(Guid::of).filter(|guid| !dropping.contains(guid)).filter_map(|guid| renames.get(guid));
    let mut new_names: Vec<&[u8]> = new_guids.map(|guid| &*renames.new.functions[&guid].name).collect();
    new_names.sort_unstable();
    let mut new_list = Vec::new();
    for name in new_names {
        new_list.extend_from_slice(name);
        new_list.push(0);
    }
    new_list
}

impl Account {
    /// Writes a line such as `dropped  3.0%: 1.0% gone, 2.0% unmatched`.
    fn write_shares(&self, f: &mut fmt::Formatter<'_>, label: &str, parts: [(u64, &str); 3]) -> fmt::Result {
        write!(f, "{label:<8} {}", percent(sum(parts.map(|(samples, _)| samples)), self.samples))?;
        let mut separator = ':';
        for (samples, words) in parts {
            if samples != 0 {
                write!(f, "{separator} {} {words}", percent(samples, self.samples))?;
                separator = ',';
            }
        }
        writeln!(f)
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let of_all = |samples| percent(samples, self.samples);
        let Fate { unchanged, renamed, realigned, without_caller, gone, unmatched, not_in_old_binary, dropped_calls } =
            self.fate;
        let before = of_all(self.applied_before);
        writeln!(f, "samples  {}, of which {before} applied to the new build as they were", thousands(self.samples))?;
        self.write_shares(f, "carried", [(unchanged, "unchanged"), (renamed, "renamed"), (realigned, "realigned")])?;
        if without_caller != 0 {
            writeln!(f, "         {} lost a caller, and went to base profiles", of_all(without_caller))?;
        }
        let causes = [(gone, "gone"), (unmatched, "unmatched"), (not_in_old_binary, "not in the old binary")];
        self.write_shares(f, "dropped", causes)?;

        let dropping = &self.functions[..self.functions.partition_point(|function| function.fate.dropped() != 0)];
        let (listed, rest) = dropping.split_at(self.listed.min(dropping.len()));
        for ChangedFunction { function, fate, .. } in listed {
            let cause = match fate.dropped() {
                all if all == fate.gone => "gone",
                all if all == fate.not_in_old_binary => "not in the old binary",
                _ => "unmatched",
            };
            writeln!(f, "{:>14} {cause}: {function}", of_all(fate.dropped()))?;
        }
        if !rest.is_empty() {
            let dropped = of_all(sum(rest.iter().map(|function| function.fate.dropped())));
            writeln!(f, "{dropped:>14} in {}", counted(rest.len() as u64, "more function"))?;
        }
        if dropped_calls != 0 {
            writeln!(f, "calls    {} lost their call target", thousands(dropped_calls))?;
        }
        let output = if self.output == "-" { "standard output" } else { &self.output };
        writeln!(f, "wrote    {} ({})", Printable(output), self.kind)
    }
}
