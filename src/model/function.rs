//! How the functions of a binary are referred to without their names.

use std::hash::BuildHasher;

use crate::base::id::id_type;

id_type! {
    pub FunctionId
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NameHash(u64);

impl NameHash {
    pub fn of(name: &[u8]) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(name))
    }
}
