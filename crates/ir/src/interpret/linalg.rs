//! Products, factorisations and solves, as the textbook loops. Single precision works in double.

use partita_base::{ArrayType, BinaryFn, DType, Failure, Func, Scalar, Triangle, UnaryFn};

use super::{Tensor, binary, integer, widened};

/// A stack of matrices in the widened type, addressed by `[matrix, row, column]`.
struct Stack {
    elements: Tensor,
    original: ArrayType,
    count: usize,
    rows: usize,
    columns: usize,
}

impl Stack {
    fn new(x: &Tensor) -> Stack {
        let (batch, &[rows, columns]) = x.shape().split_last_chunk().expect("a typed matrix");
        let count = batch.iter().product();
        let ty = ArrayType::new(widened(x.dtype()), &[count, rows, columns]);
        let elements = Tensor::from_scalars(ty, x.scalars());
        Stack { elements, original: x.ty.clone(), count, rows, columns }
    }

    fn finish(self) -> Tensor {
        Tensor::from_scalars(self.original, self.elements.scalars())
    }

    fn get(&self, index: [usize; 3]) -> Scalar {
        self.elements.at(&index)
    }

    fn set(&mut self, index: [usize; 3], value: Scalar) {
        self.elements.set_at(&index, value);
    }

    fn subtract_product(&mut self, index: [usize; 3], left: Scalar, right: Scalar) {
        self.set(index, binary(BinaryFn::Sub, self.get(index), binary(BinaryFn::Mul, left, right)));
    }

    fn divide(&mut self, index: [usize; 3], divisor: Scalar) {
        self.set(index, binary(BinaryFn::Div, self.get(index), divisor));
    }

    fn swap_rows(&mut self, s: usize, first: usize, second: usize) {
        for j in 0..self.columns {
            let (upper, lower) = (self.get([s, first, j]), self.get([s, second, j]));
            self.set([s, first, j], lower);
            self.set([s, second, j], upper);
        }
    }
}

pub(super) fn matmul(a: &Tensor, b: &Tensor, ty: ArrayType) -> Tensor {
    let (a, b) = (Stack::new(a), Stack::new(b));
    let zero = Scalar::from_int(widened(ty.dtype), 0);
    let product = Tensor::from_fn(ArrayType::new(ty.dtype, &[a.count, a.rows, b.columns]), |at| {
        let term = |k| binary(BinaryFn::Mul, a.get([at[0], at[1], k]), b.get([at[0], k, at[2]]));
        (0..a.columns).map(term).fold(zero, |sum, term| binary(BinaryFn::Add, sum, term))
    });
    Tensor { ty, bytes: product.bytes }
}

/// Factors in place and gives the row swapped at each step.
fn factor(a: &mut Stack) -> Vec<usize> {
    let n = a.rows;
    let mut pivots = Vec::new();
    for (s, k) in (0..a.count).flat_map(|s| (0..n).map(move |k| (s, k))) {
        let size = |i: usize| a.get([s, i, k]).to_complex().l1_norm();
        let pivot = (k + 1..n).fold(k, |best, i| if size(i) > size(best) { i } else { best });
        pivots.push(pivot);
        a.swap_rows(s, k, pivot);
        let diagonal = a.get([s, k, k]);
        for i in k + 1..n {
            if diagonal.is_true() {
                a.divide([s, i, k], diagonal);
            }
            for j in k + 1..n {
                a.subtract_product([s, i, j], a.get([s, i, k]), a.get([s, k, j]));
            }
        }
    }
    pivots
}

fn substitute(a: &Stack, b: &mut Stack, triangle: Triangle, unit_diagonal: bool) {
    let n = a.rows;
    let row = |step: usize| if triangle == Triangle::Lower { step } else { n - 1 - step };
    for s in 0..a.count {
        for j in 0..b.columns {
            for step in 0..n {
                let i = row(step);
                for k in (0..step).map(row) {
                    b.subtract_product([s, i, j], a.get([s, i, k]), b.get([s, k, j]));
                }
                if !unit_diagonal {
                    b.divide([s, i, j], a.get([s, i, i]));
                }
            }
        }
    }
}

