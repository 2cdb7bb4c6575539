//! Strided views of a kernel's operands and temporaries.

use std::ops::Range;

use partita_base::{DType, Kernel, Layout, Shape, Strides, dense_strides};

use crate::Form;
use crate::compiler::{Operand, Origin, Place};

#[derive(Clone)]
pub(crate) struct View {
    pub place: Place,
    pub dtype: DType,
    pub shape: Shape,
    pub strides: Strides,
    /// Each element is its own offset, in no memory.
    pub counter: bool,
}

impl View {
    /// The operands, if they suit the kernel.
    pub(crate) fn of_operands(kernel: &Kernel, operands: &[Operand]) -> Option<Vec<View>> {
        let view = |(position, operand): (usize, &Operand)| {
            let Operand { layout: Layout { dtype, shape, strides }, counter } = operand.clone();
            let place = Place { origin: Origin::Operand(position), offset: 0 };
            let may_count = dtype == DType::I64 && position < kernel.inputs(operands.len());
            (shape.len() == strides.len() && (may_count || !counter)).then_some(View {
                place,
                dtype,
                shape,
                strides,
                counter,
            })
        };
        let views: Vec<View> = operands.iter().enumerate().map(view).collect::<Option<_>>()?;
        suits(kernel, &views)?.then_some(views)
    }

    /// The index along the last axis of `shape`.
    pub(crate) fn positions(shape: &[usize]) -> View {
        let strides = (1..=shape.len()).map(|axis| isize::from(axis == shape.len())).collect();
        let place = Place { origin: Origin::Zero, offset: 0 };
        View { place, dtype: DType::I64, shape: shape.into(), strides, counter: true }
    }

    /// The lengths of the last two axes.
    pub(crate) fn sides(&self) -> [usize; 2] {
        *self.shape.last_chunk().expect("the operands were checked")
    }

    pub(crate) fn elements(&self) -> usize {
        self.shape.iter().fold(1, |count, &len| len.saturating_mul(count))
    }

    /// Of a gapless copy.
    pub(crate) fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.size())
    }

    /// Whether it is gapless and in C order.
    pub(crate) fn is_dense(&self) -> bool {
        let axes = self.shape.iter().zip(&self.strides).zip(dense_strides(&self.shape));
        axes.into_iter().all(|((&len, &stride), dense)| len == 1 || stride == dense)
    }

    /// The layout of a matrix, if a library could take it as it lies.
    pub(crate) fn form(&self) -> Option<Form> {
        let [rows, columns] = self.sides().map(|side| side as isize);
        let (pitch, transposed) = match self.strides[..] {
            [1, _] if columns == 1 => (rows, true),
            [pitch, 1] if pitch >= columns => (pitch, false),
            [1, pitch] if pitch >= rows => (pitch, true),
            _ => return None,
        };
        i32::try_from(pitch).ok().map(|pitch| Form { pitch: pitch as usize, transposed })
    }

    /// The diagonal of a square matrix.
    pub(crate) fn diagonal(&self) -> View {
        let mut view = self.at(0);
        view.strides[0] += self.strides[0];
        view
    }

    /// With a new axis at `axis`, along which nothing changes.
    pub(crate) fn repeated(&self, axis: usize, len: usize) -> View {
        let mut view = self.clone();
        view.shape.insert(axis, len);
        view.strides.insert(axis, 0);
        view
    }

    /// One element, everywhere in `shape`.
    pub(crate) fn broadcast(&self, shape: &[usize]) -> View {
        View { shape: shape.into(), strides: shape.iter().map(|_| 0).collect(), ..*self }
    }

    pub(crate) fn sliced(&self, axis: usize, range: Range<usize>) -> View {
        let mut view = self.clone();
        view.place.offset += (range.start * self.dtype.size()) as i64 * self.strides[axis] as i64;
        view.shape[axis] = range.len();
        view
    }

    pub(crate) fn flipped(&self, axis: usize) -> View {
        let len = self.shape[axis];
        let mut view = self.sliced(axis, len - 1..len);
        (view.shape[axis], view.strides[axis]) = (len, -self.strides[axis]);
        view
    }

    /// The element at `index` of the first axis.
    pub(crate) fn at(&self, index: usize) -> View {
        let mut view = self.sliced(0, index..index + 1);
        view.shape.remove(0);
        view.strides.remove(0);
        view
    }

    /// With the last two axes swapped.
    pub(crate) fn transposed(&self) -> View {
        let (mut view, rank) = (self.clone(), self.shape.len());
        view.shape.swap(rank - 2, rank - 1);
        view.strides.swap(rank - 2, rank - 1);
        view
    }
}

