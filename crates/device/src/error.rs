//! Why a device cannot be found or used.

/// A fault of a device, of its driver, or of what was asked of it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceError {
    #[error(
        "no OpenCL driver: {0}. Install your GPU's OpenCL driver and the loader \
         (on Debian, ocl-icd-libopencl1)"
    )]
    NoDriver(&'static str),
    #[error("this host has no {wanted}; its OpenCL devices are: {found}")]
    NotFound { wanted: String, found: String },
    #[error("{device} is out of memory: {action}")]
    OutOfMemory { device: String, action: String },
    #[error("{device} could not build a kernel: {log}")]
    Build { device: String, log: String },
    #[error("{device} cannot run {what}")]
    Unsupported { device: String, what: String },
    #[error("{device} failed to {action}: {cause}")]
    Driver { device: String, action: &'static str, cause: String },
    #[error(
        "a forked process cannot use its parent's OpenCL driver; start processes with \"spawn\""
    )]
    Forked,
}
