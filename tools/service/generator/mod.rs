//! Makes up a service: an ELF file with pseudo probes, and branch samples that follow its control flow.
//!
//! It takes a scale and a seed. `source` draws the functions, `code` lays them out as instructions, probes and DWARF,
//! and `elf` writes the file. `walk` then runs pieces of that code, and `trace` writes them as samples.
//!
//! The constants in these modules are fitted to the table in `docs/testing.md`, which compares the result with two
//! real programs. [`BinaryShape`] and [`TraceShape`] say what a run achieved.

mod code;
mod dwarf;
mod elf;
mod random;
mod shape;
mod source;
pub mod trace;
mod walk;

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use code::{ControlFlow, Linker};
use random::Random;
use shape::{BinaryShape, Observer, TraceShape};
use source::Source;
use trace::{Format, TraceWriter};
use walk::{BRANCHES_PER_SAMPLE, Starts, Walker};

/// Below this there are too few functions for a call graph, and above it `.debug_info` outgrows 32-bit offsets.
pub const SCALES: RangeInclusive<f64> = 0.0005..=4.0;

const PROBES: f64 = 43e6;
const SAMPLED_BRANCHES: f64 = 800e6;

/// A binary that has been written, with what it takes to make samples of it.
pub struct Service {
    pub shape: BinaryShape,
    path: PathBuf,
    flow: ControlFlow,
    starts: Starts,
    samples: usize,
    /// Each trace starts from a copy, so that all have the same samples.
    random: Random,
}

impl Service {
    pub fn generate(scale: f64, seed: u64, path: &Path) -> io::Result<Self> {
        let mut random = Random::with_seed(seed);
        let source = Source::draw((PROBES * scale) as usize, &mut random);
        let (sections, flow, shape) = Linker::link(&source, &mut random);
        elf::write(&sections, path)?;
        let samples = (SAMPLED_BRANCHES * scale) as usize / BRANCHES_PER_SAMPLE;
        let starts = Starts::draw(&source, &flow, samples, &mut random);
        Ok(Self { shape, path: path.to_owned(), flow, starts, samples, random })
    }

    pub fn write_trace(&self, format: Format, output: impl Write) -> io::Result<TraceShape> {
        let mut writer = TraceWriter::new(format, output, &self.path, self.shape.code_bytes);
        let mut walker = Walker::new(&self.flow, &self.starts, self.random.clone());
        let mut observer = Observer::new(&self.flow, self.samples);
        for _ in 0..self.samples {
            writer.write(walker.sample(&mut observer))?;
        }
        writer.flush()?;
        Ok(observer.finish(self.shape.functions))
    }
}
