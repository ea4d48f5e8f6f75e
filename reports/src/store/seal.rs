//! A checksum of the whole file, in the user block that HDF5 leaves free at its start.
//!
//! HDF5 has no checksums for text, nor for the indexes of chunks. Damage there can change a case's
//! keys unnoticed, or make the library crash or loop, so it must be found before HDF5 reads them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

/// The size of the user block: the least that HDF5 allows.
pub(super) const SIZE: u64 = 512;
const TITLE: &str = "dmlbench results\n";

/// What a file's first bytes say about the rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Seal {
    Absent,
    Intact,
    Broken,
    /// The file has another length: it was cut short, or a tool such as h5repack has rewritten it.
    Resized,
}

/// The user block. Its last line is the checksum of the lines before it.
fn block(length: u64, checksum: u32) -> Vec<u8> {
    let lines = format!("{TITLE}{length}\n{checksum:08x}\n");
    let own = crc32fast::hash(lines.as_bytes());
    let mut block = format!("{lines}{own:08x}\n").into_bytes();
    block.resize(SIZE as usize, 0);
    block
}

/// The length and the checksum in a sound block.
fn parse(head: &[u8]) -> Option<(u64, u32)> {
    let mut lines = str::from_utf8(head).ok()?.lines().skip(1);
    let length = lines.next()?.parse().ok()?;
    let checksum = u32::from_str_radix(lines.next()?, 16).ok()?;
    (head == block(length, checksum)).then_some((length, checksum))
}

/// The checksum of all that follows the block.
fn checksum(mut file: &File) -> io::Result<u32> {
    file.seek(SeekFrom::Start(SIZE))?;
    let mut reader = BufReader::with_capacity(1 << 18, file);
    let mut hasher = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = reader.fill_buf()? {
        let count = bytes.len();
        hasher.update(bytes);
        reader.consume(count);
    }
    Ok(hasher.finalize())
}

impl Seal {
    /// Fills the user block of a file that HDF5 has closed.
    pub(super) fn apply(path: &Path) -> io::Result<()> {
        let mut file = File::options().read(true).write(true).open(path)?;
        let block = block(file.metadata()?.len(), checksum(&file)?);
        file.rewind()?;
        file.write_all(&block)
    }

    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut head = Vec::new();
        (&file).take(SIZE).read_to_end(&mut head)?;
        Ok(match parse(&head) {
            Some((length, _)) if length != file.metadata()?.len() => Self::Resized,
            Some((_, stated)) if stated == checksum(&file)? => Self::Intact,
            Some(_) => Self::Broken,
            None if !head.starts_with(TITLE.as_bytes()) => Self::Absent,
            None if head.len() < SIZE as usize => Self::Resized,
            None => Self::Broken,
        })
    }
}
