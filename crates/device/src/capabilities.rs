//! Which kernels a device can run.

use partita_base::{BinaryFn, DType, Func, Kernel, MapProgram, ReduceOp, ScalarOp, UnaryFn};

/// OpenCL promises a kernel 1,024 bytes of arguments, and each operand takes 16.
const MOST_OPERANDS: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Whether it computes in `float64`.
    pub double: bool,
    /// Whether a library for matrix products was found.
    pub products: bool,
    /// Whether one for LU and Cholesky factorisations was.
    pub factors: bool,
    /// Whether one for Fourier transforms was. Only then does the device take complex numbers.
    pub transforms: bool,
    /// The bytes that an arena and the kernels' temporaries may take together.
    pub memory: usize,
}

impl Capabilities {
    /// What the device lacks to run `kernel` on operands of these types, if anything.
    pub fn lacks(&self, kernel: &Kernel, operands: &[DType]) -> Option<String> {
        let mut dtypes = operands.to_vec();
        let unless = |has: bool, what: &str| (!has).then(|| what.to_owned());
        let unless_float = |dtype: Option<&DType>, what: &str| {
            dtype.filter(|dtype| !dtype.is_float()).map(|dtype| format!("{what} of {dtype}"))
        };
        let factors = |matrix| {
            unless_float(matrix, "factorisations")
                .or(unless(self.factors, "factorisations without cuSOLVER"))
        };
        let missing = match kernel {
            Kernel::Map(_) if operands.len() > MOST_OPERANDS => {
                Some(format!("a map of more than {MOST_OPERANDS} arrays"))
            }
            Kernel::Map(program) => {
                let types = program.types();
                dtypes.extend(types.iter().flatten());
                let func = types.and_then(|types| lacking_on_complex(program, &types));
                func.map(|name| format!("{name} of complex numbers"))
            }
            Kernel::Iota => None,
            Kernel::ArgReduce { .. } => {
                unless(!operands.iter().any(|it| it.is_complex()), "extremes of complex numbers")
            }
            Kernel::MatMul { .. } | Kernel::TriangularSolve { .. } => {
                unless_float(operands.iter().find(|dtype| !dtype.is_float()), "matrix products")
                    .or(unless(self.products, "matrix products without cuBLAS or CLBlast"))
            }
            Kernel::Lu { .. } | Kernel::Cholesky => factors(operands.first()),
            Kernel::SwapRows { .. } => factors(operands.last()),
            Kernel::Fft { .. } => unless(self.transforms, "Fourier transforms without cuFFT"),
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
            | Kernel::Host { .. } => Some(format!("the kernel {kernel:?}")),
        };
        let lacking = |dtype: &DType| match dtype.is_complex() {
            true => !(self.transforms && self.double),
            false => *dtype == DType::F64 && !self.double,
        };
        missing.or_else(|| dtypes.into_iter().find(lacking).map(|it| format!("work in {it}")))
    }
}

/// The first function or fold that `program` takes of complex numbers, and that has no formula.
fn lacking_on_complex(program: &MapProgram, types: &[DType]) -> Option<&'static str> {
    use {BinaryFn::*, UnaryFn::*};
    let has_formula = |func: Func| match func {
        Func::Unary(func) => {
            [Neg, Abs, Conj, Real, Imag, Exp, IsNan, IsInf, IsFinite].contains(&func)
        }
        Func::Binary(func) => [Add, Sub, Mul, Div, Eq, Ne].contains(&func),
        Func::Select | Func::Cast(_) => true,
    };
    let applied = program.ops.iter().filter_map(|op| match op {
        ScalarOp::Apply(func, args) if types[args[0].index()].is_complex() => Some(*func),
        ScalarOp::Apply(..) | ScalarOp::Load(_) | ScalarOp::Constant(_) => None,
    });
    let complex = program.outputs.iter().filter(|it| types[it.value.index()].is_complex());
    let fold = complex.filter_map(|output| output.fold).find(|&op| op != ReduceOp::Sum);
    applied
        .into_iter()
        .find(|&func| !has_formula(func))
        .map(Func::name)
        .or(fold.map(ReduceOp::name))
}
