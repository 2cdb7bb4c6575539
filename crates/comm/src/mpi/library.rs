//! Choosing and loading the MPI library.

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LOCAL};

use super::abi::{Api, address, open_file};
use crate::launcher::{Family, launcher};
use crate::{Error, Result, lock};

/// The variable that names the library to load.
pub(super) const SETTING: &str = "PARTITA_MPI_LIBRARY";

const FAMILIES: [Family; 2] = [Family::OpenMpi, Family::Mpich];

fn file_names(family: Family) -> &'static [&'static str] {
    match (family, cfg!(target_os = "macos")) {
        (Family::OpenMpi, false) => &["libmpi.so.40"],
        (Family::Mpich, false) => &["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"],
        (Family::OpenMpi, true) => &["libmpi.40.dylib"],
        (Family::Mpich, true) => &["libmpi.12.dylib"],
    }
}

/// The library that [`SETTING`] names, else one already in the process, else the launcher's.
pub(super) fn load() -> Result<&'static Api> {
    static LOADED: Mutex<Option<&'static Api>> = Mutex::new(None);
    let mut loaded = lock(&LOADED);
    if let Some(api) = *loaded {
        return Ok(api);
    }
    let api = match std::env::var_os(SETTING).filter(|path| !path.is_empty()) {
        Some(path) => open(Path::new(&path), 0).map_err(|why| {
            Error::Setup(format!("cannot use the MPI that {SETTING} names: {why}"))
        })?,
        None => mapped().map_or_else(search, Ok)?,
    };
    // Open MPI's plug-ins and mpi4py both look for the library's symbols in the global scope.
    if let Ok(library) = open_file(Path::new(&api.path), RTLD_GLOBAL | libc::RTLD_NOLOAD) {
        library.into_raw();
    }
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    if api.family == Family::Mpich {
        super::alias::provide("libmpi.so.12", Path::new(&api.path));
    }
    Ok(loaded.insert(Box::leak(Box::new(api))))
}

/// An MPI that is already in this process, by preference one that is running.
pub(super) fn mapped() -> Option<Api> {
    let names = FAMILIES.into_iter().flat_map(file_names);
    let by_name = names.filter_map(|name| open(Path::new(name), libc::RTLD_NOLOAD).ok());
    let wanted = launcher().and_then(|launcher| launcher.family);
    let found = by_name.chain(describe(Library::this()).ok());
    found.min_by_key(|api| (!api.is_initialised(), Some(api.family) != wanted))
}

fn search() -> Result<Api> {
    let launcher = launcher();
    let wanted = launcher.as_ref().and_then(|launcher| launcher.family);
    let mut folders = launcher_folders();
    // A bare name is looked up where the system keeps libraries.
    folders.push(PathBuf::new());
    let mut failures = String::new();
    for folder in folders {
        for family in FAMILIES.into_iter().filter(|&family| wanted.is_none_or(|w| w == family)) {
            for path in file_names(family).iter().map(|name| folder.join(name)) {
                match open(&path, 0) {
                    Ok(api) => return Ok(api),
                    Err(why) if path.is_relative() || path.exists() => {
                        failures += &format!("\n  {why}");
                    }
                    Err(_) => {}
                }
            }
        }
    }
    let whose = launcher.map_or(String::new(), |launcher| format!(" for {launcher}"));
    Err(Error::Setup(format!(
        "no MPI library{whose} could be loaded. Install Open MPI or MPICH (on Debian, openmpi-bin \
         or mpich), load its module, or set {SETTING} to the library's path. Tried:{failures}"
    )))
}

/// The library folders under the prefix of the launcher among this process's ancestors.
fn launcher_folders() -> Vec<PathBuf> {
    const PROGRAMS: [&str; 6] = ["orte", "prte", "hydra_", "mpiexec", "mpirun", "pmi_proxy"];
    let parent = |process: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let is_launcher = |program: &PathBuf| {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        PROGRAMS.iter().any(|start| name.starts_with(start))
    };
    let program = std::iter::successors(parent(&std::process::id()), parent)
        .filter_map(|process| std::fs::read_link(format!("/proc/{process}/exe")).ok())
        .find(is_launcher);
    let prefix = program.as_deref().and_then(|program| program.ancestors().nth(2));
    let folders = prefix.map(|prefix| ["lib", "lib64", "lib/release"].map(|lib| prefix.join(lib)));
    folders.into_iter().flatten().collect()
}

fn open(path: &Path, flags: c_int) -> Result<Api, String> {
    let library = open_file(path, RTLD_LOCAL | flags)?;
    describe(library).map_err(|why| format!("{}: {why}", path.display()))
}

fn describe(library: Library) -> Result<Api, String> {
    let api = Api::new(&library).map_err(|symbol| format!("not an MPI 3 library: no {symbol}"))?;
    if has_standard_abi(&library) {
        return Err("MPI 5's libmpi_abi is not supported; use the libmpi beside it".into());
    }
    library.into_raw();
    Ok(api)
}

fn has_standard_abi(library: &Library) -> bool {
    type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let mut major = 0;
    if let Some(function) = address(library, "MPI_Abi_get_version") {
        // SAFETY: this is the function's signature, and it may be called before `MPI_Init`.
        unsafe { std::mem::transmute::<usize, GetVersion>(function)(&mut major, &mut 0) };
    }
    major > 0
}
