//! NumPy's rules for shapes, and for the numbers that name axes.

use partita_base::Shape;
use partita_ir::MAX_AXES;

use crate::Result;
use crate::error::{ensure, error, tuple};

/// The shape to which all of `shapes` broadcast.
pub(crate) fn broadcast_shapes(shapes: &[&[usize]]) -> Result<Shape> {
    let ndim = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
    let mut common: Shape = smallvec::smallvec![1; ndim];
    for shape in shapes {
        for (common, &len) in common.iter_mut().rev().zip(shape.iter().rev()) {
            ensure!(
                len == 1 || *common == 1 || len == *common,
                Value,
                "operands could not be broadcast together with shapes {}",
                shapes.iter().map(|shape| tuple(shape)).collect::<Vec<_>>().join(" ")
            );
            *common = if len == 1 { *common } else { len };
        }
    }
    Ok(common)
}

/// The position of an axis that may count from the end.
pub(crate) fn resolve_axis(axis: isize, ndim: usize) -> Result<usize> {
    let found = if axis < 0 { ndim.checked_add_signed(axis) } else { Some(axis as usize) };
    found
        .filter(|&found| found < ndim)
        .ok_or_else(|| error!(Axis, "axis {axis} is out of bounds for array of dimension {ndim}"))
}

/// The positions of distinct axes.
pub(crate) fn resolve_axes(axes: &[isize], ndim: usize) -> Result<Shape> {
    let found = axes.iter().map(|&axis| resolve_axis(axis, ndim)).collect::<Result<Shape>>()?;
    let distinct = (0..found.len()).all(|i| !found[..i].contains(&found[i]));
    ensure!(distinct, Value, "repeated axis in {}", tuple(axes));
    Ok(found)
}

/// Refuses a shape whose number of axes or of bytes NumPy could not hold.
pub(crate) fn ensure_addressable(shape: &[usize], itemsize: usize) -> Result<()> {
    ensure!(shape.len() <= MAX_AXES, Value, "an array may have at most {MAX_AXES} dimensions");
    let bytes = shape.iter().try_fold(itemsize, |bytes, &len| bytes.checked_mul(len.max(1)));
    let fits = bytes.is_some_and(|bytes| isize::try_from(bytes).is_ok());
    ensure!(fits, Value, "array is too big: shape {}", tuple(shape));
    Ok(())
}
