//! The call stack of the copy of a thread.
//!
//! Frame pointers alone miss a caller wherever the innermost function has no frame: at its entry, where many branches
//! lead, and throughout most leaf functions. So the calls that the copy makes are tracked, and frame pointers are
//! followed only from a call site, where they are reliable.

use super::lookahead::{Branch, BranchKind, Lookahead};

/// With the sampled address, the default of `kernel.perf_event_max_stack`.
const MAX_CALLERS: usize = 126;

/// The calls that the copy has made and not returned from.
#[derive(Default)]
pub(super) struct OpenCalls {
    /// Outermost first.
    calls: Vec<OpenCall>,
}

struct OpenCall {
    return_address: u64,
    /// Where the return address is stored.
    slot: u64,
    /// The caller's frame pointer.
    frame: u64,
}

impl OpenCalls {
    /// Notes the branch that `copy` has just taken.
    pub fn follow(&mut self, branch: Branch, copy: &Lookahead) {
        let top = copy.stack_pointer();
        // Judging by the stack pointer covers `longjmp` and exceptions as well as returns.
        while self.calls.last().is_some_and(|call| call.slot < top) {
            self.calls.pop();
        }
        if let BranchKind::Call { return_address } = branch.kind {
            self.calls.push(OpenCall { return_address, slot: top, frame: copy.frame_pointer() });
        }
    }

    /// The callers at the last branch, after which the frame pointer was `frame`.
    pub fn callers(&self, frame: u64, copy: &mut Lookahead) -> Callers {
        let Some(outermost) = self.calls.first() else { return Callers::Unknown { frame } };
        let tracked = self.calls.iter().rev().map(|call| call.return_address).take(MAX_CALLERS);
        Callers::Known(follow_frames(tracked.collect(), outermost.frame, copy))
    }
}

/// The return addresses of a sample, innermost first.
pub(super) enum Callers {
    Known(Vec<u64>),
    /// The copy did not see the sampled function being called, and so waits for it to call or return.
    Unknown {
        frame: u64,
    },
}

impl Callers {
    pub fn are_known(&self) -> bool {
        matches!(self, Self::Known(_))
    }

    /// Notes a later branch, which `copy` has just taken.
    pub fn learn_from(&mut self, branch: Branch, copy: &mut Lookahead) {
        if self.are_known() {
            return;
        }
        let innermost = match branch.kind {
            BranchKind::Jump => return,
            BranchKind::Call { .. } => Vec::new(),
            BranchKind::Return => vec![branch.to],
        };
        *self = Self::Known(follow_frames(innermost, copy.frame_pointer(), copy));
    }

    /// Settles for the frame pointer of the sample itself if no call site came.
    pub fn finish(self, copy: &mut Lookahead) -> Vec<u64> {
        match self {
            Self::Known(callers) => callers,
            Self::Unknown { frame } => follow_frames(Vec::new(), frame, copy),
        }
    }
}

/// Appends the return addresses of the chain that starts at `frame`.
fn follow_frames(mut callers: Vec<u64>, mut frame: u64, copy: &mut Lookahead) -> Vec<u64> {
    // Where code uses `rbp` for something else, the chain soon leads to what is not code, or not up the stack.
    while callers.len() < MAX_CALLERS
        && let Some(next) = copy.peek_word(frame)
        && let Some(return_address) = copy.peek_word(frame.wrapping_add(8))
        && copy.is_code(return_address)
    {
        callers.push(return_address);
        if next <= frame {
            break;
        }
        frame = next;
    }
    callers
}
