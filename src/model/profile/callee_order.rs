//! Takes the hash of a callee's name and the location of the call, and gives the key by which llvm-profgen orders the
//! callees of a context.
//!
//! The order means nothing, but it decides in which order contexts merge, and which copy of a function lends its size
//! to another. So the pre-inliner's result depends on it.

use super::location::Location;

/// Which hash of a name the order starts from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum CalleeOrder {
    /// That of llvm-profgen 22.
    #[default]
    Guid,
    /// That of llvm-profgen 23, where it is built with libstdc++.
    StdHash,
}

/// The place of a callee among its siblings.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OrderKey(u64);

impl OrderKey {
    pub fn new(name_hash: u64, call: Location) -> Self {
        // The halves are the other way round than in `Location::key`.
        let location = (u64::from(call.discriminator) << 32) | u64::from(call.line);
        Self(name_hash.wrapping_add(location.wrapping_mul(33)))
    }
}

/// libstdc++'s `std::hash` of a string, which is MurmurHash64A with a fixed seed.
pub fn std_hash(text: &[u8]) -> u64 {
    const SEED: u64 = 0xc70f_6907;
    const FACTOR: u64 = 0xc6a4_a793_5bd1_e995;
    // A multiplication carries bits only upward, so this brings the high ones back down.
    let fold = |value: u64| value ^ (value >> 47);

    let mut hash = SEED ^ (text.len() as u64).wrapping_mul(FACTOR);
    let (words, tail) = text.as_chunks();
    for &word in words {
        let mixed = fold(u64::from_le_bytes(word).wrapping_mul(FACTOR)).wrapping_mul(FACTOR);
        hash = (hash ^ mixed).wrapping_mul(FACTOR);
    }
    if !tail.is_empty() {
        let mut word = [0; 8];
        word[..tail.len()].copy_from_slice(tail);
        hash = (hash ^ u64::from_le_bytes(word)).wrapping_mul(FACTOR);
    }
    fold(fold(hash).wrapping_mul(FACTOR))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are what a program built with g++ 12 prints.
    #[test]
    fn strings_hash_as_in_libstdcxx() {
        assert_eq!(std_hash(b"f"), 0x7c77be13d59fd7f3);
        assert_eq!(std_hash(b"8 bytes!"), 0x78b8d0c33c9f2a8);
        assert_eq!(std_hash(b"_ZN7rocksdb5Slice4sizeEv3"), 0x108b423ef6df0192);
    }
}
