//! Hands the bytes of a caller's reader to the worker threads.
//!
//! The reader stays on the caller's thread, so it may borrow, and need not be `Send`.

use std::io::{self, Cursor, Read};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use crate::io::input::Source;

const BLOCK_LEN: usize = 256 << 10;

/// Blocks that may wait for a worker.
const BLOCKS_AHEAD: usize = 2;

/// The caller's end.
pub(super) struct Feeder<'a> {
    reader: Box<dyn Read + 'a>,
    blocks: SyncSender<io::Result<Vec<u8>>>,
}

/// The workers' end.
struct Fed {
    blocks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
}

pub(super) fn connect<'a>(name: PathBuf, reader: impl Read + 'a) -> (Feeder<'a>, Source) {
    let (sender, receiver) = sync_channel(BLOCKS_AHEAD);
    let stream = Box::new(Fed { blocks: receiver, current: Cursor::default() });
    (Feeder { reader: Box::new(reader), blocks: sender }, Source::Stream { name, stream })
}

impl Feeder<'_> {
    /// Goes on until the reader ends or fails. Returns false if the workers have stopped listening.
    pub fn feed(mut self) -> bool {
        loop {
            let mut block = Vec::with_capacity(BLOCK_LEN);
            let outcome = self.reader.by_ref().take(BLOCK_LEN as u64).read_to_end(&mut block);
            if !block.is_empty() && self.blocks.send(Ok(block)).is_err() {
                return false;
            }
            match outcome {
                Ok(BLOCK_LEN) => {}
                Ok(_) => return true,
                Err(error) => return self.blocks.send(Err(error)).is_ok(),
            }
        }
    }
}

impl Read for Fed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            let Ok(block) = self.blocks.recv() else { return Ok(0) };
            self.current = Cursor::new(block?);
        }
        self.current.read(buffer)
    }
}
