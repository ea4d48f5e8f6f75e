//! Running an update function on the vertices of a graph, on several threads.

use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::RwLock;

use super::tasks::Tasks;
use crate::studies::support::{on_threads, part};

/// What an update has to itself.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(super) enum Consistency {
    /// Its vertex
    Vertex,
    /// Its vertex and edges; its neighbours do not change
    Edge,
    /// Its vertex, edges and neighbours
    Full,
}

/// An update of a vertex. It tells its second argument how much each neighbour's input changed.
pub(super) type Update<'a> = &'a (dyn Fn(usize, &mut dyn FnMut(usize, f32)) + Sync);

pub(super) struct Engine<'a> {
    /// Each vertex's neighbours, in rising order.
    pub(super) neighbours: &'a [Vec<usize>],
    pub(super) consistency: Consistency,
    pub(super) threads: usize,
    /// Changes up to this need no further update.
    pub(super) tolerance: f32,
    pub(super) most_sweeps: usize,
}

impl Engine<'_> {
    /// Sets of vertices whose updates may run together without locks.
    pub(super) fn colours(&self) -> Vec<Vec<usize>> {
        let (mut colours, mut colour_of) = (Vec::<Vec<usize>>::new(), Vec::new());
        for (vertex, near) in self.neighbours.iter().enumerate() {
            let mut rivals = if self.consistency == Consistency::Vertex {
                Vec::new()
            } else {
                near.clone()
            };
            if self.consistency == Consistency::Full {
                rivals.extend(
                    near.iter()
                        .flat_map(|&neighbour| &self.neighbours[neighbour]),
                );
            }
            let is_free = |colour: &usize| {
                rivals
                    .iter()
                    .all(|&rival| colour_of.get(rival) != Some(colour))
            };
            let colour = (0..colours.len()).find(is_free).unwrap_or(colours.len());
            colours.resize(colours.len().max(colour + 1), Vec::new());
            colours[colour].push(vertex);
            colour_of.push(colour);
        }
        colours
    }

    /// Updates every vertex, colour by colour, until a sweep changes nothing. Sweeps take their
    /// functions from `updates` in turn. Returns the number of sweeps.
    pub(super) fn sweep(&self, colours: &[Vec<usize>], updates: &[Update]) -> usize {
        let (barrier, last_change) = (Barrier::new(self.threads), AtomicUsize::new(0));
        let sweeps = on_threads(self.threads, |thread| {
            for sweep in 1..=self.most_sweeps {
                for colour in colours {
                    let mut largest = 0f32;
                    for &vertex in &colour[part(colour.len(), thread, self.threads)] {
                        updates[(sweep - 1) % updates.len()](vertex, &mut |_, change| {
                            largest = largest.max(change)
                        });
                    }
                    if largest > self.tolerance {
                        last_change.fetch_max(sweep, SeqCst);
                    }
                    barrier.wait();
                }
                if last_change.load(SeqCst) < sweep {
                    return sweep;
                }
            }
            self.most_sweeps
        });
        sweeps[0]
    }

    /// Updates each vertex once, and then those whose inputs changed most, under locks. Returns the
    /// number of updates.
    pub(super) fn by_priority(&self, update: Update) -> usize {
        let vertices = self.neighbours.len();
        let tasks = Tasks::new(vertices, self.threads, self.tolerance);
        let locks: Vec<RwLock<()>> = (0..vertices).map(|_| RwLock::new(())).collect();
        let updates = on_threads(self.threads, |thread| {
            let (mut writes, mut reads, mut updates) = (Vec::new(), Vec::new(), 0);
            while let Some(vertex) = tasks.next(thread) {
                // Locks are taken in rising order, so no two updates wait for each other.
                let near = &self.neighbours[vertex];
                let (lower, higher) = near.split_at(near.partition_point(|&other| other < vertex));
                for &other in lower.iter().chain([&vertex]).chain(higher) {
                    match self.consistency {
                        _ if self.threads == 1 => break,
                        _ if other == vertex => writes.push(locks[other].write()),
                        Consistency::Vertex => {}
                        Consistency::Edge => reads.push(locks[other].read()),
                        Consistency::Full => writes.push(locks[other].write()),
                    }
                }
                update(vertex, &mut |neighbour, change| {
                    tasks.signal(neighbour, change)
                });
                writes.clear();
                reads.clear();
                updates += 1;
                if updates >= self.most_sweeps * vertices {
                    tasks.abandon();
                }
            }
            updates
        });
        updates.into_iter().sum()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use parking_lot::Mutex;

    use super::*;
    use crate::keyed::draw;

    const VERTICES: usize = 9;

    /// Integers on the vertices and edges of a grid.
    struct State(Vec<AtomicU64>);

    impl State {
        fn new() -> Self {
            Self(
                (0..VERTICES * (VERTICES + 1))
                    .map(|_| AtomicU64::new(1))
                    .collect(),
            )
        }

        /// Reads all that `scope` allows, lets other threads run, and writes all that it allows.
        /// The order of any two updates that share data shows in the result.
        fn scramble(&self, vertex: usize, near: &[usize], scope: Consistency) {
            let near = if scope == Consistency::Vertex {
                &[]
            } else {
                near
            };
            let edges = near
                .iter()
                .map(|&other| VERTICES * (1 + other.min(vertex)) + other.max(vertex));
            let own: Vec<usize> = edges.chain([vertex]).collect();
            let hash = own
                .iter()
                .chain(near)
                .fold(0, |hash, &at| draw(hash, self.0[at].load(SeqCst)));
            std::thread::yield_now();
            let written = own
                .iter()
                .chain(near.iter().filter(|_| scope == Consistency::Full));
            written.for_each(|&at| self.0[at].store(draw(hash, at as u64), SeqCst));
        }

        fn values(self) -> Vec<u64> {
            self.0.into_iter().map(AtomicU64::into_inner).collect()
        }
    }

    #[test]
    fn updates_within_their_scope_are_serialisable() {
        let neighbours = super::super::field::grid(3);
        for consistency in [Consistency::Vertex, Consistency::Edge, Consistency::Full] {
            for by_priority in [false, true] {
                let engine = Engine {
                    neighbours: &neighbours,
                    consistency,
                    threads: 4,
                    tolerance: 0.5,
                    most_sweeps: 30,
                };
                let (parallel, log) = (State::new(), Mutex::new(Vec::new()));
                let update: Update = &|vertex, signal| {
                    log.lock().push(vertex);
                    neighbours[vertex]
                        .iter()
                        .chain([&vertex])
                        .for_each(|&other| signal(other, 1.0));
                    parallel.scramble(vertex, &neighbours[vertex], consistency);
                };
                let _ = if by_priority {
                    engine.by_priority(update)
                } else {
                    engine.sweep(&engine.colours(), &[update])
                };
                let (serial, log) = (State::new(), log.into_inner());
                assert!(log.len() >= 30 * VERTICES);
                log.into_iter()
                    .for_each(|vertex| serial.scramble(vertex, &neighbours[vertex], consistency));
                assert_eq!(
                    parallel.values(),
                    serial.values(),
                    "{consistency:?}, by priority: {by_priority}"
                );
            }
        }
    }
}
