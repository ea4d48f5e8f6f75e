//! Columns coded together: a dictionary of tuples, and for each tuple the rows that hold it.

use rustc_hash::FxHashMap;

use crate::studies::support::algebra::dot;

/// Rows whose offsets fit 16 bits, and whose part of a vector stays in cache.
pub(super) const SEGMENT: usize = 1 << 14;

/// The rows of some columns as numbers of distinct tuples. Number 0 is the tuple of zeros.
#[derive(Clone)]
pub(super) struct Coded {
    pub(super) columns: Vec<usize>,
    pub(super) codes: Vec<u32>,
    /// The tuples from number 1 on.
    tuples: Vec<f32>,
}

impl Coded {
    pub(super) fn of_column(column: usize, values: impl Iterator<Item = f32>) -> Self {
        let (mut numbers, mut tuples) = (FxHashMap::from_iter([(0, 0)]), Vec::new());
        let codes = values.map(|value| {
            *numbers.entry(value.to_bits()).or_insert_with(|| {
                tuples.push(value);
                tuples.len() as u32
            })
        });
        Self {
            columns: vec![column],
            codes: codes.collect(),
            tuples,
        }
    }

    pub(super) fn joined(&self, other: &Self) -> Self {
        let (mut numbers, mut tuples, mut distinct) =
            (FxHashMap::from_iter([((0, 0), 0)]), Vec::new(), 0);
        let codes = self.codes.iter().zip(&other.codes).map(|(&own, &theirs)| {
            *numbers.entry((own, theirs)).or_insert_with(|| {
                tuples.extend(self.tuple(own).chain(other.tuple(theirs)));
                distinct += 1;
                distinct
            })
        });
        Self {
            codes: codes.collect(),
            columns: [&self.columns[..], &other.columns].concat(),
            tuples,
        }
    }

    fn tuple(&self, code: u32) -> impl Iterator<Item = f32> {
        let width = self.columns.len();
        (0..width).map(move |at| {
            if code == 0 {
                0.0
            } else {
                self.tuples[(code as usize - 1) * width + at]
            }
        })
    }

