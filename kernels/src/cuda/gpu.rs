//! One GPU's context and compiled kernels, shared by every rank in the process.

use std::collections::HashMap;
use std::ffi::CStr;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use parking_lot::Mutex;

use super::compile::{self, Kernel};
use super::status::{Status, output};
use super::version::{OLDEST_CUDA, Version};
use crate::{Error, Place, Result};

#[derive(Debug)]
pub(super) struct Gpu {
    pub(super) ordinal: usize,
    /// The compute capability: 90 for Hopper.
    pub(super) capability: i32,
    pub(super) memory: usize,
    device: sys::CUdevice,
    context: sys::CUcontext,
    functions: Mutex<HashMap<Kernel, sys::CUfunction>>,
}

// SAFETY: the driver's handles may be used from any thread, and these are never destroyed.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

/// Starts the driver, and counts the GPUs that this process sees: at least one.
pub(super) fn count() -> Result<usize> {
    // SAFETY: this only loads the driver's library.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::NoDriver(
            "libcuda.so.1 is not on the loader's path".into(),
        ));
    }
    // SAFETY: the library is present.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_SUCCESS => {}
        CUresult::CUDA_ERROR_NO_DEVICE => {
            let message =
                "the CUDA driver sees no GPU: check CUDA_VISIBLE_DEVICES, or ask Slurm for GPUs";
            return Err(Error::Unsupported(message.into()));
        }
        failure => return Err(Error::NoDriver(format!("libcuda answered {failure:?}"))),
    }
    if driver_version()?.major < OLDEST_CUDA {
        return Err(Error::Unsupported(format!(
            "the NVIDIA driver is too old: CUDA {OLDEST_CUDA} or later is needed"
        )));
    }
    // SAFETY: the driver has started.
    let count = output("count the GPUs", |out| unsafe {
        sys::cuDeviceGetCount(out)
    })?;
    Ok(count.max(1) as usize)
}

/// The newest CUDA that the driver supports. Its library must be present.
pub(super) fn driver_version() -> Result<Version> {
    // SAFETY: the pointer is to a local.
    let number = output("report its version", |out| unsafe {
        sys::cuDriverGetVersion(out)
    })?;
    Ok(Version::new(number / 1000, number % 1000 / 10))
}

impl Gpu {
    /// The GPU with this ordinal, made current on the calling thread.
    pub(super) fn get(ordinal: usize) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        let gpu = match open.iter().find(|gpu| gpu.ordinal == ordinal) {
            Some(&gpu) => gpu,
            None => {
                let gpu: &Self = Box::leak(Box::new(Self::open(ordinal)?));
                open.push(gpu);
                gpu
            }
        };
        gpu.bind()?;
        Ok(gpu)
    }

    fn open(ordinal: usize) -> Result<Self> {
        const ACTION: &str = "open the GPU";
        let count = count()?;
        if ordinal >= count {
            return Err(Error::Unsupported(format!(
                "there is no GPU {ordinal}: this process sees {count}"
            )));
        }
        // SAFETY: the driver has started, and each pointer is to a local.
        unsafe {
            let device = output(ACTION, |out| sys::cuDeviceGet(out, ordinal as i32))?;
            let attribute =
                |name| output(ACTION, |out| sys::cuDeviceGetAttribute(out, name, device));
            Ok(Self {
                ordinal,
                capability: 10
                    * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                    + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
                memory: output(ACTION, |out| sys::cuDeviceTotalMem_v2(out, device))?,
                device,
                context: output(ACTION, |out| sys::cuDevicePrimaryCtxRetain(out, device))?,
                functions: Mutex::default(),
            })
        }
    }

    /// Directs the calling thread's next CUDA calls at this GPU.
    pub(super) fn bind(&self) -> Result<()> {
        // SAFETY: the context is retained for the life of the process.
        unsafe { sys::cuCtxSetCurrent(self.context) }.to("select the GPU")
    }

    pub(super) fn place(&self) -> Place {
        Place::Cuda(self.ordinal)
    }

    pub(super) fn name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the driver writes at most the length given, which leaves a final zero.
        unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.device) }
            .to("name the GPU")?;
        Ok(CStr::from_bytes_until_nul(&name)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned())
    }

    /// Unlike the ordinal, this does not depend on which GPUs the process sees.
    pub(super) fn uuid(&self) -> Result<String> {
        // SAFETY: a UUID is 16 bytes.
        let bytes = output("identify the GPU", |out: *mut [u8; 16]| unsafe {
            sys::cuDeviceGetUuid_v2(out.cast(), self.device)
        })?;
        Ok(format!("{:032x}", u128::from_be_bytes(bytes)))
    }

    /// Compiles and loads a kernel on its first use. The GPU must be current.
    pub(super) fn function(&self, kernel: &Kernel) -> Result<sys::CUfunction> {
        const ACTION: &str = "load a kernel";
        let mut functions = self.functions.lock();
        if let Some(&function) = functions.get(kernel) {
            return Ok(function);
        }
        let compiled = compile::compile(&[*kernel], self.capability)?;
        // SAFETY: the image is a whole cubin, and the symbol is a C string.
        let function = unsafe {
            let module = output(ACTION, |out| {
                sys::cuModuleLoadData(out, compiled.cubin.as_ptr().cast())
            })?;
            output(ACTION, |out| {
                sys::cuModuleGetFunction(out, module, compiled.symbols[0].as_ptr())
            })?
        };
        functions.insert(*kernel, function);
        Ok(function)
    }
}
