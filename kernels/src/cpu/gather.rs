//! Picking a batch's rows from a table.

use half::bf16;

use super::{Cpu, values, values_mut};
use crate::{DType, Element, Error, Gather, Result};

impl Cpu {
    pub(super) fn pick_rows(&self, args: Gather) -> Result<()> {
        let scale = args.scale;
        // By value: a scale behind a reference might alias the output, which stops vectorisation.
        let scaled = move |value: f32| scale * value;
        let narrow = move |value: f32| bf16::from_f32(scaled(value));
        match (args.table.dtype(), args.output.dtype()) {
            (DType::U8, DType::F32) => self.pick(args, f32::NAN, move |x: u8| scaled(x.into())),
            (DType::F32, DType::F32) => self.pick(args, f32::NAN, scaled),
            (DType::Bf16, DType::F32) => self.pick(args, f32::NAN, move |x: bf16| scaled(x.into())),
            (DType::U8, DType::Bf16) => self.pick(args, bf16::NAN, move |x: u8| narrow(x.into())),
            (DType::F32, DType::Bf16) => self.pick(args, bf16::NAN, narrow),
            (DType::Bf16, DType::Bf16) => {
                self.pick(args, bf16::NAN, move |x: bf16| narrow(x.into()))
            }
            _ => self.pick(args, -1, |x: i32| x),
        }
    }

    fn pick<From: Element, To: Element>(
        &self,
        args: Gather,
        missing: To,
        convert: impl Fn(From) -> To,
    ) -> Result<()> {
        let (table, order) = (values::<From>(args.table)?, values::<i32>(args.order)?);
        let output = values_mut::<To>(args.output)?;
        let cursor = usize::try_from(values::<i64>(args.cursor)?[0])
            .map_err(|_| Error::argument("gather", "the cursor is negative"))?;
        if output.is_empty() {
            return Ok(());
        }
        let first = (cursor % order.len() + args.offset % order.len()) % order.len();
        let picks = order[first..].iter().chain(order.iter().cycle());
        self.multiplier.arch.dispatch(
            #[inline(always)]
            move || {
                for (target, &row) in output.chunks_exact_mut(args.row_len).zip(picks) {
                    let row = usize::try_from(row).unwrap_or(usize::MAX);
                    let Some(source) = table.chunks_exact(args.row_len).nth(row) else {
                        target.fill(missing);
                        continue;
                    };
                    for (target, &source) in target.iter_mut().zip(source) {
                        *target = convert(source);
                    }
                }
            },
        );
        Ok(())
    }
}
