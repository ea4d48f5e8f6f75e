//! The model's state on the host: compared among replicas, and gathered to be written.

use std::path::Path;

use dmlbench_collectives::{Communicator, ReduceOp};
use itertools::Itertools;

use super::Stepper;
use crate::checkpoint::{self, Replica};
use crate::engine::Rank;
use crate::state::Snapshot;
use crate::{Error, Result, keyed, weights};

/// Values in one message, well below the transport's limit.
const MESSAGE_LEN: usize = 1 << 24;
/// Past the tags of a pipeline's own messages.
const TAG: u16 = 1000;

impl Stepper {
    /// Checks that all holders of each layer have the same bits. Returns a checksum of the model,
    /// or `None` if a weight is not finite. Every rank calls it.
    pub(super) fn verify(&self, rank: &mut Rank) -> Result<Option<u64>> {
        // For each layer the greatest hash and, complemented, the least; then "not finite".
        let mut extremes = vec![i64::MIN; 2 * rank.spec.model.depth() + 1];
        let flag = extremes.len() - 1;
        for layer in self.plan().layout.held(rank.comm.rank(), &rank.spec.model) {
            let weights = self.export(rank, layer)?.weights;
            let hash = checksum(weights.iter().map(|weight| weight.to_bits().into())) as i64;
            (extremes[2 * layer], extremes[2 * layer + 1]) = (hash, !hash);
            extremes[flag] = extremes[flag].max(i64::from(weights.iter().any(|w| !w.is_finite())));
        }
        rank.comm.combine(&mut extremes, ReduceOp::Max)?;
        if extremes[flag] == 1 {
            return Ok(None);
        }
        match extremes
            .iter()
            .tuples()
            .position(|(greatest, least)| *greatest != !least)
        {
            Some(layer) => Err(Error::Wrong(format!(
                "the replicas of layer {layer} ended with different weights"
            ))),
            None => Ok(Some(checksum(extremes.iter().map(|&hash| hash as u64)))),
        }
    }

    /// Gathers the first group's weights on rank 0, which writes them. Every rank calls it.
    pub(super) fn save(&self, rank: &mut Rank, path: &Path) -> Result<()> {
        let all = self.gather(rank, 0, 0)?.weights;
        if rank.comm.rank() == 0 {
            weights::save(path, &rank.spec.model, &all)?;
        }
        Ok(())
    }

    /// Gathers the state after `steps` steps on rank 0, which writes it. Every rank calls it.
    pub(super) fn checkpoint(&mut self, rank: &mut Rank, path: &Path, steps: usize) -> Result<()> {
        let (spec, comm) = (rank.spec, rank.comm.uncounted());
        let settled = self
            .participant()
            .map(|participant| participant.settle(rank, steps));
        let served_velocity = settled.transpose()?.flatten();
        let mut replicas = Vec::new();
        for group in 0..spec.distinct_replicas(self.plan().layout.groups.len()) {
            let mut state = self.gather(rank, group, spec.optimizer.state.len())?;
            if let Some((velocity, served)) = state.state.first_mut().zip(served_velocity.clone()) {
                *velocity = served;
            }
            let mut duals = Vec::new();
            if let Some(participant) = self.participant() {
                duals = pass_to_first(&comm, group, participant.duals())?;
            }
            replicas.push(Replica { state, duals });
        }
        if comm.rank() == 0 {
            checkpoint::write(
                path,
                spec,
                &self.plan().layout,
                steps,
                rank.device.choices(),
                rank.feed.as_ref().map(|feed| feed.stamp(spec)),
                &replicas,
            )?;
        }
        rank.end_transfer()
    }

    /// A group's weights and so many parts of its optimizer's state on rank 0, and none elsewhere.
    fn gather(&self, rank: &mut Rank, group: usize, parts: usize) -> Result<Snapshot> {
        let (comm, mut all) = (rank.comm.uncounted(), Snapshot::default());
        all.state.resize(parts, Vec::new());
        let held = self.plan().layout.held(comm.rank(), &rank.spec.model);
        for layer in 0..rank.spec.model.depth() {
            let holder = self.plan().layout.groups[group].holders(layer).start;
            let helps = rank.spec.divides_layers() && held.contains(&layer);
            let own = (comm.rank() == holder || helps).then(|| self.export(rank, layer));
            let mut own = own.transpose()?.unwrap_or_default();
            own.state.resize(parts, Vec::new());
            for (all, own) in all.parts_mut().zip(own.parts()) {
                all.extend(pass_to_first(&comm, holder, own)?);
            }
        }
        Ok(all)
    }
}

/// The `values` of rank `from` on rank 0, and nothing elsewhere.
fn pass_to_first(comm: &Communicator, from: usize, values: &[f32]) -> Result<Vec<f32>> {
    let mut length = [values.len() as i64];
    match comm.rank() {
        0 if from == 0 => return Ok(values.to_vec()),
        0 => {
            comm.receive(Some(from), TAG, (&mut length[..]).into())?;
            let mut values = vec![0.0; length[0] as usize];
            receive(comm, from, &mut values)?;
            return Ok(values);
        }
        rank if rank == from => {
            comm.send(0, TAG, length[..].into())?;
            send(comm, 0, values)?;
        }
        _ => {}
    }
    Ok(Vec::new())
}

pub(super) fn send(comm: &Communicator, to: usize, values: &[f32]) -> Result<()> {
    Ok(values
        .chunks(MESSAGE_LEN)
        .try_for_each(|chunk| comm.send(to, TAG, chunk.into()))?)
}

pub(super) fn receive(comm: &Communicator, from: usize, values: &mut [f32]) -> Result<()> {
    let receive = |chunk: &mut [f32]| comm.receive(Some(from), TAG, chunk.into()).map(drop);
    Ok(values.chunks_mut(MESSAGE_LEN).try_for_each(receive)?)
}

/// Results files keep it, so it must not change with the compiler, as the standard hasher may.
fn checksum(values: impl Iterator<Item = u64>) -> u64 {
    let hashes = values
        .zip(0..)
        .map(|(value, index)| keyed::draw(value, index));
    hashes.fold(0, u64::wrapping_add)
}
