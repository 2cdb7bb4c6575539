//! Walks a loop nest, handing out tiles whose rows are contiguous.

use partita_base::{DType, PerOperand};
use smallvec::SmallVec;

use super::Scratch;
use super::nest::{Nest, Operand, Place, Role};
use super::strided::{Plane, copy_plane};

/// Rows of elements. Along a row, each operand is either contiguous or a single element.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub pointers: &'a [*mut u8],
    /// The bytes from one row to the next.
    pub steps: &'a [isize],
    pub rows: usize,
    pub len: usize,
}

/// Calls `work` on every tile of rows of `len`, packing and unpacking strided operands around it.
///
/// # Safety
/// `pointers` are valid for the layouts that `nest` was made from.
#[inline]
pub(super) unsafe fn for_each(
    nest: &Nest,
    len: usize,
    pointers: &[*mut u8],
    scratch: &mut Scratch,
    work: &mut impl FnMut(Tile),
) {
    if nest.scratch_bytes == 0 && nest.is_one_tile(len) {
        work(Tile { pointers, steps: &nest.tile_steps, rows: nest.rows, len });
    } else {
        // SAFETY: the caller's contract is passed on, with as much scratch as the nest asks for.
        unsafe { for_each_packed(nest, len, pointers, scratch.reserve(nest.scratch_bytes), work) }
    }
}

unsafe fn for_each_packed(
    nest: &Nest,
    len: usize,
    pointers: &[*mut u8],
    scratch: *mut u8,
    work: &mut dyn FnMut(Tile),
) {
    let mut seen = PerOperand::from_slice(pointers);
    // The part of each input that its packed copy holds.
    let mut held = PerOperand::from_elem((std::ptr::null_mut(), 0, 0), pointers.len());
    let mut totals = PerOperand::from_elem(Total::NONE, pointers.len());
    walk(nest, len, pointers, &mut |corners, rows, len| {
        let planes = |at: usize, operand: &Operand, offset: usize| {
            let (row, inner) = (nest.tile_steps[at], operand.dtype.size() as isize);
            let packed = Plane { first: scratch.wrapping_add(offset), row, inner };
            (plane(operand, corners[at]), packed, if row == 0 { 1 } else { rows })
        };
        for (at, operand) in nest.operands.iter().enumerate() {
            seen[at] = match operand.place {
                Place::Memory => corners[at],
                Place::Packed(offset) => {
                    let (memory, packed, rows) = planes(at, operand, offset);
                    let part = (corners[at], rows, len);
                    if operand.role != Role::Store && held[at] != part {
                        // SAFETY: the tile lies within the operand, and its copy within scratch.
                        unsafe { copy_plane(operand.dtype.size(), memory, packed, rows, len) };
                        held[at] = part;
                    }
                    packed.first
                }
                Place::Subtotal(offset) => {
                    let subtotal = scratch.wrapping_add(offset);
                    // SAFETY: the corner is an element of the output, and the subtotal is in scratch.
                    unsafe { totals[at].begin(operand, corners[at], subtotal) };
                    subtotal
                }
            };
        }
        work(Tile { pointers: &seen, steps: &nest.tile_steps, rows, len });
        for (at, operand) in nest.operands.iter().enumerate() {
            match operand.place {
                Place::Packed(offset) if operand.role != Role::Input => {
                    let (memory, packed, rows) = planes(at, operand, offset);
                    // SAFETY: as when packing; the operand is an output, so it may be written.
                    unsafe { copy_plane(operand.dtype.size(), packed, memory, rows, len) };
                }
                // SAFETY: as when the subtotal was begun.
                Place::Subtotal(_) => unsafe { totals[at].add(operand, seen[at]) },
                Place::Memory | Place::Packed(_) => {}
            }
        }
    });
}

/// Copies the first operand to the second.
///
/// # Safety
/// As for [`for_each`].
pub(super) unsafe fn copy(nest: &Nest, len: usize, pointers: &[*mut u8]) {
    let (source, target) = (&nest.operands[0], &nest.operands[1]);
    let mut copy_tile = |corners: &[*mut u8], rows, len| {
        let (from, to) = (plane(source, corners[0]), plane(target, corners[1]));
        // SAFETY: the tile lies within both operands.
        unsafe { copy_plane(source.dtype.size(), from, to, rows, len) }
    };
    if nest.is_one_tile(len) {
        copy_tile(pointers, nest.rows, len);
    } else {
        walk(nest, len, pointers, &mut copy_tile);
    }
}

