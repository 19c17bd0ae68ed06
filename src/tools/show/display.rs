//! What `profgen show` found, as text for a terminal. Names come last in a line, so that they can be whole.

use std::fmt;

use super::detail::{Detail, Line, Neighbour, Neighbours};
use super::{Row, Shown};
use crate::diagnose::{Printable, counted, percent, thousands};
use crate::model::profile::location::Location;
use crate::tools::outline::is_in_source;
use crate::tools::write_rest;

/// The cutoff at which the compiler by default takes a count for hot.
const HOT_CUTOFF: u64 = 990_000;

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.function {
            Some(detail) => self.write_function(f, detail),
            None => {
                self.write_summary(f)?;
                self.write_hottest(f)
            }
        }
    }
}

impl Shown {
    fn write_summary(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let summary = &self.summary;
        writeln!(f, "profile  {} ({})", Printable(&self.path), self.format)?;
        writeln!(f, "kind     {}", self.kind)?;
        write!(
            f,
            "holds    a total of {} in {}, {} with samples",
            thousands(self.total),
            counted(self.contexts as u64, "context"),
            counted(self.functions as u64, "function"),
        )?;
        if self.listed_symbols != 0 {
            write!(f, "; a list of {}", counted(self.listed_symbols as u64, "symbol"))?;
        }
        writeln!(
            f,
            "\nsummary  {}, {} that add up to {}; the largest is {}",
            counted(summary.num_functions, "top-level function"),
            counted(summary.num_counts, "count"),
            thousands(summary.total_count),
            thousands(summary.max_count),
        )?;
        if let Some(hot) = summary.cutoffs.iter().find(|cutoff| cutoff.cutoff == HOT_CUTOFF && cutoff.num_counts != 0) {
            let counts = counted(hot.num_counts, "count");
            writeln!(f, "hot      {counts} of {} or more, for 99% of that sum", thousands(hot.min_count))?;
        }
        Ok(())
    }

    fn write_hottest(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.hottest.is_empty() {
            writeln!(f, "\n  self   total  contexts  function")?;
        }
        for Row { function, own, total, contexts } in &self.hottest {
            writeln!(f, "{:>6}  {:>6}  {:>8}  {function}", self.share(*own), self.share(*total), thousands(*contexts))?;
        }
        write_rest(f, self.functions - self.hottest.len())
    }

    fn write_function(&self, f: &mut fmt::Formatter, detail: &Detail) -> fmt::Result {
        let Row { function, own, total, contexts } = &detail.row;
        writeln!(f, "function {function}")?;
        if function.symbol != function.name {
            writeln!(f, "symbol   {}", Printable(&function.symbol))?;
        }
        writeln!(f, "self     {} ({}) in {}", thousands(*own), self.share(*own), counted(*contexts, "context"))?;
        writeln!(f, "total    {} ({})", thousands(*total), self.share(*total))?;

        if !detail.lines.is_empty() {
            writeln!(f, "\n{:>8}  {:>13}  calls", if self.kind.probe_based { "probe" } else { "offset" }, "count")?;
        }
        for Line { line, discriminator, count, callees } in &detail.lines {
            let location = Location { line: *line, discriminator: *discriminator };
            write!(f, "{:>8}  {:>13}", location.to_string(), thousands(*count))?;
            for (index, callee) in callees.iter().enumerate() {
                if index != 0 {
                    write!(f, "\n{:23}", "")?;
                }
                write!(f, "  {}", callee.function)?;
                if callee.calls != 0 {
                    write!(f, " x {}", thousands(callee.calls))?;
                }
            }
            writeln!(f)?;
        }
        let is_outside =
            |line: &Line| !is_in_source(Location { line: line.line, discriminator: 0 }, self.kind.probe_based);
        if detail.lines.iter().any(is_outside) {
            writeln!(
                f,
                "offsets from 32768 on are negative, modulo 65536: mostly code that the optimizer left without a line"
            )?;
        }
        self.write_neighbours(f, "caller", &detail.callers)?;
        self.write_neighbours(f, "callee", &detail.callees)
    }

    fn write_neighbours(&self, f: &mut fmt::Formatter, role: &str, neighbours: &Neighbours) -> fmt::Result {
        if neighbours.count == 0 {
            return writeln!(f, "\nThe profile has no {role} of it.");
        }
        writeln!(f, "\n{:>8}  {:>13}  {role}", "total", "calls")?;
        for &Neighbour { ref function, total, calls } in &neighbours.hottest {
            // The profile shows some calls in only one of the two ways, and a 0 would deny the other.
            let total = if total == 0 { "-".to_owned() } else { self.share(total) };
            let calls = if calls == 0 { "-".to_owned() } else { thousands(calls) };
            writeln!(f, "{total:>8}  {calls:>13}  {function}")?;
        }
        write_rest(f, neighbours.count - neighbours.hottest.len())
    }

    fn share(&self, samples: u64) -> String {
        percent(samples, self.total)
    }
}