fn suits(kernel: &Kernel, views: &[View]) -> Option<bool> {
    type Stack<'a> = (DType, &'a [usize]);
    fn matrices(view: &View) -> Option<(Stack<'_>, [usize; 2])> {
        view.shape.split_last_chunk().map(|(batch, &sides)| ((view.dtype, batch), sides))
    }
    Some(match kernel {
        Kernel::Map(program) => {
            let types = program.types()?;
            let results = program.outputs.iter().map(|output| &types[output.value.index()]);
            program.inputs.iter().chain(results).eq(views.iter().map(|view| &view.dtype))
                && views.iter().all(|view| view.shape == views[0].shape)
        }
        Kernel::Iota => {
            let [start, out] = views else { return None };
            [start.dtype, out.dtype] == [DType::I64; 2]
                && [start.shape.len(), out.shape.len()] == [0, 1]
        }
        Kernel::ArgReduce { .. } => {
            let [values, index] = views else { return None };
            index.dtype == DType::I64 && values.shape.split_last()?.1 == &index.shape[..]
        }
        Kernel::MatMul { lower_only, .. } => {
            let [a, b, c] = views else { return None };
            let ((stack, [m, k]), (_, [_, n])) = (matrices(a)?, matrices(b)?);
            (matrices(b)?, matrices(c)?) == ((stack, [k, n]), (stack, [m, n]))
                && (m == n || !lower_only)
        }
        Kernel::TriangularSolve { .. } => {
            let [a, b] = views else { return None };
            let (stack, [n, _]) = matrices(b)?;
            matrices(a)? == (stack, [n, n])
        }
        Kernel::Lu { first_row } => {
            let [a, pivots] = views else { return None };
            let ((_, batch), [m, n]) = matrices(a)?;
            i64::try_from(first_row.checked_add(m)?).ok()?;
            m >= n && pivots.dtype == DType::I64 && pivots.shape.split_last()? == (&n, batch)
        }
        Kernel::SwapRows { first_row } => {
            let [pivots, a] = views else { return None };
            let (((_, batch), [m, _]), (&steps, own)) = (matrices(a)?, pivots.shape.split_last()?);
            i64::try_from(first_row.checked_add(m)?).ok()?;
            steps <= m && own == batch && pivots.dtype == DType::I64 && !pivots.counter
        }
        Kernel::Cholesky => {
            let [a] = views else { return None };
            matches!(matrices(a)?, (_, [m, n]) if m == n)
        }
        Kernel::Fft { .. } => {
            let [x, out] = views else { return None };
            x.dtype.is_complex()
                && !x.shape.is_empty()
                && (x.dtype, &x.shape) == (out.dtype, &out.shape)
        }
        Kernel::Scan(_)
        | Kernel::Sort { .. }
        | Kernel::RealFft { .. }
        | Kernel::Merge { .. }
        | Kernel::Ordinal
        | Kernel::Pair
        | Kernel::Sparse(_)
        | Kernel::Winners
        | Kernel::Seats { .. }
        | Kernel::Pcg64 { .. }
        | Kernel::BandedSolve { .. }
        | Kernel::Gather
        | Kernel::Scatter { .. }
        | Kernel::GatherPiece(_)
        | Kernel::ScatterPiece { .. }
        | Kernel::Qr
        | Kernel::Eigh
        | Kernel::Svd
        | Kernel::Check(_)
        | Kernel::Host { .. } => false,
    })
}
