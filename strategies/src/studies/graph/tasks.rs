//! The priority scheduler's queues.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use parking_lot::Mutex;

/// Priorities are rounded to this many levels, a factor of four apart.
const LEVELS: usize = 12;

/// Vertices by priority, in one queue for each thread's range of them.
pub(super) struct Tasks {
    /// By vertex: the bits of the summed change of its inputs since its last update.
    pending: Vec<AtomicU32>,
    queues: Vec<Queue>,
    idle: AtomicUsize,
    abandoned: AtomicBool,
    tolerance: f32,
}

/// Aligned, so that two threads' queues share no cache line.
#[repr(align(128))]
#[derive(Default)]
struct Queue(Mutex<[VecDeque<usize>; LEVELS]>);

impl Tasks {
    pub(super) fn new(vertices: usize, threads: usize, tolerance: f32) -> Self {
        let tasks = Self {
            pending: (0..vertices).map(|_| AtomicU32::new(0)).collect(),
            queues: (0..threads).map(|_| Queue::default()).collect(),
            idle: AtomicUsize::new(0),
            abandoned: AtomicBool::new(false),
            tolerance,
        };
        (0..vertices).for_each(|vertex| tasks.signal(vertex, f32::INFINITY));
        tasks
    }

    fn level(&self, bits: u32) -> Option<usize> {
        let above = bits.checked_sub(self.tolerance.to_bits() + 1)?;
        Some(((above >> f32::MANTISSA_DIGITS) as usize).min(LEVELS - 1))
    }

    /// Queues the vertex again whenever its level rises. The entries left behind are skipped.
    pub(super) fn signal(&self, vertex: usize, change: f32) {
        let raised = |bits| (f32::from_bits(bits) + change).to_bits();
        let before = self.pending[vertex].update(SeqCst, SeqCst, raised);
        if let Some(level) = self.level(raised(before))
            && Some(level) > self.level(before)
        {
            self.queues[vertex * self.queues.len() / self.pending.len()]
                .0
                .lock()[level]
                .push_back(vertex);
        }
    }

    /// The most urgent vertex of this thread's queue, or else of another's.
    fn take(&self, thread: usize) -> Option<usize> {
        let queues = self.queues[thread..].iter().chain(&self.queues[..thread]);
        queues.into_iter().find_map(|queue| {
            let mut levels = queue.0.lock();
            (0..LEVELS).rev().find_map(|level| {
                let mut entries = std::iter::from_fn(|| levels[level].pop_front());
                entries.find(|&vertex| self.level(self.pending[vertex].load(SeqCst)) >= Some(level))
            })
        })
    }

    /// Ends every thread's work, whatever is left.
    pub(super) fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    /// Waits for a vertex, until no thread has one.
    pub(super) fn next(&self, thread: usize) -> Option<usize> {
        while !self.abandoned.load(Relaxed) {
            if let Some(vertex) = self.take(thread) {
                self.pending[vertex].store(0, SeqCst);
                return Some(vertex);
            }
            // Only a busy thread adds tasks, and it looks at every queue before it rests.
            self.idle.fetch_add(1, SeqCst);
            std::thread::yield_now();
            if self.idle.load(SeqCst) == self.queues.len() {
                return None;
            }
            self.idle.fetch_sub(1, SeqCst);
        }
        None
    }
}
