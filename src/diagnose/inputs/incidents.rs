//! What went wrong in single inputs, and the one warning that each kind of trouble gives.

use std::collections::BTreeMap;
use std::path::Path;

use crate::base::error::Remedy;
use crate::base::limits;
use crate::diagnose::advice::{PRINT, RECORD};
use crate::diagnose::errors::words_for;
use crate::diagnose::thousands;
use crate::diagnose::warning::Warning;
use crate::model::facts::recording::Places;

/// A kind of trouble in one input. Warnings come in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Incident {
    Cut,
    Damaged,
    Unrecognized,
    NoBranches,
    Unused,
    /// The trace is unused, and its samples are at kernel addresses where it maps nothing.
    UnplacedKernel,
    OtherBuild,
    PossibleCopy,
    GuessedFile,
    /// Only perf can complete the trace's user stacks.
    UnwindingLeft,
    AmbiguousProcesses,
    FilteredBranches,
    /// The input counts in the binary and has no call stacks at all.
    Flat,
}

/// The words of a warning.
struct Wording {
    kind: &'static str,
    /// The problem, if it occurred once.
    one: &'static str,
    /// What follows the number, if it occurred more often.
    many: &'static str,
    fix: String,
}

impl Incident {
    fn wording(self) -> Wording {
        match self {
            Self::Cut => Wording {
                kind: "cut-trace",
                one: "a trace ends early, and only its whole samples were used",
                many: "traces end early, and only their whole samples were used",
                fix: "copy or record it again".into(),
            },
            Self::Damaged => Wording {
                kind: "damaged-samples",
                one: "a damaged or cut sample was skipped",
                many: "damaged or cut samples were skipped",
                fix: "copy or print the trace again".into(),
            },
            Self::Unrecognized => Wording {
                kind: "unrecognized-input",
                one: "something that is neither a sample nor an event was skipped",
                many: "lines or records that are neither samples nor events were skipped",
                fix: "keep perf's own messages out of the trace (no `2>&1`)".into(),
            },
            Self::NoBranches => Wording {
                kind: "no-branches",
                one: "a trace has no branch records",
                many: "traces have no branch records",
                fix: format!("record with {RECORD}, and print with {PRINT}"),
            },
            Self::Unused => Wording {
                kind: "unused-trace",
                one: "a trace has no branch in the binary",
                many: "traces have no branch in the binary",
                fix: "check with `profgen inspect` that it is of this program".into(),
            },
            Self::UnplacedKernel => Wording {
                kind: "unplaced-kernel",
                one: "a trace does not say where the kernel was loaded",
                many: "traces do not say where the kernel was loaded",
                fix: words_for(Remedy::KernelAddresses).into(),
            },
            Self::OtherBuild => Wording {
                kind: "other-build",
                one: "samples of another build with the same name were left out",
                many: "traces have samples of another build with the same name, which were left out",
                fix: "record one build at a time".into(),
            },
            Self::PossibleCopy => Wording {
                kind: "possible-copy",
                one: "samples were left out of a file that has another name and no build ID, but fits the binary's code",
                many: "traces have a file with another name and no build ID that fits the binary's code, and was left out",
                fix: "if it is a copy of the binary, pass the perf.data and link with --build-id".into(),
            },
            Self::GuessedFile => Wording {
                kind: "guessed-file",
                one: "a file was counted because it fits the binary's code, though it may be another program",
                many: "traces have a file that was counted because it fits the binary's code, but may be another program",
                fix: "link with --build-id, record with `--buildid-mmap`, and pass the perf.data".into(),
            },
            Self::UnwindingLeft => Wording {
                kind: "unwinding-left",
                one: "the profile is flat, because only perf can unwind the stacks of `--call-graph dwarf` or `fp,defer`",
                many: "traces have stacks of `--call-graph dwarf` or `fp,defer`, which only perf can unwind",
                fix: format!("pipe in the output of {PRINT}, or record with `-g`"),
            },
            Self::AmbiguousProcesses => Wording {
                kind: "ambiguous-processes",
                one: "processes overlap in a trace that does not say which one a sample is from",
                many: "traces have overlapping processes and do not say which one a sample is from",
                fix: format!("pass the perf.data, or print it with {PRINT}"),
            },
            Self::FilteredBranches => Wording {
                kind: "filtered-branches",
                one: "an event records only some kinds of branch, so the code between them is unknown",
                many: "traces have an event that records only some kinds of branch",
                fix: "record with `-b` or `-j any,u`, and without `--call-graph lbr`".into(),
            },
            Self::Flat => Wording {
                kind: "mixed-stacks",
                one: "the profile is flat, because an input has no call stacks",
                many: "inputs have no call stacks, so the profile is flat",
                fix: "leave out the inputs recorded without `-g`, or pass --ignore-stack-samples".into(),
            },
        }
    }
}

#[derive(Default)]
pub struct Incidents(BTreeMap<Incident, Log>);

/// The incidents of one kind: how many, and where the first few were.
#[derive(Default)]
struct Log {
    count: u64,
    first: Vec<String>,
}

impl Incidents {
    pub fn note(&mut self, incident: Incident, place: String) {
        let log = self.0.entry(incident).or_default();
        log.count += 1;
        if log.first.len() < limits::DETAILS {
            log.first.push(place);
        }
    }

    pub fn note_places(&mut self, incident: Incident, trace: &Path, places: &Places) {
        let log = self.0.entry(incident).or_default();
        log.count += places.count;
        let room = limits::DETAILS - log.first.len();
        for place in places.first.iter().take(room) {
            log.first.push(format!("{}, {place}", trace.display()));
        }
    }

    /// For an incident that does no harm to this profile.
    pub fn forget(&mut self, incident: Incident) {
        self.0.remove(&incident);
    }

    pub fn count(&self, incident: Incident) -> u64 {
        self.0.get(&incident).map_or(0, |log| log.count)
    }

    /// Where it first occurred.
    pub fn first(&self, incident: Incident) -> Option<&str> {
        self.0.get(&incident)?.first.first().map(String::as_str)
    }

    pub fn into_warnings(self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for (incident, log) in self.0 {
            let Some(first) = log.first.first() else { continue };
            let Wording { kind, one, many, fix } = incident.wording();
            let message = match log.count {
                1 => format!("{one}: {first}"),
                count => format!("{} {many}; the first: {first}", thousands(count)),
            };
            warnings.push(Warning::new(kind, message, fix).with_details(log.first));
        }
        warnings
    }
}
