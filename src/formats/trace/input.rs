//! Opens a trace, and recognizes its format by content.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::ops::Range;

use crate::base::error::{Error, Remedy, Result, temporary_file_error};
use crate::base::text::{is_utf16, utf16_error};
use crate::io::compression::{self, damage_error};
use crate::io::input::{self, Opened, Stream};

pub enum Input {
    /// Part of a plain file, which all workers can read at once.
    File(File, Range<u64>),
    Stream(Stream),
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

impl Input {
    pub fn open(source: input::Source) -> Result<(Self, Format)> {
        let Opened { mut stream, plain } = input::open(source)?;
        let mut head = Vec::new();
        stream.by_ref().take(16).read_to_end(&mut head).map_err(|error| damage_error(&error))?;
        let format = recognize(&head)?;
        let input = match plain {
            Some((file, len)) => Self::File(file, 0..len),
            None => Self::Stream(Box::new(Cursor::new(head).chain(stream))),
        };
        Ok((input, format))
    }

    /// The input as a file and its length, and why it is incomplete if it is. A stream is copied to an unnamed
    /// temporary file.
    pub fn into_file(self) -> Result<(File, u64, Option<io::Error>)> {
        let mut stream = match self {
            Self::File(file, range) => return Ok((file, range.end, None)),
            Self::Stream(stream) => BufReader::with_capacity(128 << 10, stream),
        };
        let mut file = tempfile::tempfile().map_err(temporary_file_error)?;
        let cut = loop {
            let len = match stream.fill_buf() {
                Ok([]) => break None,
                Ok(bytes) => io::Write::write(&mut file, bytes).map_err(temporary_file_error)?,
                Err(error) if compression::is_cut(&error) => break Some(error),
                Err(error) => return Err(damage_error(&error)),
            };
            stream.consume(len);
        };
        let len = file.stream_position()?;
        Ok((file, len, cut))
    }
}

fn recognize(head: &[u8]) -> Result<Format> {
    let refuse = |problem: &str, fix: &str| Err(Error::new(problem).fix(fix));
    match head {
        [] => refuse("the trace is empty", "check that `perf record` or `perf script` succeeded"),
        PIPE_HEADER => Ok(Format::PerfPipe),
        _ if head.starts_with(PERF_MAGIC) => Ok(Format::PerfData),
        _ if head.starts_with(b"2ELIFREP") => refuse("the trace is from a big-endian machine", "record on x86-64"),
        [0x7f, b'E', b'L', b'F', ..] => {
            Err(Error::new("this is an ELF binary, not a trace").remedy(Remedy::SwapInputs))
        }
        _ if is_utf16(head) => Err(utf16_error()),
        [b'P', b'K', 3, 4, ..] => refuse("this is a zip archive", "unpack it, and pass the trace inside"),
        _ => Ok(Format::Text),
    }
}
