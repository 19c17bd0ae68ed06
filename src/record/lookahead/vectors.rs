//! The x87, vector and mask registers of the copy, kept in the standard format of `xsave`.
//!
//! That format stores a vector register in pieces, one for each extension that widened it:
//!
//! ```text
//! bytes of zmm0 to zmm15     0..16 SSE | 16..32 AVX | 32..64 ZMM_Hi256
//! bytes of zmm16 to zmm31    0..64 Hi16_ZMM
//! ```

use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

use iced_x86::Register;

use super::relocate::VectorUse;

const MXCSR_OFFSET: usize = 24;
/// Rounds to nearest, with every exception masked.
const DEFAULT_MXCSR: u16 = 0x1f80;
/// The bits of MXCSR that only tell which exceptions have occurred.
const MXCSR_STATUS: u16 = 0x3f;
/// The byte with a bit for each component that is in use. `xrstor` resets the others.
const IN_USE_OFFSET: usize = 512;

/// A part of the state, by its number in Intel's manual.
#[derive(Clone, Copy)]
enum Component {
    Sse = 1,
    Avx = 2,
    Opmask = 5,
    ZmmHi256 = 6,
    Hi16Zmm = 7,
}

impl Component {
    fn offset(self) -> usize {
        // The places of the later components differ between processors.
        static OFFSETS: LazyLock<[usize; 8]> =
            LazyLock::new(|| std::array::from_fn(|component| __cpuid_count(0xd, component as u32).ebx as usize));
        match self {
            Self::Sse => VectorState::XMM_OFFSET,
            _ => OFFSETS[self as usize],
        }
    }

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

#[derive(Clone)]
#[repr(C, align(64))]
pub(in crate::record) struct VectorState {
    pub(super) image: [u8; 4096],
}

impl VectorState {
    pub(super) const XMM_OFFSET: usize = 160;
    pub(super) const YMM_OFFSET: usize = 576;

    /// Every register zero and every exception masked, as Rust code expects to find them.
    pub(super) const INITIAL: Self = {
        let mut image = [0; 4096];
        [image[MXCSR_OFFSET], image[MXCSR_OFFSET + 1]] = DEFAULT_MXCSR.to_le_bytes();
        Self { image }
    };

    /// Chooses the registers to exchange for an instruction, and marks them as in use.
    pub(super) fn prepare_for(&mut self, vector_use: VectorUse) -> VectorUse {
        match vector_use {
            VectorUse::None => VectorUse::None,
            VectorUse::Xmm if self.has_default_controls() => {
                self.mark_in_use(Component::Sse);
                VectorUse::Xmm
            }
            // An AVX instruction also clears the upper half of a ZMM register, if that holds anything.
            VectorUse::Ymm
                if self.has_default_controls()
                    && !self.is_in_use(Component::ZmmHi256)
                    && is_x86_feature_detected!("avx") =>
            {
                self.mark_in_use(Component::Sse);
                self.mark_in_use(Component::Avx);
                VectorUse::Ymm
            }
            _ => VectorUse::All,
        }
    }

    /// The element of `size` bytes, at most 8, with the given index in a vector or mask register.
    pub(super) fn element(&self, register: Register, index: usize, size: usize) -> u64 {
        let (component, offset) = place(register, index * size);
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(&self.image[component.offset() + offset..][..size]);
        u64::from_le_bytes(bytes)
    }

    pub(super) fn set_element(&mut self, register: Register, index: usize, size: usize, value: u64) {
        if self.element(register, index, size) == value {
            return;
        }
        let (component, offset) = place(register, index * size);
        self.mark_in_use(component);
        self.image[component.offset() + offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }

    /// Clears a vector register from the given byte up to the full width that it has on this processor.
    pub(super) fn clear_from(&mut self, register: Register, first_byte: usize) {
        let full_width = if is_x86_feature_detected!("avx512f") { 64 } else { 32 };
        for index in first_byte / 4..full_width / 4 {
            self.set_element(register, index, 4, 0);
        }
    }

    fn has_default_controls(&self) -> bool {
        let mxcsr = u16::from_le_bytes([self.image[MXCSR_OFFSET], self.image[MXCSR_OFFSET + 1]]);
        mxcsr & !MXCSR_STATUS == DEFAULT_MXCSR
    }

    fn is_in_use(&self, component: Component) -> bool {
        self.image[IN_USE_OFFSET] & component.bit() != 0
    }

    fn mark_in_use(&mut self, component: Component) {
        self.image[IN_USE_OFFSET] |= component.bit();
    }
}

/// The component that holds a byte of a register, and the byte's offset in that component.
fn place(register: Register, byte: usize) -> (Component, usize) {
    let number = register.number();
    if register.is_k() {
        return (Component::Opmask, 8 * number + byte);
    }
    match (number, byte) {
        (16.., _) => (Component::Hi16Zmm, 64 * (number - 16) + byte),
        (_, 0..16) => (Component::Sse, 16 * number + byte),
        (_, 16..32) => (Component::Avx, 16 * number + byte - 16),
        (_, 32..) => (Component::ZmmHi256, 32 * number + byte - 32),
    }
}
