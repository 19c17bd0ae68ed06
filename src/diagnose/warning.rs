//! Something that the user should know although a profile was written. Each kind appears once.

use std::fmt::Display;

use serde::Serialize;

use crate::base::limits;

#[derive(Serialize, Debug)]
pub struct Warning {
    /// A name that scripts can rely on. `docs/troubleshooting.md` has a row for each.
    pub kind: &'static str,
    pub message: String,
    pub fix: String,
    /// The items behind it, for `--show-detailed-warning`.
    #[serde(skip)]
    pub details: Vec<String>,
    /// Whether it is about all binaries of a run, and not just the one whose account holds it.
    #[serde(skip)]
    pub is_of_whole_run: bool,
}

impl Warning {
    pub fn new(kind: &'static str, message: impl Display, fix: impl Display) -> Self {
        Self { kind, message: message.to_string(), fix: fix.to_string(), details: Vec::new(), is_of_whole_run: false }
    }

    pub fn of_whole_run(self) -> Self {
        Self { is_of_whole_run: true, ..self }
    }

    pub fn with_details(mut self, items: impl IntoIterator<Item = impl Display>) -> Self {
        self.details = items.into_iter().take(limits::DETAILS).map(|item| item.to_string()).collect();
        self
    }
}
