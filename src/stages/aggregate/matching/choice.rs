//! Chooses among one binary's candidates, once it is known how well each one's branches fit the code.

use std::sync::Arc;

use super::identity::{Identity, compare_ids, is_other_build};
use super::{Candidate, Reason, kernel_size};
use crate::base::address::RuntimeAddress;
use crate::base::error::{Error, ErrorKind, Remedy, Result};
use crate::base::text::Printable;
use crate::binary::Binary;
use crate::model::counts::counters::Counters;
use crate::model::facts::recording::{FileId, MappedFile, Recording};
use crate::model::facts::statistics::Statistics;

/// Above this share of branches that do not fit, the code is not what was recorded. For other code it is over 0.9.
const MISFIT_LIMIT: f64 = 0.5;

/// The same for a file that has only the binary's shape.
const GUESS_MISFIT_LIMIT: f64 = 0.1;

/// Copies of one build fit equally well, but for this much chance.
const MISFIT_SPREAD: f64 = 0.01;

/// What one trace gave for one binary.
#[derive(Default)]
pub struct Match {
    pub counters: Vec<Arc<Counters>>,
    pub statistics: Statistics,
    pub files: Vec<FileId>,
    pub last_start: Option<RuntimeAddress>,
    /// A file of the same name and another build, whose samples were left out.
    pub other_build: Option<FileId>,
    /// A file of another name that fits the code, and was left out because nothing shows that it is a copy.
    pub lookalike: Option<FileId>,
    /// A file that was counted although there is a reason to doubt that it is the binary.
    pub guess: Option<FileId>,
}

/// `other_build` is a file that was ruled out by its build ID when it was mapped.
pub(super) fn choose(
    binary: &Binary,
    candidates: Vec<Candidate>,
    other_build: Option<FileId>,
    recording: &Recording,
) -> Result<Match> {
    let mut found = Match { other_build, ..Match::default() };
    let candidates = with_late_build_ids(binary, candidates, recording, &mut found);
    if let Some(other) = found.other_build
        && !candidates.iter().any(Candidate::is_more_than_a_guess)
    {
        return Err(other_build_error(binary, &recording.files[other]));
    }

    let is_chosen = if candidates.iter().any(Candidate::is_more_than_a_guess) {
        choose_by_fit(&candidates)
    } else {
        choose_by_shape(&candidates)
    };
    let sampled =
        candidates.iter().zip(&is_chosen).filter(|&(candidate, &is_chosen)| is_chosen && candidate.has_branches());
    let is_sum_of_several = sampled.count() > 1;
    for (candidate, is_chosen) in candidates.into_iter().zip(is_chosen) {
        let file = candidate.files.first().copied();
        if is_chosen {
            if !candidate.is_sure() {
                kernel_size::check(binary, &candidate, recording)?;
            }
            if candidate.has_branches() && candidate.is_in_doubt(binary, is_sum_of_several) {
                found.guess = file;
            }
            found.files.extend(candidate.files);
            found.last_start = candidate.last_start.or(found.last_start);
            found.counters.extend(candidate.counters);
            found.statistics.merge(candidate.statistics);
        } else if candidate.reason == Reason::Name && candidate.has_branches() {
            found.other_build = file;
        } else if candidate.identity == Identity::Unknown && candidate.fits(MISFIT_SPREAD) {
            found.lookalike = file;
        }
    }
    if found.statistics.misfit_share() > MISFIT_LIMIT {
        if binary.is_kernel && found.files.is_empty() {
            return Err(unplaced_kernel_error(binary));
        }
        return Err(misfit_error(binary, found.statistics.misfit_share()));
    }
    Ok(found)
}

/// A pipe lists a file's build ID only after its mapping, and that can settle a candidate either way.
fn with_late_build_ids(
    binary: &Binary,
    candidates: Vec<Candidate>,
    recording: &Recording,
    found: &mut Match,
) -> Vec<Candidate> {
    let id_of = |file: FileId| recording.files[file].build_id.as_ref();
    let mut kept = Vec::new();
    for mut candidate in candidates {
        if candidate.files.iter().all(|&file| compare_ids(binary, id_of(file)) == Some(true)) {
            candidate.identity = Identity::Same;
        }
        match candidate.files.iter().find(|&&file| is_other_build(binary, id_of(file))) {
            None => kept.push(candidate),
            Some(&file) if candidate.reason != Reason::Shape => found.other_build = Some(file),
            Some(_) => {}
        }
    }
    kept
}

