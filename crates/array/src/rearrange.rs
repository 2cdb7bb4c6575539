//! Copies that join, shift, repeat, pad or mask arrays. All are views, maps and concatenations,
//! so they fuse with their neighbours.

use partita_base::{BinaryFn, DType, ReduceOp, Shape};
use partita_ir::Op;

use crate::array::common_axis_order;
use crate::axes::resolve_axis;
use crate::error::{ensure, error, tuple};
use crate::{Array, Index, Operand, Order, Over, Result, Ufunc, result_type};

/// So many copies are joined, which cores can share. More are a broadcast that is reshaped.
const MOST_JOINED_TILES: usize = 4;

/// What fills the margins of a padded axis.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Padding {
    /// One value before the elements, and one after.
    Constant(Box<[Operand; 2]>),
    /// The nearest element.
    Edge,
    /// The elements from the other end.
    Wrap,
    /// The mirror image, about the nearest element.
    Reflect,
    /// The mirror image, about the array's end.
    Symmetric,
}

impl Array {
    /// The view of the positions `start..stop` along one axis.
    pub(crate) fn span(&self, axis: usize, start: usize, stop: usize) -> Result<Array> {
        let mut key = vec![Index::ALL; axis];
        key.push((start..stop).into());
        self.basic_view(&key)
    }

    /// This array's shape, with another length for one axis.
    pub(crate) fn shape_with(&self, axis: usize, len: usize) -> Shape {
        let mut shape: Shape = self.shape().into();
        shape[axis] = len;
        shape
    }

    /// Joins arrays along an existing axis.
    #[track_caller]
    pub fn concatenate(parts: &[Array], axis: isize) -> Result<Array> {
        let first = parts.first();
        let first = first.ok_or_else(|| error!(Value, "need at least one array to concatenate"))?;
        first.tracer().note_caller();
        ensure!(first.ndim() > 0, Value, "zero-dimensional arrays cannot be concatenated");
        let axis = resolve_axis(axis, first.ndim())?;
        for (position, part) in parts.iter().enumerate() {
            let agrees = |i: usize| i == axis || part.shape()[i] == first.shape()[i];
            ensure!(
                part.ndim() == first.ndim() && (0..first.ndim()).all(agrees),
                Value,
                "all the input array dimensions except for the concatenation axis must match \
                 exactly, but the array at index 0 has shape {} and the array at index {position} \
                 has shape {}",
                tuple(first.shape()),
                tuple(part.shape())
            );
        }
        let order = common_axis_order(&parts.iter().collect::<Vec<_>>());
        let dtype = result_type(&parts.iter().map(Operand::from).collect::<Vec<_>>());
        let parts = parts.iter().map(|part| part.cast(dtype)).collect::<Result<Vec<_>>>()?;
        let joined = match &parts[..] {
            [only] => only.copy()?,
            _ => first.tracer().emit(Op::Concat { axis }, &parts.iter().collect::<Vec<_>>())?,
        };
        Ok(joined.laid_out(&order))
    }

    /// Joins arrays of one shape along a new axis.
    #[track_caller]
    pub fn stack(parts: &[Array], axis: isize) -> Result<Array> {
        ensure!(!parts.is_empty(), Value, "need at least one array to stack");
        let alike = parts.iter().all(|part| part.shape() == parts[0].shape());
        ensure!(alike, Value, "all input arrays must have the same shape");
        let parts: Result<Vec<_>> = parts.iter().map(|part| part.expand_dims(&[axis])).collect();
        Array::concatenate(&parts?, axis)
    }

    /// Moves the elements `shift` places along an axis. Those that leave one end enter at the other.
    #[track_caller]
    pub fn roll(&self, shift: isize, axis: isize) -> Result<Array> {
        let along = resolve_axis(axis, self.ndim())?;
        let len = self.shape()[along];
        let cut = len - shift.rem_euclid(len.max(1) as isize) as usize;
        if cut == len {
            return self.copy_in(Order::Keep);
        }
        let parts = [self.span(along, cut, len)?, self.span(along, 0, cut)?];
        Ok(Array::concatenate(&parts, axis)?.laid_out(&self.axis_order(Order::Keep)))
    }

    /// Repeats each element `count` times along an axis.
    #[track_caller]
    pub fn repeat(&self, count: usize, axis: isize) -> Result<Array> {
        self.tracer().note_caller();
        let axis = resolve_axis(axis, self.ndim())?;
        self.repeated(count, axis, axis + 1)
    }

    /// Repeats the whole array `counts[i]` times along axis `i`, matching axes from the last.
    #[track_caller]
    pub fn tile(&self, counts: &[usize]) -> Result<Array> {
        self.tracer().note_caller();
        let added: Vec<_> = (0..counts.len().saturating_sub(self.ndim()) as isize).collect();
        let mut tiled = self.expand_dims(&added)?.copy()?;
        for (axis, &count) in (0..tiled.ndim()).rev().zip(counts.iter().rev()) {
            tiled = match count {
                2..=MOST_JOINED_TILES if tiled.size() > 0 => {
                    Array::concatenate(&vec![tiled; count], axis as isize)?.copy()?
                }
                _ => tiled.repeated(count, axis, axis)?,
            };
        }
        Ok(tiled)
    }

