//! Takes a candidate for the kernel that no build ID vouches for, and gives an error if it has the wrong size.
//!
//! Depending on its version, perf ends the kernel's mapping at `_etext`, at `_edata`, at the first module or with the
//! address space. So a mapping that is too short rules a file out, but a long one does only by the samples in it.

use super::Candidate;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sum;
use crate::binary::Binary;
use crate::model::facts::recording::Recording;

/// With KASLR, modules and BPF programs lie from here on.
const MODULE_SPACE: u64 = 0xffff_ffff_c000_0000;

/// Without KASLR they lie lower, but further than this from the kernel's start.
const LARGEST_IMAGE: u64 = 256 << 20;

pub(super) fn check(binary: &Binary, candidate: &Candidate, recording: &Recording) -> Result<()> {
    let (Some(start), Some(end)) = (candidate.last_start, candidate.image_end) else { return Ok(()) };
    let mapped_len = end.0.saturating_sub(start.0);
    if let Some(text_end) = binary.kernel_notes.text_end {
        let text_len = text_end.0.saturating_sub(binary.layout.base.0);
        if mapped_len < text_len {
            let sign = format!("the recorded kernel has {mapped_len} bytes, and this one's code alone has {text_len}");
            return Err(other_kernel_error(binary, &sign));
        }
    }

    let maps_only_image = end.0 < MODULE_SPACE && mapped_len <= LARGEST_IMAGE;
    let totals = &recording.totals;
    let in_mapping = sum(candidate.files.iter().filter_map(|&file| totals.by_file.get(file).copied()));
    let past_code = sum(candidate.files.iter().filter_map(|file| totals.unclaimed_in_kernel.get(file).copied()));
    if maps_only_image && past_code > in_mapping / 2 {
        let sign = format!("{past_code} of the {in_mapping} samples in the recorded kernel lie past this one's code");
        return Err(other_kernel_error(binary, &sign));
    }
    Ok(())
}

fn other_kernel_error(binary: &Binary, sign: &str) -> Error {
    let problem = format!("the trace does not fit {}: {sign}", binary.path.display());
    Error::new(problem).of_kind(ErrorKind::Mismatch).fix("pass the vmlinux of the very build that was recorded")
}
