//! Takes the places where a binary's code does not run as the file has it, and gives them their [`Class`]es.
//!
//! | Place | Is | Its class says |
//! | --- | --- | --- |
//! | [`Site`] | code that the kernel rewrites | one instruction, which can do whatever any of its forms can |
//! | [`Thunk`] | code that only passes a branch on | no instruction, since the branch counts for its real target |
//! | [`Gate`] | where interrupts, exceptions and system calls arrive | nothing special |
//!
//! A trace does not say which form a site had, and a static key can change during one. But all forms belong to one
//! source line, so it is enough to know where the site starts and ends.

use crate::base::address::{CodeAddress, CodeRange};
use crate::formats::x86;
use crate::model::instruction::Class;

#[derive(Default)]
pub struct Patches {
    /// All three are sorted and disjoint.
    sites: Vec<Site>,
    thunks: Vec<Thunk>,
    gates: Vec<Gate>,
    /// Whether the code is the kernel's, and is taken to have been rewritten.
    is_rewritten: bool,
    /// Whether the code is the kernel's, and its interrupts are told from its branches.
    has_interrupts: bool,
}

pub struct Site {
    /// That of a site of one instruction has only its first byte.
    pub range: CodeRange,
    pub kind: SiteKind,
}

/// What can be at a site. Where sites overlap, the later kind covers the earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SiteKind {
    /// A jump to the return thunk, or a return.
    Return,
    /// The file's call or jump with another target, or with none.
    Redirected,
    /// Code without a branch.
    Straight,
    /// Code that may jump, or run through.
    MayJump,
    /// Code that may also call.
    MayCall,
}

pub struct Thunk {
    pub range: CodeRange,
    pub kind: ThunkKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThunkKind {
    /// It goes on to a target that the file does not state, as a retpoline does.
    Indirect,
    Return,
    /// The padding before a function, in which the kernel counts the depth of calls or checks their types.
    Prefix,
}

pub struct Gate {
    pub range: CodeRange,
    /// Whether it is a row of stubs, one for each vector. Other gates are entered only at their start.
    pub is_row: bool,
}

impl SiteKind {
    /// That of a site which may hold an instruction of this class.
    pub fn holding(class: Class) -> Self {
        match class {
            Class::Call | Class::PatchedCall => Self::MayCall,
            _ if class.transfers_control() => Self::MayJump,
            _ => Self::Straight,
        }
    }

