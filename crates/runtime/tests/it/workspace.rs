//! Holds the plan's bounds on kernels' own memory against what the kernels really allocate.

use std::alloc::{GlobalAlloc, Layout as Request, System};
use std::cell::Cell;

use partita_base::{DType, Kernel, Layout, ReduceOp, Triangle, dense_strides};
use partita_kernels::{Workspace, prepare};
use partita_plan::KernelMemory;

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

fn count(change: isize) {
    let (now, most) = HELD.get();
    HELD.set((now + change, most.max(now + change)));
}

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, request: Request) -> *mut u8 {
        count(request.size() as isize);
        // SAFETY: the caller's contract is passed on.
        unsafe { System.alloc(request) }
    }

    unsafe fn dealloc(&self, start: *mut u8, request: Request) {
        count(-(request.size() as isize));
        // SAFETY: the caller's contract is passed on.
        unsafe { System.dealloc(start, request) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Descriptions of operands and the like, which do not grow with the arrays.
const TRIFLE: usize = 32 << 10;
/// The panels of the products inside a kernel.
const PANELS: usize = 3 << 20;
/// The narrowest and the widest.
const INEXACT: [DType; 2] = [DType::F32, DType::C128];

fn rows(dtype: DType, shape: &[usize]) -> Layout {
    Layout { dtype, shape: shape.into(), strides: dense_strides(shape) }
}

/// A matrix with gapless rows, gapless columns or neither.
fn matrix(dtype: DType, [m, n]: [usize; 2], form: usize) -> Layout {
    let strides = [[n, 1], [1, m], [2 * n, 2]][form].map(|stride| stride as isize);
    Layout { strides: strides[..].into(), ..rows(dtype, &[m, n]) }
}

/// Memory for `operand`, with random numbers and a heavy diagonal if it is inexact.
fn contents(operand: &Layout) -> Vec<u128> {
    let Layout { dtype, shape, strides } = operand;
    let elements = 2 * shape.iter().product::<usize>();
    let mut memory = vec![0_u128; (elements * dtype.size()).div_ceil(16)];
    let (mut random, parts) = (fastrand::Rng::with_seed(1), dtype.size() / dtype.real().size());
    if dtype.is_integer() {
        memory.fill_with(|| random.u128(..));
    }
    let start = memory.as_mut_ptr();
    let set = |index: usize, value: f64| match dtype.real() {
        // SAFETY: each index is that of a real number inside the memory.
        DType::F32 => unsafe { start.cast::<f32>().add(index).write(value as f32) },
        // SAFETY: as above.
        DType::F64 => unsafe { start.cast::<f64>().add(index).write(value) },
        _ => {}
    };
    (0..elements * parts).for_each(|index| set(index, random.f64()));
    if let ([m, n], [down, across]) = (&shape[..], &strides[..]) {
        (0..*m.min(n)).for_each(|i| set(i * (down + across) as usize * parts, 2.0 * *m as f64));
    }
    memory
}

/// The most bytes that preparing and running the kernel hold at once.
fn allocated(kernel: &Kernel, operands: &[Layout]) -> usize {
    let mut memory: Vec<_> = operands.iter().map(contents).collect();
    let pointers: Vec<*mut u8> = memory.iter_mut().map(|x| x.as_mut_ptr().cast()).collect();
    HELD.set((0, 0));
    let prepared = prepare(kernel, operands, 1).unwrap();
    // SAFETY: each operand has aligned memory of its own, which covers its layout.
    unsafe { prepared.run(&pointers, &mut Workspace::default()) }.unwrap();
    HELD.get().1 as usize
}

/// The bound must hold but for `uncounted` bytes, and be at most `looseness` times the truth.
fn hold(kernel: Kernel, operands: &[Layout], uncounted: usize, looseness: f64) {
    let KernelMemory { workspace, tables } = KernelMemory::of(&kernel, operands);
    let (bound, found) = (workspace + tables, allocated(&kernel, operands));
    let context = format!("{kernel:?} took {found} bytes, of {bound}, on {operands:?}");
    assert!(found <= bound + uncounted, "{context}");
    assert!(bound as f64 <= looseness * found as f64 + (4 * TRIFLE) as f64, "{context}");
}

#[test]
fn sorts_and_scans() {
    for dtype in [DType::U8, DType::I32, DType::F64, DType::C64] {
        let x = rows(dtype, &[3, 50_001]);
        let indices = rows(DType::I64, &x.shape);
        hold(Kernel::Sort { indices: false }, &[x.clone(), x.clone()], TRIFLE, 1.0);
        hold(Kernel::Sort { indices: true }, &[x.clone(), indices], TRIFLE, 1.0);
        hold(Kernel::Scan(ReduceOp::Sum), &[x.clone(), x.clone()], TRIFLE, 1.0);
        hold(Kernel::ArgReduce { max: true }, &[x, rows(DType::I64, &[3])], TRIFLE, 1.0);
    }
}

#[test]
fn draws_and_banded_solves() {
    let draw = [rows(DType::U64, &[6]), rows(DType::I64, &[]), rows(DType::F64, &[50_001])];
    hold(Kernel::Pcg64 { steps: [1][..].into() }, &draw, TRIFLE, 1.0);
    let system = [rows(DType::F64, &[3, 50_001]), rows(DType::F64, &[50_001, 2])];
    hold(Kernel::BandedSolve { below: 1 }, &system, TRIFLE, 1.0);
}

#[test]
fn transforms() {
    let mut random = fastrand::Rng::with_seed(2);
    // For some prime factors NEON's planner needs no longer transform, where AVX's does.
    let looseness = if cfg!(target_arch = "aarch64") { 6.0 } else { 4.5 };
    let chosen = [1, 100, 4095, 1 << 16, 59_049, 100_000, 65_537, 13 << 12, 2 * 32_771, 251 * 257];
    for len in chosen.into_iter().chain((0..10).map(|_| random.usize(10_000..80_000))) {
        for dtype in [DType::C64, DType::C128] {
            let x = rows(dtype, &[2, len]);
            hold(Kernel::Fft { inverse: false }, &[x.clone(), x], TRIFLE, looseness);
            let (x, half) = (rows(dtype.real(), &[2, len]), rows(dtype, &[2, len / 2 + 1]));
            hold(Kernel::RealFft { inverse: false }, &[x.clone(), half.clone()], TRIFLE, looseness);
            hold(Kernel::RealFft { inverse: true }, &[half, x], TRIFLE, looseness);
        }
    }
}

#[test]
fn spectra() {
    // faer keeps panels for each thread, from its first large product on.
    for dtype in [DType::F64, DType::C128] {
        let square = rows(dtype, &[200, 200]);
        allocated(&Kernel::Eigh, &[square.clone(), rows(DType::F64, &[200]), square]);
    }
    for dtype in INEXACT {
        for n in [1, 40, 270] {
            let (a, values) = (rows(dtype, &[n, n]), rows(dtype.real(), &[n]));
            hold(Kernel::Eigh, &[a.clone(), values.clone()], TRIFLE, 1.3);
            hold(Kernel::Eigh, &[a.clone(), values, a], TRIFLE, 1.3);
        }
        for [m, n] in [[220, 220], [270, 160], [600, 130], [90, 700], [20_000, 3], [2, 20_000]] {
            let k = m.min(n);
            let given = [rows(dtype, &[m, n]), rows(dtype.real(), &[k])];
            hold(Kernel::Svd, &given, TRIFLE, 2.0);
            for [left, right] in [[k, k], [m, n]].into_iter().filter(|[a, b]| a.max(b) < &1000) {
                let vectors = [rows(dtype, &[m, left]), rows(dtype, &[right, n])];
                hold(Kernel::Svd, &[given.clone(), vectors].concat(), TRIFLE, 2.0);
            }
        }
    }
}

#[test]
fn factorisations_and_solves() {
    for dtype in INEXACT {
        for [m, n, k] in
            [[600, 600, 600], [12_000, 70, 70], [100_000, 5, 5], [20, 30_000, 20], [900, 30, 900]]
        {
            let operands = [[m, n], [m, k], [k, n]].map(|shape| rows(dtype, &shape));
            hold(Kernel::Qr, &operands, PANELS, 2.0);
        }
        for form in 0..3 {
            let panel = [matrix(dtype, [30_000, 48], form), rows(DType::I64, &[48])];
            hold(Kernel::Lu { first_row: 0 }, &panel, PANELS, f64::INFINITY);
            hold(Kernel::Cholesky, &[matrix(dtype, [900, 900], form)], PANELS, f64::INFINITY);
            let solve = Kernel::TriangularSolve { triangle: Triangle::Upper, unit_diagonal: false };
            let system = [rows(dtype, &[150, 150]), matrix(dtype, [150, 8000], form)];
            hold(solve, &system, PANELS, f64::INFINITY);
        }
    }
}

#[test]
fn products_in_every_layout() {
    let kernel = Kernel::MatMul { negate: false, accumulate: false, lower_only: false };
    for dtype in [DType::F64, DType::C64] {
        for [m, k, n] in [[70_000, 24, 6], [6, 24, 70_000], [800, 4, 800], [60_000, 8, 1]] {
            for forms in 0..27 {
                let a = matrix(dtype, [m, k], forms % 3);
                let (b, c) =
                    (matrix(dtype, [k, n], forms / 3 % 3), matrix(dtype, [m, n], forms / 9));
                hold(kernel.clone(), &[a, b, c], PANELS, 1.1);
            }
        }
    }
}
