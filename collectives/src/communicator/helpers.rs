//! Small collectives on host values, for bookkeeping. None of them is counted as traffic.

use dmlbench_kernels::{Element, ReduceOp};

use super::Communicator;
use crate::transport::Tag;
use crate::{Algorithm, Collective, Error, Result};

impl Communicator {
    /// Waits until every rank has called this.
    pub fn barrier(&self) -> Result<()> {
        self.combine(&mut [0i32], ReduceOp::Sum)
    }

    /// Reduces `values` over all ranks, in place. Every rank gets the same bits.
    pub fn combine<T: Element>(&self, values: &mut [T], op: ReduceOp) -> Result<()> {
        let quiet = self.uncounted();
        let Some(hub) = self.hub else {
            return quiet.run(
                &Collective::allreduce(Algorithm::DOUBLING).op(op),
                values.into(),
            );
        };
        quiet.run(
            &Collective::reduce(Algorithm::DIRECT, hub).op(op),
            (&mut *values).into(),
        )?;
        quiet.run(
            &Collective::broadcast(Algorithm::DIRECT, hub),
            values.into(),
        )
    }

    /// Every rank's `bytes`, in rank order.
    pub fn allgather_bytes(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut lengths = vec![0i64; self.ranks()];
        lengths[self.rank()] = bytes.len() as i64;
        self.combine(&mut lengths, ReduceOp::Sum)?;
        let counts: Vec<_> = lengths.iter().map(|&length| length as usize).collect();
        let mut all = vec![0u8; counts.iter().sum()];
        let start: usize = counts[..self.rank()].iter().sum();
        all[start..start + bytes.len()].copy_from_slice(bytes);
        if self.hub.is_some() {
            self.combine(&mut all, ReduceOp::Max)?;
        } else {
            let allgather = Collective::allgather(Algorithm::RING);
            self.uncounted()
                .run_uneven(&allgather, all.as_mut_slice().into(), &counts)?;
        }
        let mut rest = all.into_iter();
        Ok(counts
            .iter()
            .map(|&count| rest.by_ref().take(count).collect())
            .collect())
    }

    /// On `root`, every rank's `bytes` in rank order; elsewhere, nothing.
    pub fn gather_bytes(&self, root: usize, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        if self.hub.is_some_and(|hub| hub != root) {
            let all = self.allgather_bytes(bytes)?;
            return Ok(if self.rank() == root { all } else { Vec::new() });
        }
        self.uncounted()
            .post_tagged(root, Tag::HELPER, bytes.to_vec())?;
        let senders = if self.rank() == root { self.ranks() } else { 0 };
        let fetch = |from| Ok(self.fetch_tagged(Some(from), Tag::HELPER)?.1);
        let all = (0..senders).map(fetch).collect::<Result<_>>()?;
        // Senders must keep polling until their messages are out.
        self.barrier()?;
        Ok(all)
    }

    /// The `bytes` of `root`. What the other ranks pass is ignored.
    pub fn broadcast_bytes(&self, root: usize, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        if self.hub.is_some() {
            self.check_peer(Some(root))?;
            let own = if self.rank() == root { &bytes[..] } else { &[] };
            return Ok(self.allgather_bytes(own)?.swap_remove(root));
        }
        let (quiet, broadcast) = (
            self.uncounted(),
            Collective::broadcast(Algorithm::TREE, root),
        );
        let mut length = [bytes.len() as i64];
        quiet.run(&broadcast, length.as_mut_slice().into())?;
        bytes.resize(length[0] as usize, 0);
        quiet.run(&broadcast, bytes.as_mut_slice().into())?;
        Ok(bytes)
    }

    /// Fails on every rank, with the same message, unless all pass the same `value`.
    /// `what` names it, as in "the case".
    pub fn agree(&self, what: &str, value: &str) -> Result<()> {
        let first = self.broadcast_bytes(0, value.into())?;
        let differing = (first != value.as_bytes()).then_some(value);
        let Some((dissenter, other)) = self.first_report(differing)? else {
            return Ok(());
        };
        let first = String::from_utf8_lossy(&first);
        Err(Error::Mismatch(format!(
            "ranks disagree on {what}: rank 0 has {first}, but rank {dissenter} has {other}"
        )))
    }

    /// The lowest rank that has a `report`, and that report. All ranks call this.
    pub(super) fn first_report(&self, report: Option<&str>) -> Result<Option<(usize, String)>> {
        let mut first = [report.map_or(self.ranks(), |_| self.rank()) as i64];
        self.combine(&mut first, ReduceOp::Min)?;
        let first = first[0] as usize;
        if first == self.ranks() {
            return Ok(None);
        }
        let report = self.broadcast_bytes(first, report.unwrap_or_default().into())?;
        Ok(Some((first, String::from_utf8_lossy(&report).into_owned())))
    }
}
