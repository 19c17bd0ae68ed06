//! What `profgen diff` found, as text for a terminal.

use std::fmt;

use super::{Change, Changes, Difference, File};
use crate::diagnose::{Printable, counted, thousands};
use crate::tools::write_rest;

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (label, File { path, kind, total }) in [("before", &self.before), ("after", &self.after)] {
            writeln!(f, "{label:<10}  {} ({kind}): a total of {}", Printable(path), thousands(*total))?;
        }
        let measures = [
            (self.similarity_by_context, "by context"),
            (self.similarity_by_location, "by location"),
            (Some(self.similarity_by_function), "by function"),
        ];
        let mut parts = Vec::new();
        for (similarity, words) in measures {
            // Rounding up to 100 would call different profiles equal.
            let shown = similarity.map(|percent| if percent < 100.0 { percent.min(99.9) } else { percent });
            parts.extend(shown.map(|percent| format!("{percent:.1}% {words}")));
        }
        writeln!(f, "similarity  {}", parts.join(", "))?;
        if self.before.kind.probe_based != self.after.kind.probe_based {
            writeln!(f, "            probes and lines are other locations, and weigh a function differently")?;
        }

        let lists = [("grew", &self.grew), ("shrank", &self.shrank), ("came", &self.came), ("went", &self.went)];
        for (verb, changes) in lists {
            self.write_changes(f, verb, changes)?;
        }
        Ok(())
    }
}

/// In percent. Only no samples at all are shown as 0.
fn share(samples: u64, file: &File) -> String {
    let percent = 100.0 * samples as f64 / file.total.max(1) as f64;
    if samples != 0 && percent < 0.005 { "<0.01".to_owned() } else { format!("{percent:.2}") }
}

impl Difference {
    fn write_changes(&self, f: &mut fmt::Formatter, verb: &str, changes: &Changes) -> fmt::Result {
        let Changes { count, points, greatest } = changes;
        if *count == 0 {
            return Ok(());
        }
        writeln!(f, "\n{} {verb}: {points:+.2} points", counted(*count as u64, "function"))?;
        writeln!(f, " before    after   points  function")?;
        for Change { function, before, after, points } in greatest {
            let before = share(*before, &self.before);
            let after = share(*after, &self.after);
            writeln!(f, "{before:>6}%  {after:>6}%  {points:>+7.2}  {function}")?;
        }
        write_rest(f, count - greatest.len())
    }
}
