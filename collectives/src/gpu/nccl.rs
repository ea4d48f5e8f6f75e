//! The few functions of NCCL 2 that we call, loaded at run time.
//!
//! cudarc's bindings are not used: they never look for `libnccl.so.2`, the only name that
//! NVIDIA's runtime packages install.
//!
//! Invariant: each function's type is the one in `nccl.h`, and the library is never unloaded.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use dmlbench_kernels::{DType, ForeignStream, ReduceOp};

use crate::region::Region;
use crate::{Collective, Error, Operation, Result};

type Pointer = *mut c_void;
type Status = c_int;

/// What the ranks of one communicator have in common.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct UniqueId(pub(crate) [u8; 128]);

macro_rules! functions {
    ($($field:ident = $symbol:literal $signature:ty;)*) => {
        struct Api {
            $($field: $signature,)*
            _library: libloading::Library,
        }

        fn load() -> Result<Api, libloading::Error> {
            // SAFETY: the module's invariant.
            unsafe {
                let library = libloading::Library::new("libnccl.so.2")?;
                Ok(Api { $($field: *library.get($symbol)?,)* _library: library })
            }
        }
    };
}

functions! {
    unique_id = "ncclGetUniqueId" unsafe extern "C" fn(*mut UniqueId) -> Status;
    init_rank = "ncclCommInitRank" unsafe extern "C" fn(*mut Pointer, c_int, UniqueId, c_int) -> Status;
    abort = "ncclCommAbort" unsafe extern "C" fn(Pointer) -> Status;
    async_error = "ncclCommGetAsyncError" unsafe extern "C" fn(Pointer, *mut Status) -> Status;
    error_string = "ncclGetErrorString" unsafe extern "C" fn(Status) -> *const c_char;
    group_start = "ncclGroupStart" unsafe extern "C" fn() -> Status;
    group_end = "ncclGroupEnd" unsafe extern "C" fn() -> Status;
    allreduce = "ncclAllReduce" unsafe extern "C" fn(Pointer, Pointer, usize, c_int, c_int, Pointer, Pointer) -> Status;
    broadcast = "ncclBroadcast" unsafe extern "C" fn(Pointer, Pointer, usize, c_int, c_int, Pointer, Pointer) -> Status;
    reduce = "ncclReduce" unsafe extern "C" fn(Pointer, Pointer, usize, c_int, c_int, c_int, Pointer, Pointer) -> Status;
    allgather = "ncclAllGather" unsafe extern "C" fn(Pointer, Pointer, usize, c_int, Pointer, Pointer) -> Status;
    reduce_scatter = "ncclReduceScatter" unsafe extern "C" fn(Pointer, Pointer, usize, c_int, c_int, Pointer, Pointer) -> Status;
}

fn api() -> Result<&'static Api> {
    static API: LazyLock<Option<Api>> = LazyLock::new(|| load().ok());
    let missing = dmlbench_kernels::Error::MissingLibrary("NCCL (libnccl.so.2)");
    Ok(API.as_ref().ok_or(missing)?)
}

impl Api {
    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NCCL returns a static string for any status.
        let text = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(Error::Transport(format!("NCCL failed: {text}")))
    }
}

impl UniqueId {
    pub(crate) fn generate() -> Result<Self> {
        let (api, mut id) = (api()?, Self([0; 128]));
        // SAFETY: the pointer is to a local.
        api.check(unsafe { (api.unique_id)(&raw mut id) })?;
        Ok(id)
    }
}

/// One rank's NCCL communicator, and the stream that it runs on.
pub(crate) struct Nccl {
    api: &'static Api,
    handle: Pointer,
    stream: ForeignStream,
    rank: usize,
    ranks: usize,
}

// SAFETY: a communicator may be used from any thread, one at a time.
unsafe impl Send for Nccl {}

impl Nccl {
    /// Blocks until every rank has called it.
    pub(crate) fn connect(
        stream: ForeignStream,
        id: UniqueId,
        rank: usize,
        ranks: usize,
    ) -> Result<Self> {
        let (api, mut handle) = (api()?, std::ptr::null_mut());
        stream.bind()?;
        // SAFETY: the pointer is to a local, and this rank's GPU is current.
        api.check(unsafe { (api.init_rank)(&raw mut handle, ranks as c_int, id, rank as c_int) })?;
        Ok(Self {
            api,
            handle,
            stream,
            rank,
            ranks,
        })
    }

    /// Queues a collective in place. `data` is on this rank's GPU.
    pub(crate) fn start(
        &mut self,
        collective: &Collective,
        data: Region,
        counts: &[usize],
    ) -> Result<()> {
        let (api, comm, stream) = (self.api, self.handle, self.stream.bind()?);
        let (kind, op, root) = (
            datatype(data.dtype()),
            operator(collective),
            collective.root as c_int,
        );
        let at = |start: usize| data.slice(start..data.len()).address().cast();
        let (all, len, block) = (at(0), data.len(), data.len() / self.ranks);
        let own = at(self.rank * block);
        // SAFETY: the communicator is live, and every range lies in a region.
        api.check(unsafe {
            match collective.operation {
                Operation::Allreduce => (api.allreduce)(all, all, len, kind, op, comm, stream),
                Operation::Broadcast => (api.broadcast)(all, all, len, kind, root, comm, stream),
                Operation::Reduce => (api.reduce)(all, all, len, kind, op, root, comm, stream),
                Operation::ReduceScatter => {
                    (api.reduce_scatter)(all, own, block, kind, op, comm, stream)
                }
                Operation::Allgather if counts.is_empty() => {
                    (api.allgather)(own, all, block, kind, comm, stream)
                }
                // NCCL has no allgather of uneven blocks, but it fuses a group of broadcasts.
                Operation::Allgather => {
                    api.check((api.group_start)())?;
                    let mut start = 0;
                    for (root, &count) in counts.iter().enumerate() {
                        api.check((api.broadcast)(
                            at(start),
                            at(start),
                            count,
                            kind,
                            root as c_int,
                            comm,
                            stream,
                        ))?;
                        start += count;
                    }
                    (api.group_end)()
                }
                other => unreachable!("`nccl` does not list {other}"),
            }
        })
    }

    /// Whether all that was queued has ended. Never waits.
    pub(crate) fn is_done(&self) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the communicator is live, and the pointer is to a local.
        let asked = unsafe { (self.api.async_error)(self.handle, &raw mut status) };
        self.api.check(asked)?;
        self.api.check(status)?;
        Ok(self.stream.is_idle()?)
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        // SAFETY: the communicator is not used again. Unlike destroying it, this waits for no peer.
        unsafe { (self.api.abort)(self.handle) };
    }
}

/// The number of a type in `ncclDataType_t`.
fn datatype(dtype: DType) -> c_int {
    match dtype {
        DType::U8 => 1,
        DType::I32 => 2,
        DType::I64 => 4,
        DType::F16 => 6,
        DType::F32 => 7,
        DType::F64 => 8,
        DType::Bf16 => 9,
    }
}

/// The number of an operator in `ncclRedOp_t`.
fn operator(collective: &Collective) -> c_int {
    match collective.op {
        _ if collective.average => 4,
        ReduceOp::Sum => 0,
        ReduceOp::Prod => 1,
        ReduceOp::Max => 2,
        ReduceOp::Min => 3,
    }
}
