//! How the functions of a binary are referred to without their names.
//!
//! The names of a large binary take hundreds of megabytes, and only those of sampled functions are ever needed.

use std::hash::BuildHasher;

use crate::base::id::id_type;

id_type! {
    /// A function of one binary. All code that has the same name is one function.
    pub FunctionId
}

/// Stands for a function's name, to tell which code has the same one. Unlike a GUID, it is never written out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NameHash(u64);

impl NameHash {
    pub fn of(name: &[u8]) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(name))
    }
}
