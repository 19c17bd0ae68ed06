//! What a counter counts: a step, under a call stack.

use std::cmp::Ordering;

use crate::base::address::CodeAddress;
use crate::model::counts::stacks::StackId;

/// An executed range and the branch that ends it. Counting them together halves the number of counters.
///
/// ```text
/// start ......... source ----> target
/// |---- range ----|    |-- branch --|
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Step {
    /// The last instruction of the range, which is the branch's source.
    pub source: CodeAddress,
    /// It is external if the branch leaves the binary, or if there is only a range.
    pub target: CodeAddress,
    /// It is external if there is only a branch.
    pub start: CodeAddress,
}

impl Step {
    /// The first and last instruction of the range.
    #[inline]
    pub fn range(self) -> Option<(CodeAddress, CodeAddress)> {
        if self.start.is_external() { None } else { Some((self.start, self.source)) }
    }

    /// The source, which may be external, and the target.
    #[inline]
    pub fn branch(self) -> Option<(CodeAddress, CodeAddress)> {
        if self.target.is_external() { None } else { Some((self.source, self.target)) }
    }
}

/// A step under a stack. It is two words, so that comparing and sorting are quick.
///
/// ```text
///        prefix              suffix
/// | stack  | source | | target | start  |
///  63    32 31     0   63    32 31     0
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key {
    prefix: KeyPrefix,
    suffix: u64,
}

impl Key {
    /// No counter has this key, because a step with neither a range nor a branch is not counted.
    pub(super) const VACANT: Self = Self { prefix: KeyPrefix::MAX, suffix: u64::MAX };

    #[inline]
    pub fn new(stack: StackId, step: Step) -> Self {
        Self::with_prefix(KeyPrefix::new(stack, step.source), step.target, step.start)
    }

    #[inline]
    pub fn with_prefix(prefix: KeyPrefix, target: CodeAddress, start: CodeAddress) -> Self {
        Self { prefix, suffix: join_halves(target.0, start.0) }
    }

    #[inline]
    pub fn prefix(self) -> KeyPrefix {
        self.prefix
    }

    #[inline]
    pub fn stack(self) -> StackId {
        self.prefix.stack()
    }

    #[inline]
    pub fn step(self) -> Step {
        Step {
            source: self.prefix.source(),
            target: CodeAddress(high_half(self.suffix)),
            start: CodeAddress(low_half(self.suffix)),
        }
    }

    /// A multiplicative hash. Only its high bits depend on the whole key.
    #[inline]
    pub(super) fn hash(self) -> u64 {
        self.prefix.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ self.suffix.wrapping_mul(0xc2b2_ae3d_27d4_eb4f)
    }

    /// Both words as one number, which compares without a branch.
    #[inline(always)]
    fn as_number(self) -> u128 {
        u128::from(self.prefix.0) << 64 | u128::from(self.suffix)
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_number().cmp(&other.as_number())
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The first word of a [`Key`]: its stack and its source. Sorted counters store it as a difference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyPrefix(pub u64);

impl KeyPrefix {
    /// It is above the prefix of every counter.
    pub const MAX: Self = Self(u64::MAX);

    #[inline(always)]
    pub fn new(stack: StackId, source: CodeAddress) -> Self {
        Self(join_halves(stack.0, source.0))
    }

    #[inline(always)]
    pub fn stack(self) -> StackId {
        StackId(high_half(self.0))
    }

    #[inline(always)]
    pub fn source(self) -> CodeAddress {
        CodeAddress(low_half(self.0))
    }
}

#[inline(always)]
fn join_halves(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline(always)]
fn high_half(word: u64) -> u32 {
    (word >> 32) as u32
}

#[inline(always)]
fn low_half(word: u64) -> u32 {
    word as u32
}
