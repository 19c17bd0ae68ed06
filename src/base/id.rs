//! Types for ids, so that an index into one table cannot be used for another.

/// A vector that only one kind of id can index.
pub type IdVec<Id, Value> = typed_index_collections::TiVec<Id, Value>;

/// Defines a 32-bit id that can index an [`IdVec`].
macro_rules! id_type {
    ($(#[$attribute:meta])* $visibility:vis $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(pub u32);

        impl From<usize> for $name {
            #[inline]
            fn from(index: usize) -> Self {
                debug_assert!(u32::try_from(index).is_ok());
                Self(index as u32)
            }
        }

        impl From<$name> for usize {
            #[inline]
            fn from(id: $name) -> Self {
                id.0 as usize
            }
        }
    };
}

pub(crate) use id_type;
