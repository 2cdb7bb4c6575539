//! Finds and loads NVIDIA's libraries: a toolkit's on the loader's path, or else those from PyPI.
//!
//! Each is asked for by a name with its major version. A toolkit's stubs have none, and a release
//! that the driver cannot run is never loaded.

use std::ffi::c_int;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use libloading::Library;

use super::api::{Api, cublas, cufft, cusolver, nvrtc};

static PACKAGE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Names the folders in which Python's packages lie. It counts until devices are first asked for.
pub fn look_for_cuda_in(folders: Vec<PathBuf>) {
    *PACKAGE_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner) = folders;
}

/// One of NVIDIA's libraries, as this process has it.
#[derive(Clone, Debug)]
pub struct CudaLibrary {
    pub name: &'static str,
    /// What a card cannot do without it.
    pub purpose: &'static str,
    /// Its version and the file that was loaded, or why it cannot be used and what would help.
    pub found: Result<(String, String), String>,
}

impl fmt::Display for CudaLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.found {
            Ok((version, file)) => write!(f, "{} {version}, from {file}", self.name),
            Err(cause) => write!(f, "no {}, for {}: {cause}", self.name, self.purpose),
        }
    }
}

pub(super) struct Wanted {
    name: &'static str,
    purpose: &'static str,
    /// Its file's name, between `lib` and `.so`.
    stem: &'static str,
    /// Its folder in the wheels for CUDA 12. Later ones share a folder.
    package: &'static str,
    /// By how much its own major version is behind CUDA's.
    lag: c_int,
    api: &'static Api,
    version: unsafe fn() -> Vec<c_int>,
}

macro_rules! version_by {
    ($library:ident::$function:ident) => {
        || {
            use cudarc::$library::sys::libraryPropertyType_t::*;
            let part = |which| {
                let mut number = 0;
                // SAFETY: the function was found, and only writes the number.
                unsafe { $library::$function(which, &mut number) };
                number
            };
            [MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL].map(part).into()
        }
    };
}

pub(super) static NVRTC: Wanted = Wanted {
    name: "NVRTC",
    purpose: "building kernels",
    stem: "nvrtc",
    package: "cuda_nvrtc",
    lag: 0,
    api: &nvrtc::API,
    version: || {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the function was found, and only writes the numbers.
        unsafe { nvrtc::nvrtcVersion(&mut major, &mut minor) };
        vec![major, minor]
    },
};

pub(super) static CUBLAS: Wanted = Wanted {
    name: "cuBLAS",
    purpose: "matrix products",
    stem: "cublas",
    package: "cublas",
    lag: 0,
    api: &cublas::API,
    version: version_by!(cublas::cublasGetProperty),
};

pub(super) static CUSOLVER: Wanted = Wanted {
    name: "cuSOLVER",
    purpose: "factorisations",
    stem: "cusolver",
    package: "cusolver",
    lag: 1,
    api: &cusolver::API,
    version: version_by!(cusolver::cusolverGetProperty),
};

pub(super) static CUFFT: Wanted = Wanted {
    name: "cuFFT",
    purpose: "Fourier transforms",
    stem: "cufft",
    package: "cufft",
    lag: 1,
    api: &cufft::API,
    version: version_by!(cufft::cufftGetProperty),
};

/// The releases of CUDA whose wheels are known, the newest first, and the extra that installs each.
const RELEASES: [(c_int, &str); 2] = [(13, "cuda"), (12, "cuda12")];
const OLDEST_RELEASE: c_int = RELEASES[RELEASES.len() - 1].0;

impl Wanted {
    /// `newest` is the last major version of CUDA that suits the driver and its cards.
    pub(super) fn load(&self, newest: c_int) -> CudaLibrary {
        let found = self.file(newest).map(|file| {
            // SAFETY: the library has all of its functions.
            let version = unsafe { (self.version)() };
            (version.iter().map(c_int::to_string).collect::<Vec<_>>().join("."), file)
        });
        CudaLibrary { name: self.name, purpose: self.purpose, found }
    }

    /// Chooses the first that works. The loader answers a name with what the process has already.
    fn file(&self, newest: c_int) -> Result<String, String> {
        let Some((release, extra)) = RELEASES.iter().find(|release| release.0 <= newest) else {
            return Err(format!("NVIDIA's driver is older than CUDA {OLDEST_RELEASE}. Update it"));
        };
        let releases = || (OLDEST_RELEASE..=newest).rev();
        let by_name = releases().map(|it| choose(Path::new(&self.file_name(it)), self.api));
        let wheels = releases().flat_map(|it| self.in_wheels(it));
        let by_path =
            wheels.map(|path| load_builtins(&path).and_then(|()| choose(&path, self.api)));
        let mut causes = Vec::new();
        for outcome in by_name.chain(by_path) {
            match outcome {
                Ok(file) => return Ok(file),
                Err(cause) => causes.push(cause),
            }
        }
        Err(format!(
            "{}. Run `pip install 'partita[{extra}]'`, or load a module of CUDA {release}",
            causes.join("; ")
        ))
    }

    fn file_name(&self, release: c_int) -> String {
        format!("lib{}.so.{}", self.stem, release - self.lag)
    }

    fn in_wheels(&self, release: c_int) -> Option<PathBuf> {
        let folder = if release == 12 { self.package.into() } else { format!("cu{release}") };
        let place = format!("nvidia/{folder}/lib/{}", self.file_name(release));
        let folders = PACKAGE_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        folders.iter().map(|it| it.join(&place)).find(|path| path.is_file())
    }
}

/// NVRTC asks for its builtins by name, and not beside the wheel's `library`.
fn load_builtins(library: &Path) -> Result<(), String> {
    let beside = library.parent().and_then(|folder| folder.read_dir().ok());
    for entry in beside.into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so.") {
            keep(&entry.path())?;
        }
    }
    Ok(())
}

/// Makes `file` serve the `api`, and gives its name, if it has all of the functions.
pub(super) fn choose(file: &Path, api: &Api) -> Result<String, String> {
    let (library, name) = (keep(file)?, file.display().to_string());
    // SAFETY: the symbol is not used.
    let is_missing = |function: &&&str| unsafe { library.get::<*const ()>(**function) }.is_err();
    if let Some(function) = api.functions.iter().find(is_missing) {
        return Err(format!("{name} is too old: it lacks {function}"));
    }
    api.chosen.get_or_init(|| library);
    Ok(name)
}

/// NVIDIA's libraries are never unloaded, since their threads and handlers outlive any use.
fn keep(path: &Path) -> Result<&'static Library, String> {
    // SAFETY: these libraries do nothing unsound as they load.
    let library = unsafe { Library::new(path) }.map_err(|error| {
        let (name, cause) = (path.display().to_string(), std::error::Error::source(&error));
        let cause = cause.map_or(error.to_string(), |it| it.to_string());
        match cause.starts_with(&format!("{name}: cannot open")) {
            true => format!("{name} was not found"),
            false => format!("{name} could not be loaded ({cause})"),
        }
    })?;
    Ok(Box::leak(Box::new(library)))
}
