//! Which rank holds which box of the arrays that outlive a call.

use partita_base::{ArrayType, Region, Span};

use crate::{ArrayInfo, Plan};

/// A smaller array costs less to keep on every rank than to fetch in parts.
const SPREAD_BYTES: usize = 64 << 10;

/// An axis with this many indices for each rank cuts evenly enough.
const EVEN_ENOUGH: usize = 8;

/// The axis along which a resident array is cut into one block for each rank, or `None` if every
/// rank keeps all of it. It depends on nothing else, so what one plan gives, any other can take.
pub fn spread_axis(ty: &ArrayType, ranks: usize) -> Option<usize> {
    if ranks < 2 || ty.bytes() < SPREAD_BYTES {
        return None;
    }
    let first_of = |least: usize| ty.shape.iter().position(|&len| len >= least);
    first_of(EVEN_ENOUGH * ranks).or_else(|| first_of(ranks))
}

/// Block `rank` of `ranks` nearly equal ones.
pub fn block_of(span: Span, rank: usize, ranks: usize) -> Span {
    let cut = |at: usize| span.start + (span.len() as u128 * at as u128 / ranks as u128) as usize;
    Span::new(cut(rank), cut(rank + 1))
}

/// The box of a resident array that `rank` keeps.
pub fn piece(ty: &ArrayType, rank: usize, ranks: usize) -> Region {
    let mut region = Region::whole(&ty.shape);
    if let Some(axis) = spread_axis(ty, ranks) {
        region[axis] = block_of(region[axis], rank, ranks);
    }
    region
}

impl Plan {
    /// The box that `rank` has of an array, if it has that outside its arena.
    pub(crate) fn external_box(&self, array: &ArrayInfo, rank: usize) -> Region {
        match self.boundary.spreads(&array.role) {
            true => piece(&array.ty, rank, self.programs.len()),
            false => Region::whole(&array.ty.shape),
        }
    }

    /// The type of the box of an input or output that `rank` holds.
    pub fn external_type(&self, array: &ArrayInfo, rank: usize) -> ArrayType {
        ArrayType::new(array.ty.dtype, &self.external_box(array, rank).shape())
    }
}
