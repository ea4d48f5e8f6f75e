//! The MPI library's own collectives, called in place: the baseline.

use super::{Algorithm, Definition};
use crate::Error;
use crate::Operation::{
    Allgather, Allreduce, Alltoall, Bandwidth, Broadcast, Latency, Reduce, ReduceScatter, Sendrecv,
};

pub(super) const MPI: Algorithm = Algorithm(&Definition::runner(
    "mpi",
    &[
        Allreduce,
        Broadcast,
        Reduce,
        Allgather,
        ReduceScatter,
        Alltoall,
        Sendrecv,
        Latency,
        Bandwidth,
    ],
    |communicator, _| {
        communicator.library()?.ok_or_else(|| {
            Error::Invalid("`mpi` needs the MPI transport, without an emulated link".into())
        })
    },
));
