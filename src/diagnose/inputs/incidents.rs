//! What went wrong in single inputs, and the one warning that each kind of trouble gives.

use std::path::Path;

use crate::base::limits;
use crate::diagnose::advice::{PRINT, RECORD};
use crate::diagnose::thousands;
use crate::diagnose::warning::Warning;
use crate::model::facts::recording::Places;

#[derive(Default)]
pub struct Incidents {
    pub cut: Log,
    pub damaged: Log,
    pub unrecognized: Log,
    pub branchless: Log,
    pub unused: Log,
    pub namesakes: Log,
    pub lookalikes: Log,
    /// Traces whose user stacks only perf can complete.
    pub unwinding_left: Log,
    pub overlapping: Log,
    pub filtered: Log,
    /// Inputs that count in the binary and have no call stacks at all.
    pub flat_inputs: Log,
}

impl Incidents {
    /// `is_mixed` is whether any input has call stacks that the profile should have used.
    pub fn into_warnings(self, is_mixed: bool) -> impl Iterator<Item = Warning> {
        let warnings = [
            self.cut.warning(
                "cut-trace",
                "a trace ends early, and only its whole samples were used",
                "traces end early, and only their whole samples were used",
                "copy or record it again",
            ),
            self.damaged.warning(
                "damaged-samples",
                "a damaged or cut sample was skipped",
                "damaged or cut samples were skipped",
                "copy or print the trace again",
            ),
            self.unrecognized.warning(
                "unrecognized-input",
                "something that is neither a sample nor an event was skipped",
                "lines or records that are neither samples nor events were skipped",
                "keep perf's own messages out of the trace (no `2>&1`)",
            ),
            self.branchless.warning(
                "no-branches",
                "a trace has no branch records",
                "traces have no branch records",
                &format!("record with {RECORD}, and print with {PRINT}"),
            ),
            self.unused.warning(
                "unused-trace",
                "a trace has no branch in the binary",
                "traces have no branch in the binary",
                "check with `profgen inspect` that it is of this program",
            ),
            self.namesakes.warning(
                "other-build",
                "samples of another build with the same name were left out",
                "traces have samples of another build with the same name, which were left out",
                "record one build at a time",
            ),
            self.lookalikes.warning(
                "possible-copy",
                "samples were left out of a file that has another name and no build ID, but fits the binary's code",
                "traces have a file with another name and no build ID that fits the binary's code, and was left out",
                "if it is a copy of the binary, pass the perf.data and link with --build-id",
            ),
            self.unwinding_left.warning(
                "unwinding-left",
                "the profile is flat, because only perf can unwind the stacks of `--call-graph dwarf` or `fp,defer`",
                "traces have stacks of `--call-graph dwarf` or `fp,defer`, which only perf can unwind",
                &format!("pipe in the output of {PRINT}, or record with `-g`"),
            ),
            self.overlapping.warning(
                "ambiguous-processes",
                "processes overlap in a trace that does not say which one a sample is from",
                "traces have overlapping processes and do not say which one a sample is from",
                &format!("pass the perf.data, or print it with {PRINT}"),
            ),
            self.filtered.warning(
                "filtered-branches",
                "an event records only some kinds of branch, so the code between them is unknown",
                "traces have an event that records only some kinds of branch",
                "record with `-b` or `-j any,u`, and without `--call-graph lbr`",
            ),
        ];
        let mixed = self.flat_inputs.warning(
            "mixed-stacks",
            "the profile is flat, because an input has no call stacks",
            "inputs have no call stacks, so the profile is flat",
            "leave out the inputs recorded without `-g`, or pass --ignore-stack-samples",
        );
        warnings.into_iter().flatten().chain(mixed.filter(|_| is_mixed))
    }
}

/// The incidents of one kind: how many, and the first few in words.
#[derive(Default)]
pub struct Log {
    pub count: u64,
    first: Vec<String>,
}

impl Log {
    pub fn note(&mut self, incident: Option<String>) {
        self.count += u64::from(incident.is_some());
        self.first.extend(incident.filter(|_| self.first.len() < limits::DETAILS));
    }

    pub fn note_places(&mut self, trace: &Path, places: &Places) {
        self.count += places.count;
        let room = limits::DETAILS - self.first.len();
        self.first.extend(places.first.iter().take(room).map(|place| format!("{}, {place}", trace.display())));
    }

    pub fn first(&self) -> Option<&str> {
        self.first.first().map(String::as_str)
    }

    fn warning(self, kind: &'static str, one: &str, many: &str, fix: &str) -> Option<Warning> {
        let first = self.first()?;
        let message = match self.count {
            1 => format!("{one}: {first}"),
            count => format!("{} {many}; the first: {first}", thousands(count)),
        };
        Some(Warning::new(kind, message, fix).with_details(self.first))
    }
}
