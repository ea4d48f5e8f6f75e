//! IDX, the format of MNIST and its relatives: a file of images beside a file of labels.

mod names;

use std::io::{BufRead, Read};
use std::path::Path;

pub(super) use names::{files, locate};

use super::error::Fault;
use super::files::Table;
use super::labels::Labels;
use super::order::Share;
use super::samples::{Features, append};
use super::survey::Digest;
use super::{MAX_FEATURES, MAX_ROWS, text};

const MAX_VALUES: usize = 1 << 40;
const UNSIGNED_BYTE: u8 = 0x08;

pub(super) fn read(path: &Path, images: Box<dyn BufRead>, share: Share) -> Result<Table, Fault> {
    let mut images = Array::open(images)?;
    let labels_path = names::sibling(path, "images", "labels").ok_or(Fault::new(
        "its labels must lie beside it, named with `labels` in place of `images`",
    ))?;
    let labels = read_labels(&labels_path, images.rows, share.clone())
        .map_err(|fault| Fault::new(format!("its labels: {}", fault.in_file(&labels_path))))?;
    let (mut bytes, mut values) = (Vec::new(), Vec::new());
    let (mut digest, mut sample) = (Digest::default(), Vec::new());
    for row in 0..images.rows {
        images.advance(row)?;
        if images.kind == UNSIGNED_BYTE {
            digest.add(&images.row);
            if share.holds(row) {
                append(&mut bytes, &images.row)?;
            }
            continue;
        }
        sample.clear();
        sample.try_reserve(images.width)?;
        sample.extend(images.values().map(|value| value as f32));
        if let Some(value) = sample.iter().find(|value| !value.is_finite()) {
            return Err(Fault::new(format!("sample {} holds {value}", row + 1)));
        }
        digest.add(&sample);
        if share.holds(row) {
            append(&mut values, &sample)?;
        }
    }
    images.finish()?;
    Ok(Table {
        features: match images.kind {
            UNSIGNED_BYTE => Features::Bytes(bytes),
            _ => Features::Dense(values),
        },
        width: images.width,
        has_index_zero: false,
        names: Default::default(),
        labels,
        digest,
        rival_classes: None,
    })
}

fn read_labels(path: &Path, rows: usize, share: Share) -> Result<Labels, Fault> {
    let mut file = Array::open(text::open(path)?)?;
    if (file.rows, file.width) != (rows, 1) {
        let found = file.rows * file.width;
        return Err(Fault::new(format!(
            "it has {found} labels for {rows} images"
        )));
    }
    let mut labels = Labels::new(share);
    for row in 0..rows {
        file.advance(row)?;
        for value in file.values() {
            labels.push(value.to_string().as_bytes(), row as u64 + 1, 0)?;
        }
    }
    file.finish()?;
    Ok(labels)
}

/// An IDX file, read row by row so that memory follows the data and not the header's claims.
struct Array {
    bytes: Box<dyn BufRead>,
    kind: u8,
    value_size: usize,
    rows: usize,
    width: usize,
    row: Vec<u8>,
}

impl Array {
    fn open(mut bytes: Box<dyn BufRead>) -> Result<Self, Fault> {
        let mut word = || {
            let mut word = [0; 4];
            let read = bytes.read_exact(&mut word);
            read.map(|()| word)
                .map_err(|error| Fault::new(format!("broken IDX header: {error}")))
        };
        let (kind, value_size, dimensions) = match word()? {
            [0, 0, kind @ (0x08 | 0x09), dimensions @ 1..=255] => (kind, 1, dimensions),
            [0, 0, kind @ 0x0b, dimensions @ 1..=255] => (kind, 2, dimensions),
            [0, 0, kind @ (0x0c | 0x0d), dimensions @ 1..=255] => (kind, 4, dimensions),
            [0, 0, kind @ 0x0e, dimensions @ 1..=255] => (kind, 8, dimensions),
            _ => return Err(Fault::new("it does not begin with an IDX header")),
        };
        let rows = u32::from_be_bytes(word()?) as usize;
        let mut width = 1_usize;
        for _ in 1..dimensions {
            width = width.saturating_mul(u32::from_be_bytes(word()?) as usize);
        }
        if rows > MAX_ROWS || !(1..=MAX_FEATURES).contains(&width) || rows * width > MAX_VALUES {
            return Err(Fault::new(format!(
                "its header claims {rows} samples of {width} values; the limits are {MAX_ROWS} \
                 samples, 1 to {MAX_FEATURES} values in each, and {MAX_VALUES} in all"
            )));
        }
        Ok(Self {
            bytes,
            kind,
            value_size,
            rows,
            width,
            row: Vec::new(),
        })
    }

    fn advance(&mut self, row: usize) -> Result<(), Fault> {
        let length = self.width * self.value_size;
        self.row.clear();
        let read = self
            .bytes
            .by_ref()
            .take(length as u64)
            .read_to_end(&mut self.row);
        let cause = match read {
            Ok(read) if read == length => return Ok(()),
            Ok(_) => "the file ends".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Fault::new(format!(
            "{cause} in sample {} of {}",
            row + 1,
            self.rows
        )))
    }

    fn values(&self) -> impl Iterator<Item = f64> {
        self.row.chunks_exact(self.value_size).map(|bytes| {
            let bits = bytes
                .iter()
                .fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            match self.kind {
                UNSIGNED_BYTE => bits as f64,
                0x09 => f64::from(bits as i8),
                0x0b => f64::from(bits as i16),
                0x0c => f64::from(bits as i32),
                0x0d => f64::from(f32::from_bits(bits as u32)),
                _ => f64::from_bits(bits),
            }
        })
    }

    /// Reaching the end also verifies gzip's checksum.
    fn finish(&mut self) -> Result<(), Fault> {
        match self.bytes.fill_buf()? {
            [] => Ok(()),
            _ => Err(Fault::new(format!(
                "it goes on after the {} samples of its header",
                self.rows
            ))),
        }
    }
}
