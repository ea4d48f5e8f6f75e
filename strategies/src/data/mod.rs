//! Training data: IDX, CSV and LIBSVM files, tokens, a seeded generator, and the order of batches.
//!
//! Which sample fills slot j of step t's global batch depends on nothing but the seed, so any
//! division of the slots among ranks trains on the same batches.

mod column;
mod csv;
mod error;
mod files;
mod generator;
mod idx;
mod labels;
mod libsvm;
mod order;
mod samples;
mod source;
mod survey;
#[cfg(test)]
mod tests;
mod text;
mod tokens;

use std::ops::Range;
use std::path::{Path, PathBuf};

pub(crate) use column::WHICH_LABEL;
pub use error::DataError;
pub(crate) use samples::Samples;
pub use source::Source;
pub(crate) use survey::{Stamp, Survey};

use crate::model::{Model, Objective};
use column::LabelColumn;
use files::Files;
use order::{Order, Share};

/// The most samples in a file.
const MAX_ROWS: usize = i32::MAX as usize;
/// The most features of a sample.
const MAX_FEATURES: usize = i32::MAX as usize;

/// Every file that the input at `path` is read from. IDX data and sharded weights are several.
#[doc(hidden)]
pub fn files(path: &Path) -> Vec<PathBuf> {
    crate::weights::files(path).unwrap_or_else(|| idx::files(path))
}

/// What one rank needs of a data set.
#[derive(Clone, Debug)]
pub(crate) struct Request<'a> {
    /// Where the training samples come from.
    pub(crate) source: &'a Source,
    /// A file of test samples, in place of any that the source brings.
    pub(crate) test: Option<&'a Path>,
    /// The text of `--label-column`.
    pub(crate) label_column: Option<&'a str>,
    /// The model, which the data must fit.
    pub(crate) model: &'a Model,
    /// Seeds the order of the samples and the generator.
    pub(crate) seed: u64,
    /// The global batch.
    pub(crate) batch: usize,
    /// The tokens in a transformer's sample.
    pub(crate) sequence: usize,
    /// Without shuffling, step t takes rows t·batch onward, and starts over after the last.
    pub(crate) shuffle: bool,
    /// The step of the whole training that the data set calls step 0.
    pub(crate) first_step: usize,
    /// The slots of each global batch that this rank will ask for.
    pub(crate) slots: Range<usize>,
    /// This rank holds the test rows whose number modulo `test_parts` is in this range.
    pub(crate) test_part: Range<usize>,
    /// Into how many parts the test rows are dealt.
    pub(crate) test_parts: usize,
}

impl<'a> Request<'a> {
    /// All of a source, shuffled with seed 0.
    pub(crate) fn new(source: &'a Source, model: &'a Model, batch: usize) -> Self {
        Self {
            source,
            test: None,
            label_column: None,
            model,
            seed: 0,
            batch,
            sequence: 1,
            shuffle: true,
            first_step: 0,
            slots: 0..batch,
            test_part: 0..1,
            test_parts: 1,
        }
    }

    /// Reads the files to their end and checks them against the model, holding no samples.
    pub(crate) fn check(&self) -> Result<Survey, DataError> {
        let splits = self.read(Share::NONE, Share::NONE)?;
        let test = splits.test.as_ref();
        let parts = [
            (splits.train.total_bytes, self.order(&splits)?.has_lanes()),
            (test.map_or(0, |test| test.total_bytes), !self.pairs_rows()),
        ];
        let bytes = |divided: bool| {
            let parts = parts.iter().filter(|part| part.1 == divided);
            parts.map(|part| part.0).sum()
        };
        Ok(Survey {
            stamp: splits.stamp(self.source),
            test_rows: test.map_or(0, Samples::total),
            is_sparse: splits.train.is_sparse(),
            common_bytes: bytes(false),
            divided_bytes: bytes(true),
        })
    }

    /// Reads or generates the samples that this rank needs.
    pub(crate) fn load(&self) -> Result<Dataset, DataError> {
        let test_share = match self.pairs_rows() {
            true => Share::ALL,
            false => Share::new(self.test_part.clone(), self.test_parts),
        };
        let lanes = Share::new(self.slots.clone(), self.batch);
        let mut share = match self.shuffle || self.pins_rows() || self.slots.is_empty() {
            true => lanes,
            false => Share::ALL,
        };
        let mut splits = self.read(share.clone(), test_share.clone())?;
        let order = self.order(&splits)?;
        if !order.has_lanes() && !self.slots.is_empty() && !share.is_all() {
            // Only now is the set known to be so small that any slot may get any row.
            share = Share::ALL;
            splits = self.read(Share::ALL, test_share)?;
        }
        Ok(Dataset {
            splits,
            order,
            share,
            first_step: self.first_step,
        })
    }

