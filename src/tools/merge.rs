//! `profgen merge`: takes stored profiles with their weights, and gives their sum.
//!
//! Inputs are read one at a time, so memory follows the sum and the largest input, however many there are.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use serde::Serialize;

use super::function::FunctionName;
use super::kind::Kind;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::{add, sum};
use crate::diagnose::stored::fix_for;
use crate::diagnose::warning::Warning;
use crate::diagnose::{Printable, counted, percent, thousands};
use crate::formats::codec::Stored;
use crate::model::compat::Compat;
use crate::model::overview::weights::Weights;
use crate::model::profile::Profile;
use crate::model::profile::addition::{Conflict, Mismatch, Weight};
use crate::model::profile::names::NameId;
use crate::model::profile::tree::Tree;
use crate::model::settings::Format;

#[derive(Clone)]
pub struct Input {
    pub path: PathBuf,
    pub weight: Weight,
}

/// The JSON. A field is never removed or given another meaning.
#[derive(Serialize)]
pub struct Account {
    inputs: Vec<InputAccount>,
    pub output: String,
    kind: Kind,
    /// The sum of the functions' totals.
    total: u64,
}

#[derive(Serialize)]
struct InputAccount {
    path: String,
    /// The same, before it was weighted.
    total: u64,
    /// What its counts were multiplied by, any scaling included.
    weight: f64,
    /// The greatest first.
    conflicts: Vec<LeftOut>,
}

/// A function whose counts were left out, because an earlier input has another version of it.
#[derive(Serialize)]
struct LeftOut {
    #[serde(flatten)]
    function: FunctionName,
    /// The sum of the totals that the file gives it in those places.
    samples: u64,
}

/// With `equal_totals`, each input is scaled to the greatest total before its weight applies.
pub fn merge(inputs: &[Input], equal_totals: bool, warnings: &mut Vec<Warning>) -> Result<(Stored, Account)> {
    let mut greatest_total = 0;
    let mut kept: Vec<Option<Stored>> = Vec::new();
    if equal_totals {
        for Input { path, .. } in inputs {
            // A file is read again when its turn comes. A pipe cannot be.
            let is_file = path != "-" && path.is_file();
            let mut first_warnings = Vec::new();
            let stored = super::read(path, if is_file { &mut first_warnings } else { warnings })?;
            greatest_total = greatest_total.max(total_of(&stored.profile));
            kept.push((!is_file).then_some(stored));
        }
    }

    let mut merger = Merger::new();
    let mut kept = kept.into_iter();
    for Input { path, weight } in inputs {
        let stored = match kept.next().flatten() {
            Some(stored) => stored,
            None => super::read(path, warnings)?,
        };
        let total = total_of(&stored.profile);
        let mut weight = *weight;
        if total != 0 && total < greatest_total {
            weight = Weight::Real(weight.as_real() * greatest_total as f64 / total as f64);
        }
        merger.add(path, stored, total, weight, warnings)?;
    }
    merger.finish(warnings)
}

fn total_of(profile: &Profile) -> u64 {
    Weights::of(profile).total(Tree::ROOT)
}

struct Merger<'a> {
    sum: Stored,
    inputs: Vec<InputAccount>,
    /// The first input that is not empty, which decides the kind.
    first: Option<&'a Path>,
    /// The first input whose format says whether discriminators are flow-sensitive.
    first_extensible: Option<&'a Path>,
    /// An input without the pre-inliner's decisions.
    not_preinlined: Option<&'a Path>,
    has_saturated: bool,
}

impl<'a> Merger<'a> {
    fn new() -> Self {
        Self {
            sum: Stored::empty(Format::Extbinary, Compat::OFF.new_names()),
            inputs: Vec::new(),
            first: None,
            first_extensible: None,
            not_preinlined: None,
            has_saturated: false,
        }
    }

    fn add(
        &mut self,
        path: &'a Path,
        mut stored: Stored,
        total: u64,
        weight: Weight,
        warnings: &mut Vec<Warning>,
    ) -> Result<()> {
        self.sum.version = self.sum.version.max(stored.version);
        self.sum.has_vtables |= stored.has_vtables;
        self.sum.symbol_list = union_of_symbols(&self.sum.symbol_list, &stored.symbol_list);

        let mut conflicts = Vec::new();
        if stored.profile.is_empty() {
            let message = format!("{} is empty, and adds nothing", path.display());
            warnings.push(Warning::new("empty-input", message, "make it again, or leave it out"));
        } else {
            self.settle_discriminators(path, &mut stored);
            if !stored.profile.traits.is_preinlined {
                self.not_preinlined.get_or_insert(path);
            }
            if self.first.is_none() && weight == Weight::ONE {
                self.sum.profile = stored.profile;
            } else {
                let added = self.sum.profile.add_profile(&stored.profile, weight);
                let added = added.map_err(|mismatch| self.refusal(mismatch, path, &stored.profile))?;
                self.has_saturated |= added.has_saturated;
                conflicts = by_function(&added.conflicts, &stored.profile);
                warnings.extend(conflict_warning(path, &conflicts, total));
            }
            self.first.get_or_insert(path);
        }
        self.inputs.push(InputAccount { path: path.display().to_string(), total, weight: weight.as_real(), conflicts });
        Ok(())
    }