fn solve_factored(factors: &Stack, pivots: &[usize], b: &Tensor) -> Tensor {
    let mut b = Stack::new(b);
    for (step, &pivot) in pivots.iter().enumerate() {
        b.swap_rows(step / b.rows, step % b.rows, pivot);
    }
    substitute(factors, &mut b, Triangle::Lower, true);
    substitute(factors, &mut b, Triangle::Upper, false);
    b.finish()
}

pub(super) fn lu(a: &Tensor) -> [Tensor; 2] {
    let pivot_type = ArrayType::new(DType::I64, &a.shape()[..a.shape().len() - 1]);
    let mut a = Stack::new(a);
    let pivots = factor(&mut a);
    [a.finish(), Tensor::from_scalars(pivot_type, pivots.into_iter().map(integer))]
}

pub(super) fn lu_solve(factors: &Tensor, pivots: &Tensor, b: &Tensor) -> Result<Tensor, Failure> {
    let factors = Stack::new(factors);
    let size = factors.rows;
    let row = |pivot: Scalar| {
        let index = pivot.to_int() as i64;
        let row = usize::try_from(index).ok().filter(|&row| row < size);
        row.ok_or(Failure::IndexOutOfRange { index, size })
    };
    let pivots = pivots.scalars().map(row).collect::<Result<Vec<_>, _>>()?;
    Ok(solve_factored(&factors, &pivots, b))
}

pub(super) fn solve(a: &Tensor, b: &Tensor) -> Result<Tensor, Failure> {
    let mut a = Stack::new(a);
    let pivots = factor(&mut a);
    if (0..a.count).any(|s| (0..a.rows).any(|i| !a.get([s, i, i]).is_true())) {
        return Err(Failure::Singular);
    }
    Ok(solve_factored(&a, &pivots, b))
}

pub(super) fn banded_solve(bands: &Tensor, b: &Tensor, below: usize) -> Result<Tensor, Failure> {
    let (batch, &[width, side]) = bands.shape().split_last_chunk().expect("a typed matrix");
    let ty = ArrayType::new(bands.dtype(), &[batch, &[side, side]].concat());
    let dense = Tensor::from_fn(ty, |index| {
        let (matrix, &[row, column]) = index.split_last_chunk().expect("a typed matrix");
        match (row + width).checked_sub(column + below + 1).filter(|&band| band < width) {
            Some(band) => bands.at(&[matrix, &[band, column]].concat()),
            None => Scalar::from_int(bands.dtype(), 0),
        }
    });
    solve(&dense, b)
}

pub(super) fn triangular_solve(
    a: &Tensor,
    b: &Tensor,
    triangle: Triangle,
    unit_diagonal: bool,
) -> Tensor {
    let mut b = Stack::new(b);
    substitute(&Stack::new(a), &mut b, triangle, unit_diagonal);
    b.finish()
}

/// A NaN spreads through the factor and raises nothing, as in NumPy.
pub(super) fn cholesky(a: &Tensor) -> Result<Tensor, Failure> {
    let mut a = Stack::new(a);
    let (dtype, n) = (a.elements.dtype(), a.rows);
    let conjugate = |z: Scalar| match dtype.is_complex() {
        true => Func::Unary(UnaryFn::Conj).apply(&[z]),
        false => z,
    };
    for (s, j) in (0..a.count).flat_map(|s| (0..n).map(move |j| (s, j))) {
        for i in j..n {
            for k in 0..j {
                a.subtract_product([s, i, j], a.get([s, i, k]), conjugate(a.get([s, j, k])));
            }
        }
        let square = a.get([s, j, j]).to_f64();
        if square <= 0.0 {
            return Err(Failure::NotPositiveDefinite);
        }
        let root = Scalar::from_f64(dtype, square.sqrt());
        a.set([s, j, j], root);
        for i in j + 1..n {
            a.divide([s, i, j], root);
            a.set([s, j, i], Scalar::from_int(dtype, 0));
        }
    }
    Ok(a.finish())
}