    /// Dual ascent keeps state for each sample, which must therefore stay on one rank.
    fn pins_rows(&self) -> bool {
        self.model.objective() == Objective::DualCrossEntropy
    }

    /// Metric learning tests pairs, which must not depend on how the rows are dealt.
    fn pairs_rows(&self) -> bool {
        self.model.objective() == Objective::Metric
    }

    fn order(&self, splits: &Splits) -> Result<Order, DataError> {
        let rows = splits.train.total();
        let mut order = Order::new(rows, self.batch, self.shuffle, self.seed);
        if self.pins_rows() {
            if rows < self.batch {
                let cause = format!(
                    "dual ascent needs distinct samples in a step; use --batch {rows} or less"
                );
                return Err(DataError::general(cause));
            }
            order.pin();
        }
        Ok(order)
    }

    fn read(&self, train: Share, test: Share) -> Result<Splits, DataError> {
        if self.test.is_some() && !matches!(self.source, Source::Path(_)) {
            return Err(DataError::general(
                "a test file needs a training file: the generator makes its own test samples",
            ));
        }
        if let Some(model) = self.model.transformer() {
            return tokens::read(self, model.vocabulary, [train, test]);
        }
        match self.source {
            Source::Path(path) => Files {
                path,
                test: self.test,
                label: self.label_column.map(LabelColumn::of),
                model: Some(self.model),
            }
            .read(train, test),
            Source::Generated { rows } => generator::dense(self, *rows, train, test),
            Source::GeneratedSparse { rows } => generator::sparse(self, *rows, train, test),
        }
    }
}

struct Splits {
    train: Samples,
    test: Option<Samples>,
    classes: Vec<String>,
    /// Of all training samples.
    crc32: u32,
}

impl Splits {
    fn stamp(&self, source: &Source) -> Stamp {
        Stamp {
            source: source.to_string(),
            rows: self.train.total(),
            crc32: self.crc32,
        }
    }
}

/// One rank's part of a data set.
pub(crate) struct Dataset {
    splits: Splits,
    order: Order,
    share: Share,
    first_step: usize,
}

impl Dataset {
    /// The whole of a file or IDX folder, as it is written, with batches of one row in file order.
    pub(crate) fn read(path: &Path, label_column: Option<&str>) -> Result<Self, DataError> {
        let files = Files {
            path,
            test: None,
            label: label_column.map(LabelColumn::of),
            model: None,
        };
        let splits = files.read(Share::ALL, Share::ALL)?;
        Ok(Self {
            order: Order::new(splits.train.total(), 1, false, 0),
            splits,
            share: Share::ALL,
            first_step: 0,
        })
    }

    /// Identifies the training samples, which came from `source`.
    pub(crate) fn stamp(&self, source: &Source) -> Stamp {
        self.splits.stamp(source)
    }

    /// The training samples that this rank holds.
    pub(crate) fn train(&self) -> &Samples {
        &self.splits.train
    }

    /// This rank's part of the test samples, if the data has any. For pairs, that is all of them.
    pub(crate) fn test(&self) -> Option<&Samples> {
        self.splits.test.as_ref()
    }

    /// The label of each class, in the order of their numbers.
    pub(crate) fn classes(&self) -> &[String] {
        &self.splits.classes
    }

    /// The row of [`Self::train`] that fills a slot of a step's global batch.
    ///
    /// # Panics
    /// May panic if the slot was not requested.
    pub(crate) fn row(&self, step: usize, slot: usize) -> usize {
        self.share
            .position(self.order.row(self.first_step + step, slot))
    }

    /// Writes the features and labels of some slots of a step's global batch.
    #[cfg(test)]
    pub(crate) fn fill(
        &self,
        step: usize,
        slots: Range<usize>,
        features: &mut [f32],
        labels: &mut [i32],
    ) {
        let rows = slots.map(|slot| self.row(step, slot));
        self.train().gather(rows, features, labels);
    }
}
