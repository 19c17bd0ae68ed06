//! Takes binaries and what is [`Wanted`] of them, and gives their [`Build`].

use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::calls::Entries;
use super::{Build, Function, lines, probes, stem};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::binary::Binary;
use crate::diagnose::binary::debug_info_warnings;
use crate::diagnose::warning::Warning;
use crate::diagnose::{Printable, counted};
use crate::model::compat::Compat;
use crate::model::profile::Profile;
use crate::model::profile::names::Guid;
use crate::model::profile::tree::Tree;
use crate::model::settings::OpenSettings;
use crate::stages::open::open;

/// Says which functions get an outline, so that memory follows the profile. The others have a name and a checksum.
pub struct Wanted<'a> {
    is_probe_based: bool,
    pub functions: HashSet<Guid>,
    /// The checksums that the profile has for each function.
    pub versions: HashSet<(Guid, u64)>,
    /// The functions that this build lacks are wanted too, since they may be old ones with new names.
    pub earlier: Option<&'a Build>,
    /// Whether outlines have columns and ingredients, and probes their lines. Only an alignment needs those.
    pub is_for_alignment: bool,
}

impl Wanted<'_> {
    /// The functions that a profile names.
    pub fn by(profile: &Profile) -> Self {
        let names = profile.names();
        let functions = names.ids().map(|name| names.guid(name)).collect();
        let mut versions = HashSet::default();
        profile.tree.for_each_under(Tree::ROOT, &mut |node| {
            let checksum = profile.samples(node).map(|samples| samples.checksum).filter(|&checksum| checksum != 0);
            versions.extend(checksum.map(|checksum| (names.guid(profile.tree.name(node)), checksum)));
        });
        Self {
            is_probe_based: profile.traits.is_probe_based,
            functions,
            versions,
            earlier: None,
            is_for_alignment: false,
        }
    }

    fn includes(&self, guid: Guid, name: &[u8]) -> bool {
        self.functions.contains(&guid)
            || self.earlier.is_some_and(|earlier| !earlier.functions.contains_key(&guid))
            || (stem::has_unique_suffix(name) && self.functions.contains(&Guid::of(&stem::without_unique_suffix(name))))
    }
}

/// The files of one build: a program, and perhaps its libraries or modules.
pub struct BuildFiles {
    pub binaries: Vec<PathBuf>,
    pub settings: OpenSettings,
}

impl BuildFiles {
    pub fn read(&self, wanted: &Wanted, warnings: &mut Vec<Warning>) -> Result<Build> {
        let settings = OpenSettings { ignores_probes: !wanted.is_probe_based, ..self.settings.clone() };
        let mut builder =
            Builder { build: Build { is_probe_based: wanted.is_probe_based, ..Build::default() }, wanted };
        for path in &self.binaries {
            let mut binary = open(path, &settings, Compat::OFF)?;
            builder.add(&binary, warnings).in_file(path).of_kind(ErrorKind::Binary)?;
            warnings.extend(debug_info_warnings(&binary));
            let close_debug_files = binary.debug_info.take_files();
            close_debug_files().of_kind(ErrorKind::Binary)?;
        }
        for function in builder.build.functions.values_mut() {
            function.lines.normalize();
            function.probes.normalize();
        }
        Ok(builder.build)
    }

    /// The binary that an error about the whole build names.
    pub fn first(&self) -> &Path {
        &self.binaries[0]
    }
}

/// A profile counts lines from the first of their function, and has linkage names. Line tables alone give neither.
fn check_first_lines(binary: &Binary, entries: &Entries) -> Result<Option<Warning>> {
    let fix = "build it with -g, or add -fdebug-info-for-profiling (rustc: -C debuginfo=limited)";
    let debug_info = &binary.debug_info;
    let is_whole = debug_info.missing_dwo_files.is_empty() && debug_info.unreadable_units().is_empty();
    let lacking = entries.wanted.values().filter(|&&lacks_first_line| lacks_first_line).count();
    if lacking * 2 > entries.wanted.len() || (is_whole && !entries.has_first_lines) {
        let problem = "the binary has line tables only, without the linkage names and first lines of its functions";
        return Err(Error::new(problem).fix(fix));
    }
    let message = format!(
        "{} has line tables only for {} of the profile, so what is said of those is in doubt",
        Printable(binary.path.as_os_str().as_encoded_bytes()),
        counted(lacking as u64, "function")
    );
    Ok((lacking != 0).then(|| Warning::new("line-tables-only", message, fix)))
}

pub struct Builder<'a> {
    pub build: Build,
    pub wanted: &'a Wanted<'a>,
}

impl Builder<'_> {
    fn add(&mut self, binary: &Binary, warnings: &mut Vec<Warning>) -> Result<()> {
        if self.build.is_probe_based && binary.probes.is_none() {
            let error = Error::new("the profile is probe-based, and this binary has no pseudo probes");
            let fix = "build it with -fpseudo-probe-for-profiling, without which the compiler cannot use the profile";
            return Err(error.of_kind(ErrorKind::Mismatch).fix(fix));
        }
        self.build.has_fs_discriminators |= binary.has_fs_discriminators;
        let entries = Entries::read(binary, self)?;
        if !self.build.is_probe_based {
            warnings.extend(check_first_lines(binary, &entries)?);
        }
        let placed_probes = probes::read(binary, &entries, self)?;
        if !self.build.is_probe_based || self.wanted.is_for_alignment {
            lines::read(binary, &entries, &placed_probes, self)?;
        }
        Ok(())
    }

    /// The function of that name, which is added if it is new.
    pub fn function(&mut self, guid: Guid, name: &[u8]) -> &mut Function {
        self.build.functions.entry(guid).or_insert_with(|| Function::new(name, self.wanted.includes(guid, name)))
    }
}
