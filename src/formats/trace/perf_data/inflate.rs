//! Inflates the records that `perf record -z` compressed.
//!
//! It takes the payloads of the compressed records, and gives blocks of plain records. All payloads form one zstd
//! stream, and a record inside can cross from one to the next. A small payload can inflate to any size, so payloads
//! wait in a queue and are inflated a block at a time.

use std::collections::VecDeque;

use zstd::stream::raw::{Decoder, Operation};

use crate::base::error::Result;
use crate::formats::trace::blocks::{Block, Pool};
use crate::io::compression;

const BLOCK_LEN: usize = 112 << 10;

pub struct Inflater {
    decoder: Decoder<'static>,
    queue: VecDeque<Queued>,
    pool: Pool,
}

/// A record that waits for the payloads before it to be inflated.
struct Queued {
    /// Where the record is in the file.
    position: u64,
    content: Content,
}

enum Content {
    /// The decoder has taken the first `used` of the bytes.
    Payload {
        bytes: Vec<u8>,
        used: usize,
    },
    RoundEnd,
}

pub struct Inflated {
    pub block: Block,
    /// Where the first of the block's compressed records is in the file.
    pub position: u64,
    pub end: BlockEnd,
}

/// What comes after an inflated block.
pub enum BlockEnd {
    /// The block is full, or the queue is empty.
    Plain,
    RoundEnd,
    /// The compressed record at this position is damaged.
    Damage(u64),
}

impl Inflater {
    pub fn new() -> Result<Self> {
        Ok(Self { decoder: Decoder::new()?, queue: VecDeque::new(), pool: Pool::default() })
    }

    pub fn has_input(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn push_payload(&mut self, position: u64, payload: &[u8]) {
        if !payload.is_empty() {
            let content = Content::Payload { bytes: payload.to_vec(), used: 0 };
            self.queue.push_back(Queued { position, content });
        }
    }

    /// The end of a round is not compressed, but it must not overtake the records that are.
    pub fn push_round_end(&mut self, position: u64) {
        self.queue.push_back(Queued { position, content: Content::RoundEnd });
    }

    /// Inflates one block, if there is any input for one.
    pub fn next_block(&mut self) -> Result<Option<Inflated>> {
        let Some(&Queued { position, .. }) = self.queue.front() else { return Ok(None) };
        let mut block = self.pool.block(BLOCK_LEN);
        let mut len = 0;
        let mut end = BlockEnd::Plain;
        while len < BLOCK_LEN
            && let Some(queued) = self.queue.front_mut()
        {
            let Content::Payload { bytes, used } = &mut queued.content else {
                self.queue.pop_front();
                end = BlockEnd::RoundEnd;
                break;
            };
            let status = match self.decoder.run_on_buffers(&bytes[*used..], &mut block.bytes_mut()[len..]) {
                Ok(status) => status,
                Err(error) if compression::lacks_memory(&error) => return Err(compression::damage_error(&error)),
                Err(_) => {
                    end = BlockEnd::Damage(queued.position);
                    break;
                }
            };
            *used += status.bytes_read;
            len += status.bytes_written;
            // If the block is full, the decoder may hold more output. The payload stays, so that it is asked again.
            if *used == bytes.len() && len < BLOCK_LEN {
                self.queue.pop_front();
            }
        }
        block.truncate(len);
        Ok(Some(Inflated { block, position, end }))
    }
}
