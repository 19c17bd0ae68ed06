//! Takes a compressed section, and gives its bytes in an unnamed temporary file, only as far as they are read.
//!
//! DWARF needs random access, which a compressed stream cannot give. A stream cannot be split among threads either, so
//! the thread that inflates sets the pace. It therefore leaves the writing to the threads that wait to read:
//!
//! ```text
//! decoder --(one thread)--> queue of pieces --(any thread that needs them)--> temporary file
//! ```

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::compression;
use crate::base::error::{Error, Result, temporary_file_error};
use crate::base::lock;

/// A piece is what is inflated at a time.
const PIECE_BYTES: usize = 256 << 10;

/// This many pieces may wait for a reader to write them.
const MAX_UNWRITTEN_PIECES: usize = 8;

#[derive(Clone, Copy)]
pub enum Codec {
    Zlib,
    Zstd,
}

/// The progress of one section. One thread can inflate while another writes.
pub struct Inflation {
    /// The length of the section once it is inflated.
    len: usize,
    state: Mutex<State>,
    /// This is signalled when a thread has inflated a piece, or has failed to.
    piece_done: Condvar,
    /// The thread that writes holds this, so that the pieces reach the file in order.
    writer: Mutex<()>,
    /// How many bytes are in the file.
    written: AtomicUsize,
}

type Decoder = Box<dyn Read + Send>;

#[derive(Default)]
struct State {
    /// This is absent while a thread uses it, after a failure, and at the end.
    decoder: Option<Decoder>,
    failure: Option<io::Error>,
    /// How many bytes have come out of the decoder.
    inflated: usize,
    /// The pieces that are not in the file yet, in order.
    unwritten: VecDeque<Vec<u8>>,
    /// The buffers of pieces that have been written, to be used again.
    spare: Vec<Vec<u8>>,
}

impl Inflation {
    pub fn new(packed: impl Read + Send + 'static, codec: Codec, len: usize) -> Result<Self> {
        let packed = BufReader::with_capacity(PIECE_BYTES / 4, packed);
        let decoder: Decoder = match codec {
            Codec::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            Codec::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        };
        let state = Mutex::new(State { decoder: Some(decoder), ..State::default() });
        Ok(Self { len, state, piece_done: Condvar::new(), writer: Mutex::default(), written: AtomicUsize::new(0) })
    }

    /// Puts the bytes below `end` in `file`.
    pub fn write_up_to(&self, file: &File, end: usize) -> Result<()> {
        let end = end.min(self.len);
        while self.written.load(Ordering::Acquire) < end {
            let _writer = lock(&self.writer);
            // Another thread may have written them while this one waited for the lock.
            let written = self.written.load(Ordering::Acquire);
            if written >= end {
                break;
            }
            let next_piece = self.inflate_up_to(written + 1)?.unwritten.pop_front();
            let Some(bytes) = next_piece else { break };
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
    pub fn inflate_ahead(&self, file: &File, stop: &AtomicBool) -> Result<()> {
        for piece in 0..self.len.div_ceil(PIECE_BYTES) {
            if stop.load(Ordering::Relaxed) {
                break;
            }
            self.write_up_to(file, piece.saturating_sub(MAX_UNWRITTEN_PIECES) * PIECE_BYTES)?;
            let state = self.inflate_up_to((piece + 1) * PIECE_BYTES)?;
            drop(state);
        }
        Ok(())
    }

    /// If any of the section was read, inflates and discards the rest, for the sake of the checksum at its end.
    pub fn verify(&self) -> Result<()> {
        let mut end = lock(&self.state).inflated;
        while end != 0 && end < self.len {
            end += PIECE_BYTES;
            let mut state = self.inflate_up_to(end)?;
            state.spare = std::mem::take(&mut state.unwritten).into();
        }
        Ok(())
    }

    /// Inflates the bytes below `end`, or waits for the thread that does. Returns the state, still locked.
    fn inflate_up_to(&self, end: usize) -> Result<MutexGuard<'_, State>> {
        let mut state = lock(&self.state);
        while state.inflated < end.min(self.len) {
            if let Some(failure) = &state.failure {
                if compression::lacks_memory(failure) {
                    return Err(compression::damage_error(failure));
                }
                let error = Error::new(format_args!("a compressed section is damaged: {failure}"));
                return Err(error.fix("copy or build the file again"));
            }
            state = match state.decoder.take() {
                Some(decoder) => self.inflate_piece(decoder, state),
                None => self.piece_done.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
        Ok(state)
    }

    /// The state is unlocked while the decoder works, so that other threads can write meanwhile.
    fn inflate_piece(&self, mut decoder: Decoder, mut state: MutexGuard<State>) -> MutexGuard<'_, State> {
        let mut bytes = state.spare.pop().unwrap_or_default();
        let len = PIECE_BYTES.min(self.len - state.inflated);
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
            Err(error) => state.failure = Some(error),
        }
        if state.inflated < self.len && state.failure.is_none() {
            state.decoder = Some(decoder);
        } else {
            state.spare.clear();
        }
        self.piece_done.notify_all();
        state
    }
}
