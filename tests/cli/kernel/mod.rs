//! A kernel's code, which does not run as its file has it.
//!
//! `testdata/patches/sites.c` has one instruction or site on each line. Each trace here is one made-up sample, written
//! as the branches that Linux's rewritten code makes, and each profile is worked out from that.

mod addresses;
mod interrupts;
mod joint;
mod modules;
mod sites;

use object::{Object, ObjectSymbol};

use crate::support::command::{Invocation, Outcome};
use crate::support::recording::{KERNEL_TEXT, Mapping, Recording, Sample};
use crate::support::scratch::Scratch;
use crate::support::script::Script;
use crate::support::{UNREFINED, in_repository, read};

const SLIDE: u64 = 0x1c0_0000;
const MODULE_TEXT: u64 = 0xffff_ffff_c020_3000;

/// The same functions in three files. The older kernel has another layout of alternatives.
const VMLINUX: File = File("vmlinux");
const MODULE: File = File("sites.ko");
const FILES: [File; 3] = [VMLINUX, File("vmlinux-6.1"), MODULE];

#[derive(Clone, Copy, PartialEq)]
struct File(&'static str);

impl File {
    fn read(self) -> Vec<u8> {
        read(in_repository("testdata/patches").join(self.0))
    }

    /// Where `SYMBOL` or `SYMBOL+OFFSET` is at run time. `user` is in a program, and `allocated` in no file at all.
    fn address(self, place: &str) -> u64 {
        let (name, offset) = place.split_once('+').unwrap_or((place, "0"));
        let bytes = self.read();
        let file = object::File::parse(&*bytes).unwrap();
        let start = match file.symbol_by_name(name).filter(|symbol| !symbol.is_undefined()) {
            _ if name == "user" => 0x40_1000,
            _ if name == "allocated" => MODULE_TEXT - 0x2000,
            Some(symbol) if self == MODULE => MODULE_TEXT + symbol.address(),
            Some(symbol) => SLIDE + symbol.address(),
            None if self == MODULE => VMLINUX.address(name),
            None => panic!("no symbol {name}"),
        };
        start + offset.parse::<u64>().unwrap()
    }

    /// `branches` are `SOURCE > TARGET`, oldest first and with commas between. `frames` are innermost first.
    fn recording(self, branches: &str, frames: &[&str]) -> Recording {
        let ends = branches.rsplit(',').map(|branch| branch.split_once('>').unwrap());
        let branches: Vec<_> = ends.map(|(from, to)| (self.address(from.trim()), self.address(to.trim()))).collect();
        let mut frames: Vec<_> = frames.iter().map(|frame| self.address(frame)).collect();
        if frames.is_empty() {
            frames.push(branches[0].1);
        }
        let module =
            Mapping { pid: -1, is_version_1: true, ..Mapping::code("/lib/modules/sites.ko", MODULE_TEXT, 4096, 0) };
        Recording {
            mappings: vec![Mapping::kernel(KERNEL_TEXT + SLIDE), module],
            samples: vec![Sample::new(&frames, &branches)],
        }
    }

    fn flat(self, branches: &str, flags: &str) -> Outcome {
        run(self.0, &self.read(), flat_text(&self.recording(branches, &[])), flags).succeeded()
    }

    /// The headings of the contexts that have counts of their own, sorted.
    fn contexts(self, branches: &str, frames: &[&str]) -> Vec<String> {
        let trace = Script::PLAIN.print(&self.recording(branches, frames).records());
        let outcome = run(self.0, &self.read(), trace, UNREFINED).succeeded();
        let headings = outcome.stdout_text().lines().filter_map(|line| line.strip_prefix('[')?.split_once("]:"));
        let counted = headings.filter(|(_, counts)| !counts.starts_with("0:"));
        let mut contexts: Vec<_> = counted.map(|(context, _)| context.to_owned()).collect();
        contexts.sort();
        contexts
    }
}

fn flat_text(recording: &Recording) -> String {
    Script::PLAIN.without_call_stacks().print(&recording.records())
}

fn run(name: &str, binary: &[u8], trace: impl AsRef<[u8]>, flags: &str) -> Outcome {
    let scratch = Scratch::default();
    scratch.write(name, binary);
    scratch.write("trace", trace.as_ref());
    Invocation::profgen(scratch.path()).flags("--perf trace --format text -o - --binary").arg(name).flags(flags).run()
}

/// A function's head count and then its lines, as in `1 | 1: 1 | 2: 1 leaf:1`. It is empty if there is no profile.
fn counts_of(function: &str, outcome: &Outcome) -> String {
    let mut lines = outcome.stdout_text().lines().skip_while(|line| !line.starts_with(&format!("{function}:")));
    let head = lines.next().and_then(|heading| heading.rsplit(':').next());
    let body = lines.map_while(|line| line.strip_prefix(' '));
    head.into_iter().chain(body).collect::<Vec<_>>().join(" | ")
}

/// The account says that every branch and range was used.
#[track_caller]
fn assert_nothing_dropped(outcome: &Outcome) {
    assert_eq!(outcome.stderr.matches("used (100.00%)").count(), 2, "{outcome}");
}
