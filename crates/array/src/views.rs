//! Views that rearrange axes and elements.

use partita_base::{AxisMap, IndexMap, Shape};

use crate::axes::{ensure_addressable, resolve_axes, resolve_axis};
use crate::error::{ensure, error, tuple};
use crate::layout::reshaped_strides;
use crate::storage::Face;
use crate::{Array, Index, Order, Result};

impl Array {
    /// The view with the axes reversed.
    pub fn t(&self) -> Array {
        self.permuted(&(0..self.ndim()).rev().collect::<Shape>())
    }

    /// The view whose axis `i` is this array's axis `order[i]`, for a valid permutation.
    pub(crate) fn permuted(&self, order: &[usize]) -> Array {
        let mut view = self.view(&IndexMap::transpose(self.shape(), order));
        view.form = self.form;
        view
    }

    /// The view whose axis `i` is this array's axis `axes[i]`.
    pub fn transpose(&self, axes: &[isize]) -> Result<Array> {
        ensure!(axes.len() == self.ndim(), Value, "axes don't match array");
        Ok(self.permuted(&resolve_axes(axes, self.ndim())?))
    }

    /// A view in which two axes have changed places.
    pub fn swapaxes(&self, first: isize, second: isize) -> Result<Array> {
        let mut order: Shape = (0..self.ndim()).collect();
        order.swap(resolve_axis(first, self.ndim())?, resolve_axis(second, self.ndim())?);
        Ok(self.permuted(&order))
    }

    /// The view with each axis of `from` at the matching position of `to`.
    pub fn moveaxis(&self, from: &[isize], to: &[isize]) -> Result<Array> {
        ensure!(from.len() == to.len(), Value, "source and destination must have the same length");
        let (from, to) = (resolve_axes(from, self.ndim())?, resolve_axes(to, self.ndim())?);
        let mut order: Shape = (0..self.ndim()).filter(|axis| !from.contains(axis)).collect();
        let mut moves: Vec<_> = to.into_iter().zip(from).collect();
        moves.sort_unstable();
        moves.into_iter().for_each(|(to, from)| order.insert(to, from));
        Ok(self.permuted(&order))
    }

