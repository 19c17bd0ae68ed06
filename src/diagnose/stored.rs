//! Warnings about input that an earlier run stored: unsymbolized profiles, and finished ones.

use std::path::Path;

use super::warning::Warning;
use super::{ProfileAccount, counted, exceeds_percent, percent, thousands};
use crate::formats::codec::Doubt;
use crate::model::facts::Shard;
use crate::model::profile::addition::Mismatch;

/// Real traces have a few branches that do not fit the code, and so do their shards.
const MISFIT_PERCENT: u8 = 2;

pub fn shard_warnings(shards: &[Shard]) -> Vec<Warning> {
    let mut cut = Vec::new();
    let mut misfitting = Vec::new();
    for shard in shards {
        let path = shard.path.display();
        if shard.is_blank {
            cut.push(format!("{path} is empty"));
        } else if shard.ends_inside_line {
            cut.push(format!("{path} has no line end after its last count"));
        }
        if shard.left_out != 0 || exceeds_percent(shard.misfits, MISFIT_PERCENT, shard.counts) {
            let share = percent(shard.misfits, shard.counts);
            misfitting.push(format!(
                "{path}, with {share} of its counts, of which {} were left out",
                thousands(shard.left_out)
            ));
        }
    }
    let warnings = [
        about_shards("cut-shard", "may be cut short", "copy or write it again", cut),
        about_shards(
            "misfit-shard",
            "may be of another build, as counts do not fit the instructions",
            "pass the very build that it was written with",
            misfitting,
        ),
    ];
    warnings.into_iter().flatten().collect()
}

fn about_shards(kind: &'static str, problem: &str, fix: &str, shards: Vec<String>) -> Option<Warning> {
    let first = shards.first()?;
    let message = format!("{} {problem}; the first: {first}", counted(shards.len() as u64, "unsymbolized profile"));
    Some(Warning::new(kind, message, fix).with_details(shards))
}

pub fn doubt_in_words(doubt: Doubt) -> String {
    match doubt {
        Doubt::EndsInsideLine => "its last line has no line end".to_owned(),
        Doubt::LacksLastChecksum => "its last function has no checksum".to_owned(),
        Doubt::WrongSum { stated, found } => {
            format!("its counts add up to {}, but its summary says {}", thousands(found), thousands(stated))
        }
    }
}

pub fn doubt_warning(path: &Path, doubt: Doubt) -> Warning {
    let message = format!("{} may be cut short or damaged: {}", path.display(), doubt_in_words(doubt));
    Warning::new("damaged-profile", message, "copy or write it again")
}

impl ProfileAccount {
    pub fn note_stored_profile(&mut self, path: &Path, doubt: Option<Doubt>) {
        self.warnings.extend(doubt.map(|doubt| doubt_warning(path, doubt)));
    }
}

/// How to make two profiles that can be added.
pub fn fix_for(mismatch: Mismatch) -> &'static str {
    match mismatch {
        Mismatch::ProbesAndLines => "make both line-based with --use-dwarf-correlation, or build both with probes",
        Mismatch::ContextsAndNested => "make both with the same --gen-cs-nested-profile and --ignore-stack-samples",
        Mismatch::Discriminators => "build both binaries with `-mllvm -enable-fs-discriminator`, or neither",
    }
}
