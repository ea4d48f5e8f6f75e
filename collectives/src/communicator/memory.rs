//! Memory that the ranks of a node share.

use std::sync::Arc;

use dmlbench_kernels::{Arena, DType, Place, ReduceOp};

use super::Communicator;
use crate::shared::Window;
use crate::{Algorithm, Result};

impl Communicator {
    /// `len` zeros for buffers that `algorithm` will reduce: in a shared window if it can use
    /// one. All ranks call this, with lengths of their own.
    pub fn arena(
        &self,
        algorithm: Algorithm,
        place: Place,
        dtype: DType,
        len: usize,
    ) -> Result<Arena> {
        if place == Place::Host && algorithm.uses_windows() && self.nodes() < self.ranks() {
            return self.shared_arena(dtype, len);
        }
        Ok(Arena::zeroed(place, dtype, len)?)
    }

    /// `len` zeros in a window that the other ranks of this node can address. All ranks call
    /// this, with lengths of their own.
    ///
    /// `shm` and `hierarchical` reduce such buffers where they lie, without copying, in this
    /// group and its subgroups. If one rank passes a buffer from the window, all must.
    pub fn shared_arena(&self, dtype: DType, len: usize) -> Result<Arena> {
        self.barrier()?;
        let node = self.subgroup(&self.node_of(self.rank()))?;
        let window = node.window(len.saturating_mul(dtype.size()))?;
        Ok(window.into_arena(node.rank(), dtype, len))
    }

    /// A window of `bytes` on this rank, in a group that is all on one node. Freeing is
    /// collective too, so this is also where the group frees the windows it no longer uses.
    pub(crate) fn window(&self, bytes: usize) -> Result<Arc<Window>> {
        let ranks = self.ranks();
        let mut ballot = vec![0i64; ranks];
        ballot[self.rank()] = bytes.min(i64::MAX as usize) as i64;
        {
            let windows = &self.engine()?.windows;
            ballot.push(windows.next_id());
            ballot.extend(windows.in_use(self.members()).map(i64::from));
        }
        self.combine(&mut ballot, ReduceOp::Max)?;
        let sizes: Vec<_> = ballot[..ranks].iter().map(|&size| size as usize).collect();
        let mut engine = self.engine()?;
        engine.windows.free(
            self.members(),
            ballot[ranks + 1..].iter().map(|&used| used == 0),
        );
        let window = engine.group(self.group).port.transport.share(&sizes)?;
        Ok(engine.windows.add(ballot[ranks], self.members(), window))
    }

    /// Whether any shared arena is still alive.
    #[cfg(feature = "mpi")]
    pub(crate) fn has_shared_arenas(&self) -> bool {
        self.rank.engine.lock().windows.any_in_use()
    }
}
