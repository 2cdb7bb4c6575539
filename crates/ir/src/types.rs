//! The type rule of each operation.

use partita_base::{ArrayType, DType, Outline, Region, Shape, SparseFormat};
use smallvec::{SmallVec, smallvec};

use crate::{Linalg, Op};

/// The most axes that a value may have, as in NumPy.
pub const MAX_AXES: usize = 64;

/// The operands do not suit the operation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TypeError(pub String);

type Results = SmallVec<[ArrayType; 1]>;

/// The types of the results of `op`.
pub(crate) fn result_types(op: &Op, args: &[&ArrayType]) -> Result<Results, TypeError> {
    let results = infer(op, args).ok_or_else(|| {
        let args: Vec<_> = args.iter().map(ToString::to_string).collect();
        TypeError(format!("{} is not defined on ({})", op.name(), args.join(", ")))
    })?;
    match results.iter().find(|ty| !is_addressable(ty)) {
        Some(ty) => Err(TypeError(format!("array is too big: {ty}"))),
        None => Ok(results),
    }
}

fn is_addressable(ty: &ArrayType) -> bool {
    let bytes = ty.shape.iter().try_fold(ty.dtype.size(), |n, &len| n.checked_mul(len.max(1)));
    ty.shape.len() <= MAX_AXES && bytes.is_some_and(|n| isize::try_from(n).is_ok())
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn joined(dtype: DType, front: &[usize], back: &[usize]) -> ArrayType {
    ArrayType { dtype, shape: front.iter().chain(back).copied().collect() }
}

fn only<'a>(args: &[&'a ArrayType]) -> Option<&'a ArrayType> {
    (args.len() == 1).then(|| args[0])
}

/// The batch axes, rows and columns of a stack of matrices.
fn matrix(ty: &ArrayType) -> Option<(&[usize], usize, usize)> {
    let (batch, &[rows, columns]) = ty.shape.split_last_chunk()?;
    Some((batch, rows, columns))
}

/// The type of the elements that `indices` pick from `source`.
fn picked(source: &ArrayType, indices: &[&ArrayType]) -> Option<ArrayType> {
    let first = *indices.first()?;
    require(first.dtype == DType::I64 && indices.iter().all(|&index| index == first))?;
    Some(joined(source.dtype, &first.shape, source.shape.get(indices.len()..)?))
}

fn sparse_product(outline: &Outline, args: &[&ArrayType]) -> Option<ArrayType> {
    let ([values, indices @ ..], sights) = args.split_at_checked(outline.arrays())? else {
        return None;
    };
    let x = sights.first()?;
    require(sights.len() == outline.sights() && sights.iter().all(|it| it == x))?;
    let (&Outline { rows, columns, .. }, entries) = (outline, values.elements());
    let is_wide = x.dtype.is_inexact() || x.dtype.size() >= 4;
    require(is_wide && values.dtype == x.dtype && outline.is_sound(entries))?;
    require(x.shape.len() <= 2 && x.shape.first() == Some(&columns) && x.elements() > 0)?;
    let has_indices = |last: usize| {
        let of = |dtype| [entries, last].map(|len| ArrayType::new(dtype, &[len]));
        let are = |dtype| indices.iter().copied().eq(&of(dtype));
        values.shape.len() == 1
            && outline.offsets.is_empty()
            && (are(DType::I32) || are(DType::I64))
    };
    require(match outline.format {
        SparseFormat::Rows => has_indices(rows + 1),
        SparseFormat::Columns => has_indices(columns + 1),
        SparseFormat::Coordinates => has_indices(entries),
        SparseFormat::Diagonals => {
            let has_none = indices.is_empty() && outline.bands.is_empty();
            has_none && values.shape[..] == [outline.offsets.len(), columns]
        }
    })?;
    Some(joined(x.dtype, &[rows], &x.shape[1..]))
}

