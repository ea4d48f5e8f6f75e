//! Opening files, and what the text formats share: line ends and numbers.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::str::FromStr;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::error::quoted;

const MAX_LINE: usize = 64 << 20;
const BUFFER: usize = 1 << 16;

/// The bytes of a file, unpacked if it is gzipped.
pub(super) fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other(
            "it is not a regular file; a pipe will not do, since every rank reads it again",
        ));
    }
    let mut file = BufReader::with_capacity(BUFFER, File::open(path)?);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(BufReader::with_capacity(BUFFER, MultiGzDecoder::new(file))),
        _ => Box::new(file),
    })
}

/// Text with no byte-order mark, in which every line is of bounded length and ends with `\n`.
pub(super) fn lines(bytes: impl Read + 'static) -> Box<dyn Read> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    Box::new(LineEnds {
        text: decoder.strip_bom(true).build(bytes).chain(&b"\n"[..]),
        after_return: false,
        line: 1,
        length: 0,
    })
}

struct LineEnds<R> {
    text: R,
    after_return: bool,
    line: u64,
    length: usize,
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.text.read(buffer)?;
            let mut kept = 0;
            for index in 0..read {
                let byte = buffer[index];
                if std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n' {
                    continue;
                }
                buffer[kept] = byte;
                self.length += 1;
                if byte == b'\r' || byte == b'\n' {
                    buffer[kept] = b'\n';
                    self.line += 1;
                    self.length = 0;
                }
                kept += 1;
            }
            if self.length > MAX_LINE {
                let cause = format!("line {} is longer than {MAX_LINE} bytes", self.line);
                return Err(io::Error::other(cause));
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}

pub(super) fn number<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Whether a cell is empty, or holds what programs write in place of a value.
pub(super) fn is_missing(text: &[u8]) -> bool {
    let markers = [
        "", "?", "na", "n/a", "nan", "null", "#n/a", "#value!", "#div/0!",
    ];
    markers
        .iter()
        .any(|marker| text.eq_ignore_ascii_case(marker.as_bytes()))
}

/// The value of a feature, or why it has none.
pub(super) fn feature(text: &[u8]) -> Result<f32, String> {
    match number::<f32>(text) {
        Some(value) if value.is_finite() => Ok(value),
        Some(_) => Err(format!("{} is not a finite 32-bit number", quoted(text))),
        None if text.is_empty() => Err("the value is empty; fill it in or remove the row".into()),
        None => Err(format!(
            "{} is not a number such as 12, -0.5 or 1e-3",
            quoted(text)
        )),
    }
}
