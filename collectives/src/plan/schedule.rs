//! A plan applied to a buffer of known length.

use dmlbench_kernels::DType;

use super::{Action, Layout, Plan, Shape, Step, Steps};
use crate::Collective;

/// The most lanes that a rank has in flight.
pub(crate) const MAX_WINDOW: usize = 64;

/// The messages of one collective, generated on demand.
///
/// Each lane runs every round of the plan in order. A rank starts a lane's next round when the
/// sends and receives of its current one are complete, though a rank that has received may post
/// the next sends before that. It starts lane l + [`window`] when it has finished lane l. Empty
/// messages are not sent.
///
/// [`window`]: Schedule::window
pub struct Schedule {
    plan: Box<dyn Plan>,
    shape: Shape,
    layout: Layout,
    element: usize,
    window: usize,
}

impl Schedule {
    /// The most bytes that the lanes in flight have in one message each.
    const WINDOW_BYTES: usize = 1 << 20;

    /// The largest buffer that is taken to be in the last-level cache.
    const CACHED_BYTES: usize = 8 << 20;

    /// A schedule that [`Schedule::fit`] has yet to give a length.
    pub(crate) fn new(plan: Box<dyn Plan>, shape: Shape) -> Self {
        Self {
            plan,
            shape,
            layout: Layout::default(),
            element: 1,
            window: 1,
        }
    }

    /// Lays the plan over `len` elements, in the segments of a resolved `collective`.
    /// `counts` are the lengths of the blocks, or empty if they are equal.
    pub(crate) fn fit(
        &mut self,
        len: usize,
        counts: &[usize],
        dtype: DType,
        collective: &Collective,
    ) {
        let segment = collective.largest_message();
        self.element = dtype.size();
        let elements = (segment / self.element).max(1);
        let ranks = self.shape.ranks;
        if !self.shape.operation.has_blocks() {
            self.layout
                .slice(len, self.plan.chunks(), self.plan.widest(), elements);
        } else if counts.is_empty() {
            self.layout
                .interleave(std::iter::repeat_n(len / ranks, ranks), elements);
        } else {
            self.layout.interleave(counts.iter().copied(), elements);
        }
        // A lane is busy until it has been up a tree and down again, so fewer lanes than that
        // would leave links idle.
        let depth = 2 * ranks.ilog2() as usize + 2;
        let window = (Self::WINDOW_BYTES / segment).max(depth).min(MAX_WINDOW);
        // Inside a node the ranks do the copying themselves, and there is no wire to keep busy.
        // Further lanes would only push each other out of the cache.
        let alone = collective.is_local
            && self.plan.keeps_all_busy()
            && len * self.element <= Self::CACHED_BYTES;
        self.window = self.layout.lanes().min(if alone { 1 } else { window });
    }

    /// The plan that every lane runs.
    pub fn plan(&self) -> &dyn Plan {
        &*self.plan
    }

    /// How many lanes there are.
    pub fn lanes(&self) -> usize {
        self.layout.lanes()
    }

    /// How many lanes a rank has in flight at once.
    pub fn window(&self) -> usize {
        self.window
    }

    /// The bytes that `step` moves in `lane`.
    pub fn bytes(&self, lane: usize, step: &Step) -> usize {
        let chunks = self.layout.chunks();
        let scratch = if step.chunks.start < chunks {
            0
        } else {
            chunks
        };
        let range = step.chunks.start - scratch..step.chunks.end - scratch;
        self.layout.elements(lane, range).len() * self.element
    }

    /// The payload that `rank` sends in all.
    pub fn bytes_sent(&self, rank: usize) -> u64 {
        let mut steps = Steps::default();
        let mut total = 0;
        for round in 0..self.plan.rounds() {
            for step in steps.of(self.plan(), rank, round) {
                if let Action::Send(_) = step.action {
                    total += (0..self.lanes())
                        .map(|lane| self.bytes(lane, step))
                        .sum::<usize>();
                }
            }
        }
        total as u64
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }
}
