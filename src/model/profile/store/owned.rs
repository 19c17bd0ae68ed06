//! The values of one partition that have a single user, who can replace or release them.

use super::handle::{Handle, OwnedId};
use crate::base::id::IdVec;
use crate::base::memory::prefetch;

/// As many bytes as fit in the room that a long value needs for its pointer.
const SHORT_BYTES: usize = 22;

/// Most values are short. Holding them in place saves an allocation, and a cache miss for each read.
enum Value {
    Short { len: u8, bytes: [u8; SHORT_BYTES] },
    Long(Box<[u8]>),
}

impl Value {
    const EMPTY: Self = Self::Short { len: 0, bytes: [0; SHORT_BYTES] };

    #[inline]
    fn set(&mut self, value: &[u8]) {
        if value.len() <= SHORT_BYTES {
            let mut bytes = [0; SHORT_BYTES];
            bytes[..value.len()].copy_from_slice(value);
            *self = Self::Short { len: value.len() as u8, bytes };
        } else if let Self::Long(bytes) = self
            && bytes.len() == value.len()
        {
            bytes.copy_from_slice(value);
        } else {
            *self = Self::Long(value.into());
        }
    }
}

#[derive(Default)]
pub struct OwnedValues {
    values: IdVec<OwnedId, Value>,
    /// Ids that were released, and can be used again.
    free: Vec<OwnedId>,
}

impl OwnedValues {
    #[inline]
    pub fn get(&self, handle: Handle) -> &[u8] {
        match &self.values[handle.owned_id()] {
            Value::Short { len, bytes } => &bytes[..usize::from(*len)],
            Value::Long(bytes) => bytes,
        }
    }

    #[inline]
    pub fn prefetch(&self, handle: Handle) {
        prefetch(&self.values[handle.owned_id()]);
    }

    pub fn release(&mut self, handle: Handle) {
        self.values[handle.owned_id()] = Value::EMPTY;
        self.free.push(handle.owned_id());
    }

    /// `partition` is the one of these values, and of `old` if that is owned.
    pub fn replace(&mut self, partition: usize, old: Option<Handle>, value: &[u8]) -> Handle {
        let id = match old {
            Some(old) if !old.is_shared() => old.owned_id(),
            _ => self.free.pop().unwrap_or_else(|| self.values.push_and_get_key(Value::EMPTY)),
        };
        self.values[id].set(value);
        Handle::owned(partition, id)
    }
}
