//! How a run went.

use std::fmt;

use crate::diagnose::Account;

/// How a run went. It displays as the account that the command prints.
#[derive(Debug)]
pub struct Outcome(Account);

impl Outcome {
    pub(crate) fn new(account: Account) -> Self {
        Self(account)
    }

    /// The samples in all traces.
    pub fn samples_read(&self) -> u64 {
        self.0.profiles.first().map_or(0, |profile| profile.samples.read)
    }

    /// The samples that went into the first binary's profile.
    pub fn samples_used(&self) -> u64 {
        self.0.profiles.first().map_or(0, |profile| profile.samples.used)
    }

    /// The message of each warning. A healthy run has none.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.0.profiles.iter().flat_map(|profile| &profile.warnings).map(|warning| warning.message.as_str())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
