//! LU and Cholesky factorisations. The library works on a copy whose columns are gapless.
//!
//! It is never given a NaN, which it may take for zero, or stop at. Those are put back afterwards.

use std::sync::Arc;

use partita_base::{BinaryFn, DType, Failure, Func, ReduceOp, Scalar, ScalarOp};

use super::{Listed, Recipe, View, apply, binary, formula};
use crate::compiler::{Command, LIBRARY_REACH};
use crate::{Call, DeviceError, Routine};

/// Later than any row or column.
const NOWHERE: i64 = i64::MAX;

fn constant(dtype: DType, value: i64) -> ScalarOp {
    ScalarOp::Constant(Scalar::from_int(dtype, value.into()))
}

fn select(condition: u32, yes: u32, no: u32) -> ScalarOp {
    apply(Func::Select, &[condition, yes, no])
}

fn float(dtype: DType, value: f64) -> ScalarOp {
    ScalarOp::Constant(Scalar::from_f64(dtype, value))
}

/// The row and the column of each element of a matrix.
fn indices(matrix: &View) -> [View; 2] {
    [View::positions(&matrix.transposed().shape).transposed(), View::positions(&matrix.shape)]
}

impl Recipe<'_> {
    fn factoriser(&mut self, call: Call, matrix: &View) -> Result<Arc<Routine>, DeviceError> {
        if matrix.elements() > LIBRARY_REACH {
            return Err(self.compiler.unsupported("a factorisation of 2^31 elements".into()));
        }
        Ok(self.compiler.routine(call)?.expect("the device's capabilities were checked"))
    }

    fn by_columns_like(&mut self, matrix: &View) -> View {
        self.temporary(matrix.dtype, &matrix.transposed().shape).transposed()
    }

    fn fill_with_nowhere(&mut self, positions: &View) -> Listed {
        self.fill(positions, Scalar::from_int(DType::I64, NOWHERE.into()))
    }

    pub(super) fn lu(&mut self, a: &View, pivots: &View, first_row: usize) -> Listed {
        if a.shape.contains(&0) {
            return Ok(());
        }
        if a.shape.len() > 2 {
            return (0..a.shape[0])
                .try_for_each(|at| self.lu(&a.at(at), &pivots.at(at), first_row));
        }
        let routine = &self.factoriser(Call::Lu { dtype: a.dtype, sides: a.sides() }, a)?;
        self.with_workspace(routine, |recipe| {
            let packed = recipe.by_columns_like(a);
            // The status tells only of a zero pivot, which a later task looks for.
            let [swaps, status] =
                [&pivots.shape[..], &[]].map(|it| recipe.temporary(DType::I32, it));
            let first_nan = recipe.temporary(DType::I64, &[]);
            recipe.fill_with_nowhere(&first_nan)?;
            recipe.pack_without_nan(a, &packed, &first_nan)?;
            recipe.call(routine, &[&packed, &swaps, &status]);
            recipe.unpack_before(&packed, &first_nan, a)?;
            let ops = [
                apply(Func::Cast(DType::I64), &[0]),
                constant(DType::I64, first_row as i64 - 1),
                binary(BinaryFn::Add, 1, 2),
            ];
            recipe.map(&formula(&[DType::I32], ops, None), &[swaps, pivots.clone()])
        })
    }

    /// With zeros for NaN. Lowers `column` to the first that has one.
    fn pack_without_nan(&mut self, a: &View, packed: &View, column: &View) -> Listed {
        let ([_, columns], is_nan) = (indices(a), binary(BinaryFn::Ne, 0, 0));
        let ops = [is_nan.clone(), constant(DType::I64, NOWHERE), select(2, 1, 3)];
        let program = formula(&[a.dtype, DType::I64], ops, Some(ReduceOp::Min));
        self.map(&program, &[a.clone(), columns, column.broadcast(&a.shape)])?;
        let ops = [is_nan, constant(a.dtype, 0), select(1, 2, 0)];
        self.map(&formula(&[a.dtype], ops, None), &[a.clone(), packed.clone()])
    }

    /// With NaN in the columns from `column` on.
    fn unpack_before(&mut self, packed: &View, column: &View, a: &View) -> Listed {
        let [_, columns] = indices(a);
        let ops = [binary(BinaryFn::Lt, 1, 2), float(a.dtype, f64::NAN), select(3, 0, 4)];
        let program = formula(&[a.dtype, DType::I64, DType::I64], ops, None);
        self.map(&program, &[packed.clone(), columns, column.broadcast(&a.shape), a.clone()])
    }

    /// NumPy refuses a pivot that is not positive, but lets a NaN spread. The library's status has
    /// been known to miss such a pivot. So the factor's own diagonal is read too, and it is an error
    /// if trouble comes before the first row that held a NaN.
    pub(super) fn cholesky(&mut self, a: &View) -> Listed {
        if a.shape.contains(&0) {
            return Ok(());
        }
        if a.shape.len() > 2 {
            return (0..a.shape[0]).try_for_each(|at| self.cholesky(&a.at(at)));
        }
        let routine = &self.factoriser(Call::Cholesky { dtype: a.dtype, order: a.shape[0] }, a)?;
        self.with_workspace(routine, |recipe| {
            let (packed, status) = (recipe.by_columns_like(a), recipe.temporary(DType::I32, &[]));
            let [rows, verdict] = [(); 2].map(|()| recipe.temporary(DType::I64, &[2]));
            let (first_nan, trouble) = (rows.at(0), rows.at(1));
            let starts = recipe.temporary(DType::I64, &a.shape[..1]);
            recipe.fill_with_nowhere(&rows)?;
            recipe.find_nans(a, &starts, &first_nan)?;
            recipe.pack_triangle(a, &first_nan, &packed)?;
            recipe.call(routine, &[&packed, &status]);
            recipe.find_trouble(&packed, &status, &trouble)?;
            recipe.unpack_triangle(&packed, &starts, &first_nan, a)?;

            let ops = [binary(BinaryFn::Lt, 0, 1), apply(Func::Cast(DType::I64), &[2])];
            let views = [trouble.broadcast(&[2]), first_nan.broadcast(&[2]), verdict.clone()];
            recipe.map(&formula(&[DType::I64; 2], ops, None), &views)?;
            let (place, failure) = (verdict.place, |_, _| Failure::NotPositiveDefinite);
            recipe.prepared.commands.push(Command::Require { place, allowed: 0..1, failure });
            Ok(())
        })
    }

    /// In the lower triangle: each row's first column with a NaN, and the first row that has one.
    fn find_nans(&mut self, a: &View, starts: &View, row: &View) -> Listed {
        let [rows, columns] = indices(a);
        let ops = [
            binary(BinaryFn::Ne, 0, 0),
            binary(BinaryFn::Le, 2, 1),
            binary(BinaryFn::And, 3, 4),
            constant(DType::I64, NOWHERE),
            select(5, 2, 6),
        ];
        let program = formula(&[a.dtype, DType::I64, DType::I64], ops, Some(ReduceOp::Min));
        self.fill_with_nowhere(starts)?;
        self.map(&program, &[a.clone(), rows, columns, starts.repeated(1, a.shape[1])])?;
        let ops = [constant(DType::I64, NOWHERE), binary(BinaryFn::Lt, 0, 2), select(3, 1, 2)];
        let program = formula(&[DType::I64; 2], ops, Some(ReduceOp::Min));
        let shape = &starts.shape;
        self.map(&program, &[starts.clone(), View::positions(shape), row.broadcast(shape)])
    }

    /// With zeros for NaN. From the row `first_nan` on the diagonal is so large that the library
    /// goes on to the end, and so finishes the columns before that.
    fn pack_triangle(&mut self, a: &View, first_nan: &View, packed: &View) -> Listed {
        let largest = if a.dtype == DType::F32 { f32::MAX.into() } else { f64::MAX };
        let ops = [
            binary(BinaryFn::Ne, 0, 0),
            constant(a.dtype, 0),
            select(4, 5, 0),
            binary(BinaryFn::Eq, 1, 2),
            binary(BinaryFn::Le, 3, 1),
            binary(BinaryFn::And, 7, 8),
            float(a.dtype, largest / 4.0),
            select(9, 10, 6),
        ];
        let program = formula(&[a.dtype, DType::I64, DType::I64, DType::I64], ops, None);
        let ([rows, columns], first_nan) = (indices(a), first_nan.broadcast(&a.shape));
        self.map(&program, &[a.clone(), rows, columns, first_nan, packed.clone()])
    }

    /// Lowers `row` to the first whose pivot is not positive, or that the status names.
    fn find_trouble(&mut self, factor: &View, status: &View, row: &View) -> Listed {
        let ops = [
            constant(factor.dtype, 0),
            binary(BinaryFn::Lt, 3, 0),
            apply(Func::Cast(DType::I64), &[1]),
            constant(DType::I64, 1),
            binary(BinaryFn::Add, 2, 6),
            binary(BinaryFn::Ne, 5, 7),
            binary(BinaryFn::And, 4, 8),
            constant(DType::I64, NOWHERE),
            select(9, 10, 2),
        ];
        let program = formula(&[factor.dtype, DType::I32, DType::I64], ops, Some(ReduceOp::Min));
        let shape = &factor.shape[..1];
        let views = [
            factor.diagonal(),
            status.broadcast(shape),
            View::positions(shape),
            row.broadcast(shape),
        ];
        self.map(&program, &views)
    }

    /// With zeros above the diagonal, and NaN in each row from its start or the column `first_nan` on.
    fn unpack_triangle(
        &mut self,
        factor: &View,
        starts: &View,
        first_nan: &View,
        a: &View,
    ) -> Listed {
        let ops = [
            binary(BinaryFn::Min, 3, 4),
            binary(BinaryFn::Lt, 2, 5),
            float(a.dtype, f64::NAN),
            select(6, 0, 7),
            binary(BinaryFn::Le, 2, 1),
            constant(a.dtype, 0),
            select(9, 8, 10),
        ];
        let program =
            formula(&[a.dtype, DType::I64, DType::I64, DType::I64, DType::I64], ops, None);
        let ([rows, columns], starts) = (indices(a), starts.repeated(1, a.shape[1]));
        let first_nan = first_nan.broadcast(&a.shape);
        self.map(&program, &[factor.clone(), rows, columns, starts, first_nan, a.clone()])
    }
}
