//! Events in the order of their times, and at equal times in the order of their making.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

pub(super) struct Queue<T> {
    /// Events that were made in order. In a regular pattern that is nearly all, and they skip
    /// the heap.
    sorted: VecDeque<Entry<T>>,
    others: BinaryHeap<Entry<T>>,
    made: u64,
}

struct Entry<T> {
    time: f64,
    number: u64,
    event: T,
}

impl<T> Queue<T> {
    pub(super) fn new() -> Self {
        Self {
            sorted: VecDeque::new(),
            others: BinaryHeap::new(),
            made: 0,
        }
    }

    pub(super) fn push(&mut self, time: f64, event: T) {
        self.made += 1;
        let number = self.made;
        let entry = Entry {
            time,
            number,
            event,
        };
        match self.sorted.back() {
            Some(last) if time < last.time => self.others.push(entry),
            _ => self.sorted.push_back(entry),
        }
    }

    pub(super) fn pop(&mut self) -> Option<(f64, T)> {
        let entry = if self.sorted.front() > self.others.peek() {
            self.sorted.pop_front()
        } else {
            self.others.pop()
        };
        entry.map(|entry| (entry.time, entry.event))
    }
}

/// The earlier entry is the greater, as the heap wants it.
impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        // Times are never negative, so their bits are in their order.
        let key = |entry: &Self| (entry.time.to_bits(), entry.number);
        key(other).cmp(&key(self))
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl<T> Eq for Entry<T> {}