fn plane(operand: &Operand, first: *mut u8) -> Plane {
    Plane { first, row: operand.row_step, inner: operand.inner_step }
}

/// Takes the address of each operand's first element in a tile, and the tile's rows and length.
type Visit<'a> = dyn FnMut(&[*mut u8], usize, usize) + 'a;

fn walk(nest: &Nest, len: usize, pointers: &[*mut u8], visit: &mut Visit) {
    let mut index = SmallVec::<[usize; 4]>::from_elem(0, nest.outer.len());
    let mut origins = PerOperand::from_slice(pointers);
    let mut corners = PerOperand::from_slice(pointers);
    'planes: loop {
        for row in (0..nest.rows).step_by(nest.tile_rows) {
            for start in (0..len).step_by(nest.tile_len) {
                for ((corner, origin), at) in corners.iter_mut().zip(&origins).zip(&nest.operands) {
                    let offset = row as isize * at.row_step + start as isize * at.inner_step;
                    *corner = origin.wrapping_offset(offset);
                }
                let rows = nest.tile_rows.min(nest.rows - row);
                visit(&corners, rows, nest.tile_len.min(len - start));
            }
        }
        for (axis, at) in nest.outer.iter().zip(&mut index).rev() {
            let next = if *at + 1 == axis.len { 0 } else { *at + 1 };
            for (origin, step) in origins.iter_mut().zip(&axis.steps) {
                *origin = origin.wrapping_offset((next as isize - *at as isize) * step);
            }
            *at = next;
            if next != 0 {
                continue 'planes;
            }
        }
        return;
    }
}

/// The sum of the subtotals that go to one element, with what rounding took from it.
#[derive(Clone, Copy)]
struct Total {
    target: *mut u8,
    /// The real part, then any imaginary part.
    sums: [f64; 2],
    lost: [f64; 2],
}

impl Total {
    const NONE: Total = Total { target: std::ptr::null_mut(), sums: [0.0; 2], lost: [0.0; 2] };

    /// Clears `subtotal`, which will go to `target`. Both hold one element of `operand`.
    unsafe fn begin(&mut self, operand: &Operand, target: *mut u8, subtotal: *mut u8) {
        // SAFETY: the caller vouches for both elements.
        unsafe {
            if target != self.target {
                *self = Total { target, sums: read_parts(operand, target), lost: [0.0; 2] };
            }
            write_parts(operand, subtotal, [-0.0; 2]);
        }
    }

    /// Adds `subtotal`, as given to [`Total::begin`], and brings the target up to date.
    unsafe fn add(&mut self, operand: &Operand, subtotal: *mut u8) {
        // SAFETY: the caller vouches for the element.
        let mut parts = unsafe { read_parts(operand, subtotal) };
        for ((part, sum), lost) in parts.iter_mut().zip(&mut self.sums).zip(&mut self.lost) {
            let rounded = *sum + *part;
            // Subtracting infinities would raise an error that the sum does not have.
            if rounded.is_finite() {
                let taken = rounded - *sum;
                *lost += (*sum - (rounded - taken)) + (*part - taken);
            }
            *sum = rounded;
            *part = if lost.is_finite() && *lost != 0.0 { rounded + *lost } else { rounded };
        }
        // SAFETY: `begin` was given this element of the output.
        unsafe { write_parts(operand, self.target, parts) };
    }
}

unsafe fn read_parts(operand: &Operand, element: *mut u8) -> [f64; 2] {
    // SAFETY: the caller vouches for one element, and only a complex one has a second part.
    let part = |at| unsafe {
        match operand.dtype.real() {
            DType::F32 => element.cast::<f32>().add(at).read().into(),
            _ => element.cast::<f64>().add(at).read(),
        }
    };
    [part(0), if operand.dtype.is_complex() { part(1) } else { 0.0 }]
}

unsafe fn write_parts(operand: &Operand, element: *mut u8, parts: [f64; 2]) {
    for (at, part) in
        parts.into_iter().enumerate().take(1 + usize::from(operand.dtype.is_complex()))
    {
        // SAFETY: the caller vouches for one element, and only a complex one has a second part.
        unsafe {
            match operand.dtype.real() {
                DType::F32 => element.cast::<f32>().add(at).write(part as f32),
                _ => element.cast::<f64>().add(at).write(part),
            }
        }
    }
}
