//! Checks a call stack against the sample's branches, and takes it back to their time.
//!
//! Without precise sampling, the program runs on for a few branches between the freezing of the branch entries and the
//! walk of the stack. That is *skid*. The branches still show the innermost calls that were open, and the function
//! that made the outermost of them: the *anchor*. The later stack gives the anchor's callers, if it still holds them.
//!
//! ```text
//! branches    ... parse:12 calls lex, lex:3 calls next      open calls: lex:3, parse:12; the anchor is parse
//! stack       main:7, parse:20, emit                        lex and next have returned, and parse has gone on
//! repaired    main:7, parse:12, lex:3, next
//! ```

use foldhash::HashMap;

use super::fit::Entry;
use crate::base::address::CodeAddress;
use crate::binary::Binary;
use crate::model::instruction::Class;

const EXTERNAL: CodeAddress = CodeAddress::EXTERNAL;

/// Bounds the memory of one worker's answers from the file.
const CACHED_CALLS: usize = 1 << 14;

/// A sample's call stack.
#[derive(Clone, Copy)]
pub struct Walk<'a> {
    /// The addresses of the calls, outermost first.
    pub calls: &'a [CodeAddress],
    pub leaf: CodeAddress,
}

/// The stack at the time of the newest branch: the walk's first `kept` calls, and then these, outermost first.
pub struct Repair<'a> {
    pub kept: usize,
    pub added: &'a [CodeAddress],
    /// Whether the anchor's callers were lost, so that the stack starts at it.
    pub is_shortened: bool,
}

/// One worker's buffers for one binary.
pub struct SkidCheck<'a> {
    binary: &'a Binary,
    /// Calls that had not returned at the newest branch, innermost first.
    open: Vec<CodeAddress>,
    /// The calls whose returns have been passed, going back in time.
    returned: Vec<CodeAddress>,
    call_targets: HashMap<CodeAddress, Option<CodeAddress>>,
}

