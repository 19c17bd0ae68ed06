//! Which samples are of the chosen events and processes, and which of perf's event names stand for one event.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::{Origin, Sample, TaskName};
use crate::model::settings::TraceSettings;

/// The kinds of core of a hybrid Intel CPU. perf turns one `-e` into an event for each.
const CORE_KINDS: [&str; 3] = ["cpu_core/", "cpu_atom/", "cpu_lowpower/"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Choice {
    Chosen,
    /// The trace does not say which process it is of, and it lies where a chosen one has code.
    ByAddress,
    Other,
}

/// `pid` is the sample's process, if that is known.
#[inline]
pub(super) fn choose(settings: &TraceSettings, sample: &Sample, origin: &Origin, pid: Option<u32>) -> Choice {
    if !settings.events.is_empty() && !settings.events.iter().any(|wanted| event_is(origin.event, wanted)) {
        return Choice::Other;
    }
    if settings.pids.is_empty() { Choice::Chosen } else { choose_process(&settings.pids, sample, origin, pid) }
}

fn choose_process(wanted: &[u32], sample: &Sample, origin: &Origin, pid: Option<u32>) -> Choice {
    match (pid, origin.task) {
        (Some(pid), _) | (None, TaskName::Id(pid)) if wanted.contains(&pid) => return Choice::Chosen,
        (Some(_), _) => return Choice::Other,
        // Every thread of a chosen process would have been announced.
        (None, TaskName::Id(_)) if origin.spaces.has_task_events() => return Choice::Other,
        (None, _) => {}
    }
    // These hold the mappings of the chosen processes alone.
    let spaces = origin.spaces.of(None);
    let is_mapped = |address| spaces.iter().any(|space| space.holds(address));
    if sample.addresses().any(is_mapped) { Choice::ByAddress } else { Choice::Other }
}

/// Whether `recorded` is the event that the user named, with or without its modifiers and its kind of core.
pub fn event_is(recorded: &[u8], wanted: &str) -> bool {
    let wanted = wanted.as_bytes();
    if has_name(recorded, wanted) {
        return true;
    }
    let Some(recorded) = core_kind(recorded).map(|kind| &recorded[kind.len()..]) else { return false };
    // `-e cycles:u` becomes `cpu_core/cycles/u` or `cpu_core/cycles:u/`, and `-e cpu/TERMS/u` `cpu_core/TERMS/u`.
    let wanted = wanted.strip_prefix(b"cpu/").unwrap_or(wanted);
    has_name(&recorded.replace(":", "/"), &wanted.replace(":", "/"))
}

/// Like perf, this ignores case.
fn has_name(recorded: &[u8], wanted: &[u8]) -> bool {
    let Some((name, modifiers)) = recorded.split_at_checked(wanted.len()) else { return false };
    name.eq_ignore_ascii_case(wanted) && (matches!(modifiers, [] | [b':' | b'/', ..]) || wanted.ends_with(b"/"))
}

/// Whether the events are one event, opened once for each kind of core.
pub fn are_one_event(names: &[&[u8]]) -> bool {
    if names.len() <= 1 {
        return true;
    }
    let mut kinds = BTreeSet::new();
    let mut symbolic_names = BTreeSet::new();
    for name in names {
        let Some(kind) = core_kind(name) else { return false };
        if !kinds.insert(kind) {
            return false;
        }
        let event = name[kind.len()..].split(|byte| b"/:,".contains(byte)).next().unwrap_or_default();
        // The number of one event differs between kinds of core, so numbers cannot be compared.
        if !event.contains(&b'=') {
            symbolic_names.insert(event.to_ascii_lowercase());
        }
    }
    symbolic_names.len() <= 1
}

fn core_kind(event: &[u8]) -> Option<&'static str> {
    CORE_KINDS.into_iter().find(|kind| event.starts_with(kind.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_event_on_different_kinds_of_core_is_one_event() {
        assert!(are_one_event(&[b"cpu_core/cycles/u", b"cpu_atom/cycles:u/"]));
        assert!(are_one_event(&[b"cpu_core/event=0xc4,umask=0x20/u", b"cpu_atom/event=0xc4,umask=0xc0/u"]));
        assert!(!are_one_event(&[b"cpu_core/cycles/u", b"cpu_atom/branch-misses/u"]));
        assert!(!are_one_event(&[b"cpu_core/cycles/u", b"cpu_core/cycles/k"]));
        assert!(!are_one_event(&[b"cpu_core/cycles/u", b"cycles"]));
    }

    #[test]
    fn an_event_goes_by_the_name_that_perf_was_given() {
        for (recorded, wanted, is_it) in [
            ("cycles:u", "cycles", true),
            ("cycles:u", "cycle", false),
            ("cycles:u", "cycles:k", false),
            ("cpu_core/cycles/u", "cycles:u", true),
            ("cpu_atom/cycles:u/", "cycles:u", true),
            ("cpu_atom/BR_INST_RETIRED.NEAR_TAKEN/upp", "br_inst_retired.near_taken", true),
            ("cpu_atom/event=0xc4/u", "cpu/event=0xc4/", true),
            ("cpu_core/cycles/u", "cpu_core/cycles/", true),
            ("cpu_atom/cycles/u", "cpu_core/cycles/", false),
            ("cpu_atom/cycles/u", "branches", false),
        ] {
            assert_eq!(event_is(recorded.as_bytes(), wanted), is_it, "{recorded} and {wanted}");
        }
    }
}
