//! Operations that only move elements.

use partita_base::{ArrayType, Failure, IndexMap, ReduceOp, Shape};

use super::tensor::indices;
use super::{Tensor, binary};

fn source_index(map: &IndexMap, index: &[usize]) -> Shape {
    let axes = map.axes.iter().map(|axis| {
        let along = axis.view_axis().map_or(0, |from| index[from] as isize);
        axis.start.wrapping_add_signed(axis.step * along)
    });
    axes.collect()
}

impl Tensor {
    /// The elements that `map` picks.
    pub fn view(&self, map: &IndexMap) -> Tensor {
        let ty = ArrayType::new(self.dtype(), &map.shape);
        Tensor::from_fn(ty, |index| self.at(&source_index(map, index)))
    }
}

pub(super) fn update(base: &Tensor, value: &Tensor, map: &IndexMap) -> Tensor {
    let mut result = base.clone();
    for index in indices(&map.shape) {
        result.set_at(&source_index(map, &index), value.at(&index));
    }
    result
}

pub(super) fn concat(parts: &[&Tensor], axis: usize, ty: ArrayType) -> Tensor {
    let mut result = Tensor::zeros(ty);
    let mut start = 0;
    for part in parts {
        for (mut index, value) in indices(part.shape()).zip(part.scalars()) {
            index[axis] += start;
            result.set_at(&index, value);
        }
        start += part.shape()[axis];
    }
    result
}

/// The index into an array of `shape` of every picked element, in C order of the picked array.
fn picks(shape: &[usize], by: &[&Tensor]) -> Result<Vec<Shape>, Failure> {
    let mut picks = Vec::new();
    for position in 0..by[0].ty.elements() {
        let mut front = Shape::new();
        for (tensor, &size) in by.iter().zip(shape) {
            let index = tensor.get(position).to_int();
            let wrapped = if index < 0 { index + size as i128 } else { index };
            if !(0..size as i128).contains(&wrapped) {
                return Err(Failure::IndexOutOfRange { index: index as i64, size });
            }
            front.push(wrapped as usize);
        }
        let rests = indices(&shape[by.len()..]);
        picks.extend(rests.map(|rest| front.iter().copied().chain(rest).collect::<Shape>()));
    }
    Ok(picks)
}

pub(super) fn gather(source: &Tensor, by: &[&Tensor], ty: ArrayType) -> Result<Tensor, Failure> {
    Ok(Tensor::from_scalars(ty, picks(source.shape(), by)?.iter().map(|index| source.at(index))))
}

pub(super) fn scatter(
    base: &Tensor,
    values: &Tensor,
    by: &[&Tensor],
    fold: Option<ReduceOp>,
) -> Result<Tensor, Failure> {
    let mut result = base.clone();
    for (index, value) in picks(base.shape(), by)?.iter().zip(values.scalars()) {
        let stored = fold.map_or(value, |op| binary(op.combine(), result.at(index), value));
        result.set_at(index, stored);
    }
    Ok(result)
}
