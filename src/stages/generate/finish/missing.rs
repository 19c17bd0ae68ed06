//! The callees that have a head count and no node.
//!
//! A sample's newest branch can be a call, and then nothing was counted in the callee. It still needs a node for its
//! head count. The tree cannot grow while threads walk it, so each worker lists such callees, and they are added after.

use super::{Draft, Finisher, InferredCalls};
use crate::base::id::{IdVec, id_type};
use crate::base::intern::Interner;
use crate::model::profile::Profile;
use crate::model::profile::inline_paths::Frame;
use crate::model::profile::samples::Samples;
use crate::model::profile::tree::{NodeId, SiteId};

id_type! {
    /// A distinct [`Callee`]. The same few are missing under a great many parents.
    CalleeId
}

/// All that the samples of a missing callee depend on.
#[derive(PartialEq, Eq, Hash)]
struct Callee {
    /// Its function, and the location of the call in the parent.
    frame: Frame,
    head: u64,
}

struct FinishedCallee {
    samples: Samples,
    inferred_calls: InferredCalls,
}

struct MissingNode {
    parent: NodeId,
    callee: CalleeId,
}

#[derive(Default)]
pub struct MissingCallees {
    nodes: Vec<MissingNode>,
    callees: Interner<Callee>,
    finished: IdVec<CalleeId, FinishedCallee>,
}

impl MissingCallees {
    /// Notes that `parent` needs a child, and returns the calls of that child which the parent is to count.
    pub fn add(&mut self, parent: NodeId, frame: Frame, head: u64, finisher: &impl Finisher) -> InferredCalls {
        let callee = CalleeId(self.callees.intern(Callee { frame, head }));
        if callee == self.finished.next_key() {
            let mut draft = Draft { samples: Samples { head, ..Samples::default() }, ..Draft::default() };
            finisher.complete(&mut draft);
            self.finished.push(FinishedCallee { samples: draft.samples, inferred_calls: draft.inferred_calls });
        }
        self.nodes.push(MissingNode { parent, callee });
        self.finished[callee].inferred_calls
    }

    /// Makes the nodes, and gives them their samples.
    pub fn add_to(self, profile: &mut Profile) {
        let mut sites = IdVec::<CalleeId, SiteId>::with_capacity(self.finished.len());
        for callee in self.callees.values() {
            let (function, call) = callee.frame;
            sites.push(profile.tree.site(function, call));
        }
        for MissingNode { parent, callee } in self.nodes {
            let node = profile.tree.new_child(parent, sites[callee]);
            profile.share_samples(node, &self.finished[callee].samples);
        }
    }
}
