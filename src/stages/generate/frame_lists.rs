//! Short lists of frames that share one allocation.
//!
//! A placement keeps the frames of each distinct call and inline stack here, so that it symbolizes each only once.

use super::contexts::{Contexts, FrameId};
use crate::model::profile::inline_paths::Frame;

#[derive(Default)]
pub struct FrameLists(Vec<FrameId>);

/// One list in a [`FrameLists`].
#[derive(Clone, Copy)]
pub struct FrameList {
    start: u32,
    end: u32,
}

impl FrameList {
    pub const EMPTY: Self = Self { start: 0, end: 0 };
}

impl FrameLists {
    /// Takes the frames from the inside out, as an inline path gives them.
    pub fn add(&mut self, frames: impl Iterator<Item = Frame>, contexts: &mut Contexts) -> FrameList {
        let start = self.0.len();
        for frame in frames {
            self.0.push(contexts.frame_id(frame));
        }
        self.0[start..].reverse();
        FrameList { start: start as u32, end: self.0.len() as u32 }
    }

    /// Gives the frames from the outside in, as a context has them.
    #[inline]
    pub fn get(&self, list: FrameList) -> &[FrameId] {
        &self.0[list.start as usize..list.end as usize]
    }
}