    /// The read-only view that repeats this array to fill `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Array> {
        ensure_addressable(shape, self.dtype().size())?;
        let map = IndexMap::broadcast(self.shape(), shape).ok_or_else(|| {
            error!(Value, "cannot broadcast shape {} to {}", tuple(self.shape()), tuple(shape))
        })?;
        Ok(self.view(&map).read_only())
    }

    /// The view with new axes of length 1 at the given positions of the result.
    pub fn expand_dims(&self, axes: &[isize]) -> Result<Array> {
        let mut added = resolve_axes(axes, self.ndim() + axes.len())?;
        added.sort_unstable();
        let mut shape = self.map.shape.clone();
        added.into_iter().for_each(|axis| shape.insert(axis, 1));
        self.reshape_to(&shape)
    }

    /// The view without the given axes of length 1, or without all of them.
    pub fn squeeze(&self, axes: Option<&[isize]>) -> Result<Array> {
        let dropped = match axes {
            Some(axes) => resolve_axes(axes, self.ndim())?,
            None => (0..self.ndim()).filter(|&axis| self.shape()[axis] == 1).collect(),
        };
        ensure!(
            dropped.iter().all(|&axis| self.shape()[axis] == 1),
            Value,
            "cannot select an axis to squeeze out which has size not equal to one"
        );
        let kept = (0..self.ndim()).filter(|axis| !dropped.contains(axis));
        self.reshape_to(&kept.map(|axis| self.shape()[axis]).collect::<Shape>())
    }

    /// The view with the given axes reversed, or all of them.
    pub fn flip(&self, axes: Option<&[isize]>) -> Result<Array> {
        let mut key = vec![Index::ALL; self.ndim()];
        let all = || Ok((0..self.ndim()).collect());
        for axis in axes.map_or_else(all, |axes| resolve_axes(axes, self.ndim()))? {
            key[axis] = Index::ALL.step(-1);
        }
        self.get(&key)
    }

    /// The read-only view of a diagonal of two axes, which becomes the last axis.
    pub fn diagonal(&self, offset: isize, first: isize, second: isize) -> Result<Array> {
        Ok(self.diagonal_mut(offset, first, second)?.read_only())
    }

    /// As [`Array::diagonal`], and as writable as this array.
    pub fn diagonal_mut(&self, offset: isize, first: isize, second: isize) -> Result<Array> {
        ensure!(self.ndim() >= 2, Value, "diag requires an array of at least two dimensions");
        let moved = self.moveaxis(&[first, second], &[-2, -1])?;
        let last = self.ndim() - 2;
        let starts = [offset.min(0).unsigned_abs(), offset.max(0).unsigned_abs()];
        let room = |i: usize| moved.shape()[last + i].saturating_sub(starts[i]);
        let mut map = IndexMap::identity(&moved.shape()[..last]);
        let len = room(0).min(room(1));
        map.shape.push(len);
        map.axes
            .extend(starts.map(|start| AxisMap::along(last, if len > 0 { start } else { 0 }, 1)));
        Ok(moved.view(&map))
    }

    /// The same elements in C order under `shape`, in which one length may be -1. The result is a
    /// view exactly where NumPy's is.
    #[track_caller]
    pub fn reshape(&self, shape: &[isize]) -> Result<Array> {
        self.tracer().note_caller();
        let unknown = shape.iter().filter(|&&len| len < 0).count();
        ensure!(unknown <= 1, Value, "can only specify one unknown dimension");
        let lengths = shape.iter().filter_map(|&len| usize::try_from(len).ok());
        let known = lengths.fold(1, usize::saturating_mul);
        let fits = match unknown {
            0 => known == self.size(),
            _ => known > 0 && self.size().is_multiple_of(known),
        };
        let (size, wanted) = (self.size(), || tuple(shape));
        ensure!(fits, Value, "cannot reshape array of size {size} into shape {}", wanted());
        let length = |&len: &isize| usize::try_from(len).unwrap_or_else(|_| size / known);
        self.reshape_to(&shape.iter().map(length).collect::<Shape>())
    }

    /// As [`Array::reshape`], reading and writing elements in `order`.
    pub fn reshape_in(&self, shape: &[isize], order: Order) -> Result<Array> {
        ensure!(order != Order::Keep, Value, "order 'K' is not permitted for reshaping");
        if order != Order::Fortran && self.axis_order(order).is_sorted() {
            return self.reshape(shape);
        }
        Ok(self.t().reshape(&shape.iter().rev().copied().collect::<Vec<_>>())?.t())
    }

    /// As [`Array::reshape`], with every length given.
    pub(crate) fn reshape_to(&self, shape: &[usize]) -> Result<Array> {
        ensure_addressable(shape, self.dtype().size())?;
        let long =
            |shape: &[usize]| shape.iter().copied().filter(|&len| len != 1).collect::<Shape>();
        if long(shape) == long(self.shape()) {
            let mut targets = (0..shape.len()).filter(|&axis| shape[axis] != 1);
            let axes = self.shape().iter().map(|&len| {
                let target = if len == 1 { None } else { targets.next() };
                target.map_or(AxisMap::fixed(0), |target| AxisMap::along(target, 0, 1))
            });
            let map = IndexMap { shape: shape.into(), axes: axes.collect() };
            return Ok(self.as_array()?.view(&map));
        }
        let same_size = shape.iter().product::<usize>() == self.size();
        ensure!(same_size, Value, "cannot reshape {self:?} into shape {}", tuple(shape));
        if let Some(strides) =
            reshaped_strides(self.shape(), self.strides(), self.dtype().size(), shape)
        {
            return self.faced(Face::Reshaped(shape.into()), strides);
        }
        let mut state = self.tracer().state();
        let value = state.read(self.storage, &self.map)?;
        let value = state.reshape(value, shape)?;
        Ok(Array::fresh(self.tracer(), &mut state, value))
    }

    /// The elements along one axis: a view if they are gapless in `order`, or else a copy.
    pub fn ravel(&self, order: Order) -> Result<Array> {
        let ordered = self.permuted(&self.axis_order(order));
        let gapless = if ordered.is_contiguous(Order::C) { ordered } else { ordered.copy()? };
        gapless.reshape_to(&[self.size()])
    }
}
