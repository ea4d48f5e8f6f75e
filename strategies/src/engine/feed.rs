//! Brings samples to a first stage. On a GPU the data is resident, and gathered there.

use std::ops::Range;
use std::rc::Rc;

use dmlbench_kernels::{
    Buffer, DType, Device, Gather, Place, ReduceOp, Reduction, Result, SpanMut,
};

use crate::Spec;
use crate::data::{Dataset, Samples, Stamp};

/// A GPU is told this many row numbers at a time.
const ORDER_LEN: usize = 1 << 16;
/// The side lane on which labels are gathered. Layers use their own numbers.
const LABEL_LANE: usize = usize::MAX;

/// Which samples to load.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub(crate) test: bool,
    /// The step, or the test set's batch.
    pub(crate) step: usize,
    /// Slots of the global batch.
    pub(crate) slots: Range<usize>,
}

pub(crate) struct Feed {
    dataset: Rc<Dataset>,
    /// The slots whose rows the dataset holds.
    held: Range<usize>,
    resident: Option<Resident>,
}

struct Resident {
    train: Table,
    test: Option<Table>,
    /// How many more loads the training table's order covers.
    loads_left: usize,
    /// The integers 0 to `held.len()`: kernels can only add what is on the device.
    counts: Buffer,
}

struct Table {
    width: usize,
    /// A sample of tokens has as many labels.
    label_width: usize,
    features: Buffer,
    labels: Buffer,
    order: Buffer,
    cursor: Buffer,
}

impl Feed {
    /// Only a network gathers its samples `on_device`.
    pub(crate) fn new(
        device: &mut dyn Device,
        dataset: Dataset,
        held: Range<usize>,
        on_device: bool,
    ) -> Result<Self> {
        let mut resident = None;
        if on_device && device.info().place != Place::Host {
            let counts: Vec<i64> = (0..=held.len() as i64).collect();
            let test = dataset
                .test()
                .map(|test| Table::new(device, test, test.len()));
            resident = Some(Resident {
                test: test.transpose()?,
                train: Table::new(device, dataset.train(), ORDER_LEN.max(held.len()))?,
                loads_left: 0,
                counts: device.upload(counts[..].into())?,
            });
        }
        Ok(Self {
            dataset: Rc::new(dataset),
            held,
            resident,
        })
    }

    pub(crate) fn dataset(&self) -> Rc<Dataset> {
        self.dataset.clone()
    }

    pub(crate) fn stamp(&self, spec: &Spec) -> Stamp {
        self.dataset.stamp(&spec.data.source)
    }

    /// The number of test samples, here or on other ranks.
    pub(crate) fn test_rows(&self) -> usize {
        self.dataset.test().map_or(0, Samples::total)
    }

    /// Must be called when the next training load is not the one after the last.
    pub(crate) fn rewind(&mut self) {
        if let Some(resident) = &mut self.resident {
            resident.loads_left = 0;
        }
    }

    /// The host's part of a training load, which a graph cannot replay. `upcoming` lists this
    /// load and those after it.
    pub(crate) fn prepare(
        &mut self,
        device: &mut dyn Device,
        upcoming: impl Iterator<Item = Selection>,
    ) -> Result<()> {
        let Some(Resident {
            train, loads_left, ..
        }) = &mut self.resident
        else {
            return Ok(());
        };
        if *loads_left == 0 {
            let mut order = Vec::with_capacity(train.order.len());
            for Selection { step, slots, .. } in upcoming {
                if order.len() + slots.len() > train.order.len() {
                    break;
                }
                order.extend(slots.map(|slot| self.dataset.row(step, slot) as i32));
                *loads_left += 1;
            }
            device.copy(
                order[..].into(),
                train.order.span_mut().slice(..order.len()),
            )?;
            device.clear(train.cursor.span_mut())?;
        }
        *loads_left -= 1;
        Ok(())
    }

