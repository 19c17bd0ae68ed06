//! Takes function names, stores each once, and gives a 32-bit id for it, so that nothing else holds or compares text.
//!
//! A stored profile may have only the MD5 hashes of its names. Each name is then its GUID in decimal, and the real
//! name, if the binary supplies it later, is called the hash's *spelling*.

use bstr::ByteSlice;
use foldhash::HashMap;
use md5::{Digest, Md5};
use rayon::prelude::*;

use super::callee_order::{CalleeOrder, OrderKey, std_hash};
use super::location::Location;
use crate::base::id::{IdVec, id_type};
use crate::base::intern::BytesInterner;
use crate::base::text::decimal;

id_type! {
    /// Ids are handed out as workers meet the names, so their order must never decide anything.
    pub NameId
}

/// How LLVM identifies a function: the first half of the MD5 of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u64);

impl Guid {
    pub fn of(name: &[u8]) -> Self {
        let digest: [u8; 16] = Md5::digest(name).into();
        Self(u128::from_le_bytes(digest) as u64)
    }
}

#[derive(Default)]
pub struct Names {
    text: BytesInterner,
    guids: IdVec<NameId, Guid>,
    callee_order: CalleeOrder,
    /// It is empty unless `callee_order` needs it.
    std_hashes: IdVec<NameId, u64>,
    /// For a hash, the name that it was made from, if that is known.
    spellings: HashMap<NameId, NameId>,
    /// Whether the names are lost, as in a profile with an MD5 name table. Each is then its GUID in decimal.
    pub are_hashes: bool,
    /// Whether the file that the hashes came from says that some were made from names with `.__uniq.` in them.
    pub had_unique_suffixes: bool,
}

impl Names {
    pub fn new(callee_order: CalleeOrder) -> Self {
        Self { callee_order, ..Self::default() }
    }

    /// An empty table for the hashes of these names.
    pub fn empty_for_hashes(&self) -> Self {
        Self { are_hashes: true, had_unique_suffixes: self.has_unique_suffixes(), ..Self::new(self.callee_order) }
    }

    /// Whether some name has `.__uniq.` in it, or had before it was hashed.
    pub fn has_unique_suffixes(&self) -> bool {
        self.had_unique_suffixes || self.ids().any(|name| self.get(name).contains_str(".__uniq."))
    }

    pub fn intern(&mut self, name: &[u8]) -> NameId {
        self.intern_with(name, || Guid::of(name))
    }

    /// Adds a name of which only the hash is known.
    pub fn intern_guid(&mut self, guid: Guid) -> NameId {
        self.intern_with(guid.0.to_string().as_bytes(), || guid)
    }

    /// Adds a name whose GUID is known, which saves hashing it. `guid` is called only if the name is new.
    pub fn intern_with(&mut self, name: &[u8], guid: impl FnOnce() -> Guid) -> NameId {
        let id = NameId(self.text.intern(name));
        let is_new = id == self.guids.next_key();
        if is_new {
            self.guids.push(guid());
            if self.callee_order == CalleeOrder::StdHash {
                self.std_hashes.push(std_hash(name));
            }
        }
        id
    }

    #[inline]
    pub fn get(&self, name: NameId) -> &[u8] {
        self.text.get(name.0)
    }

    #[inline]
    pub fn guid(&self, name: NameId) -> Guid {
        self.guids[name]
    }

    /// Where a call of `name` at `call` stands among the calls of one function.
    #[inline]
    pub fn order_at(&self, name: NameId, call: Location) -> OrderKey {
        let hash = match self.callee_order {
            CalleeOrder::Guid => self.guid(name).0,
            CalleeOrder::StdHash => self.std_hashes[self.spelled(name)],
        };
        OrderKey::new(hash, call)
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    /// Every name, in the order of their ids.
    pub fn ids(&self) -> impl Iterator<Item = NameId> + use<> {
        (0..self.len()).map(NameId::from)
    }

    /// Every name in bytewise order, or every hash in numerical order.
    pub fn sorted(&self) -> Vec<NameId> {
        let mut names: Vec<NameId> = self.ids().collect();
        if self.are_hashes {
            names.sort_unstable_by_key(|&name| self.guid(name));
        } else {
            names.par_sort_unstable_by_key(|&name| self.get(name));
        }
        names
    }

    /// Like [`Self::sorted`], but a hash stands where its spelling does.
    pub fn sorted_as_spelled(&self) -> Vec<NameId> {
        let mut names = self.sorted();
        if self.are_hashes {
            names.sort_by_cached_key(|&name| self.get(self.spelled(name)));
        }
        names
    }

    /// The name itself or, for a hash, the name that [`Self::find_spellings`] found for it.
    pub fn spelled(&self, name: NameId) -> NameId {
        self.spellings.get(&name).copied().unwrap_or(name)
    }

    /// Pairs each hash with the name that it was made from, if that name has been added since.
    pub fn find_spellings(&mut self) {
        let is_hash = |&name: &NameId| decimal(self.get(name)) == Some(self.guid(name).0);
        let (hashes, real_names): (Vec<NameId>, Vec<NameId>) = self.ids().partition(is_hash);
        let by_guid: HashMap<Guid, NameId> = real_names.into_iter().map(|name| (self.guid(name), name)).collect();
        self.spellings.clear();
        for hash in hashes {
            if let Some(&spelling) = by_guid.get(&self.guid(hash)) {
                self.spellings.insert(hash, spelling);
            }
        }
    }
}

id_type! {
    /// The position of a name in a sorted list. Unlike a [`NameId`], it may decide an order.
    pub Rank
}

/// Each name's position in a list of names. Comparing two positions is much cheaper than comparing the names.
pub struct Ranks(IdVec<NameId, Rank>);

impl Ranks {
    /// `name_count` is the number of all names. One that is not in `list` must not be asked for.
    pub fn of(list: &[NameId], name_count: usize) -> Self {
        let mut ranks: IdVec<NameId, Rank> = vec![Rank(0); name_count].into();
        for (position, &name) in list.iter().enumerate() {
            ranks[name] = Rank::from(position);
        }
        Self(ranks)
    }

    #[inline]
    pub fn get(&self, name: NameId) -> Rank {
        self.0[name]
    }
}
