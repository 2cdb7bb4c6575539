//! All that a back end must do.

use std::any::Any;
use std::sync::Arc;

use partita_base::DType;

use crate::{DeviceError, DeviceInfo};

/// Memory on a device.
pub struct Buffer {
    pub(crate) handle: Box<dyn Any + Send + Sync>,
    pub(crate) bytes: usize,
}

impl Buffer {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// A compiled kernel.
pub struct Program {
    pub(crate) handle: Box<dyn Any + Send + Sync>,
    /// The items in each of its work-groups: a power of two.
    pub(crate) group_size: usize,
}

/// The most items that a work-group is given.
pub(crate) const LARGEST_GROUP: usize = 256;

/// One open device.
pub trait Device: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Memory that is really there, with unspecified contents.
    fn allocate(&self, bytes: usize) -> Result<Buffer, DeviceError>;

    /// Memory that holds `values`, for kernels to read.
    fn table(&self, values: &[i64]) -> Result<Buffer, DeviceError>;

    /// Builds the kernel named `run`, or finds it built already.
    fn compile(&self, source: &str) -> Result<Arc<Program>, DeviceError>;

    fn queue(&self) -> Result<Box<dyn Queue>, DeviceError>;
}

/// Commands that run in order, beside those of other queues. Only `finish` waits.
pub trait Queue: Send {
    /// # Safety
    /// The slab's bytes from `host` on are valid, and are left alone until `finish` returns.
    unsafe fn copy(
        &mut self,
        direction: Direction,
        buffer: &Buffer,
        host: *mut u8,
        slab: &Slab,
    ) -> Result<(), DeviceError>;

    /// # Safety
    /// The arguments suit the program, and keep it inside their buffers.
    unsafe fn launch(&mut self, launch: &Launch) -> Result<(), DeviceError>;

    fn multiply(&mut self, product: &Product) -> Result<(), DeviceError>;

    /// Waits until every command has ended, without keeping a core busy.
    fn finish(&mut self) -> Result<(), DeviceError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Upload,
    Download,
}

/// Planes of rows of bytes, on the host and on the device.
#[derive(Clone, Copy, Debug)]
pub struct Slab {
    /// Where it starts in the device's buffer.
    pub offset: usize,
    /// Bytes in a row, rows in a plane, and planes.
    pub extent: [usize; 3],
    /// Bytes from row to row and from plane to plane.
    pub host_pitches: [usize; 2],
    pub device_pitches: [usize; 2],
}

/// A call of `run(table, buffer, offset, buffer, offset, ...)`.
pub struct Launch<'a> {
    pub program: &'a Program,
    pub table: &'a Buffer,
    pub operands: &'a [(&'a Buffer, i64)],
    /// Work-groups along two axes.
    pub groups: [usize; 2],
}

/// A matrix whose rows are gapless, or whose columns are if it is `transposed`.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub buffer: &'a Buffer,
    /// In elements, as is the pitch.
    pub offset: usize,
    pub pitch: usize,
    pub transposed: bool,
}

/// `c[m, n] += scale * a[m, k] @ b[k, n]`.
pub struct Product<'a> {
    pub dtype: DType,
    /// `m`, `n` and `k`.
    pub sides: [usize; 3],
    pub scale: f32,
    pub a: Matrix<'a>,
    /// `None` stands for the transpose of `a`. Then only the lower triangle of `c` is updated.
    pub b: Option<Matrix<'a>>,
    pub c: Matrix<'a>,
}