fn infer(op: &Op, args: &[&ArrayType]) -> Option<Results> {
    let leaf = |ty: ArrayType| args.is_empty().then_some(ty);
    let rows = || only(args).filter(|x| !x.shape.is_empty());
    let result = match op {
        Op::Input { ty, .. } => leaf(ty.clone())?,
        Op::Constant { ty, bytes } => {
            leaf(ty.clone()).filter(|ty| is_addressable(ty) && ty.bytes() == bytes.len())?
        }
        Op::Scalar(value) => leaf(ArrayType::new(value.dtype(), &[]))?,
        Op::Iota(len) => leaf(ArrayType::new(DType::I64, &[*len]))?,
        Op::Pcg64(ty) => {
            let state = ArrayType::new(DType::U64, &[partita_base::pcg64::STATE_WORDS]);
            (*only(args)? == state && ty.dtype.is_float()).then(|| ty.clone())?
        }
        Op::Map(func) => {
            let dtypes: SmallVec<[DType; 3]> = args.iter().map(|arg| arg.dtype).collect();
            let dtype = func.result(&dtypes)?;
            require(args.iter().all(|arg| arg.shape == args[0].shape))?;
            ArrayType::new(dtype, &args[0].shape)
        }
        Op::View(map) => {
            let x = only(args).filter(|x| map.fits(&Region::whole(&x.shape)))?;
            ArrayType::new(x.dtype, &map.shape)
        }
        Op::Reshape(shape) => {
            let x = only(args)?;
            Some(ArrayType::new(x.dtype, shape))
                .filter(|ty| is_addressable(ty) && ty.elements() == x.elements())?
        }
        Op::Update(map) => {
            let &[base, value] = args else { return None };
            require(base.dtype == value.dtype && value.shape == map.shape)?;
            require(map.fits(&Region::whole(&base.shape)) && map.is_injective())?;
            base.clone()
        }
        Op::Concat { axis } => {
            let mut result = (*args.first()?).clone();
            let mut total = 0usize;
            for &part in args {
                let len = *part.shape.get(*axis)?;
                *result.shape.get_mut(*axis)? = len;
                require(*part == result)?;
                total = total.checked_add(len)?;
            }
            result.shape[*axis] = total;
            result
        }
        Op::Reduce { op, axes } => {
            let x = only(args)?;
            require(axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&a| a < x.shape.len()))?;
            let kept = (0..x.shape.len()).filter(|axis| !axes.contains(axis));
            let shape: Shape = kept.map(|axis| x.shape[axis]).collect();
            ArrayType { dtype: op.combine().result(x.dtype)?, shape }
        }
        Op::ArgReduce { .. } => {
            let (&len, batch) = only(args)?.shape.split_last()?;
            require(len > 0)?;
            ArrayType::new(DType::I64, batch)
        }
        Op::Scan(op) => rows().filter(|x| op.combine().result(x.dtype).is_some())?.clone(),
        Op::Sort { indices: true } => ArrayType::new(DType::I64, &rows()?.shape),
        Op::Sort { indices: false } => rows()?.clone(),
        Op::Fft { .. } => rows().filter(|x| x.dtype.is_complex())?.clone(),
        Op::RealFft { len, inverse } => {
            let (x, lens) = (rows()?, [*len, len / 2 + 1]);
            let dtype = match (x.dtype, inverse) {
                (DType::F32, false) => DType::C64,
                (DType::F64, false) => DType::C128,
                (DType::C64 | DType::C128, true) => x.dtype.real(),
                _ => return None,
            };
            let mut result = ArrayType::new(dtype, &x.shape);
            let given = std::mem::replace(result.shape.last_mut()?, lens[usize::from(!inverse)]);
            require(*len > 0 && given == lens[usize::from(*inverse)])?;
            result
        }
        Op::MatMul => {
            let &[a, b] = args else { return None };
            let ((batch, m, k), (b_batch, b_rows, n)) = (matrix(a)?, matrix(b)?);
            require(a.dtype == b.dtype && batch == b_batch && k == b_rows)?;
            joined(a.dtype, batch, &[m, n])
        }
        Op::Sparse(outline) => sparse_product(outline, args)?,
        Op::Gather => picked(args.first()?, &args[1..])?,
        Op::Scatter { fold } => {
            let (&[base, values], indices) = args.split_first_chunk()?;
            require(picked(base, indices)? == *values)?;
            require(fold.is_none_or(|op| op.combine().result(base.dtype).is_some()))?;
            base.clone()
        }
        Op::Linalg(kind) => return infer_linalg(*kind, args),
        Op::Check(_) => {
            return (*only(args)? == ArrayType::new(DType::Bool, &[])).then(Results::new);
        }
        Op::Control(mark) => return Some(mark.results(args)?.iter().copied().cloned().collect()),
        Op::Start(envelope) | Op::Wait(envelope) => {
            let token = ArrayType::new(DType::Bool, &[]);
            let request = if envelope.sends() { token } else { envelope.ty.clone() };
            require(if matches!(op, Op::Wait(_)) {
                *only(args)? == request
            } else if envelope.sends() {
                **args.first()? == envelope.ty && args.len() <= 2
            } else {
                args.len() <= 1
            })?;
            request
        }
        Op::Host(call) => return Some(call.results.iter().cloned().collect()),
    };
    Some(smallvec![result])
}

fn infer_linalg(kind: Linalg, args: &[&ArrayType]) -> Option<Results> {
    let a = *args.first()?;
    let (batch, m, n) = matrix(a).filter(|_| a.dtype.is_inexact())?;
    let stack = |dtype, axes: &[usize]| joined(dtype, batch, axes);
    let solution = |b: &ArrayType| {
        let (b_batch, rows, _) = matrix(b)?;
        (m == n && b.dtype == a.dtype && b_batch == batch && rows == n)
            .then(|| smallvec![b.clone()])
    };
    let short = m.min(n);
    match kind {
        Linalg::Solve | Linalg::TriangularSolve { .. } => solution(only(&args[1..])?),
        Linalg::LuSolve => {
            let &[_, pivots, b] = args else { return None };
            require(*pivots == stack(DType::I64, &[n]))?;
            solution(b)
        }
        Linalg::BandedSolve { below } => {
            let b = only(&args[1..])?;
            let (b_batch, rows, _) = matrix(b)?;
            (below < m && b.dtype == a.dtype && b_batch == batch && rows == n)
                .then(|| smallvec![b.clone()])
        }
        Linalg::Lu => {
            require(args.len() == 1 && m == n)?;
            Some(smallvec![a.clone(), stack(DType::I64, &[n])])
        }
        Linalg::Cholesky => (args.len() == 1 && m == n).then(|| smallvec![a.clone()]),
        Linalg::Qr { complete } => {
            let k = if complete { m } else { short };
            (args.len() == 1).then(|| smallvec![stack(a.dtype, &[m, k]), stack(a.dtype, &[k, n])])
        }
        Linalg::Eigh { vectors } => {
            require(args.len() == 1 && m == n)?;
            let values = stack(a.dtype.real(), &[n]);
            Some(if vectors { smallvec![values, a.clone()] } else { smallvec![values] })
        }
        Linalg::Svd { vectors, full } => {
            require(args.len() == 1)?;
            let mut results: Results = smallvec![stack(a.dtype.real(), &[short])];
            if vectors {
                results.push(stack(a.dtype, &[m, if full { m } else { short }]));
                results.push(stack(a.dtype, &[if full { n } else { short }, n]));
            }
            Some(results)
        }
    }
}
