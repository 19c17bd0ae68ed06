//! The account as a few lines for a terminal.

use std::fmt;

use humansize::{BINARY, format_size};
use num_format::{Locale, ToFormattedString};

use super::advice::BASIC_EVENTS_FLAGS;
use super::{Account, Corrected, Printable, ProfileAccount};
use crate::base::address::CodeAddress;
use crate::binary::Binary;

/// Other files that the account names; the rest are summed.
const NAMED_FILES: usize = 3;

/// As in `1,234,567`.
pub fn thousands(count: u64) -> String {
    count.to_formatted_string(&Locale::en)
}

/// A count with its noun.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(count), if count == 1 { "" } else { "s" })
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// As a disassembler shows it.
pub fn elf_address(binary: &Binary, address: CodeAddress) -> String {
    format!("{:#x}", binary.layout.elf_address(address).0)
}

impl ProfileAccount {
    pub fn mode(&self) -> String {
        let scope = if self.context_sensitive { "context-sensitive" } else { "flat" };
        let key = if self.probe_based { "probe-based" } else { "line-based" };
        format!("{scope}, {key}{}", if self.unsymbolized { ", unsymbolized" } else { "" })
    }

    /// Where the samples were taken, as shares of all.
    pub fn places(&self) -> String {
        let read = self.samples.read;
        let mut rest = read.saturating_sub(self.samples.in_binary);
        let mut places = format!("{} in {}", percent(self.samples.in_binary, read), Printable(&self.binary));
        for file in self.other_files.iter().take(NAMED_FILES) {
            places += &format!(", {} in {}", percent(file.samples, read), Printable(&file.path));
            rest = rest.saturating_sub(file.samples);
        }
        if rest == 0 { places } else { format!("{places}, {} elsewhere", percent(rest, read)) }
    }

    fn write_samples(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let samples = &self.samples;
        let share = percent(samples.used, samples.read);
        writeln!(f, "samples  {} read, {} used ({share})", thousands(samples.read), thousands(samples.used))?;
        write_counts(f, "dropped", samples.dropped.causes(self.basic_events))?;
        let Corrected { repeated_branch, stack_repaired, stack_shortened } = samples.corrected;
        let corrections = [
            (repeated_branch, "with the newest branch twice"),
            (stack_repaired.saturating_add(stack_shortened), "with a call stack later than its branches"),
        ];
        write_counts(f, "mended", corrections.into_iter())?;
        if let Some(patched_code) = &self.patched_code {
            write!(f, "{patched_code}")?;
        }
        writeln!(f, "taken    {}", self.places())
    }
}

/// A line of the counts that are not 0, if there are any.
pub(super) fn write_counts<'a>(
    f: &mut fmt::Formatter,
    label: &str,
    counts: impl Iterator<Item = (u64, &'a str)>,
) -> fmt::Result {
    let mut parts = Vec::new();
    for (count, words) in counts {
        if count != 0 {
            parts.push(format!("{} {words}", thousands(count)));
        }
    }
    if parts.is_empty() { Ok(()) } else { writeln!(f, "{label:<8} {}", parts.join(", ")) }
}

impl fmt::Display for ProfileAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.samples.read != 0 {
            self.write_samples(f)?;
        }
        self.write_output(f)
    }
}

impl ProfileAccount {
    fn write_output(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.output.as_str() {
            "" => write!(f, "made     a profile ({})", self.mode())?,
            "-" => write!(f, "wrote    standard output ({})", self.mode())?,
            path => write!(f, "wrote    {} ({})", Printable(path), self.mode())?,
        }
        if let Some(density) = self.density {
            write!(
                f,
                ": {}, {}, density {density:.1}",
                counted(self.functions, "function"),
                counted(self.contexts, "context")
            )?;
        }
        writeln!(f)?;
        if self.basic_events {
            writeln!(f, "grade    the lowest: estimated from instruction pointers, without branch records")?;
            writeln!(f, "         {BASIC_EVENTS_FLAGS}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = if self.profiles.len() > 1 { "\n" } else { "" };
        for profile in &self.profiles {
            if profile.joint {
                writeln!(f, "binary   {}", Printable(&profile.binary))?;
                profile.write_samples(f)?;
                writeln!(f)?;
            } else {
                write!(f, "{profile}{gap}")?;
            }
        }
        if let Some(whole) = self.profiles.first().filter(|profile| profile.joint) {
            whole.write_output(f)?;
        }
        write!(f, "took     {:.2} s", self.seconds)?;
        if let Some(peak) = self.peak_rss_bytes {
            write!(f, ", peak RSS {}", format_size(peak, BINARY))?;
        }
        writeln!(f)
    }
}
