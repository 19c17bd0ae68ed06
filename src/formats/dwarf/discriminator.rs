//! What LLVM packs into a DWARF discriminator.

use crate::model::profile::location::Location;

/// How a binary's discriminators are to be read.
#[derive(Clone, Copy)]
pub struct Discriminators {
    /// Flow-sensitive discriminators are plain numbers.
    pub are_flow_sensitive: bool,
    pub ignore_duplication: bool,
}

/// Set in a probe's discriminator if it also holds a base discriminator.
const HAS_BASE: u32 = 1 << 28;

impl Discriminators {
    /// The number that tells apart the blocks of one line.
    fn base(self, raw: u32) -> u32 {
        let is_probe = raw & 7 == 7 && raw > 7;
        match () {
            () if self.are_flow_sensitive => raw,
            () if is_probe && raw & HAS_BASE != 0 => raw >> 16 & 7,
            () if is_probe => probe_index(raw),
            () => component(raw).0,
        }
    }

    /// The location as profiles key it.
    pub fn base_location(self, raw: Location) -> Location {
        Location { discriminator: self.base(raw.discriminator), ..raw }
    }

    /// How many iterations of the source loop one execution of unrolled or vectorized code stands for.
    pub fn duplication_factor(self, raw: u32) -> u64 {
        if self.are_flow_sensitive || self.ignore_duplication { 1 } else { component(component(raw).1).0.max(1).into() }
    }
}

/// The index of the pseudo probe that a call site's discriminator carries.
pub fn probe_index(raw: u32) -> u32 {
    raw >> 3 & if raw & HAS_BASE != 0 { 0x1fff } else { 0xffff }
}

/// The lowest component, of 1, 7 or 14 bits, and the bits above it.
fn component(bits: u32) -> (u32, u32) {
    let low = bits >> 1 & 0x1f;
    match (bits & 1, bits & 0x40) {
        (1, _) => (0, bits >> 1),
        (_, 0) => (low, bits >> 7),
        _ => (low | (bits >> 7 & 0x7f) << 5, bits >> 14),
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