/// No file has the binary's name or content, so the best of those that have its shape counts.
fn choose_by_shape(candidates: &[Candidate]) -> Vec<bool> {
    let guesses = candidates.iter().enumerate().filter(|(_, guess)| !guess.is_sure() && guess.fits(GUESS_MISFIT_LIMIT));
    match guesses.max_by_key(|(_, guess)| (guess.identity, guess.statistics.fitting)) {
        Some((best, _)) => (0..candidates.len()).map(|index| index == best).collect(),
        // The binary is then taken to be where it was linked.
        None => candidates.iter().map(Candidate::is_sure).collect(),
    }
}

/// The files that surely are the binary count, and so do those of its name that fit as well as any.
fn choose_by_fit(candidates: &[Candidate]) -> Vec<bool> {
    let sampled = || candidates.iter().filter(|candidate| candidate.is_more_than_a_guess() && candidate.has_branches());
    let least_misfits = sampled().map(|candidate| candidate.statistics.misfit_share()).fold(1.0, f64::min);
    let fits = |candidate: &Candidate| candidate.statistics.misfit_share() <= least_misfits + MISFIT_SPREAD;
    let has_sure_file = candidates.iter().any(|candidate| candidate.is_sure() && !candidate.files.is_empty());
    let has_undoubted_file =
        has_sure_file || sampled().any(|candidate| candidate.identity == Identity::Unknown && fits(candidate));
    let is_chosen = |candidate: &Candidate| match candidate.identity {
        Identity::Same => true,
        _ if candidate.reason == Reason::Shape => false,
        Identity::Unknown if has_sure_file => fits(candidate) && candidate.statistics.misfit_share() <= MISFIT_LIMIT,
        Identity::Unknown => fits(candidate),
        Identity::Doubtful => fits(candidate) && !has_undoubted_file,
    };
    candidates.iter().map(is_chosen).collect()
}

impl Candidate {
    fn is_sure(&self) -> bool {
        self.identity == Identity::Same
    }

    fn is_more_than_a_guess(&self) -> bool {
        !self.files.is_empty() && (self.is_sure() || self.reason == Reason::Name)
    }

    fn has_branches(&self) -> bool {
        self.statistics.branches() != 0
    }

    fn fits(&self, limit: f64) -> bool {
        self.has_branches() && self.statistics.misfit_share() <= limit
    }

    /// Two programs that differ only in constants and names fit each other's branches perfectly.
    fn is_in_doubt(&self, binary: &Binary, is_one_of_several: bool) -> bool {
        match self.identity {
            Identity::Same => false,
            Identity::Unknown => is_one_of_several,
            Identity::Doubtful if binary.ignores_build_id => false,
            // Without a build ID, a stripped copy differs from the binary too.
            Identity::Doubtful => self.reason == Reason::Shape || binary.build_id.is_some(),
        }
    }
}

fn misfit_error(binary: &Binary, share: f64) -> Error {
    let problem = format!(
        "the trace does not fit {}: {:.0}% of its branches or samples there are not at instructions that could be \
         theirs",
        binary.path.display(),
        100.0 * share
    );
    let fix = "pass the very build that was recorded, or record this one; print traces with --show-mmap-events";
    Error::new(problem).of_kind(ErrorKind::Mismatch).fix(fix)
}

fn unplaced_kernel_error(binary: &Binary) -> Error {
    let problem = format!(
        "the trace does not say where the kernel was loaded, and does not fit {} where that was linked",
        binary.path.display()
    );
    Error::new(problem).of_kind(ErrorKind::Mismatch).remedy(Remedy::KernelAddresses)
}

fn other_build_error(binary: &Binary, recorded: &MappedFile) -> Error {
    let show = |id: &Option<_>| id.as_ref().map(ToString::to_string).unwrap_or_default();
    let problem = format!(
        "the recorded {} has build ID {}, but {} has {}",
        Printable(&recorded.path),
        show(&recorded.build_id),
        binary.path.display(),
        show(&binary.build_id)
    );
    Error::new(problem).of_kind(ErrorKind::Mismatch).remedy(Remedy::RecordedBuild)
}
