//! Operands as stacks of matrices, and the loop over their batch axes.

use std::marker::PhantomData;

use partita_base::{Failure, Layout, LoopNest, PerOperand, Shape};
use partita_dense::Matrix;
use smallvec::{SmallVec, smallvec};

use super::number::Number;
use super::{Body, Workspace, require};

/// The lengths of the last two axes.
pub(super) fn sides(layout: &Layout) -> Option<[usize; 2]> {
    layout.shape.last_chunk().copied()
}

/// `[..., n]` as `[..., n, 1]`.
pub(super) fn as_column(layout: &Layout) -> Layout {
    let mut column = layout.clone();
    column.shape.push(1);
    column.strides.push(1);
    column
}

/// `[..., n]` as a stack of matrices whose rows have length `n`.
pub(super) fn as_rows(layout: &Layout) -> Option<Layout> {
    let mut rows = layout.clone();
    if layout.shape.len() == 1 {
        rows.shape.insert(0, 1);
        rows.strides.insert(0, 0);
    }
    (!layout.shape.is_empty()).then_some(rows)
}

/// Nested loops that move several addresses together. Steps count bytes.
pub(super) struct Walk(LoopNest);

impl Walk {
    /// Walks `shape` through each operand's axes from the given one on.
    pub(super) fn new<'a>(
        shape: &[usize],
        from: impl IntoIterator<Item = (&'a Layout, usize)>,
    ) -> Walk {
        let from: PerOperand<_> = from.into_iter().collect();
        Walk(LoopNest::new(shape, |axis| {
            from.iter().map(move |(layout, first)| {
                layout.strides[first + axis].wrapping_mul(layout.dtype.size() as isize)
            })
        }))
    }

    /// Calls `body` at each index, in C order.
    pub(super) fn run(
        &self,
        starts: &[*mut u8],
        body: &mut dyn FnMut(&[*mut u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let axes = &self.0.axes[..];
        if axes.iter().any(|axis| axis.len == 0) {
            return Ok(());
        }
        let mut addresses: SmallVec<[*mut u8; 4]> = starts.into();
        let mut index: Shape = smallvec![0; axes.len()];
        'elements: loop {
            body(&addresses)?;
            for (axis, at) in axes.iter().zip(&mut index).rev() {
                let carry = *at + 1 == axis.len;
                let distance = if carry { 1 - axis.len as isize } else { 1 };
                *at = at.wrapping_add_signed(distance);
                for (address, step) in addresses.iter_mut().zip(&axis.steps) {
                    *address = address.wrapping_offset(distance * step);
                }
                if !carry {
                    continue 'elements;
                }
            }
            return Ok(());
        }
    }
}

#[derive(Clone, Copy)]
struct Frame {
    shape: [usize; 2],
    strides: [isize; 2],
    element_size: usize,
}

/// One matrix of an operand, during one call.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    first: *mut u8,
    frame: Frame,
    call: PhantomData<&'a ()>,
}

impl<'a> Operand<'a> {
    pub(super) fn rows(self) -> usize {
        self.frame.shape[0]
    }

    pub(super) fn element_size(self) -> usize {
        self.frame.element_size
    }

    /// The matrix, which may be written only if the operand is an output.
    #[inline]
    pub(super) fn view<T: Number>(self) -> Matrix<'a, T> {
        assert!(size_of::<T>() == self.frame.element_size);
        // SAFETY: the caller of `run` vouches for every element of the layout, of which this is
        // one matrix, and any bits make a `Number`.
        unsafe { Matrix::from_raw(self.first.cast(), self.frame.shape, self.frame.strides) }
    }
}

/// Runs `body` on each matrix of the operands, unless their batch axes differ.
pub(super) fn for_each_matrix<const N: usize>(
    layouts: [&Layout; N],
    body: impl Fn([Operand<'_>; N], &mut Workspace) -> Result<(), Failure> + Send + Sync + 'static,
) -> Option<Body> {
    let (frames, batches) = split(&layouts)?;
    let frames: [Frame; N] = frames.try_into().ok()?;
    let one: Body = Box::new(move |addresses, workspace| {
        let operand = |i| Operand { first: addresses.0[i], frame: frames[i], call: PhantomData };
        body(std::array::from_fn(operand), workspace)
    });
    Some(repeat(one, batches))
}

fn split(layouts: &[&Layout]) -> Option<(Vec<Frame>, Walk)> {
    let (batch, _) = layouts.first()?.shape.split_last_chunk::<2>()?;
    let frame = |layout: &&Layout| {
        let (own_batch, &shape) = layout.shape.split_last_chunk()?;
        require(own_batch == batch)?;
        Some(Frame {
            shape,
            strides: *layout.strides.last_chunk()?,
            element_size: layout.dtype.size(),
        })
    };
    let frames = layouts.iter().map(frame).collect::<Option<_>>()?;
    Some((frames, Walk::new(batch, layouts.iter().map(|&layout| (layout, 0)))))
}

fn repeat(one: Body, batches: Walk) -> Body {
    if batches.0.axes.is_empty() {
        return one;
    }
    Box::new(move |addresses, workspace| {
        batches.run(addresses.0, &mut |moved| one(super::Addresses(moved), workspace))
    })
}
