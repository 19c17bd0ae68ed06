//! Shortens contexts: collapses recursion, and then keeps only the innermost frames.
//!
//! Without this, each depth of a recursion would be a context of its own. A *repeat* is a block of frames that is
//! directly followed by an equal block, and its *period* is the length of the block.
//!
//! ```text
//! main a a b c b c d   ->   main a b c b c d   ->   main a b c d
//!                 period 1                period 2
//! ```

#[derive(Clone, Copy)]
pub struct ContextLimits {
    /// The longest block of frames whose repetition is collapsed.
    period: usize,
    /// The most frames that are kept.
    depth: usize,
    /// The most calls that are kept of a stack of addresses.
    address_depth: usize,
}

impl ContextLimits {
    pub const NONE: Self = Self { period: 0, depth: usize::MAX, address_depth: usize::MAX };

    /// An absent limit is none. `address_depth` applies to a stack of call addresses, and `depth` to its frames.
    pub fn new(period: Option<usize>, depth: Option<usize>, address_depth: Option<usize>) -> Self {
        Self {
            period: period.unwrap_or(usize::MAX),
            depth: depth.unwrap_or(usize::MAX),
            address_depth: address_depth.unwrap_or(usize::MAX),
        }
    }

    /// The limits for a stack of call addresses, before they are expanded into frames.
    pub fn for_addresses(self) -> Self {
        Self { depth: self.depth.min(self.address_depth), ..self }
    }

    pub fn cuts_depth(&self) -> bool {
        self.depth != usize::MAX
    }

    pub fn allows_depth(&self, frames: usize) -> bool {
        frames <= self.depth
    }

    /// Shortens a list of frames, or of calls, that has the outermost first.
    pub fn apply<T: Copy + Eq>(&self, frames: &mut Vec<T>) {
        self.collapse(frames);
        self.cut(frames);
    }

    /// Removes one block of every repeat, from the shortest period to the longest.
    fn collapse<T: Copy + Eq>(&self, frames: &mut Vec<T>) {
        let mut period = 1;
        while period <= self.period && 2 * period <= frames.len() {
            if has_repeat(frames, period) {
                remove_repeats(frames, period);
            }
            period += 1;
        }
    }

    fn cut<T>(&self, frames: &mut Vec<T>) {
        if frames.len() > self.depth {
            frames.drain(..frames.len() - self.depth);
        }
    }
}

/// A repeat has `period` consecutive frames that equal the ones `period` later. Every `period`th frame is tried as an
/// anchor, since one of those must be among them. So all periods together take O(n log n) comparisons on most stacks.
#[inline]
fn has_repeat<T: Eq>(frames: &[T], period: usize) -> bool {
    let recurs = |&index: &usize| frames[index] == frames[index + period];
    let end = frames.len() - period;
    let mut anchor = period - 1;
    while anchor < end {
        if recurs(&anchor) {
            let before_anchor = (anchor + 1 - period..anchor).rev().take_while(recurs).count();
            let from_anchor = (anchor..end).take(period).take_while(recurs).count();
            if before_anchor + from_anchor >= period {
                return true;
            }
        }
        anchor += period;
    }
    false
}

/// Moves the frames that are kept to the front, and drops a block as soon as it completes a repeat.
fn remove_repeats<T: Copy + Eq>(frames: &mut Vec<T>, period: usize) {
    let mut kept = 0;
    // This many frames at the end of the kept ones equal the ones `period` before them.
    let mut matched = 0;
    for index in 0..frames.len() {
        frames[kept] = frames[index];
        if kept >= period && frames[kept] == frames[kept - period] {
            matched += 1;
        } else {
            matched = 0;
        }
        kept += 1;
        if matched == period {
            kept -= period;
            matched = (period..kept).rev().take_while(|&at| frames[at] == frames[at - period]).count();
        }
    }
    frames.truncate(kept);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rule as it is stated: delete the leftmost repeat, again and again.
    fn by_definition(mut frames: Vec<u32>) -> Vec<u32> {
        let mut period = 1;
        while 2 * period <= frames.len() {
            match frames.windows(2 * period).position(|window| window[..period] == window[period..]) {
                Some(start) => {
                    frames.drain(start..start + period);
                }
                None => period += 1,
            }
        }
        frames
    }

    #[test]
    fn collapsing_follows_the_definition() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let alphabet = random.u32(2..6);
            let mut frames: Vec<u32> = (0..random.usize(..40)).map(|_| random.u32(..alphabet)).collect();
            let expected = by_definition(frames.clone());
            ContextLimits { period: usize::MAX, ..ContextLimits::NONE }.apply(&mut frames);
            assert_eq!(frames, expected);
        }
    }
}
