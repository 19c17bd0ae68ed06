//! Opens a trace, and recognizes its format by content.
//!
//! It takes a path or a reader, and gives the plain bytes with their format. Names are not trusted, since a trace can
//! come on standard input or under any name. A file that is no trace is refused here, by what it is.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, Write};
use std::ops::Range;

use crate::base::error::{Error, Remedy, Result, temporary_file_error};
use crate::base::text::{is_utf16, utf16_error};
use crate::io::compression::{self, damage_error};
use crate::io::input::{self, Opened, Stream};

pub enum Input {
    /// Part of a plain file, which all workers can read at once.
    File(File, Range<u64>),
    /// A pipe or a compressed file, which can only be read in order.
    Stream(Stream),
}

/// An input that can be read at any position.
pub struct WholeFile {
    pub file: File,
    pub len: u64,
    /// Why it is incomplete, if it is.
    pub cut: Option<io::Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    PerfData,
    /// What `perf record -o -` writes: no header sections, only records.
    PerfPipe,
}

pub const PERF_MAGIC: &[u8] = b"PERFILE2";
/// The magic, and the size of a header that has nothing else.
pub const PIPE_HEADER: &[u8] = b"PERFILE2\x10\0\0\0\0\0\0\0";
const BIG_ENDIAN_PERF_MAGIC: &[u8] = b"2ELIFREP";
const ELF_MAGIC: &[u8] = b"\x7fELF";
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

const COPY_BUFFER_LEN: usize = 128 << 10;

impl Input {
    pub fn open(source: input::Source) -> Result<(Self, Format)> {
        let Opened { mut stream, plain } = input::open(source)?;
        let mut head = Vec::new();
        stream.by_ref().take(PIPE_HEADER.len() as u64).read_to_end(&mut head).map_err(|error| damage_error(&error))?;
        let format = recognize(&head)?;
        let input = match plain {
            Some((file, len)) => Self::File(file, 0..len),
            None => Self::Stream(Box::new(Cursor::new(head).chain(stream))),
        };
        Ok((input, format))
    }

    /// A stream is copied to an unnamed temporary file.
    pub fn into_file(self) -> Result<WholeFile> {
        match self {
            Self::File(file, range) => Ok(WholeFile { file, len: range.end, cut: None }),
            Self::Stream(stream) => copy_to_temporary_file(stream),
        }
    }
}

/// Unlike `io::copy`, this tells a failure to read from a failure to write.
fn copy_to_temporary_file(stream: Stream) -> Result<WholeFile> {
    let mut stream = BufReader::with_capacity(COPY_BUFFER_LEN, stream);
    let mut file = tempfile::tempfile().map_err(temporary_file_error)?;
    let cut = loop {
        let written = match stream.fill_buf() {
            Ok([]) => break None,
            Ok(bytes) => file.write(bytes).map_err(temporary_file_error)?,
            Err(error) if compression::is_cut(&error) => break Some(error),
            Err(error) => return Err(damage_error(&error)),
        };
        stream.consume(written);
    };
    let len = file.stream_position()?;
    Ok(WholeFile { file, len, cut })
}

/// Tells the format from the first bytes. Text has no magic, so it is whatever is nothing else.
fn recognize(head: &[u8]) -> Result<Format> {
    if head.is_empty() {
        Err(Error::new("the trace is empty").fix("check that `perf record` or `perf script` succeeded"))
    } else if head == PIPE_HEADER {
        Ok(Format::PerfPipe)
    } else if head.starts_with(PERF_MAGIC) {
        Ok(Format::PerfData)
    } else if head.starts_with(BIG_ENDIAN_PERF_MAGIC) {
        Err(Error::new("the trace is from a big-endian machine").fix("record on x86-64"))
    } else if head.starts_with(ELF_MAGIC) {
        Err(Error::new("this is an ELF binary, not a trace").remedy(Remedy::SwapInputs))
    } else if is_utf16(head) {
        Err(utf16_error())
    } else if head.starts_with(ZIP_MAGIC) {
        Err(Error::new("this is a zip archive").fix("unpack it, and pass the trace inside"))
    } else {
        Ok(Format::Text)
    }
}
