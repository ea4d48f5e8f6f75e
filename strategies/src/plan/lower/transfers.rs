//! The messages between the stages of a pipeline.

use std::ops::Range;

use super::passes::Passes;
use crate::Spec;
use crate::plan::{Layout, Pass, Position, Stage, Turn, overlap, piece};
use crate::program::{Activity, Network, Op, Ops, RequestId, Slot};

/// What a message carries.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Payload {
    Activations,
    /// From the first stage to the last, which reads no data.
    Labels,
    /// Of a stage's input, to the previous stage.
    Gradients,
}

impl Payload {
    /// For a chunk's sends, or its receives.
    fn id(self, chunk: usize, outgoing: bool) -> RequestId {
        RequestId::Microbatch(6 * chunk + 2 * self as usize + usize::from(outgoing))
    }

    fn of(pass: Pass) -> &'static [Self] {
        match pass {
            Pass::Forward => &[Self::Activations, Self::Labels],
            Pass::Backward | Pass::InputGradient => &[Self::Gradients],
            Pass::WeightGradient => &[],
        }
    }
}

/// What is carried, the peer, and the rows, counted from this rank's first of the microbatch.
type Message = (Payload, usize, Range<usize>);

/// Some operations on one microbatch's messages.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Transfer {
    Send(Vec<Message>),
    Receive(Vec<Message>),
    /// A gradient's arrival shows that the forward sends have ended, so those are waited for too.
    AwaitInput(Pass),
    AwaitSends(Pass),
}

/// Those of one chunk.
pub(super) struct Transfers<'a> {
    layout: &'a Layout,
    spec: &'a Spec,
    rank: usize,
    stages: &'a [Stage],
    /// Its place among those.
    stage: usize,
    /// Whether labels go from stage to stage with the activations, and not straight to the last.
    /// Where transfers run in order or in a ring, that send would hold the first up for good.
    relays_labels: bool,
}

impl<'a> Transfers<'a> {
    pub(super) fn new(
        (layout, spec): (&'a Layout, &'a Spec),
        (rank, chunk): (usize, usize),
        position: Position,
        network: Network,
    ) -> Self {
        Self {
            layout,
            spec,
            rank,
            stages: &layout.groups[position.group].stages,
            stage: chunk * layout.depth() + position.stage,
            relays_labels: network.is_in_order || layout.chunks > 1,
        }
    }

    /// The stage that this one sends `payload` to, or receives it from, if any.
    fn peer_stage(&self, payload: Payload, outgoing: bool) -> Option<usize> {
        let (stage, last) = (self.stage, self.stages.len() - 1);
        let (previous, next) = (stage.checked_sub(1), (stage < last).then_some(stage + 1));
        match (payload, outgoing) {
            (Payload::Labels, true) if !self.relays_labels => {
                next.filter(|_| stage == 0).map(|_| last)
            }
            (Payload::Labels, false) if !self.relays_labels => {
                previous.filter(|_| stage == last).map(|_| 0)
            }
            (Payload::Gradients, true) | (Payload::Activations | Payload::Labels, false) => {
                previous
            }
            _ => next,
        }
    }

    /// Into how many parts a cell divides the rows of `payload`.
    fn parts(&self, payload: Payload) -> usize {
        match payload {
            Payload::Labels => 1,
            _ => self.layout.tensor.sequence_parts(),
        }
    }

    /// The rows of the global batch that `rank` holds. A transformer has one for each token.
    fn rows(&self, payload: Payload, rank: usize, microbatch: usize) -> Range<usize> {
        let (samples, sequence) = (self.layout.rows(rank, microbatch), self.spec.data.sequence);
        let parts = self.parts(payload);
        piece(
            &(samples.start * sequence..samples.end * sequence),
            parts,
            rank % parts,
        )
    }

    /// One for each rank of the other stage that shares rows of the microbatch with this one.
    /// What a whole cell holds goes from each of its ranks to that rank's like.
    fn messages(&self, turn: Turn, outgoing: bool) -> Vec<Message> {
        let (cell, mut messages) = (self.layout.tensor.ranks, Vec::new());
        for &payload in Payload::of(turn.pass) {
            let own = self.rows(payload, self.rank, turn.microbatch);
            let stage = self.peer_stage(payload, outgoing);
            let peers = stage
                .into_iter()
                .flat_map(|stage| self.stages[stage].ranks.clone());
            for peer in
                peers.filter(|peer| self.parts(payload) > 1 || peer % cell == self.rank % cell)
            {
                let rows = overlap(&own, &self.rows(payload, peer, turn.microbatch));
                if !rows.is_empty() {
                    messages.push((payload, peer, rows.start - own.start..rows.end - own.start));
                }
            }
        }
        messages
    }

    pub(super) fn sends(&self, pass: Pass) -> bool {
        let mut payloads = Payload::of(pass).iter();
        payloads.any(|&payload| self.peer_stage(payload, true).is_some())
    }

    pub(super) fn send(&self, turn: Turn) -> Transfer {
        Transfer::Send(self.messages(turn, true))
    }

    pub(super) fn receive(&self, turn: Turn) -> Transfer {
        Transfer::Receive(self.messages(turn, false))
    }

    fn slot(&self, (payload, _, rows): &Message, outgoing: bool, passes: &Passes) -> Slot {
        let (boundaries, layers) = (&passes.boundaries, &self.stages[self.stage].layers);
        let (input, output) = (boundaries[0], boundaries[boundaries.len() - 1]);
        let [below, above] = [layers.start, layers.end].map(|layer| self.spec.model.width(layer));
        let (buffer, width) = match (payload, outgoing) {
            (Payload::Labels, _) => (passes.labels, 1),
            (Payload::Activations, true) => (output.values, above),
            (Payload::Activations, false) => (input.values, below),
            (Payload::Gradients, true) => (input.gradients, below),
            (Payload::Gradients, false) => (output.gradients, above),
        };
        buffer.slot.rows(rows.clone(), width)
    }

    fn id(&self, payload: Payload, outgoing: bool) -> RequestId {
        payload.id(self.stage / self.layout.depth(), outgoing)
    }

    pub(super) fn emit(&self, transfer: &Transfer, passes: &Passes, ops: &mut Ops) {
        match *transfer {
            Transfer::Send(ref messages) => {
                for message @ &(payload, peer, _) in messages {
                    let stage = self.peer_stage(payload, true).unwrap_or_default();
                    ops.push(Op::Send {
                        id: self.id(payload, true),
                        peer,
                        tag: payload.id(stage / self.layout.depth(), false),
                        data: self.slot(message, true, passes),
                    });
                }
            }
            Transfer::Receive(ref messages) => {
                for message @ &(payload, peer, _) in messages {
                    let (id, data) = (self.id(payload, false), self.slot(message, false, passes));
                    ops.push(Op::Receive { id, peer, data });
                }
            }
            Transfer::AwaitInput(pass) => {
                self.wait(pass, false, ops);
                if pass.has_input_gradient() {
                    self.wait(Pass::Forward, true, ops);
                }
            }
            Transfer::AwaitSends(pass) => self.wait(pass, true, ops),
        }
    }

    fn wait(&self, pass: Pass, outgoing: bool, ops: &mut Ops) {
        for &payload in Payload::of(pass) {
            if self.peer_stage(payload, outgoing).is_some() {
                ops.push(Op::Wait(self.id(payload, outgoing), Activity::Wait));
            }
        }
    }
}