    /// The labels are ready only once the device has joined its side lanes.
    pub(crate) fn load(
        &mut self,
        device: &mut dyn Device,
        selection: Selection,
        features: SpanMut,
        mut labels: SpanMut,
    ) -> Result<()> {
        let Selection { test, step, slots } = selection;
        let first_test_row = step * self.held.len() + slots.start - self.held.start;
        let Some(resident) = &mut self.resident else {
            let dataset = &self.dataset;
            let test = dataset.test().filter(|_| test);
            let row = |slot: usize| match test {
                Some(_) => first_test_row + slot - slots.start,
                None => dataset.row(step, slot),
            };
            let (samples, rows) = (test.unwrap_or(dataset.train()), slots.clone().map(row));
            match samples.has_tokens() {
                true => samples.gather_tokens(rows, features.into_slice()?, labels.into_slice()?),
                false => samples.gather(rows, features.into_slice()?, labels.into_slice()?),
            }
            return Ok(());
        };
        if let Some(test) = resident.test.as_ref().filter(|_| test) {
            test.gather(device, &test.features, test.width, first_test_row, features)?;
            return test.gather(
                device,
                &test.labels,
                test.label_width,
                first_test_row,
                labels,
            );
        }
        let (train, count) = (
            &mut resident.train,
            resident.counts.span().slice(slots.len()..=slots.len()),
        );
        train.gather(device, &train.features, train.width, 0, features)?;
        device.aside(LABEL_LANE, &mut |device| {
            train.gather(
                device,
                &train.labels,
                train.label_width,
                0,
                labels.reborrow(),
            )?;
            device.reduce(
                Reduction::accumulate(ReduceOp::Sum),
                &[count],
                train.cursor.span_mut(),
            )
        })
    }

    /// The memory that the samples take where they are used.
    pub(crate) fn bytes(&self) -> usize {
        match &self.resident {
            Some(Resident { train, test, .. }) => {
                train.bytes() + test.as_ref().map_or(0, Table::bytes)
            }
            None => self.dataset.train().bytes() + self.dataset.test().map_or(0, Samples::bytes),
        }
    }
}

impl Table {
    /// Uploads the samples a piece at a time, with the order 0, 1, 2, ...
    fn new(device: &mut dyn Device, samples: &Samples, order_len: usize) -> Result<Self> {
        const PIECE: usize = 1 << 22;
        let width = samples.width();
        let (dtype, label_width) = match samples.has_tokens() {
            true => (DType::I32, width),
            false => (DType::F32, 1),
        };
        let mut features = device.alloc(dtype, samples.len() * width)?;
        let mut labels = vec![0; samples.len() * label_width];
        let rows_at_once = PIECE.div_ceil(width);
        for first in (0..samples.len()).step_by(rows_at_once) {
            let rows = first..samples.len().min(first + rows_at_once);
            let mut values = Buffer::zeroed(Place::Host, dtype, rows.len() * width)?;
            let labels = &mut labels[rows.start * label_width..rows.end * label_width];
            match samples.has_tokens() {
                true => {
                    samples.gather_tokens(rows.clone(), values.span_mut().into_slice()?, labels)
                }
                false => samples.gather(rows.clone(), values.span_mut().into_slice()?, labels),
            }
            let target = features
                .span_mut()
                .slice(rows.start * width..rows.end * width);
            device.copy(values.span(), target)?;
        }
        let order: Vec<i32> = (0..order_len as i32).collect();
        Ok(Self {
            width,
            label_width,
            features,
            labels: device.upload(labels[..].into())?,
            order: device.upload(order[..].into())?,
            cursor: device.alloc(DType::I64, 1)?,
        })
    }

    fn gather(
        &self,
        device: &mut dyn Device,
        table: &Buffer,
        row_len: usize,
        offset: usize,
        output: SpanMut,
    ) -> Result<()> {
        let (table, order, cursor) = (table.span(), self.order.span(), self.cursor.span());
        device.gather(Gather {
            row_len,
            table,
            scale: 1.0,
            order,
            cursor,
            offset,
            output,
        })
    }

    fn bytes(&self) -> usize {
        self.features.byte_len() + self.labels.byte_len()
    }
}
