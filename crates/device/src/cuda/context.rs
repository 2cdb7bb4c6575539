//! A card's primary context, which CuPy, JAX and PyTorch in this process share with us.

use std::ffi::{CStr, c_char};
use std::fmt::Debug;
use std::marker::PhantomData;

use cudarc::driver::sys::{CUcontext, CUresult};

use super::Card;
use super::api::driver;
use crate::{DeviceError, DeviceInfo};

/// It is never released, so whatever was made in it stays valid.
#[derive(Clone, Copy)]
pub(super) struct Context {
    pub card: &'static Card,
    raw: CUcontext,
    process: u32,
}

// SAFETY: any number of threads may have one context current.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Makes a context current on this thread, and gives the thread its own back when it is dropped.
pub(super) struct Entered(PhantomData<*const ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this thread pushed a context.
        unsafe { driver::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) };
    }
}

impl Context {
    pub(super) fn retain(card: &'static Card) -> Result<Context, DeviceError> {
        let mut context = Context { card, raw: std::ptr::null_mut(), process: std::process::id() };
        // SAFETY: the driver gave the handle.
        let status = unsafe { driver::cuDevicePrimaryCtxRetain(&mut context.raw, card.handle) };
        context.check("open", status).map(|()| context)
    }

    pub(super) fn info(self) -> &'static DeviceInfo {
        &self.card.info
    }

    pub(super) fn enter(self) -> Result<Entered, DeviceError> {
        if self.process != std::process::id() {
            return Err(DeviceError::Forked);
        }
        // SAFETY: the context is alive.
        self.check("make its context current", unsafe { driver::cuCtxPushCurrent_v2(self.raw) })?;
        Ok(Entered(PhantomData))
    }

    /// Names the card and the `action` in the driver's error.
    pub(super) fn check(self, action: &'static str, status: CUresult) -> Result<(), DeviceError> {
        match status {
            CUresult::CUDA_SUCCESS => Ok(()),
            _ => Err(self.fault(action, explain(status))),
        }
    }

    /// Likewise, in a library's.
    pub(super) fn check_library<T: PartialEq + Debug>(
        self,
        action: &'static str,
        status: T,
        success: T,
    ) -> Result<(), DeviceError> {
        if status == success { Ok(()) } else { Err(self.fault(action, format!("{status:?}"))) }
    }

    fn fault(self, action: &'static str, cause: String) -> DeviceError {
        let device = self.info().to_string();
        // The driver and all three libraries name a lack of memory in one of these ways.
        if ["_OUT_OF_MEMORY", "_ALLOC_FAILED"].iter().any(|name| cause.contains(name)) {
            let action = format!("it could not {action} ({cause})");
            return DeviceError::OutOfMemory { device, action };
        }
        DeviceError::Driver { device, action, cause }
    }
}

/// The driver's name and words for a status.
pub(super) fn explain(status: CUresult) -> String {
    let ask = |function: unsafe extern "C" fn(CUresult, *mut *const c_char) -> CUresult| {
        let mut text = std::ptr::null();
        // SAFETY: the driver gives a static string, or leaves null.
        unsafe {
            function(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    };
    match (ask(*driver::cuGetErrorName), ask(*driver::cuGetErrorString)) {
        (Some(name), Some(words)) => format!("{name}: {words}"),
        _ => format!("error {}", status as u32),
    }
}
