//! Undoes the compression of a whole file, which its first bytes name.

use std::io::{self, BufRead, BufReader, Read};

use liblzma::read::XzDecoder;

use super::input::Stream;
use crate::base::error::{Error, Remedy, Result};
use crate::base::resources::Shortage;

/// Bytes that tell the formats apart.
pub const MAGIC_LEN: u64 = 6;

/// The largest window that `zstd --long` can ask for, as a power of two.
const ZSTD_WINDOW_LOG: u32 = 31;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
    Lzma,
    Lz4,
    Bzip2,
}

impl Compression {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0] => Some(Self::Xz),
            [0x5d, 0, 0, ..] => Some(Self::Lzma),
            [0x04, 0x22, 0x4d, 0x18, ..] => Some(Self::Lz4),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Bzip2),
            _ => None,
        }
    }

    /// The decoders verify their formats' checksums, and go on through files that were joined.
    pub fn undo(self, packed: Stream) -> Result<Stream> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(packed)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(packed)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
            Self::Xz => {
                let decoder = liblzma::stream::Stream::new_auto_decoder(u64::MAX, liblzma::stream::CONCATENATED);
                Box::new(XzDecoder::new_stream(packed, decoder.map_err(|error| damage_error(&error.into()))?))
            }
            Self::Lzma => {
                let decoder = liblzma::stream::Stream::new_lzma_decoder(u64::MAX);
                Box::new(XzDecoder::new_stream(packed, decoder.map_err(|error| damage_error(&error.into()))?))
            }
            Self::Lz4 => Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(BufReader::new(packed)))),
            Self::Bzip2 => {
                let error = Error::new("the file is compressed with bzip2");
                return Err(error.remedy(Remedy::PipeBzip2));
            }
        })
    }
}

/// The library's decoder reports an end after each frame.
struct Lz4Frames(lz4_flex::frame::FrameDecoder<BufReader<Stream>>);

impl Read for Lz4Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.0.read(buffer)?;
            if len != 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(len);
            }
        }
    }
}

/// A stream that is only cut leaves good samples behind. After any other failure, such as a wrong checksum, none of
/// what came out is known to be right.
pub fn is_cut(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::UnexpectedEof
}

/// The decoders that are written in C allocate for themselves, and a stream can ask for gigabytes.
pub fn lacks_memory(error: &io::Error) -> bool {
    let of_xz = error.get_ref().and_then(|inner| inner.downcast_ref());
    error.kind() == io::ErrorKind::OutOfMemory || matches!(of_xz, Some(liblzma::stream::Error::Mem))
}

pub fn damage_error(error: &io::Error) -> Error {
    if lacks_memory(error) {
        return Error::from(Shortage::Memory).at("cannot undo the compression");
    }
    Error::new(format_args!("the data is damaged or cannot be read: {error}")).fix("copy or compress the file again")
}