    /// The smallest encoding of `rows` rows of which these are a sample, and its bytes.
    pub(super) fn best_encoding(&self, rows: usize) -> (Encoding, f64) {
        let (scale, width) = (
            rows as f64 / self.codes.len().max(1) as f64,
            self.columns.len() as f64,
        );
        let mut counts = vec![0usize; 1 + self.tuples.len() / self.columns.len()];
        self.codes
            .iter()
            .for_each(|&code| counts[code as usize] += 1);
        let (seen, once) = (
            (counts.len() - 1) as f64,
            counts[1..].iter().filter(|&&count| count == 1).count() as f64,
        );
        // Tuples that were seen only once stand for others that were not seen at all.
        let distinct = seen + (scale - 1.0) * once * once / seen.max(1.0);
        let dictionary = distinct * 4.0 * (width + rows.div_ceil(SEGMENT) as f64);
        let runs = self
            .codes
            .chunk_by(u32::eq)
            .filter(|run| run[0] != 0)
            .count();
        let sizes = [
            (
                Encoding::Offsets,
                dictionary + 2.0 * scale * (self.codes.len() - counts[0]) as f64,
            ),
            (Encoding::Runs, dictionary + 4.0 * scale * runs as f64),
        ];
        let plain = (Encoding::Plain, 4.0 * width * rows as f64);
        sizes.into_iter().fold(
            plain,
            |best, next| if next.1 < best.1 { next } else { best },
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    /// Each tuple lists its rows.
    Offsets,
    /// Each tuple lists the start and length of its runs of rows.
    Runs,
    /// Not compressed.
    Plain,
}

/// Compressed columns.
pub(super) struct Group {
    pub(super) columns: Vec<usize>,
    pub(super) encoding: Encoding,
    tuples: Vec<f32>,
    /// By segment, then by tuple: where its part of `places` starts.
    starts: Vec<u32>,
    places: Vec<u16>,
}

impl Group {
    pub(super) fn new(
        Coded {
            columns,
            codes,
            tuples,
        }: Coded,
        encoding: Encoding,
    ) -> Self {
        let (mut starts, mut places) = (vec![0], Vec::new());
        let mut lists = vec![Vec::new(); 1 + tuples.len() / columns.len()];
        for segment in codes.chunks(SEGMENT) {
            let mut row = 0;
            for run in segment.chunk_by(u32::eq) {
                let (list, len) = (&mut lists[run[0] as usize], run.len() as u16);
                if encoding == Encoding::Runs {
                    list.extend([row, len])
                } else {
                    list.extend(row..row + len)
                }
                row += len;
            }
            lists[0].clear();
            for list in &mut lists[1..] {
                places.append(list);
                starts.push(places.len() as u32);
            }
        }
        Self {
            columns,
            encoding,
            tuples,
            starts,
            places,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.columns[..])
            + size_of_val(&self.tuples[..])
            + size_of_val(&self.starts[..])
            + size_of_val(&self.places[..])
    }

    /// Each tuple with its places in a segment.
    #[inline(always)]
    fn lists(&self, segment: usize) -> impl Iterator<Item = (&[f32], &[u16])> {
        let tuples = self.tuples.chunks_exact(self.columns.len());
        let bounds = self.starts[segment * tuples.len()..].windows(2);
        tuples.zip(bounds.map(|bounds| &self.places[bounds[0] as usize..bounds[1] as usize]))
    }

    /// Adds this group's part of a segment of `X·v`. Each tuple is multiplied only once.
    #[inline(always)]
    pub(super) fn multiply(&self, segment: usize, vector: &[f32], output: &mut [f32; SEGMENT]) {
        for (tuple, places) in self.lists(segment) {
            let product: f32 = tuple
                .iter()
                .zip(&self.columns)
                .map(|(value, &column)| value * vector[column])
                .sum();
            if self.encoding == Encoding::Runs {
                for &[start, len] in places.as_chunks().0 {
                    output[start.into()..][..len.into()]
                        .iter_mut()
                        .for_each(|sum| *sum += product);
                }
            } else {
                places
                    .iter()
                    .for_each(|&row| output[usize::from(row) % SEGMENT] += product);
            }
        }
    }

    /// Adds a segment's part of `Xᵀ·u`.
    #[inline(always)]
    pub(super) fn multiply_transposed(
        &self,
        segment: usize,
        vector: &[f32; SEGMENT],
        output: &mut [f32],
    ) {
        for (tuple, places) in self.lists(segment) {
            let sum = if self.encoding == Encoding::Runs {
                let runs = places.as_chunks().0.iter();
                runs.map(|&[start, len]| {
                    dot(&vector[start.into()..][..len.into()], &ONES[..len.into()])
                })
                .sum()
            } else {
                gathered_sum(vector, places)
            };
            tuple
                .iter()
                .zip(&self.columns)
                .for_each(|(value, &column)| output[column] += value * sum);
        }
    }

    /// Writes the values that are not zero into a segment of a row-major matrix.
    pub(super) fn decompress(&self, segment: usize, rows: &mut [f32], width: usize) {
        for (tuple, places) in self.lists(segment) {
            let mut write = |row: u16| {
                tuple
                    .iter()
                    .zip(&self.columns)
                    .for_each(|(&value, column)| rows[usize::from(row) * width + column] = value)
            };
            match self.encoding {
                Encoding::Runs => places
                    .as_chunks()
                    .0
                    .iter()
                    .flat_map(|&[start, len]| start..start + len)
                    .for_each(&mut write),
                _ => places.iter().copied().for_each(&mut write),
            }
        }
    }
}

static ONES: [f32; SEGMENT] = [1.0; SEGMENT];

/// In four chains, which a processor overlaps.
#[inline(always)]
fn gathered_sum(vector: &[f32; SEGMENT], rows: &[u16]) -> f32 {
    let ((groups, rest), mut sums) = (rows.as_chunks::<4>(), [0.0; 4]);
    for group in groups {
        (0..4).for_each(|lane| sums[lane] += vector[usize::from(group[lane]) % SEGMENT]);
    }
    rest.iter()
        .map(|&row| vector[usize::from(row) % SEGMENT])
        .chain(sums)
        .sum()
}
