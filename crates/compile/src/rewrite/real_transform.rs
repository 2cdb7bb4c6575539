//! A real Fourier transform as a complex one, which devices run and many cores can share.

use partita_base::{AxisMap, DType, Func, IndexMap, UnaryFn};
use partita_ir::{Op, ValueId};

use super::{Args, Rewriter, long_transform};
use crate::options::Rewrites;

pub(super) fn as_complex(r: &mut Rewriter, op: &Op, args: &[ValueId]) -> Option<ValueId> {
    let &Op::RealFft { len, inverse } = op else { return None };
    let (x, last) = (args[0], r.graph.shape(args[0]).len() - 1);
    let is_shared = r.level == Rewrites::Fast && last == 0;
    (r.has_devices || is_shared && long_transform::rows_for(r, len).is_some()).then_some(())?;
    let part = |r: &mut Rewriter, rows: ValueId, count: usize, start: usize, step: isize| {
        let mut map = IndexMap::identity(r.graph.shape(rows));
        (map.shape[last], map.axes[last]) = (count, AxisMap::along(last, start, step));
        r.view(rows, map)
    };
    if !inverse {
        let dtype = if r.graph.dtype(x) == DType::F32 { DType::C64 } else { DType::C128 };
        let complex = r.emit(Op::Map(Func::Cast(dtype)), &[x]);
        let spectrum = r.emit(Op::Fft { inverse }, &[complex]);
        return Some(part(r, spectrum, len / 2 + 1, 0, 1));
    }
    // NumPy ignores the imaginary parts that no real signal gives, even if they are NaN or huge.
    let real_term = |r: &mut Rewriter, at: usize| {
        let term = part(r, x, 1, at, 1);
        let real = r.emit(Op::Map(Func::Unary(UnaryFn::Real)), &[term]);
        r.emit(Op::Map(Func::Cast(r.graph.dtype(x))), &[real])
    };
    let pairs = (len - 1) / 2;
    let first = real_term(r, 0);
    let positive = (pairs > 0).then(|| part(r, x, pairs, 1, 1));
    let middle = len.is_multiple_of(2).then(|| real_term(r, len / 2));
    let negative = (pairs > 0).then(|| {
        let mirrored = part(r, x, pairs, pairs, -1);
        r.emit(Op::Map(Func::Unary(UnaryFn::Conj)), &[mirrored])
    });
    let terms: Args = [Some(first), positive, middle, negative].into_iter().flatten().collect();
    let spectrum = r.emit(Op::Concat { axis: last }, &terms);
    let signal = r.emit(Op::Fft { inverse }, &[spectrum]);
    Some(r.emit(Op::Map(Func::Unary(UnaryFn::Real)), &[signal]))
}
