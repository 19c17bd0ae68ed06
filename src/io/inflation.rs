//! DWARF needs random access, which a compressed stream cannot give. So a section is inflated, only as far as it is
//! read, into an unnamed temporary file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::base::error::{Error, Result, temporary_file_error};
use crate::base::lock;

/// Bytes that are inflated at a time.
const STEP: usize = 256 << 10;

/// Steps that may wait for a reader to write them.
const STEPS_AHEAD: usize = 8;

#[derive(Clone, Copy)]
pub enum Codec {
    Zlib,
    Zstd,
}

/// One thread can inflate while another writes.
pub struct Inflation {
    len: usize,
    state: Mutex<State>,
    stepped: Condvar,
    writer: Mutex<()>,
    written: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// Absent while a thread uses it, after a failure, and at the end.
    decoder: Option<Box<dyn Read + Send>>,
    failure: Option<String>,
    inflated: usize,
    unwritten: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
}

impl Inflation {
    pub fn new(packed: impl Read + Send + 'static, codec: Codec, len: usize) -> Result<Self> {
        let packed = BufReader::with_capacity(STEP / 4, packed);
        let decoder: Box<dyn Read + Send> = match codec {
            Codec::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            Codec::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        };
        let state = Mutex::new(State { decoder: Some(decoder), ..State::default() });
        Ok(Self { len, state, stepped: Condvar::new(), writer: Mutex::default(), written: AtomicUsize::new(0) })
    }

    /// Puts the bytes below `end` in `file`.
    pub fn write(&self, file: &File, end: usize) -> Result<()> {
        let missing = || Some(self.written.load(Ordering::Acquire)).filter(|&written| written < end.min(self.len));
        while missing().is_some() {
            let _turn = lock(&self.writer);
            let Some(written) = missing() else { break };
            let Some(bytes) = self.inflate(written + 1)?.unwritten.pop_front() else { break };
            if let Err(error) = file.write_all_at(&bytes, written as u64) {
                // Otherwise another thread would write the next bytes in their place.
                lock(&self.state).unwritten.push_front(bytes);
                return Err(temporary_file_error(error));
            }
            self.written.store(written + bytes.len(), Ordering::Release);
            let mut state = lock(&self.state);
            if state.inflated < self.len {
                state.spare.push(bytes);
            }
        }
        Ok(())
    }

    /// Inflates until the end, or until told to stop. It leaves the writing to readers, as long as they keep up.
    pub fn run_ahead(&self, file: &File, stop: &AtomicBool) -> Result<()> {
        for step in (0..self.len.div_ceil(STEP)).take_while(|_| !stop.load(Ordering::Relaxed)) {
            self.write(file, step.saturating_sub(STEPS_AHEAD) * STEP)?;
            drop(self.inflate((step + 1) * STEP)?);
        }
        Ok(())
    }

    /// If any of the section was read, inflates and discards the rest, for the sake of the checksum at its end.
    pub fn verify(&self) -> Result<()> {
        let mut end = lock(&self.state).inflated;
        while end != 0 && end < self.len {
            end += STEP;
            let mut state = self.inflate(end)?;
            state.spare = std::mem::take(&mut state.unwritten).into();
        }
        Ok(())
    }

    /// Inflates the bytes below `end`, or waits for the thread that does.
    fn inflate(&self, end: usize) -> Result<MutexGuard<'_, State>> {
        let mut state = lock(&self.state);
        while state.inflated < end.min(self.len) {
            if let Some(failure) = &state.failure {
                let error = Error::new(format_args!("a compressed section is damaged: {failure}"));
                return Err(error.fix("copy or build the file again"));
            }
            state = match state.decoder.take() {
                Some(decoder) => self.step(decoder, state),
                None => self.stepped.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
        Ok(state)
    }

    fn step(&self, mut decoder: Box<dyn Read + Send>, mut state: MutexGuard<State>) -> MutexGuard<'_, State> {
        let (mut bytes, len) = (state.spare.pop().unwrap_or_default(), STEP.min(self.len - state.inflated));
        let is_last = state.inflated + len == self.len;
        drop(state);
        bytes.resize(len, 0);
        let mut outcome = decoder.read_exact(&mut bytes);
        if is_last && outcome.is_ok() {
            // A decoder compares the checksum only when it is asked for more.
            outcome = decoder.read(&mut [0]).map(drop);
        }

        let mut state = lock(&self.state);
        match outcome {
            Ok(()) => {
                state.inflated += len;
                state.unwritten.push_back(bytes);
            }
            Err(error) => state.failure = Some(error.to_string()),
        }
        if state.inflated < self.len && state.failure.is_none() {
            state.decoder = Some(decoder);
        } else {
            state.spare.clear();
        }
        self.stepped.notify_all();
        state
    }
}
