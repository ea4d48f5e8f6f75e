//! Memory that the ranks of a node share.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use dmlbench_kernels::{Arena, DType, Place, ReduceOp};

use super::Communicator;
use crate::shared::Window;
use crate::{Algorithm, Error, Result};

impl Communicator {
    /// `len` zeros for buffers that `algorithm` will reduce: in a shared window if it can use
    /// one and there is one to be had. All ranks call this, with lengths of their own.
    pub fn arena(
        &self,
        algorithm: Algorithm,
        place: Place,
        dtype: DType,
        len: usize,
    ) -> Result<Arena> {
        if place == Place::Host && algorithm.uses_windows() && self.nodes() < self.ranks() {
            match self.shared_arena(dtype, len) {
                Err(Error::NoWindow(reason)) => {
                    self.engine()?.windows.fallback = Some(reason.into())
                }
                arena => return arena,
            }
        }
        Ok(Arena::zeroed(place, dtype, len)?)
    }

    /// `len` zeros in a window that the other ranks of this node can address. All ranks call
    /// this, with lengths of their own.
    ///
    /// `shm` and `hierarchical` reduce such buffers where they lie, without copying, in this
    /// group and its subgroups. If one rank passes a buffer from the window, all must.
    ///
    /// If any node has no such window to give, every rank gets [`Error::NoWindow`].
    pub fn shared_arena(&self, dtype: DType, len: usize) -> Result<Arena> {
        self.barrier()?;
        let node = self.subgroup(&self.node_of(self.rank()))?;
        let window = node.window(len.saturating_mul(dtype.size()), "arena");
        Ok(self
            .on_every_node(window)?
            .into_arena(node.rank(), dtype, len))
    }

    /// Why this rank has used messages or ordinary memory in place of a shared window, if it has
    /// since this was last called.
    #[doc(hidden)]
    pub fn take_fallback(&self) -> Option<String> {
        let reason = self.engine().ok()?.windows.fallback.take()?;
        Some(format!("no shared window: {reason}"))
    }

    /// What this rank has made of its node's window, unless some node got none. All ranks call
    /// this, so that all go on alike.
    pub(crate) fn on_every_node<T>(&self, made: Result<T>) -> Result<T> {
        let reason = match &made {
            _ if self.nodes() == 1 => return made,
            Ok(_) => None,
            Err(Error::NoWindow(reason)) => Some(reason.as_str()),
            Err(_) => return made,
        };
        let Some((first, reason)) = self.first_report(reason)? else {
            return made;
        };
        let member = self.members()[first];
        Err(Error::NoWindow(format!(
            "on the node of rank {member}, {reason}"
        )))
    }

    /// A window of `bytes` on this rank, in a group that is all on one node. Freeing is
    /// collective too, so this is also where the group frees the windows it no longer uses.
    ///
    /// Ranks that differed in its `purpose` would write to each other's memory unannounced.
    pub(crate) fn window(&self, bytes: usize, purpose: impl Hash) -> Result<Arc<Window>> {
        let ranks = self.ranks();
        let mut ballot = vec![0i64; ranks];
        ballot[self.rank()] = bytes.min(i64::MAX as usize) as i64;
        let purpose = BuildHasherDefault::<DefaultHasher>::new().hash_one(purpose) as i64;
        // The greatest of a value and of its complement are both unchanged only if all agree.
        let purposes = [purpose, !purpose];
        ballot.extend(purposes);
        {
            let windows = &self.engine()?.windows;
            ballot.push(windows.next_id());
            ballot.extend(windows.in_use(self.members()).map(i64::from));
        }
        self.combine(&mut ballot, ReduceOp::Max)?;
        let (sizes, ballot) = ballot.split_at(ranks);
        if ballot[..2] != purposes {
            return Err(self.abort("ranks disagree on the call that they are in"));
        }
        let sizes: Vec<_> = sizes.iter().map(|&size| size as usize).collect();
        let mut engine = self.engine()?;
        engine
            .windows
            .free(self.members(), ballot[3..].iter().map(|&used| used == 0));
        let window = engine.transport(self.group).share(&sizes)?;
        Ok(engine.windows.add(ballot[2], self.members(), window))
    }

    /// Whether any shared arena is still alive.
    #[cfg(feature = "mpi")]
    pub(crate) fn has_shared_arenas(&self) -> bool {
        self.rank.engine.lock().windows.any_in_use()
    }
}
