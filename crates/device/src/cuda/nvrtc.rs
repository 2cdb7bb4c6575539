//! From CUDA C++ to what a card's driver loads.

use std::ffi::{CString, c_char, c_int};

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};

use super::api::nvrtc;

/// Each operation rounds by itself, as IEEE 754 says, and keeps subnormals.
const OPTIONS: [&str; 5] =
    ["--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"];

type Size = unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult;
type Read = unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult;

pub(super) struct Nvrtc {
    pub options: Vec<String>,
    /// For a card that is newer than NVRTC, whose driver then finishes the work.
    gives_ptx: bool,
}

struct Unit(nvrtcProgram);

impl Drop for Unit {
    fn drop(&mut self) {
        // SAFETY: the program was created, and is not used again.
        unsafe { nvrtc::nvrtcDestroyProgram(&mut self.0) };
    }
}

impl Unit {
    fn take(&self, size: Size, read: Read) -> Result<Vec<u8>, String> {
        let mut bytes = 0;
        // SAFETY: the program is alive.
        check(unsafe { size(self.0, &mut bytes) })?;
        let mut contents = vec![0; bytes];
        // SAFETY: there is the room that it asked for.
        check(unsafe { read(self.0, contents.as_mut_ptr().cast()) }).map(|()| contents)
    }
}

fn check(status: nvrtcResult) -> Result<(), String> {
    if status == nvrtcResult::NVRTC_SUCCESS { Ok(()) } else { Err(format!("{status:?}")) }
}

impl Nvrtc {
    /// `architecture` is ten times a card's compute capability.
    pub(super) fn for_card(architecture: c_int) -> Result<Nvrtc, String> {
        let mut count = 0;
        // SAFETY: it only writes the number.
        check(unsafe { nvrtc::nvrtcGetNumSupportedArchs(&mut count) })?;
        let mut known = vec![0; count.max(0) as usize];
        // SAFETY: there is room for all of them.
        check(unsafe { nvrtc::nvrtcGetSupportedArchs(known.as_mut_ptr()) })?;
        let target = known.into_iter().filter(|&it| it <= architecture).max();
        let target =
            target.ok_or(format!("this NVRTC is too new for a card of sm_{architecture}"))?;
        let gives_ptx = target != architecture;
        let mut options = OPTIONS.map(String::from).to_vec();
        let kind = if gives_ptx { "compute" } else { "sm" };
        options.push(format!("--gpu-architecture={kind}_{target}"));
        Ok(Nvrtc { options, gives_ptx })
    }

    /// The image, or else the compiler's log.
    pub(super) fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
        let text = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let (source, none) = (text(source)?, std::ptr::null());
        let options = self.options.iter().map(|it| text(it)).collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (mut raw, name) = (std::ptr::null_mut(), c"kernel.cu".as_ptr());
        // SAFETY: the strings end in zeros, and there are no headers.
        check(unsafe {
            nvrtc::nvrtcCreateProgram(&mut raw, source.as_ptr(), name, 0, none, none)
        })?;
        let unit = Unit(raw);
        // SAFETY: there are as many options as it is told.
        let status =
            unsafe { nvrtc::nvrtcCompileProgram(raw, options.len() as c_int, options.as_ptr()) };
        if let Err(status) = check(status) {
            let log = unit.take(*nvrtc::nvrtcGetProgramLogSize, *nvrtc::nvrtcGetProgramLog)?;
            let log = String::from_utf8_lossy(&log);
            return Err(format!("{status}\n{}", log.trim_matches(['\0', '\n'])));
        }
        match self.gives_ptx {
            // It comes with the closing zero that the driver wants.
            true => unit.take(*nvrtc::nvrtcGetPTXSize, *nvrtc::nvrtcGetPTX),
            false => unit.take(*nvrtc::nvrtcGetCUBINSize, *nvrtc::nvrtcGetCUBIN),
        }
    }
}
