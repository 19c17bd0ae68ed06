//! Takes a profile, and gives its kind in JSON and in words, the same for every tool.

use std::fmt;

use serde::Serialize;

use crate::model::profile::addition::Mismatch;
use crate::model::profile::{Profile, Structure};

/// The JSON. A field is never removed or given another meaning.
#[derive(Serialize, Clone, Copy)]
pub struct Kind {
    pub probe_based: bool,
    /// Whether each calling context is a profile of its own. Nested contexts look like inlinees.
    pub unnested_contexts: bool,
    pub preinlined: bool,
    pub fs_discriminators: bool,
    pub md5: bool,
}

impl Kind {
    pub fn of(profile: &Profile) -> Self {
        Self {
            probe_based: profile.traits.is_probe_based,
            unnested_contexts: profile.structure == Structure::Contexts,
            preinlined: profile.traits.is_preinlined,
            fs_discriminators: profile.traits.has_fs_discriminators,
            md5: profile.names().are_hashes,
        }
    }

    /// What this kind is, in the respect in which it differs from another. The words follow "it".
    pub fn trait_at(self, mismatch: Mismatch) -> &'static str {
        match mismatch {
            Mismatch::ProbesAndLines if self.probe_based => "is probe-based",
            Mismatch::ProbesAndLines => "is line-based",
            Mismatch::ContextsAndNested if self.unnested_contexts => "has unnested contexts",
            Mismatch::ContextsAndNested => "is flat or nested",
            Mismatch::Discriminators if self.fs_discriminators => "has flow-sensitive discriminators",
            Mismatch::Discriminators => "has ordinary discriminators",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.probe_based { "probe-based" } else { "line-based" })?;
        f.write_str(match (self.unnested_contexts, self.preinlined) {
            (true, true) => ", unnested contexts, pre-inlined",
            (true, false) => ", unnested contexts",
            (false, true) => ", nested contexts, pre-inlined",
            // A file does not tell these two apart.
            (false, false) => ", flat or nested",
        })?;
        if self.fs_discriminators {
            f.write_str(", flow-sensitive discriminators")?;
        }
        if self.md5 {
            f.write_str(", MD5 names")?;
        }
        Ok(())
    }
}
