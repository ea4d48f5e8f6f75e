//! cuDNN's engines for a graph: which are acceptable, and how they are built and run.

use std::ffi::c_void;
use std::rc::Rc;

use cudarc::cudnn::sys::{
    self, cudnnBackendAttributeName_t::*, cudnnBackendDescriptorType_t::*,
    cudnnBackendHeurMode_t as Heuristic, cudnnBackendNumericalNote_t::*,
};

use super::descriptor::{Descriptor, Note};
use super::gpu::Gpu;
use super::lane::Lane;
use super::status::{Status, output, refusal, require_library};
use super::stream::between_captures;
use super::version::Version;
use crate::{DType, Error, Precision, Result};

const MOST_ENGINES: usize = 128;
const MOST_NOTES: usize = 32;

/// Whether an engine is deterministic, and sums the plain products in `f32`. Transforms round
/// in other ways, which no check against the definition can bound.
fn accepts(config: &Rc<Descriptor>, precision: Precision) -> Result<bool> {
    let mut refused = vec![
        CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
        CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
        CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
        CUDNN_NUMERICAL_NOTE_FFT,
        CUDNN_NUMERICAL_NOTE_WINOGRAD,
    ];
    if precision == Precision::Fp32 {
        refused.push(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    }
    for engine in config.children(
        CUDNN_ATTR_ENGINECFG_ENGINE,
        CUDNN_BACKEND_ENGINE_DESCRIPTOR,
        1,
    )? {
        let notes = engine.get::<Note>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, MOST_NOTES)?;
        if refused
            .iter()
            .any(|&note| notes.contains(&Note(note as u32)))
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// An engine that is ready to run.
pub(super) struct Executable {
    plan: Rc<Descriptor>,
    workspace: usize,
}

impl Executable {
    /// Each lane keeps its workspace, so a large one is paid for several times.
    pub(super) fn fits(&self, gpu: &Gpu) -> bool {
        self.workspace <= gpu.memory / 16
    }
}

pub(super) struct Dnn(sys::cudnnHandle_t);

pub(super) fn version() -> Result<Version> {
    const NAME: &str = "cuDNN 9 (libcudnn.so.9)";
    require_library(NAME, sys::is_culib_present)?;
    // SAFETY: the library is present.
    match unsafe { sys::cudnnGetVersion() } {
        ..90_000 => Err(Error::MissingLibrary(NAME)),
        version => Ok(Version::packed(version)),
    }
}

impl Dnn {
    pub(super) fn new() -> Result<Self> {
        version()?;
        // SAFETY: the library is present, and the pointer is to a local.
        output("start cuDNN", |out| unsafe { sys::cudnnCreate(out) }).map(Self)
    }

    /// The first `most` acceptable engine configurations that a heuristic suggests.
    pub(super) fn configurations(
        &self,
        operations: &[Rc<Descriptor>],
        precision: Precision,
        heuristic: Heuristic,
        most: usize,
    ) -> Result<Vec<Rc<Descriptor>>> {
        let graph = Descriptor::new(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, &[self.0])?
            .link(
                CUDNN_ATTR_OPERATIONGRAPH_OPS,
                &operations.iter().collect::<Vec<_>>(),
            )?
            .finish()?;
        let suggestions = Descriptor::new(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
            .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, &[&graph])?
            .set(CUDNN_ATTR_ENGINEHEUR_MODE, &[heuristic])?
            .finish()?
            .children(
                CUDNN_ATTR_ENGINEHEUR_RESULTS,
                CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                MOST_ENGINES,
            )?;
        let mut accepted = Vec::new();
        for config in suggestions {
            if accepted.len() < most && accepts(&config, precision)? {
                accepted.push(config);
            }
        }
        Ok(accepted)
    }

    /// May compile a kernel.
    pub(super) fn build(&self, config: &Rc<Descriptor>) -> Result<Executable> {
        let plan = Descriptor::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
            .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, &[self.0])?
            .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, &[config])?
            .finish()
            .map_err(refusal)?;
        let sizes = plan.get::<i64>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1)?;
        Ok(Executable {
            plan,
            workspace: sizes.first().map_or(0, |&bytes| bytes as usize),
        })
    }

    /// `pointers` are those of the graph's tensors 1, 2 and so on. Each on the GPU is aligned for
    /// the widest load.
    pub(super) fn run(
        &self,
        lane: &Lane,
        executable: &Executable,
        pointers: &[*mut c_void],
    ) -> Result<()> {
        const ACTION: &str = "convolve or attend";
        let gpu = lane.stream.gpu;
        if !executable.fits(gpu) {
            return Err(Error::OutOfMemory {
                place: gpu.place(),
                bytes: executable.workspace,
            });
        }
        let workspace = lane.workspace.reserve(DType::U8, executable.workspace)?;
        let memory = Descriptor::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
            .set(
                CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS,
                &Vec::from_iter(1..=pointers.len() as i64),
            )?
            .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, pointers)?
            .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, &[workspace.pointer()])?
            .finish()?;
        // SAFETY: every handle is live, and the tensors have the shape and alignment that were planned.
        unsafe {
            sys::cudnnSetStream(self.0, lane.stream.handle.cast()).to(ACTION)?;
            let status = sys::cudnnBackendExecute(self.0, executable.plan.handle, memory.handle);
            status.to(ACTION).map_err(refusal)
        }
    }
}

impl Drop for Dnn {
    fn drop(&mut self) {
        // SAFETY: the handle is not used again, and its plans have been dropped.
        between_captures(|| unsafe { sys::cudnnDestroy(self.0) });
    }
}
