//! The account as a few lines for a terminal.

use std::fmt;

use humansize::{BINARY, format_size};
use num_format::{Locale, ToFormattedString};

use super::advice::BASIC_EVENTS_FLAGS;
use super::{Account, Corrected, Printable, ProfileAccount};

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

impl ProfileAccount {
    pub fn mode(&self) -> String {
        let scope = if self.context_sensitive { "context-sensitive" } else { "flat" };
        let key = if self.probe_based { "probe-based" } else { "line-based" };
        format!("{scope}, {key}{}", if self.unsymbolized { ", unsymbolized" } else { "" })
    }

    /// Where the samples were taken, as shares of all.
    pub fn places(&self) -> String {
        let (read, mut rest) = (self.samples.read, self.samples.read.saturating_sub(self.samples.in_binary));
        let mut places = format!("{} in {}", percent(self.samples.in_binary, read), Printable(&self.binary));
        for file in self.other_files.iter().take(NAMED_FILES) {
            places += &format!(", {} in {}", percent(file.samples, read), Printable(&file.path));
            rest = rest.saturating_sub(file.samples);
        }
        if rest == 0 { places } else { format!("{places}, {} elsewhere", percent(rest, read)) }
    }
}

impl fmt::Display for ProfileAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let samples = &self.samples;
        if samples.read != 0 {
            let (read, used) = (thousands(samples.read), thousands(samples.used));
            writeln!(f, "samples  {read} read, {used} used ({})", percent(samples.used, samples.read))?;
            let causes: Vec<_> = samples
                .dropped
                .causes(self.basic_events)
                .map(|(count, cause)| format!("{} {cause}", thousands(count)))
                .collect();
            if !causes.is_empty() {
                writeln!(f, "dropped  {}", causes.join(", "))?;
            }
            let Corrected { repeated_branch, stack_repaired, stack_shortened } = samples.corrected;
            let corrections = [
                (repeated_branch, "with the newest branch twice"),
                (stack_repaired.saturating_add(stack_shortened), "with a call stack later than its branches"),
            ];
            let made = corrections.iter().filter(|(count, _)| *count != 0);
            let made: Vec<_> = made.map(|&(count, flaw)| format!("{} {flaw}", thousands(count))).collect();
            if !made.is_empty() {
                writeln!(f, "mended   {}", made.join(", "))?;
            }
            writeln!(f, "taken    {}", self.places())?;
        }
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
        self.profiles.iter().try_for_each(|profile| write!(f, "{profile}{gap}"))?;
        write!(f, "took     {:.2} s", self.seconds)?;
        self.peak_rss_bytes.iter().try_for_each(|&peak| write!(f, ", peak RSS {}", format_size(peak, BINARY)))?;
        writeln!(f)
    }
}
