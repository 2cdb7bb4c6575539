//! The CUDA back end. Its libraries are loaded when devices are first asked for.
//!
//! The driver itself follows `CUDA_VISIBLE_DEVICES`, by which Slurm binds cards to tasks. Listing
//! them makes no context, so a process takes no memory on a card that it does not use.

mod api;
mod blas;
mod context;
mod device;
mod fft;
mod libraries;
mod nvrtc;
mod queue;
mod solver;
mod staging;

use std::ffi::{CStr, c_int};
use std::sync::{Arc, OnceLock};

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::{CUdevice, CUresult, CUuuid};

use self::api::driver;
use self::context::explain;
use self::device::CudaDevice;
use self::libraries::{CUBLAS, CUFFT, CUSOLVER, NVRTC};
pub use self::libraries::{CudaLibrary, look_for_cuda_in};
use crate::{Backend, Capabilities, Device, DeviceError, DeviceInfo, DeviceKind};

/// CUDA 13 has no code for cards before this architecture.
const OLDEST_IN_CUDA_13: c_int = 75;

struct Card {
    handle: CUdevice,
    /// Ten times its compute capability.
    architecture: c_int,
    /// The longest step from row to row in one transfer.
    most_pitch: usize,
    info: DeviceInfo,
}

struct Found {
    cards: Vec<Card>,
    /// NVRTC, cuBLAS, cuSOLVER and cuFFT.
    libraries: [CudaLibrary; 4],
}

/// The libraries beside a driver that shows some card. NVRTC, which every kernel needs, comes first.
pub fn cuda_libraries() -> Result<&'static [CudaLibrary], DeviceError> {
    Ok(&found()?.libraries)
}

pub(crate) fn devices() -> Result<Vec<DeviceInfo>, DeviceError> {
    let Found { cards, libraries: [compiler, ..] } = found()?;
    if compiler.found.is_err() {
        return Err(DeviceError::NoDriver(format!("CUDA has {compiler}")));
    }
    Ok(cards.iter().map(|card| card.info.clone()).collect())
}

pub(crate) fn open(index: usize) -> Result<Arc<dyn Device>, DeviceError> {
    Ok(Arc::new(CudaDevice::new(&found()?.cards[index])?))
}

fn found() -> Result<&'static Found, DeviceError> {
    static FOUND: OnceLock<(u32, Result<Found, String>)> = OnceLock::new();
    match FOUND.get_or_init(|| (std::process::id(), search())) {
        (_, Err(cause)) => Err(DeviceError::NoDriver(cause.clone())),
        (process, _) if *process != std::process::id() => Err(DeviceError::Forked),
        (_, Ok(found)) => Ok(found),
    }
}

fn search() -> Result<Found, String> {
    let name = libraries::choose("libcuda.so.1".as_ref(), &driver::API).map_err(|cause| {
        format!("no CUDA driver: {cause}. It comes with NVIDIA's driver, on hosts that have a card")
    })?;
    let (release, mut cards) = list().map_err(|DriverError(status)| match status {
        CUresult::CUDA_ERROR_NO_DEVICE => {
            let shown = std::env::var("CUDA_VISIBLE_DEVICES");
            let shown = shown.map(|cards| format!(", with CUDA_VISIBLE_DEVICES={cards:?}"));
            format!("no CUDA card: {name} shows none{}", shown.unwrap_or_default())
        }
        _ => format!("no CUDA driver: {name} could not start, with {}", explain(status)),
    })?;
    let has_old_card = cards.iter().any(|card| card.architecture < OLDEST_IN_CUDA_13);
    let newest = (release / 1000).min(if has_old_card { 12 } else { c_int::MAX });
    let libraries = [&NVRTC, &CUBLAS, &CUSOLVER, &CUFFT].map(|wanted| wanted.load(newest));

    let mut parts = vec![format!("CUDA {}.{}", release / 1000, release % 1000 / 10)];
    let module = std::fs::read_to_string("/sys/module/nvidia/version");
    parts.extend(module.map(|version| format!("driver {}", version.trim())));
    let versioned = |it: &CudaLibrary| Some(format!("{} {}", it.name, it.found.as_ref().ok()?.0));
    parts.extend(libraries.iter().filter_map(versioned));
    let [_, products, factors, transforms] = libraries.each_ref().map(|it| it.found.is_ok());
    for DeviceInfo { driver, capabilities, .. } in cards.iter_mut().map(|card| &mut card.info) {
        *driver = parts.join(", ");
        *capabilities = Capabilities { products, factors, transforms, ..*capabilities };
    }
    Ok(Found { cards, libraries })
}

/// The release of CUDA that the driver is for, as 12040 for 12.4, and at least one card.
fn list() -> Result<(c_int, Vec<Card>), DriverError> {
    let (mut release, mut count) = (0, 0);
    // SAFETY: the driver has its functions, which only write the numbers.
    unsafe {
        driver::cuInit(0).result()?;
        driver::cuDriverGetVersion(&mut release).result()?;
        driver::cuDeviceGetCount(&mut count).result()?;
    }
    if count == 0 {
        return Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE));
    }
    Ok((release, (0..count).map(describe).collect::<Result<_, _>>()?))
}

/// With no libraries.
fn describe(ordinal: c_int) -> Result<Card, DriverError> {
    let (mut handle, mut name, mut bytes) = (0, [0u8; 256], 0);
    let mut uuid = CUuuid { bytes: [0; 16] };
    // SAFETY: the driver has started, and each answer has the room that it is said to have.
    unsafe {
        driver::cuDeviceGet(&mut handle, ordinal).result()?;
        driver::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, handle)
            .result()?;
        driver::cuDeviceTotalMem_v2(&mut bytes, handle).result()?;
        // This version tells the parts of a divided card apart.
        driver::cuDeviceGetUuid_v2(&mut uuid, handle).result()?;
    }
    let ask = |attribute: CUdevice_attribute| {
        let mut value = 0;
        // SAFETY: it only writes the number.
        let status = unsafe { driver::cuDeviceGetAttribute(&mut value, attribute, handle) };
        status.result().map(|()| value.max(0) as usize)
    };
    let told = |attribute| ask(attribute).ok().filter(|&value| value > 0);
    let architecture = 10 * ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + ask(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let memory_bus = told(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)
        .zip(told(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH));
    let info = DeviceInfo {
        index: ordinal as usize,
        backend: Backend::Cuda,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
        vendor: "NVIDIA".into(),
        driver: String::new(),
        identity: uuid.bytes.iter().flat_map(|byte| byte.to_ne_bytes()).collect(),
        kind: DeviceKind::Gpu,
        units: ask(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        megahertz: told(CU_DEVICE_ATTRIBUTE_CLOCK_RATE).unwrap_or(0) / 1000,
        double_slowdown: told(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO),
        // The bus moves twice in each cycle.
        memory_bandwidth: memory_bus.map(|(kilohertz, bits)| 2000 * (kilohertz * bits / 8) as u64),
        capabilities: Capabilities {
            double: true,
            products: false,
            factors: false,
            transforms: false,
            // The context and the libraries' code take hundreds of megabytes.
            memory: bytes.saturating_sub((bytes / 8).max(1 << 30)).max(bytes / 2),
        },
    };
    let most_pitch = ask(CU_DEVICE_ATTRIBUTE_MAX_PITCH)?;
    Ok(Card { handle, architecture: architecture as c_int, most_pitch, info })
}
