//! The binaries of a run: those that were named, and the modules that are opened only if a sample is in them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::base::error::Result;
use crate::base::id::IdVec;
use crate::binary::Binary;
use crate::formats::trace::spaces::BinaryId;
use crate::model::facts::recording::MappedFile;
use crate::model::module_name::ModuleName;

/// Opens the one of a module's files that a trace recorded. Workers call it, so it must not use their pool.
pub type OpenModule<'a> = &'a (dyn Fn(&[PathBuf], &MappedFile) -> Result<Binary> + Sync);

pub struct Binaries<'a> {
    /// The named ones come first.
    slots: IdVec<BinaryId, Slot>,
    open_module: OpenModule<'a>,
}

pub enum Slot {
    Named(Box<Binary>),
    OnDemand { name: ModuleName, files: Vec<PathBuf>, opened: OnceLock<Result<Box<Binary>>> },
}

impl<'a> Binaries<'a> {
    /// A module that is among the `named` binaries is not looked for in `modules`.
    pub fn new(
        named: Vec<Binary>,
        mut modules: BTreeMap<ModuleName, Vec<PathBuf>>,
        open_module: OpenModule<'a>,
    ) -> Self {
        let mut slots = IdVec::new();
        for binary in named {
            if let Some(name) = &binary.module {
                modules.remove(name);
            }
            slots.push(Slot::Named(Box::new(binary)));
        }
        for (name, files) in modules {
            slots.push(Slot::OnDemand { name, files, opened: OnceLock::new() });
        }
        Self { slots, open_module }
    }

    pub fn slots(&self) -> &IdVec<BinaryId, Slot> {
        &self.slots
    }

    pub fn has_module(&self, wanted: &ModuleName) -> bool {
        self.slots.iter().any(|slot| match slot {
            Slot::Named(binary) => binary.module.as_ref() == Some(wanted),
            Slot::OnDemand { name, .. } => name == wanted,
        })
    }

    pub fn into_slots(self) -> IdVec<BinaryId, Slot> {
        self.slots
    }

    /// Gives nothing for a module that has not been opened, or could not be.
    pub fn get(&self, id: BinaryId) -> Option<&Binary> {
        match &self.slots[id] {
            Slot::Named(binary) => Some(binary),
            Slot::OnDemand { opened, .. } => opened.get()?.as_deref().ok(),
        }
    }

    /// Opens a module when it is first asked for. Other workers that need it wait.
    pub fn get_or_open(&self, id: BinaryId, recorded: impl FnOnce() -> MappedFile) -> Option<&Binary> {
        if let Slot::OnDemand { files, opened, .. } = &self.slots[id] {
            opened.get_or_init(|| (self.open_module)(files, &recorded()).map(Box::new));
        }
        self.get(id)
    }
}