    /// The class of a site whose instructions have these classes in the file.
    fn class(self, in_file: &[Class]) -> Class {
        match (self, in_file[0]) {
            (Self::Return, Class::Jump | Class::Return) => Class::Return,
            (Self::Redirected, Class::Jump | Class::IndirectJump) => Class::IndirectJump,
            _ => match in_file.iter().map(|&class| Self::holding(class)).fold(self, Self::max) {
                Self::MayCall => Class::PatchedCall,
                Self::MayJump => Class::Conditional,
                _ => Class::Plain,
            },
        }
    }
}

impl Patches {
    /// Takes the sites of a kernel or a module, in any order. Alternatives can nest, and hold other sites.
    pub fn set_sites(&mut self, mut sites: Vec<Site>) {
        sites.sort_unstable_by_key(|site| site.range.start);
        sites.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                kept.range.end = kept.range.end.max(next.range.end);
                kept.kind = kept.kind.max(next.kind);
            }
            overlaps
        });
        sites.shrink_to_fit();
        self.sites = sites;
        self.is_rewritten = true;
    }

    /// Takes thunks in any order. One that starts inside another ends that one.
    pub fn set_thunks(&mut self, mut thunks: Vec<Thunk>) {
        thunks.sort_unstable_by_key(|thunk| (thunk.range.start, thunk.range.end));
        for index in 1..thunks.len() {
            let earlier_end = thunks[index - 1].range.end;
            thunks[index - 1].range.end = earlier_end.min(thunks[index].range.start);
            thunks[index].range.end = earlier_end.max(thunks[index].range.end);
        }
        thunks.retain(|thunk| !thunk.range.is_empty());
        self.thunks = thunks;
    }

    /// Takes the gates of a kernel, in any order. A module has none.
    pub fn set_gates(&mut self, mut gates: Vec<Gate>) {
        gates.sort_unstable_by_key(|gate| gate.range.start);
        gates.dedup_by(|next, kept| next.range.start < kept.range.end);
        self.gates = gates;
        self.has_interrupts = true;
    }

    /// Whether all code runs as the file has it, as that of most programs does.
    pub fn is_empty(&self) -> bool {
        self.thunks.is_empty() && !self.is_rewritten && !self.has_interrupts
    }

    pub fn is_rewritten(&self) -> bool {
        self.is_rewritten
    }

    pub fn has_interrupts(&self) -> bool {
        self.has_interrupts
    }

    pub fn lists_site_at(&self, address: CodeAddress) -> bool {
        !overlapping(&self.sites, &(address..address.next()), |site| &site.range).is_empty()
    }

    pub fn thunk_at(&self, address: CodeAddress) -> Option<&Thunk> {
        overlapping(&self.thunks, &(address..address.next()), |thunk| &thunk.range).first()
    }

    #[inline]
    pub fn gate_at(&self, address: CodeAddress) -> Option<&Gate> {
        let gate = self.gates.get(self.gates.partition_point(|gate| gate.range.end <= address))?;
        gate.range.contains(&address).then_some(gate)
    }

    /// Changes the `classes` that the `bytes` of a stretch were decoded to.
    pub(super) fn apply(&self, stretch: &CodeRange, bytes: &[u8], classes: &mut [Class]) {
        if self.is_empty() {
            return;
        }
        for (offset, class) in classes.iter_mut().enumerate() {
            if class.is_instruction() {
                let address = CodeAddress(stretch.start.0 + offset as u32);
                *class = self.class_by_destination(address, &bytes[offset..], *class);
            }
        }

        let offsets = |range: &CodeRange| {
            let offset =
                |address: CodeAddress| (address.clamp(stretch.start, stretch.end).0 - stretch.start.0) as usize;
            offset(range.start)..offset(range.end)
        };
        for site in overlapping(&self.sites, stretch, |site| &site.range) {
            let classes = &mut classes[offsets(&site.range)];
            let class = site.kind.class(classes);
            classes.fill(Class::Interior);
            classes[0] = class;
        }
        for thunk in overlapping(&self.thunks, stretch, |thunk| &thunk.range) {
            let class = if thunk.kind == ThunkKind::Prefix { Class::Prefix } else { Class::Thunk };
            classes[offsets(&thunk.range)].fill(class);
        }
    }

    /// A branch to a thunk does what the thunk does.
    fn class_by_destination(&self, address: CodeAddress, bytes: &[u8], class: Class) -> Class {
        if self.has_interrupts && x86::returns_from_interrupt(bytes) {
            return Class::InterruptReturn;
        }
        if !matches!(class, Class::Call | Class::Jump) {
            return class;
        }
        let target = x86::branch_distance(bytes).and_then(|distance| address.offset_by(distance));
        let thunk = target.and_then(|target| self.thunk_at(target));
        match (class, thunk.map(|thunk| thunk.kind)) {
            (Class::Call, Some(ThunkKind::Indirect)) if self.is_rewritten => Class::PatchedCall,
            (Class::Jump, Some(ThunkKind::Indirect)) => Class::IndirectJump,
            (Class::Jump, Some(ThunkKind::Return)) => Class::Return,
            _ => class,
        }
    }
}

/// The items of a sorted and disjoint list that have an address in `range`.
fn overlapping<'a, T>(items: &'a [T], range: &CodeRange, range_of: impl Fn(&T) -> &CodeRange) -> &'a [T] {
    let rest = &items[items.partition_point(|item| range_of(item).end <= range.start)..];
    &rest[..rest.partition_point(|item| range_of(item).start < range.end)]
}
