//! Takes a mapping, and gives the binaries that it has anything in common with.
//!
//! A trace can have millions of mappings and a run thousands of binaries, so they are not compared pair by pair.

use foldhash::HashMap;

use super::identity;
use crate::base::address::FileOffset;
use crate::base::build_id::BuildId;
use crate::binary::Binary;
use crate::formats::trace::event::Mapping;
use crate::formats::trace::spaces::BinaryId;
use crate::model::module_name::ModuleName;
use crate::stages::aggregate::binaries::{Binaries, Slot};

/// Something that a binary and a mapping of it both have.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    FileName(Vec<u8>),
    KernelImage,
    Module(ModuleName),
    BuildId(BuildId),
    Shape { offset: FileOffset, size: u64 },
}

/// Each list is in the order of the ids.
pub struct Index(HashMap<Key, Vec<BinaryId>>);

impl Index {
    pub fn of(binaries: &Binaries) -> Self {
        let mut index: HashMap<Key, Vec<BinaryId>> = HashMap::default();
        for (id, slot) in binaries.slots().iter_enumerated() {
            let keys = match slot {
                Slot::Named(binary) => keys_of(binary),
                Slot::OnDemand { name, .. } => vec![Key::Module(name.clone())],
            };
            for key in keys {
                let ids = index.entry(key).or_default();
                if ids.last() != Some(&id) {
                    ids.push(id);
                }
            }
        }
        Self(index)
    }

    pub fn with_name(&self, mapping: &Mapping) -> &[BinaryId] {
        if mapping.is_kernel_image() {
            self.get(&Key::KernelImage)
        } else if let Some(name) = mapping.module() {
            self.get(&Key::Module(name))
        } else {
            self.get(&Key::FileName(mapping.file_name().to_vec()))
        }
    }

    pub fn with_build_id(&self, mapping: &Mapping) -> &[BinaryId] {
        match &mapping.build_id {
            Some(id) => self.get(&Key::BuildId(id.as_recorded())),
            None => &[],
        }
    }

    pub fn with_shape(&self, mapping: &Mapping) -> &[BinaryId] {
        let is_file = mapping.path.starts_with(b"/") && !mapping.is_anonymous() && mapping.module().is_none();
        if is_file { self.get(&Key::Shape { offset: mapping.offset, size: mapping.size }) } else { &[] }
    }

    fn get(&self, key: &Key) -> &[BinaryId] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}

fn keys_of(binary: &Binary) -> Vec<Key> {
    // A module's mapping always has its name, and has no shape.
    if let Some(name) = &binary.module {
        return vec![Key::Module(name.clone())];
    }
    let mut keys = Vec::new();
    if binary.is_kernel {
        keys.push(Key::KernelImage);
    } else {
        keys.extend(identity::names_of(binary).into_iter().map(Key::FileName));
    }
    keys.extend(binary.build_id.iter().map(|id| Key::BuildId(id.as_recorded())));
    for pages in binary.layout.text_shapes() {
        keys.push(Key::Shape { offset: FileOffset(pages.start), size: pages.end.wrapping_sub(pages.start) });
    }
    keys
}
