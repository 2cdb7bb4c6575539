//! Products of vectors, and the kernels that are not maps.

use std::ops::{Add, Mul};

use partita_base::{DType, FloatFlags, Kernel, Layout};
use partita_kernels::Prepared;
use smallvec::SmallVec;

use super::{Job, Stop, watched};
use crate::ArrayWords;

/// How many running sums a long product keeps: enough for two vectors of any processor.
const SUMS: usize = 16;
/// How many elements ahead a long product fetches its first operand.
#[cfg(target_arch = "x86_64")]
const AHEAD: usize = 256;

/// The kernel for the last call's shapes and strides.
#[derive(Default)]
pub(super) struct Cache {
    key: Vec<isize>,
    kernel: Option<Prepared>,
}

impl Job<'_, '_> {
    pub(super) unsafe fn dot(&mut self) -> Result<(), Stop> {
        let (a, b) = (&self.views[0], &self.views[1]);
        if a.shape[0] != b.shape[0] {
            return Err(Stop::Doubt);
        }
        self.charge(a.shape[0]);
        // SAFETY: the caller vouches for both vectors, which have the result's type.
        self.result[0] = unsafe {
            match self.routine.result.dtype {
                DType::F32 => dot::<f32>(a, b).to_bits().into(),
                _ => dot::<f64>(a, b).to_bits(),
            }
        };
        Ok(())
    }

    /// Its results are new arrays, so it can be run again.
    pub(super) unsafe fn kernel(&mut self, kernel: &Kernel) -> Result<(), Stop> {
        let sizes = self.views.iter().map(|view| view.elements() as f64);
        let work = match kernel {
            // Its sides multiply to the square of its steps, which run many at a time.
            Kernel::MatMul { .. } => sizes.clone().product::<f64>().sqrt() / 16.0,
            _ => 0.0,
        };
        self.charge(sizes.fold(work, f64::max) as usize);
        let tools = &mut *self.context.tools;
        let cache = &mut tools.caches[self.index].kernels;
        let key = self.views.iter().flat_map(|view| {
            view.shape.iter().map(|&len| len as isize).chain(view.strides.iter().copied())
        });
        if cache.kernel.is_none() || !key.clone().eq(cache.key.iter().copied()) {
            let layouts = self.views.iter().zip(&self.routine.operands).map(|(view, operand)| {
                let strides = view.strides.iter().map(|by| by / operand.dtype.size() as isize);
                Layout {
                    dtype: operand.dtype,
                    shape: view.shape.into(),
                    strides: strides.collect(),
                }
            });
            let layouts: SmallVec<[_; 3]> = layouts.collect();
            cache.kernel = partita_kernels::prepare(kernel, &layouts, usize::MAX).ok();
            cache.key.clear();
            cache.key.extend(key);
        }
        let prepared = cache.kernel.as_ref().ok_or(Stop::Doubt)?;
        let pointers: SmallVec<[_; 3]> = self.views.iter().map(|view| view.data).collect();
        let mut done = Ok(());
        // SAFETY: the caller vouches for the operands, and the results overlap nothing.
        let run = || done = unsafe { prepared.run(&pointers, &mut tools.workspace) };
        let flags = watched(self.routine.watch, run);
        done.map_err(|_| Stop::Doubt)?;
        if flags == FloatFlags::NONE { Ok(()) } else { Err(Stop::Warning) }
    }
}

trait Real: Copy + Default + Add<Output = Self> + Mul<Output = Self> {}
impl Real for f32 {}
impl Real for f64 {}

/// # Safety
/// Both are valid vectors of `T`, of one length.
#[inline]
unsafe fn dot<T: Real>(a: &ArrayWords, b: &ArrayWords) -> T {
    let (len, size) = (a.shape[0], size_of::<T>() as isize);
    let (a, b) = ((a.data.cast_const(), a.strides[0]), (b.data.cast_const(), b.strides[0]));
    // SAFETY: the caller's contract is passed on, and the processor has what is asked of it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if len >= SUMS && b.1 == size && a.1.abs() == size && is_x86_feature_detected!("avx2") {
            return gapless_dot(a.0, a.1 < 0, b.0, len);
        }
        if len < 8 {
            sum_of_products::<T, 1>(a, b, len)
        } else {
            sum_of_products::<T, 4>(a, b, len)
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn gapless_dot<T: Real>(a: *const u8, is_flipped: bool, b: *const u8, len: usize) -> T {
    let size = size_of::<T>() as isize;
    // SAFETY: the caller vouches for both vectors.
    unsafe {
        match is_flipped {
            true => sum_of_products::<T, SUMS>((a, -size), (b, size), len),
            false => sum_of_products::<T, SUMS>((a, size), (b, size), len),
        }
    }
}

/// Each vector is its first element and its stride.
#[inline(always)]
unsafe fn sum_of_products<T: Real, const N: usize>(
    a: (*const u8, isize),
    b: (*const u8, isize),
    len: usize,
) -> T {
    let term = |at: usize| {
        // SAFETY: the caller vouches for `len` elements of each.
        let [a, b] =
            [a, b].map(|(first, by)| unsafe { first.offset(at as isize * by).cast::<T>().read() });
        a * b
    };
    let mut sums = [T::default(); N];
    for start in (0..len / N).map(|at| at * N) {
        #[cfg(target_arch = "x86_64")]
        if N == SUMS {
            // The processor's own prefetching stops at the end of each page.
            for line in (0..N * size_of::<T>()).step_by(64) {
                let ahead = a.0.wrapping_offset((start + AHEAD) as isize * a.1 + line as isize);
                // SAFETY: a prefetch touches nothing.
                unsafe {
                    std::arch::x86_64::_mm_prefetch(ahead.cast(), std::arch::x86_64::_MM_HINT_T0)
                };
            }
        }
        sums = std::array::from_fn(|lane| sums[lane] + term(start + lane));
    }
    let mut width = N;
    while width > 1 {
        width /= 2;
        (0..width).for_each(|lane| sums[lane] = sums[lane] + sums[lane + width]);
    }
    (len / N * N..len).fold(sums[0], |sum, at| sum + term(at))
}
