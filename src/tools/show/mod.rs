//! `profgen show`: takes a stored profile, and gives its kind, its summary, and its hottest functions or one of them.

mod detail;
mod display;
mod lookup;

use std::cmp::Reverse;
use std::path::Path;

use detail::Detail;
use serde::Serialize;

use super::function::FunctionName;
use super::kind::Kind;
use crate::base::error::{InFile, Result};
use crate::formats::codec::Stored;
use crate::model::overview::weights::Weights;
use crate::model::overview::{FunctionSums, sum_functions};
use crate::model::profile::names::{NameId, Names};
use crate::model::profile::summary::{Figures, Summary};
use crate::model::profile::tree::Tree;

pub struct Request<'a> {
    /// The most rows of any list of functions.
    pub rows: usize,
    /// Whether functions are ranked with their callees, rather than by their own code.
    pub ranks_by_total: bool,
    /// A function to be shown in place of the hottest.
    pub function: Option<&'a [u8]>,
}

/// The JSON. A field is never removed or given another meaning.
#[derive(Serialize)]
pub struct Shown {
    path: String,
    format: String,
    kind: Kind,
    /// The sum of the functions' totals, which every share is of.
    total: u64,
    /// Those that have samples, inlined or not.
    functions: usize,
    /// Top-level profiles and inlinees together.
    contexts: usize,
    listed_symbols: usize,
    summary: SummaryFields,
    hottest: Vec<Row>,
    function: Option<Detail>,
}

/// LLVM's profile summary. It is the file's own, which the compiler goes by, unless the file is text.
#[derive(Serialize)]
struct SummaryFields {
    total_count: u64,
    max_count: u64,
    max_function_count: u64,
    num_counts: u64,
    num_functions: u64,
    cutoffs: Vec<Cutoff>,
}

#[derive(Serialize)]
struct Cutoff {
    /// A share of `total_count`, in millionths.
    cutoff: u64,
    /// The least of the greatest counts that together reach it.
    min_count: u64,
    num_counts: u64,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    function: FunctionName,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    contexts: u64,
}

pub fn show(path: &Path, stored: &Stored, request: &Request) -> Result<Shown> {
    let profile = &stored.profile;
    let names = profile.names();
    let weights = Weights::of(profile);
    let sums = sum_functions(&weights);

    let mut ranked: Vec<NameId> = names.ids().filter(|&name| sums[name].total != 0).collect();
    ranked.sort_unstable_by_key(|&name| {
        let FunctionSums { own, total, .. } = sums[name];
        let rank = if request.ranks_by_total { [total, own] } else { [own, total] };
        (Reverse(rank), names.get(name))
    });

    let mut function = None;
    if let Some(wanted) = request.function {
        let name = lookup::find(names, &sums, wanted).in_file(path)?;
        function = Some(Detail::of(&weights, name, sums[name], request.rows));
    }
    let mut contexts = 0;
    profile.tree.for_each_under(Tree::ROOT, &mut |node| contexts += usize::from(profile.samples(node).is_some()));
    let figures = stored.summary.clone().unwrap_or_else(|| Summary::of(profile, true).figures());
    Ok(Shown {
        path: path.display().to_string(),
        format: format!("{:?}", stored.format).to_lowercase(),
        kind: Kind::of(profile),
        total: weights.total(Tree::ROOT),
        functions: ranked.len(),
        contexts,
        listed_symbols: memchr::memchr_iter(0, &stored.symbol_list).count(),
        summary: SummaryFields::of(figures),
        hottest: ranked.iter().take(request.rows).map(|&name| Row::of(names, name, sums[name])).collect(),
        function,
    })
}

impl Row {
    fn of(names: &Names, name: NameId, FunctionSums { own, total, contexts }: FunctionSums) -> Self {
        Self { function: FunctionName::of(names, name), own, total, contexts }
    }
}

impl SummaryFields {
    fn of(figures: Figures) -> Self {
        let mut cutoffs = Vec::new();
        for (cutoff, percentile) in figures.percentiles {
            cutoffs.push(Cutoff { cutoff, min_count: percentile.min_count, num_counts: percentile.counts });
        }
        Self {
            total_count: figures.sum,
            max_count: figures.largest_count,
            max_function_count: figures.largest_head,
            num_counts: figures.counts,
            num_functions: figures.functions,
            cutoffs,
        }
    }
}