    /// A format that cannot say what its discriminators are is taken to agree with one that can.
    fn settle_discriminators(&mut self, path: &'a Path, stored: &mut Stored) {
        let of_sum = &mut self.sum.profile.traits.has_fs_discriminators;
        let of_input = &mut stored.profile.traits.has_fs_discriminators;
        if stored.format != Format::Extbinary {
            *of_input = *of_sum;
        } else if self.first_extensible.is_none() {
            self.first_extensible = Some(path);
            *of_sum = *of_input;
        }
    }

    fn refusal(&self, mismatch: Mismatch, path: &Path, profile: &Profile) -> Error {
        let earlier = if mismatch == Mismatch::Discriminators { self.first_extensible } else { self.first };
        let earlier = earlier.expect("only an earlier input can differ");
        let (of_this, of_earlier) =
            (Kind::of(profile).trait_at(mismatch), Kind::of(&self.sum.profile).trait_at(mismatch));
        let problem = format!("it {of_this}, and cannot be added to {}, which {of_earlier}", earlier.display());
        Error::new(problem).of_kind(ErrorKind::Input).in_file(path).fix(fix_for(mismatch))
    }

    fn finish(self, warnings: &mut Vec<Warning>) -> Result<(Stored, Account)> {
        let profile = &self.sum.profile;
        if profile.is_empty() {
            return Err(Error::new("every input is empty").of_kind(ErrorKind::Empty).fix("make the profiles again"));
        }
        if self.has_saturated {
            let message = "some counts grew past 64 bits, and stay at the maximum";
            warnings.push(Warning::new("saturated-counts", message, "use smaller weights"));
        }
        if let Some(path) = self.not_preinlined.filter(|_| profile.traits.is_preinlined) {
            let message = format!(
                "the sum is pre-inlined and {} is not, so the compiler may not inline the calls that only it has",
                path.display()
            );
            warnings.push(Warning::new(
                "mixed-preinlining",
                message,
                "make all inputs with call stacks and the same flags",
            ));
        }
        let account =
            Account { inputs: self.inputs, output: String::new(), kind: Kind::of(profile), total: total_of(profile) };
        Ok((self.sum, account))
    }
}

/// The names that are in either list, in order, each ended by a zero byte.
fn union_of_symbols(left: &[u8], right: &[u8]) -> Vec<u8> {
    let names: BTreeSet<&[u8]> =
        [left, right].iter().flat_map(|list| list.split_inclusive(|&byte| byte == 0)).collect();
    bstr::concat(names)
}

fn by_function(conflicts: &[Conflict], profile: &Profile) -> Vec<LeftOut> {
    let mut totals: HashMap<NameId, u64> = HashMap::default();
    for conflict in conflicts {
        add(totals.entry(conflict.function).or_default(), conflict.total);
    }
    let names = profile.names();
    let mut totals: Vec<(NameId, u64)> = totals.into_iter().collect();
    totals.sort_unstable_by_key(|&(name, total)| (Reverse(total), names.get(name)));
    totals.into_iter().map(|(name, samples)| LeftOut { function: FunctionName::of(names, name), samples }).collect()
}

fn conflict_warning(path: &Path, conflicts: &[LeftOut], total: u64) -> Option<Warning> {
    let greatest = conflicts.first()?;
    let message = format!(
        "{} of {} is left out, since an earlier input has another version of {}; the greatest: {}",
        percent(sum(conflicts.iter().map(|conflict| conflict.samples)), total),
        path.display(),
        counted(conflicts.len() as u64, "function"),
        greatest.function.name
    );
    Some(Warning::new("conflicting-checksums", message, "name the newest build's profile first; --json lists them all"))
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for InputAccount { path, total, weight, .. } in &self.inputs {
            // Four digits show any weight that a user would type, and hide the noise of a scaled one.
            let weight = if *weight < 0.001 { *weight } else { (weight * 1e4).round() / 1e4 };
            writeln!(f, "added    {}: a total of {}, times {weight}", Printable(path), thousands(*total))?;
        }
        let output = if self.output == "-" { "standard output" } else { &self.output };
        writeln!(f, "wrote    {} ({}): a total of {}", Printable(output), self.kind, thousands(self.total))
    }
}