    /// Inserts an axis of `count` repeats at position `new`, and merges it with `axis`.
    fn repeated(&self, count: usize, axis: usize, new: usize) -> Result<Array> {
        let wider = self.expand_dims(&[new as isize])?;
        let repeats = wider.broadcast_to(&wider.shape_with(new, count))?.copy()?;
        repeats.reshape_to(&self.shape_with(axis, self.shape()[axis] * count))?.copy()
    }

    /// Adds `widths[0]` elements before those of an axis, and `widths[1]` after them.
    #[track_caller]
    pub fn pad(&self, axis: isize, widths: [usize; 2], padding: &Padding) -> Result<Array> {
        self.tracer().note_caller();
        let along = resolve_axis(axis, self.ndim())?;
        let mut parts = vec![self.clone()];
        for side in (0..2).filter(|&side| widths[side] > 0) {
            parts.insert(side * parts.len(), self.margin(along, side, widths[side], padding)?);
        }
        Ok(Array::concatenate(&parts, axis)?.laid_out(&self.axis_order(Order::Any)))
    }

    /// The `width` elements that go before (`side` 0) or after (`side` 1) those of an axis.
    fn margin(&self, axis: usize, side: usize, width: usize, padding: &Padding) -> Result<Array> {
        let (len, shape) = (self.shape()[axis], self.shape_with(axis, width));
        let mirrored = || self.flip(Some(&[axis as isize]));
        // One period of the endless pattern, from this array's first element on.
        let period = match padding {
            Padding::Constant(values) => {
                return self.tracer().full(self.dtype(), &shape, &values[side]);
            }
            _ if len == 0 => {
                return Err(error!(
                    Value,
                    "can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
                ));
            }
            Padding::Edge => {
                let nearest = side * (len - 1);
                return self.span(axis, nearest, nearest + 1)?.broadcast_to(&shape);
            }
            Padding::Wrap => vec![self.clone()],
            Padding::Symmetric => vec![self.clone(), mirrored()?],
            Padding::Reflect => vec![self.clone(), mirrored()?.span(axis, 1, len - 1)?],
        };
        let period_len: usize = period.iter().map(|piece| piece.shape()[axis]).sum();
        let mut skip = if side == 0 { period_len - width % period_len } else { len };
        let (mut pieces, mut missing) = (Vec::new(), width);
        for piece in period.iter().cycle() {
            let start = skip.min(piece.shape()[axis]);
            let taken = missing.min(piece.shape()[axis] - start);
            if taken > 0 {
                pieces.push(piece.span(axis, start, start + taken)?);
            }
            (skip, missing) = (skip - start, missing - taken);
            if missing == 0 {
                break;
            }
        }
        Array::concatenate(&pieces, axis as isize)
    }

    /// Zeros what lies above the diagonal that is `offset` columns right of the main one.
    #[track_caller]
    pub fn tril(&self, offset: i64) -> Result<Array> {
        self.tracer().select(self.on_or_below(offset)?, self, false)
    }

    /// Zeros what lies below the diagonal that is `offset` columns right of the main one.
    #[track_caller]
    pub fn triu(&self, offset: i64) -> Result<Array> {
        self.tracer().select(self.on_or_below(offset.saturating_sub(1))?, false, self)
    }

    #[track_caller]
    fn on_or_below(&self, offset: i64) -> Result<Array> {
        ensure!(self.ndim() > 0, Type, "a triangle needs an array with at least one axis");
        let (last, tracer) = (self.ndim() - 1, self.tracer());
        let rows = tracer.arange(self.shape()[last.saturating_sub(1)])?.expand_dims(&[1])?;
        (tracer.arange(self.shape()[last])? - rows)?.le(offset)
    }

    /// The sum along a diagonal of two axes.
    #[track_caller]
    pub fn trace(&self, offset: isize, axes: [isize; 2], dtype: Option<DType>) -> Result<Array> {
        self.diagonal(offset, axes[0], axes[1])?.reduce(ReduceOp::Sum, &Over::axis(-1), dtype)
    }

    /// The difference of neighbours along an axis, taken `times` times.
    #[track_caller]
    pub fn diff(&self, times: usize, axis: isize) -> Result<Array> {
        ensure!(self.ndim() > 0, Value, "diff requires input that is at least one dimensional");
        let axis = resolve_axis(axis, self.ndim())?;
        let func = if self.dtype() == DType::Bool { BinaryFn::Ne } else { BinaryFn::Sub };
        let mut x = self.clone();
        for len in (1..=self.shape()[axis]).rev().take(times) {
            let earlier = x.span(axis, 0, len - 1)?;
            x = x.span(axis, 1, len)?.apply_with(Ufunc::Binary(func), earlier)?;
        }
        Ok(x)
    }
}
