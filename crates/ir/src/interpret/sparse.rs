//! The product of a sparse matrix, entry by entry.

use partita_base::{ArrayType, BinaryFn, Failure, Outline, SparseFormat};

use super::{Tensor, binary};

pub(super) fn product(
    outline: &Outline,
    args: &[&Tensor],
    ty: ArrayType,
) -> Result<Tensor, Failure> {
    let (values, x) = (args[0], args[args.len() - 1]);
    let width = ty.elements() / outline.rows;
    let mut result = Tensor::zeros(ty);
    for [entry, row, column] in places(outline, args).ok_or_else(Outline::breach)? {
        for k in 0..width {
            let term = binary(BinaryFn::Mul, values.get(entry), x.get(column * width + k));
            result.set(row * width + k, binary(BinaryFn::Add, result.get(row * width + k), term));
        }
    }
    Ok(result)
}

/// The position, the row and the column of each entry, unless an index is out of range.
fn places(outline: &Outline, args: &[&Tensor]) -> Option<Vec<[usize; 3]>> {
    let &Outline { rows, columns, .. } = outline;
    let index = |array: usize, at: usize, limit: usize| {
        usize::try_from(args[array].get(at).to_int()).ok().filter(|&it| it < limit)
    };
    let entries = args[0].ty.elements();
    let run = |at: usize| Some(index(2, at, entries + 1)?..index(2, at + 1, entries + 1)?);
    let mut places = Vec::new();
    match outline.format {
        SparseFormat::Rows => {
            for row in 0..rows {
                for entry in run(row)? {
                    places.push([entry, row, index(1, entry, columns)?]);
                }
            }
        }
        SparseFormat::Columns => {
            for column in 0..columns {
                for entry in run(column)? {
                    places.push([entry, index(1, entry, rows)?, column]);
                }
            }
        }
        SparseFormat::Coordinates => {
            for entry in 0..entries {
                places.push([entry, index(1, entry, rows)?, index(2, entry, columns)?]);
            }
        }
        SparseFormat::Diagonals => {
            for entry in 0..entries {
                let (offset, column) = (outline.offsets[entry / columns], entry % columns);
                let row = column.checked_sub_signed(offset).filter(|&row| row < rows);
                places.extend(row.map(|row| [entry, row, column]));
            }
        }
    }
    Some(places)
}
