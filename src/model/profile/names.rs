//! Function names, each stored once.

use foldhash::HashMap;
use md5::{Digest, Md5};
use rayon::prelude::*;

use super::callee_order::{CalleeOrder, OrderKey, std_hash};
use super::location::Location;
use crate::base::id::id_type;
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
    guids: Vec<Guid>,
    callee_order: CalleeOrder,
    /// By name, if that order needs them.
    std_hashes: Vec<u64>,
    /// For a hash, the name that it was made from, if that is known.
    spellings: HashMap<NameId, NameId>,
    /// Whether the names are lost, as in a profile written with `--use-md5`. Each is then its GUID in decimal.
    pub are_hashes: bool,
    /// Whether the file that the hashes came from says that some were made from names with `.__uniq.` in them.
    pub hide_unique_suffixes: bool,
}

impl Names {
    pub fn new(callee_order: CalleeOrder) -> Self {
        Self { callee_order, ..Self::default() }
    }

    pub fn intern(&mut self, name: &[u8]) -> NameId {
        self.intern_with(name, || Guid::of(name))
    }

    pub fn intern_guid(&mut self, guid: Guid) -> NameId {
        self.intern_with(guid.0.to_string().as_bytes(), || guid)
    }

    /// For a name whose GUID is known, which saves hashing it.
    pub fn intern_with(&mut self, name: &[u8], guid: impl FnOnce() -> Guid) -> NameId {
        let id = self.text.intern(name);
        if id as usize == self.guids.len() {
            self.guids.push(guid());
            if self.callee_order == CalleeOrder::StdHash {
                self.std_hashes.push(std_hash(name));
            }
        }
        NameId(id)
    }

    #[inline]
    pub fn get(&self, name: NameId) -> &[u8] {
        self.text.get(name.0)
    }

    #[inline]
    pub fn guid(&self, name: NameId) -> Guid {
        self.guids[name.0 as usize]
    }

    /// Where a call of `name` at `call` stands among the calls of one function.
    #[inline]
    pub fn order_at(&self, name: NameId, call: Location) -> OrderKey {
        let hash = match self.callee_order {
            CalleeOrder::Guid => self.guid(name).0,
            CalleeOrder::StdHash => self.std_hashes[self.spelled(name).0 as usize],
        };
        OrderKey::new(hash, call)
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    /// Every name, in bytewise order.
    pub fn sorted(&self) -> Vec<NameId> {
        let mut names: Vec<_> = (0..self.len() as u32).map(NameId).collect();
        if self.are_hashes {
            names.sort_unstable_by_key(|&name| self.guid(name));
        } else {
            names.par_sort_unstable_by_key(|&name| self.get(name));
        }
        names
    }

    /// The same, but a hash stands where the name that it was made from does.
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
        let (hashes, names): (Vec<_>, Vec<_>) = (0..self.len() as u32).map(NameId).partition(is_hash);
        let by_guid: HashMap<Guid, NameId> = names.into_iter().map(|name| (self.guid(name), name)).collect();
        self.spellings = hashes.into_iter().filter_map(|hash| Some((hash, *by_guid.get(&self.guid(hash))?))).collect();
    }
}

/// Each name's position in a list of names.
pub struct Ranks(Vec<u32>);

impl Ranks {
    pub fn of(list: &[NameId], name_count: usize) -> Self {
        let mut ranks = vec![0; name_count];
        list.iter().zip(0..).for_each(|(name, rank)| ranks[name.0 as usize] = rank);
        Self(ranks)
    }

    #[inline]
    pub fn get(&self, name: NameId) -> u32 {
        self.0[name.0 as usize]
    }
}
