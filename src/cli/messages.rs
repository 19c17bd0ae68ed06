//! Everything that the command prints to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};

use crate::base::error::Error;
use crate::diagnose::Printable;
use crate::diagnose::errors::explain;
use crate::diagnose::warning::Warning;

pub struct Messages {
    has_color: bool,
}

impl Messages {
    pub fn new(color: Option<bool>) -> Self {
        Self {
            has_color: color.unwrap_or_else(|| io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()),
        }
    }

    /// A message that cannot be printed must not cost the profile, so failures are ignored.
    pub fn plain(&self, text: impl Display) {
        _ = io::stderr().write_all(text.to_string().as_bytes());
    }

    pub fn error(&self, error: &Error) {
        let style = self.style(AnsiColor::Red);
        self.plain(format_args!("profgen: {style}error:{style:#} {}\n", explain(error)));
    }

    /// `subject` is the binary that it is about, if there are several.
    pub fn warning(&self, warning: &Warning, subject: Option<&str>, with_details: bool) {
        let style = self.style(AnsiColor::Magenta);
        let subject = subject.map(|name| format!("{}: ", Printable(name))).unwrap_or_default();
        self.plain(format_args!("profgen: {style}warning:{style:#} {subject}{}\n", Printable(&warning.message)));
        if with_details {
            for detail in &warning.details {
                self.plain(format_args!("    {}\n", Printable(detail)));
            }
        }
        self.plain(format_args!("  fix: {}\n", Printable(&warning.fix)));
    }

    fn style(&self, color: AnsiColor) -> Style {
        if self.has_color { color.on_default().bold() } else { Style::new() }
    }
}
