//! Every kernel that is not a map.

mod banded;
mod combine;
mod indexed;
mod integer_extremes;
mod integer_products;
mod lanes;
mod linalg;
mod merge;
mod number;
mod ordinals;
mod pcg64;
mod quicksort;
mod rows;
mod small_products;
mod sort;
mod sparse;
mod stack;
#[cfg(test)]
mod tests;
mod tournament;
mod vectorised;

use partita_base::{DType, Failure, Kernel, Layout, ReduceOp};

use self::stack::{as_column, as_rows, for_each_matrix};
use crate::{InvalidKernel, flags};

#[derive(Default)]
pub(crate) struct Workspace {
    dense: partita_dense::Workspace,
    pivots: Vec<usize>,
    spectrum: Vec<f64>,
    sort: sort::SortKeys,
    packed: Vec<u64>,
    /// Those that the running kernel may start.
    threads: usize,
}

/// The operands' addresses. Only [`PreparedStructured::run`] makes one, under its contract.
#[derive(Clone, Copy)]
struct Addresses<'a>(&'a [*mut u8]);

type Body = Box<dyn Fn(Addresses<'_>, &mut Workspace) -> Result<(), Failure> + Send + Sync>;

pub(crate) struct PreparedStructured {
    body: Body,
    reports_errors: bool,
    pub(crate) threads: usize,
}

/// NumPy reports no floating-point error from a comparison or a factorisation. Only the latter
/// subtracts a product.
fn reports_errors(kernel: &Kernel) -> bool {
    match *kernel {
        Kernel::MatMul { negate, .. } => !negate,
        Kernel::Scan(op)
        | Kernel::Scatter { fold: Some(op) }
        | Kernel::ScatterPiece { fold: Some(op), .. } => {
            matches!(op, ReduceOp::Sum | ReduceOp::Prod)
        }
        Kernel::Fft { .. } | Kernel::RealFft { .. } | Kernel::Map(_) => true,
        Kernel::Iota
        | Kernel::ArgReduce { .. }
        | Kernel::Sort { .. }
        | Kernel::Merge { .. }
        | Kernel::Ordinal
        | Kernel::Pair
        | Kernel::Winners
        | Kernel::Seats { .. }
        | Kernel::Pcg64 { .. }
        | Kernel::BandedSolve { .. }
        | Kernel::Gather
        | Kernel::Scatter { fold: None }
        | Kernel::GatherPiece(_)
        | Kernel::ScatterPiece { fold: None, .. }
        | Kernel::Lu { .. }
        | Kernel::SwapRows { .. }
        | Kernel::Sparse(_)
        | Kernel::Cholesky
        | Kernel::TriangularSolve { .. }
        | Kernel::Qr
        | Kernel::Eigh
        | Kernel::Svd
        | Kernel::Check(_)
        | Kernel::Host { .. } => false,
    }
}

pub(crate) fn prepare(
    kernel: &Kernel,
    operands: &[Layout],
) -> Result<PreparedStructured, InvalidKernel> {
    let well_formed = operands.iter().all(|operand| operand.shape.len() == operand.strides.len());
    let body = if well_formed { bind(kernel, operands) } else { None };
    let reports_errors = reports_errors(kernel);
    body.map(|body| PreparedStructured { body, reports_errors, threads: 1 }).ok_or_else(|| {
        let describe =
            |x: &Layout| format!("{}{:?} with strides {:?}", x.dtype, x.shape, x.strides);
        let operands: Vec<_> = operands.iter().map(describe).collect();
        InvalidKernel(format!("{kernel:?} cannot run on ({})", operands.join(", ")))
    })
}

impl PreparedStructured {
    /// # Safety
    /// As [`crate::Prepared::run`].
    #[inline]
    pub(crate) unsafe fn run(
        &self,
        pointers: &[*mut u8],
        workspace: &mut Workspace,
    ) -> Result<(), Failure> {
        workspace.threads = self.threads;
        let mut run = || (self.body)(Addresses(pointers), workspace);
        if self.reports_errors { run() } else { flags::muted(run) }
    }
}

/// The code for `kernel`, unless the operands do not suit it.
fn bind(kernel: &Kernel, operands: &[Layout]) -> Option<Body> {
    match *kernel {
        Kernel::Iota => iota(exactly(operands)?),
        Kernel::MatMul { negate, accumulate, lower_only } => {
            let how = partita_dense::Product { negate, accumulate, lower_only };
            linalg::matmul(exactly(operands)?, how)
        }
        Kernel::ArgReduce { max } => rows::arg_reduce(exactly(operands)?, max),
        Kernel::Scan(op) => rows::scan(exactly(operands)?, op),
        Kernel::Sort { indices } => sort::sort(exactly(operands)?, indices),
        Kernel::Merge { len } => merge::merge(operands, len),
        Kernel::Ordinal => ordinals::ordinal(exactly(operands)?),
        Kernel::Pair => ordinals::pair(exactly(operands)?),
        Kernel::Fft { inverse } => rows::fft(exactly(operands)?, inverse),
        Kernel::RealFft { inverse } => rows::real_fft(exactly(operands)?, inverse),
        Kernel::Gather => indexed::gather(operands, None),
        Kernel::GatherPiece(ref piece) => indexed::gather(operands, Some(piece)),
        Kernel::Scatter { fold } => indexed::scatter(operands, fold, None),
        Kernel::ScatterPiece { ref piece, fold } => indexed::scatter(operands, fold, Some(piece)),
        Kernel::Lu { first_row } => linalg::lu(exactly(operands)?, first_row),
        Kernel::SwapRows { first_row } => linalg::swap_rows(exactly(operands)?, first_row),
        Kernel::Winners => tournament::winners(exactly(operands)?),
        Kernel::Seats { first_row, block } => {
            tournament::seats(exactly(operands)?, first_row, block)
        }
        Kernel::Pcg64 { ref steps } => pcg64::draw(exactly(operands)?, steps),
        Kernel::BandedSolve { below } => banded::solve(exactly(operands)?, below),
        Kernel::Cholesky => linalg::cholesky(exactly(operands)?),
        Kernel::TriangularSolve { triangle, unit_diagonal } => {
            linalg::triangular_solve(exactly(operands)?, triangle, unit_diagonal)
        }
        Kernel::Sparse(ref outline) => sparse::product(operands, outline),
        Kernel::Qr => linalg::qr(exactly(operands)?),
        Kernel::Eigh => linalg::eigh(operands),
        Kernel::Svd => linalg::svd(operands),
        Kernel::Check(ref failure) => check(exactly(operands)?, failure.clone()),
        Kernel::Map(_) | Kernel::Host { .. } => None,
    }
}

fn exactly<const N: usize>(operands: &[Layout]) -> Option<&[Layout; N]> {
    operands.try_into().ok()
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn iota([start, out]: &[Layout; 2]) -> Option<Body> {
    require(start.dtype == DType::I64 && start.shape.is_empty())?;
    require(out.dtype == DType::I64 && out.shape.len() == 1)?;
    for_each_matrix([&as_rows(&as_column(start))?, &as_rows(out)?], |[start, out], _| {
        let start = start.view::<i64>().get(0, 0);
        out.view().fill_with(|_, i| start.wrapping_add(i as i64));
        Ok(())
    })
}

fn check([failed]: &[Layout; 1], failure: Failure) -> Option<Body> {
    require(failed.dtype == DType::Bool && failed.shape.is_empty())?;
    for_each_matrix([&as_rows(&as_column(failed))?], move |[failed], _| {
        if failed.view::<u8>().get(0, 0) == 0 { Ok(()) } else { Err(failure.clone()) }
    })
}
