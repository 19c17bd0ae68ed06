//! Takes a DWARF discriminator, and gives the values that LLVM packed into it.
//!
//! A profile is keyed by only one of them, the base discriminator. There are three encodings:
//!
//! - A flow-sensitive discriminator is a plain number.
//! - An ordinary one has *components*, from the lowest bit up: the base discriminator, the duplication factor, and a
//!   copy id that profiles do not use. See [`first_component`].
//! - With pseudo probes, that of a call holds the index of the call's probe:
//!
//! ```text
//! bit     31..29   28   27..19   18..16   15..3   2..0
//!         other     0   other    [    index   ]    111
//!         other     1   other     base    index    111
//! ```

use crate::model::profile::location::Location;

/// How a binary's discriminators are to be read.
#[derive(Clone, Copy)]
pub struct Discriminators {
    /// Flow-sensitive discriminators are plain numbers.
    pub are_flow_sensitive: bool,
    /// Whether every duplication factor is taken to be 1.
    pub ignore_duplication: bool,
}

impl Discriminators {
    /// The number that tells apart the blocks of one line.
    fn base(self, raw: u32) -> u32 {
        if self.are_flow_sensitive {
            raw
        } else if !is_probe(raw) {
            first_component(raw)
        } else if probe_has_base(raw) {
            probe_base(raw)
        } else {
            probe_index(raw)
        }
    }

    /// The location as profiles key it.
    pub fn base_location(self, raw: Location) -> Location {
        Location { discriminator: self.base(raw.discriminator), ..raw }
    }

    /// How many iterations of the source loop one execution of unrolled or vectorized code stands for.
    pub fn duplication_factor(self, raw: u32) -> u64 {
        if self.are_flow_sensitive || self.ignore_duplication {
            return 1;
        }
        let factor = first_component(without_first_component(raw));
        factor.max(1).into()
    }
}

#[inline]
fn is_probe(raw: u32) -> bool {
    const MARK: u32 = 0b111;
    (raw & MARK) == MARK && raw != MARK
}

#[inline]
fn probe_has_base(raw: u32) -> bool {
    (raw & (1 << 28)) != 0
}

#[inline]
fn probe_base(raw: u32) -> u32 {
    (raw >> 16) & 0b111
}

/// The index of the pseudo probe that a call site's discriminator carries.
pub fn probe_index(raw: u32) -> u32 {
    let mask = if probe_has_base(raw) { 0x1fff } else { 0xffff };
    (raw >> 3) & mask
}

/// This bit is set in a component that is zero.
const ZERO_COMPONENT: u32 = 1;
/// This bit is set in a component of 14 bits.
const LONG_COMPONENT: u32 = 1 << 6;

/// The value of the lowest component, which has one of three lengths:
///
/// ```text
///                 1      1 bit:   the value is 0
///         0 lllll 0      7 bits:  the value is lllll
/// hhhhhhh 1 lllll 0      14 bits: the value is hhhhhhhlllll
/// ```
#[inline]
fn first_component(bits: u32) -> u32 {
    let low = (bits >> 1) & 0x1f;
    let high = (bits >> 7) & 0x7f;
    if (bits & ZERO_COMPONENT) != 0 {
        0
    } else if (bits & LONG_COMPONENT) == 0 {
        low
    } else {
        (high << 5) | low
    }
}

#[inline]
fn without_first_component(bits: u32) -> u32 {
    if (bits & ZERO_COMPONENT) != 0 {
        bits >> 1
    } else if (bits & LONG_COMPONENT) == 0 {
        bits >> 7
    } else {
        bits >> 14
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_as_llvm_profgen_does() {
        let scheme = Discriminators { are_flow_sensitive: false, ignore_duplication: false };
        let decoded = [6, 17, 1030, 456, 7, 186_646_575].map(|raw| (scheme.base(raw), scheme.duplication_factor(raw)));
        assert_eq!(decoded, [(3, 1), (0, 4), (3, 4), (100, 1), (0, 1), (5, 1)]);
    }
}
