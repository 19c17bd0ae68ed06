//! What the command shows while a trace is being read: a progress bar, and on request each mapping.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::base::address::RuntimeAddress;
use crate::base::lock;
use crate::base::text::Printable;
use crate::base::watcher::Watcher;

/// A run shows its progress once it has taken this long.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);

pub struct Terminal {
    shows_progress: bool,
    shows_mappings: bool,
    started: Instant,
    /// That of the current trace.
    bar: Mutex<Option<ProgressBar>>,
}

impl Terminal {
    pub fn new(shows_progress: bool, shows_mappings: bool) -> Self {
        Self { shows_progress, shows_mappings, started: Instant::now(), bar: Mutex::default() }
    }
}

impl Watcher for Terminal {
    fn trace_advanced(&self, read: u64, total: Option<u64>) {
        if self.shows_progress && self.started.elapsed() > PROGRESS_DELAY {
            lock(&self.bar).get_or_insert_with(|| progress_bar(total)).set_position(read);
        }
    }

    fn trace_ended(&self) {
        if let Some(bar) = lock(&self.bar).take() {
            bar.finish_and_clear();
        }
    }

    fn file_mapped(&self, path: &[u8], start: RuntimeAddress) {
        if self.shows_mappings {
            // The line is llvm-profgen's. A closed pipe must not cost the profile.
            _ = writeln!(io::stdout(), "Mmap: Binary {} loaded at {:#x}: ", Printable(path), start.0);
        }
    }
}

fn progress_bar(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "reading {wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "reading {spinner} {bytes}, {bytes_per_sec}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("a valid template"))
}
