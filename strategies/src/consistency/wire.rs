//! The bytes of variable-size messages. All ranks run one binary, so byte order is the host's.

use bytemuck::Pod;

pub(super) const TO_SERVER: u16 = 0x7000;
pub(super) const TO_WORKER: u16 = 0x7001;
pub(super) const MODEL: u16 = 0x7002;
pub(super) const ACKNOWLEDGE: u16 = 0x7003;
pub(super) const FACTORS: u16 = 0x7004;

#[derive(Default)]
pub(super) struct Writer(pub(super) Vec<u8>);

impl Writer {
    /// Seven bits to a byte, so that the small numbers of a header stay small.
    pub(super) fn number(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    pub(super) fn list<T: Pod>(&mut self, values: &[T]) {
        self.number(values.len());
        self.0.extend_from_slice(bytemuck::cast_slice(values));
    }

    /// Like [`Self::list`], but leaves zeros out where they are the majority. For fewer, the
    /// bytes saved are not worth the time.
    pub(super) fn compressed(&mut self, values: &[f32]) {
        self.without_zeros(values, values.len() / 2);
    }

    /// Like [`Self::compressed`], but whenever the zeros are more bytes than their bitmap.
    pub(super) fn shortest(&mut self, values: &[f32]) {
        self.without_zeros(values, values.len().div_ceil(8) / size_of::<f32>());
    }

    fn without_zeros(&mut self, values: &[f32], tolerated: usize) {
        let zeros = values.iter().filter(|&&value| value == 0.0).count();
        self.number(values.len());
        if zeros <= tolerated {
            return self.list(values);
        }
        let others: Vec<f32> = values
            .iter()
            .copied()
            .filter(|&value| value != 0.0)
            .collect();
        self.list(&others);
        if !others.is_empty() {
            let bits = |eight: &[f32]| {
                eight
                    .iter()
                    .rfold(0, |bits, &x| bits << 1 | u8::from(x != 0.0))
            };
            self.0.extend(values.chunks(8).map(bits));
        }
    }
}

/// Reads what a [`Writer`] wrote, and panics on anything else.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(count);
        self.0 = rest;
        taken
    }

    pub(super) fn number(&mut self) -> usize {
        let length = self.0.iter().take_while(|&&byte| byte >= 0x80).count() + 1;
        let digits = self.take(length).iter();
        digits.rfold(0, |number, &byte| number << 7 | usize::from(byte & 0x7f))
    }

    pub(super) fn bytes(&mut self) -> &'a [u8] {
        let count = self.number();
        self.take(count)
    }

    pub(super) fn list<T: Pod>(&mut self) -> Vec<T> {
        let count = self.number();
        values_of(self.take(count * size_of::<T>()))
    }

    pub(super) fn compressed(&mut self) -> Vec<f32> {
        let (count, others) = (self.number(), self.list());
        if others.len() == count {
            return others;
        }
        let mut values = vec![0.0; count];
        if !others.is_empty() {
            let bitmap = self.take(count.div_ceil(8));
            let places = (0..count).filter(|place| bitmap[place / 8] >> (place % 8) & 1 == 1);
            places
                .zip(others)
                .for_each(|(place, value)| values[place] = value);
        }
        values
    }
}

/// Copies values out of bytes of any alignment.
pub(super) fn values_of<T: Pod>(bytes: &[u8]) -> Vec<T> {
    let mut values = vec![T::zeroed(); bytes.len() / size_of::<T>()];
    bytemuck::cast_slice_mut(&mut values).copy_from_slice(bytes);
    values
}
