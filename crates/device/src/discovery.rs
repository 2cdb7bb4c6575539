//! Which devices this host has, and what each can do.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use partita_base::{DType, Kernel};

use crate::{Device, DeviceError, opencl};

/// OpenCL promises a kernel 1,024 bytes of arguments, and each operand takes 16.
const MOST_OPERANDS: usize = 48;

/// Which of a host's devices to use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// Real GPUs, and never a CPU's driver.
    Gpus,
    All,
    /// Those whose name contains this text, in any case.
    Named(String),
}

impl FromStr for Selection {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Selection, Infallible> {
        Ok(match text.to_lowercase().as_str() {
            "gpu" => Selection::Gpus,
            "all" => Selection::All,
            _ => Selection::Named(text.to_owned()),
        })
    }
}

impl Selection {
    pub fn includes(&self, device: &DeviceInfo) -> bool {
        match self {
            Selection::Gpus => device.kind == DeviceKind::Gpu,
            Selection::All => true,
            Selection::Named(part) => device.name.to_lowercase().contains(&part.to_lowercase()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Gpu,
    Cpu,
    Accelerator,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            DeviceKind::Gpu => "GPU",
            DeviceKind::Cpu => "CPU",
            DeviceKind::Accelerator => "accelerator",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// Its position among all of this host's devices.
    pub index: usize,
    pub name: String,
    pub vendor: String,
    /// The platform's name and the driver's version.
    pub driver: String,
    /// The card's UUID and place on its bus, as far as the driver tells. Unlike `index`, this is
    /// the same in processes that are shown different cards.
    pub identity: Vec<u8>,
    pub kind: DeviceKind,
    pub units: usize,
    pub megahertz: usize,
    pub capabilities: Capabilities,
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} ({})", self.index, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Whether it computes in `float64`.
    pub double: bool,
    /// Whether a library for matrix products was found.
    pub products: bool,
    /// The bytes that an arena may take.
    pub memory: usize,
}

impl Capabilities {
    /// What the device lacks to run `kernel` on operands of these types, if anything.
    pub fn lacks(&self, kernel: &Kernel, operands: &[DType]) -> Option<String> {
        let mut dtypes = operands.to_vec();
        match kernel {
            Kernel::Map(_) if operands.len() > MOST_OPERANDS => {
                return Some(format!("a map of more than {MOST_OPERANDS} arrays"));
            }
            Kernel::Map(program) => dtypes.extend(program.types().unwrap_or_default()),
            Kernel::Iota | Kernel::ArgReduce { .. } => {}
            Kernel::MatMul { .. } | Kernel::TriangularSolve { .. } => {
                if let Some(dtype) = operands.iter().find(|dtype| !dtype.is_float()) {
                    return Some(format!("matrix products of {dtype}"));
                }
                if !self.products {
                    return Some("matrix products without CLBlast (on Debian, libclblast1)".into());
                }
            }
            Kernel::Scan(_)
            | Kernel::Sort { .. }
            | Kernel::Merge { .. }
            | Kernel::Ordinal
            | Kernel::Pair
            | Kernel::Winners
            | Kernel::Seats { .. }
            | Kernel::Gather
            | Kernel::Scatter { .. }
            | Kernel::GatherPiece(_)
            | Kernel::ScatterPiece { .. }
            | Kernel::Fft { .. }
            | Kernel::Lu { .. }
            | Kernel::SwapRows { .. }
            | Kernel::Cholesky
            | Kernel::Qr
            | Kernel::Eigh
            | Kernel::Svd
            | Kernel::Check(_)
            | Kernel::Host { .. } => return Some(format!("the kernel {kernel:?}")),
        }
        let lacking = |dtype: &DType| dtype.is_complex() || (*dtype == DType::F64 && !self.double);
        dtypes.into_iter().find(lacking).map(|dtype| format!("work in {dtype}"))
    }
}

/// The selected devices of this host: at least one.
pub fn discover(selection: &Selection) -> Result<Vec<DeviceInfo>, DeviceError> {
    let all = opencl::devices()?;
    let chosen: Vec<_> = all.iter().filter(|device| selection.includes(device)).cloned().collect();
    match selection {
        _ if !chosen.is_empty() => Ok(chosen),
        Selection::Gpus => Err(not_found("GPU".into(), &all)),
        Selection::All => Err(not_found("device".into(), &all)),
        Selection::Named(part) => Err(not_found(format!("device named {part:?}"), &all)),
    }
}

/// The device with this [`DeviceInfo::index`]. A process opens each only once.
pub fn open(index: usize) -> Result<Arc<dyn Device>, DeviceError> {
    let all = opencl::devices()?;
    if index >= all.len() {
        return Err(not_found(format!("device {index}"), &all));
    }
    opencl::open(index)
}

fn not_found(wanted: String, all: &[DeviceInfo]) -> DeviceError {
    let names: Vec<_> = all.iter().map(|d| format!("{} (a {})", d.name, d.kind)).collect();
    DeviceError::NotFound { wanted, found: names.join(", ") }
}
