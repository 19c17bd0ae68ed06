//! A list of frames that grows and shrinks at its inner end, and knows at once whether it has recursion to collapse.
//!
//! A repeat can end in a frame only if an equal frame stands one period before it. So each frame links to the last one
//! with the same hash, and a new frame is compared with few others, mostly none.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::model::profile::inline_paths::Frame;

const BUCKETS: usize = 1 << 11;

pub struct Callers {
    /// The outermost comes first.
    frames: Vec<Frame>,
    /// Only the frames up to the end of the first repeat have one.
    links: Vec<Link>,
    /// For each hash, the position of the last linked frame that has it.
    buckets: Vec<Option<u32>>,
    /// Whether a repeat ends in the last linked frame.
    has_repeat: bool,
}

struct Link {
    bucket: usize,
    /// The position of the frame before it in that bucket.
    previous: Option<u32>,
}

impl Default for Callers {
    fn default() -> Self {
        Self { frames: Vec::new(), links: Vec::new(), buckets: vec![None; BUCKETS], has_repeat: false }
    }
}

impl Callers {
    #[inline]
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// Whether some block of frames is directly followed by an equal one.
    #[inline]
    pub fn has_repeat(&self) -> bool {
        self.has_repeat
    }

    #[inline]
    pub fn extend(&mut self, frames: &[Frame]) {
        for &frame in frames {
            self.frames.push(frame);
            if !self.has_repeat {
                self.link_last(frame);
            }
        }
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.frames.truncate(len);
        if len < self.links.len() {
            self.has_repeat = false;
            for link in self.links.drain(len..).rev() {
                self.buckets[link.bucket] = link.previous;
            }
        }
    }

    #[inline]
    fn link_last(&mut self, frame: Frame) {
        let position = self.links.len();
        let bucket = FixedState::default().hash_one(frame) as usize % BUCKETS;
        let previous = self.buckets[bucket].replace(position as u32);
        self.links.push(Link { bucket, previous });

        let earlier = std::iter::successors(previous, |&earlier| self.links[earlier as usize].previous);
        let periods = earlier.map(|earlier| position - earlier as usize);
        let mut fitting = periods.take_while(|period| 2 * period <= self.frames.len());
        self.has_repeat = fitting.any(|period| {
            let from_inside = self.frames.iter().rev();
            from_inside.clone().take(period).eq(from_inside.skip(period).take(period))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::profile::location::Location;
    use crate::model::profile::names::NameId;

    #[test]
    fn a_repeat_is_known_exactly_while_frames_come_and_go() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut callers = Callers::default();
        let mut outcomes = [0; 2];
        for _ in 0..20_000 {
            let len = callers.frames().len();
            callers.truncate(len.saturating_sub(random.usize(..if callers.has_repeat() { 8 } else { 2 })));
            callers.extend(&[(NameId(random.u32(..4)), Location::default())].repeat(random.usize(..2)));
            callers.extend(&[(NameId(random.u32(..4)), Location::default())]);

            let frames = callers.frames();
            let repeats = |period| frames.windows(2 * period).any(|window| window[..period] == window[period..]);
            assert_eq!(callers.has_repeat(), (1..=frames.len() / 2).any(repeats), "{frames:?}");
            outcomes[usize::from(callers.has_repeat())] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
    }
}