impl<'a> SkidCheck<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        Self { binary, open: Vec::new(), returned: Vec::new(), call_targets: HashMap::default() }
    }

    /// Gives nothing unless the branches, newest first, show that the stack was taken later and had changed by then.
    #[inline]
    pub fn repair(&mut self, entries: &[Entry], walk: Walk) -> Option<Repair<'_>> {
        let newest = *entries.first()?;
        let is_leaf_in_step = self.leads_to(newest, walk.leaf);
        if is_leaf_in_step && open_calls_are_on_top(entries, walk.calls) {
            return None;
        }
        self.find_open_calls(entries);
        if is_leaf_in_step && !self.has_another_caller(walk) {
            return None;
        }
        let position =
            if newest.target.is_external() && newest.class != Class::Return { newest.source } else { newest.target };
        let anchor = self.open.last().copied().unwrap_or(position);
        let kept = self.find_anchor(anchor, walk).or_else(|| self.find_return_from(anchor, walk));
        self.open.reverse();
        let repair = Repair { kept: kept.unwrap_or(0), added: &self.open, is_shortened: kept.is_none() };
        (walk.calls[repair.kept..] != *repair.added).then_some(repair)
    }

    /// Whether execution can reach `leaf` after the branch without taking another.
    #[inline]
    fn leads_to(&self, newest: Entry, leaf: CodeAddress) -> bool {
        match (newest.target, leaf) {
            (EXTERNAL, EXTERNAL) => true,
            // An interrupt or a system call, under which the program's own stack stands still.
            (EXTERNAL, _) => newest.class == Class::Plain && self.binary.code.runs_through(newest.source, leaf),
            (_, EXTERNAL) => false,
            (target, _) => self.binary.code.runs_through(target, leaf),
        }
    }

    /// Pairs returns with their calls, going back in time for as long as that is sure.
    fn find_open_calls(&mut self, entries: &[Entry]) {
        let code = &self.binary.code;
        self.open.clear();
        self.returned.clear();
        let mut later_source = EXTERNAL;
        for (index, &Entry { source, target, class }) in entries.iter().enumerate() {
            let is_outside = target.is_external() && later_source.is_external();
            if index != 0 && !is_outside && (later_source.is_external() || !code.runs_through(target, later_source)) {
                break;
            }
            later_source = source;
            if class == Class::Call {
                match self.returned.pop() {
                    None => self.open.push(source),
                    Some(call) if call == source => {}
                    Some(_) => break,
                }
            } else if class == Class::Return && target.is_external() {
                self.returned.push(EXTERNAL);
            } else if class == Class::Return || source.is_external() {
                match code.call_before(target) {
                    Some(call) => self.returned.push(call),
                    // Code outside the binary called or jumped in, and what it had on the stack is unknown.
                    None if source.is_external() && !self.returned.is_empty() => {
                        self.returned.pop_if(|call| call.is_external());
                    }
                    None => break,
                }
            }
        }
    }

    /// Whether the walk has another call in place of an open one. One that merely lacks it shows no skid: a function
    /// that has set up no frame hides its caller.
    fn has_another_caller(&mut self, walk: Walk) -> bool {
        let mut callee = walk.leaf;
        for (index, &walked) in walk.calls.iter().rev().enumerate() {
            let Some(&open) = self.open.get(index) else { return false };
            if walked == open {
                callee = walked;
                continue;
            }
            if walked.is_external() || self.calls_into(walked, open) {
                return false;
            }
            return self.share_a_function(walked, open) || self.calls_into(walked, callee);
        }
        false
    }

    /// How many of the walk's calls lead to the anchor's function.
    fn find_anchor(&mut self, anchor: CodeAddress, walk: Walk) -> Option<usize> {
        // In a recursion, the right level is the one above which most of the open calls are still there.
        let mut best_depth = None;
        let mut most_still_open = 0;
        for depth in (0..=walk.calls.len()).rev() {
            let position = walk.calls.get(depth).copied().unwrap_or(walk.leaf);
            // The function can have left by a tail call, or be hidden by a callee that has set up no frame.
            if self.share_a_function(position, anchor) || depth != 0 && self.calls_into(walk.calls[depth - 1], anchor) {
                let pairs = walk.calls[depth..].iter().zip(self.open.iter().rev());
                let still_open = pairs.take_while(|(walked, open)| walked == open).count();
                if best_depth.is_none() || still_open > most_still_open {
                    best_depth = Some(depth);
                    most_still_open = still_open;
                }
            }
        }
        best_depth
    }

    /// The same if the anchor's function has returned, and its caller has gone straight on. That call becomes open.
    fn find_return_from(&mut self, anchor: CodeAddress, walk: Walk) -> Option<usize> {
        let code = &self.binary.code;
        for depth in (0..=walk.calls.len()).rev() {
            let position = walk.calls.get(depth).copied().unwrap_or(walk.leaf);
            if !position.is_external()
                && let Some(call) = code.barrier_before(position).filter(|&before| code.class(before) == Class::Call)
                && self.share_a_function(call, position)
                && self.calls_into(call, anchor)
            {
                self.open.push(call);
                return Some(depth);
            }
        }
        None
    }

    /// Whether `call` goes directly to the function that holds `address`.
    fn calls_into(&mut self, call: CodeAddress, address: CodeAddress) -> bool {
        if self.call_targets.len() == CACHED_CALLS {
            self.call_targets.clear();
        }
        let target = *self.call_targets.entry(call).or_insert_with(|| self.binary.code.call_target(call));
        target.is_some_and(|target| self.share_a_function(target, address))
    }

    fn share_a_function(&self, first: CodeAddress, second: CodeAddress) -> bool {
        if first.is_external() || second.is_external() {
            return false;
        }
        let Binary { functions, code, .. } = self.binary;
        match (functions.function_at(first), functions.function_at(second)) {
            (None, None) => code.stretch_start(first) == code.stretch_start(second),
            (first, second) => first == second,
        }
    }
}

/// The quick test that nearly every sample of a precise recording passes. It counts returns rather than pairing them.
#[inline]
fn open_calls_are_on_top(entries: &[Entry], calls: &[CodeAddress]) -> bool {
    // Written without branches, since the kinds of the entries cannot be predicted.
    let mut returns = 0u32;
    let mut depth = calls.len();
    let mut differs = false;
    for entry in entries {
        let is_call = entry.class == Class::Call;
        let is_open = is_call & (returns == 0);
        returns += u32::from((entry.class == Class::Return) | entry.source.is_external());
        returns -= u32::from(is_call & !is_open);
        depth = depth.wrapping_sub(is_open.into());
        differs |= is_open & (calls.get(depth) != Some(&entry.source));
    }
    !differs
}
