//! Shortens contexts: collapses recursion, and then keeps only the innermost frames.

#[derive(Clone, Copy)]
pub struct ContextLimits {
    /// The longest block of frames whose repetition is collapsed.
    period: usize,
    depth: usize,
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

    /// `frames` is outermost first.
    pub fn apply(&self, frames: &mut Vec<u32>) {
        self.collapse(frames);
        self.cut(frames);
    }

    /// For each period in turn, removes one copy of every block that is directly followed by an equal one.
    fn collapse(&self, frames: &mut Vec<u32>) {
        let mut period = 1;
        while period <= self.period && 2 * period <= frames.len() {
            if has_repeat(frames, period) {
                remove_repeats(frames, period);
            }
            period += 1;
        }
    }

    fn cut(&self, frames: &mut Vec<u32>) {
        if frames.len() > self.depth {
            frames.drain(..frames.len() - self.depth);
        }
    }
}

/// A repeat is `period` consecutive frames that equal the ones `period` later. One of them is at a multiple of
/// `period`, so only those need be tried, and all periods together take O(n log n) steps on most stacks.
#[inline]
fn has_repeat(frames: &[u32], period: usize) -> bool {
    let matches = |&index: &usize| frames[index] == frames[index + period];
    let (end, mut anchor) = (frames.len() - period, period - 1);
    while anchor < end {
        if matches(&anchor) {
            let before = (anchor + 1 - period..anchor).rev().take_while(matches).count();
            if before + (anchor..end).take(period).take_while(matches).count() >= period {
                return true;
            }
        }
        anchor += period;
    }
    false
}

fn remove_repeats(frames: &mut Vec<u32>, period: usize) {
    // `matched` is how many of the kept frames, at their end, equal the ones `period` before them.
    let (mut kept, mut matched) = (0, 0);
    for index in 0..frames.len() {
        frames[kept] = frames[index];
        matched = if kept >= period && frames[kept] == frames[kept - period] { matched + 1 } else { 0 };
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
                Some(start) => _ = frames.drain(start..start + period),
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
