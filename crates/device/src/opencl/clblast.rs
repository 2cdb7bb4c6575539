//! The two routines that we use of CLBlast, through its C interface.

use std::ffi::c_int;
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;
use opencl3::types::{cl_command_queue, cl_event, cl_mem};
use partita_base::DType;

use super::device::memory_of;
use crate::{Matrix, Product};

/// Statuses below this are CLBlast's own.
pub(crate) const FIRST_OPENCL_STATUS: c_int = -999;

const ROW_MAJOR: c_int = 101;
const COLUMN_MAJOR: c_int = 102;
const AS_IS: c_int = 111;
const TRANSPOSED: c_int = 112;
const LOWER: c_int = 122;

#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, usize, usize, usize,
    T, cl_mem, usize, usize, cl_mem, usize, usize,
    T, cl_mem, usize, usize,
    *mut cl_command_queue, *mut cl_event,
) -> c_int;

#[rustfmt::skip]
type Syrk<T> = unsafe extern "C" fn(
    c_int, c_int, c_int, usize, usize,
    T, cl_mem, usize, usize,
    T, cl_mem, usize, usize,
    *mut cl_command_queue, *mut cl_event,
) -> c_int;

struct Routines<T> {
    gemm: Gemm<T>,
    syrk: Syrk<T>,
}

pub(crate) struct ClBlast {
    single: Routines<f32>,
    double: Routines<f64>,
    /// Held during a call, so that threads do not each build the same kernels.
    library: Mutex<Library>,
}

/// The library named by `PARTITA_CLBLAST_LIBRARY`, or else the system's, if it loads.
pub(crate) fn library() -> Option<&'static ClBlast> {
    static LIBRARY: OnceLock<Option<ClBlast>> = OnceLock::new();
    let load_any = || match std::env::var("PARTITA_CLBLAST_LIBRARY") {
        Ok(path) => load(&path),
        Err(_) => {
            ["libclblast.so.1", "libclblast.so", "libclblast.dylib"].into_iter().find_map(load)
        }
    };
    LIBRARY.get_or_init(load_any).as_ref()
}

fn load(name: &str) -> Option<ClBlast> {
    // SAFETY: the types are those of `clblast_c.h`, and the library is kept with its functions.
    unsafe {
        let library = Library::new(name).ok()?;
        let single = Routines {
            gemm: *library.get("CLBlastSgemm").ok()?,
            syrk: *library.get("CLBlastSsyrk").ok()?,
        };
        let double = Routines {
            gemm: *library.get("CLBlastDgemm").ok()?,
            syrk: *library.get("CLBlastDsyrk").ok()?,
        };
        Some(ClBlast { single, double, library: Mutex::new(library) })
    }
}

impl ClBlast {
    pub(crate) fn multiply(&self, queue: cl_command_queue, product: &Product) -> Result<(), c_int> {
        let _turn = self.library.lock().unwrap_or_else(PoisonError::into_inner);
        let status = match product.dtype {
            DType::F32 => self.single.call(queue, product),
            _ => self.double.call(queue, product),
        };
        if status == 0 { Ok(()) } else { Err(status) }
    }
}

impl<T: From<f32>> Routines<T> {
    #[rustfmt::skip]
    fn call(&self, mut queue: cl_command_queue, product: &Product) -> c_int {
        let Product { sides: [m, n, k], scale, a, b, c, .. } = *product;
        let order = if c.transposed { COLUMN_MAJOR } else { ROW_MAJOR };
        let form = |x: Matrix| if x.transposed == c.transposed { AS_IS } else { TRANSPOSED };
        let no_event = std::ptr::null_mut();
        // SAFETY: the handles are alive, and the library checks each matrix against its buffer.
        unsafe {
            match b {
                Some(b) => (self.gemm)(
                    order, form(a), form(b), m, n, k,
                    scale.into(), memory_of(a.buffer), a.offset, a.pitch,
                    memory_of(b.buffer), b.offset, b.pitch,
                    1.0.into(), memory_of(c.buffer), c.offset, c.pitch,
                    &mut queue, no_event,
                ),
                None => (self.syrk)(
                    order, LOWER, form(a), n, k,
                    scale.into(), memory_of(a.buffer), a.offset, a.pitch,
                    1.0.into(), memory_of(c.buffer), c.offset, c.pitch,
                    &mut queue, no_event,
                ),
            }
        }
    }
}
