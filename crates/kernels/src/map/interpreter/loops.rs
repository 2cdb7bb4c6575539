//! The shapes of loop that instructions run. Each is written once, as scalar code, and the
//! compiler vectorises it for each instruction set.

use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use partita_base::{DType, FloatFlags, Func, Scalar};
use partita_dense::Simd;

use super::Meaning;
use super::element::Element;

/// Takes a length, the result and three arguments, of which it may ignore some.
///
/// All four are non-null. Those that it uses are aligned and hold enough elements, and the result
/// overlaps no argument.
pub(super) type Loop = unsafe fn(&Meaning, usize, *mut u8, *mut u8, *mut u8, *mut u8);

/// A loop from slices of `A`, `B` and `C` to a slice of `Out`. A missing argument has type `()`.
trait Shape {
    type A: Element;
    type B: Element;
    type C: Element;
    type Out: Element;

    /// The lengths of the result and of the first argument, for a block of `len`.
    fn lengths(len: usize) -> (usize, usize) {
        (len, len)
    }

    fn run(
        _: &Meaning,
        len: usize,
        _: &mut [Self::Out],
        _: &[Self::A],
        _: &[Self::B],
        _: &[Self::C],
    );
}

macro_rules! entry {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        unsafe fn $name<S: Shape>(
            meaning: &Meaning,
            len: usize,
            out: *mut u8,
            a: *mut u8,
            b: *mut u8,
            c: *mut u8,
        ) {
            let (out_len, a_len) = S::lengths(len);
            // SAFETY: this is what `Loop` asks of its callers.
            unsafe {
                let out = from_raw_parts_mut(out.cast(), out_len);
                let (b, c) = (from_raw_parts(b.cast(), len), from_raw_parts(c.cast(), len));
                S::run(meaning, len, out, from_raw_parts(a.cast(), a_len), b, c);
            }
        }
    };
}

entry!(baseline);
entry!(
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    avx2
);
entry!(
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")]
    avx512
);

/// The loop for an instruction set beyond the target's baseline, if `simd` is one.
fn extended<S: Shape>(simd: Simd) -> Option<Loop> {
    match simd {
        #[cfg(target_arch = "x86_64")]
        Simd::Avx512 => Some(avx512::<S>),
        #[cfg(target_arch = "x86_64")]
        Simd::Avx2 => Some(avx2::<S>),
        _ => None,
    }
}

/// Rare types get only the baseline loop, which keeps the build short.
fn compiled<S: Shape>(simd: Simd) -> Loop {
    if const { S::A::COMMON && S::B::COMMON && S::Out::COMMON } {
        extended::<S>(simd).unwrap_or(baseline::<S>)
    } else {
        baseline::<S>
    }
}

/// The only value of a closure type that captures nothing.
#[inline(always)]
fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0) };
    // SAFETY: the type has no bytes, and this module was handed a value of it.
    unsafe { std::mem::zeroed() }
}

/// Applies `F` to each element.
struct Each<A, B, C, Out, F>(PhantomData<(A, B, C, Out, F)>);

impl<A: Element, B: Element, C: Element, Out: Element, F> Shape for Each<A, B, C, Out, F>
where
    F: Fn(A, B, C) -> Out + Copy,
{
    type A = A;
    type B = B;
    type C = C;
    type Out = Out;

    #[inline(always)]
    fn run(_: &Meaning, len: usize, out: &mut [Out], a: &[A], b: &[B], c: &[C]) {
        for at in 0..len {
            out[at] = conjure::<F>()(a[at], b[at], c[at]);
        }
    }
}

pub(super) fn unary<A: Element, Out: Element>(simd: Simd, f: impl Fn(A) -> Out + Copy) -> Loop {
    ternary(simd, move |a, (), ()| f(a))
}

pub(super) fn binary<A: Element, Out: Element>(simd: Simd, f: impl Fn(A, A) -> Out + Copy) -> Loop {
    ternary(simd, move |a, b, ()| f(a, b))
}

pub(super) fn ternary<A: Element, B: Element, C: Element, Out: Element, F>(simd: Simd, _: F) -> Loop
where
    F: Fn(A, B, C) -> Out + Copy,
{
    compiled::<Each<A, B, C, Out, F>>(simd)
}

/// Applies `F`, which also says where it is wrong; those elements are then computed exactly.
struct Guarded<A, B, Out, F>(PhantomData<(A, B, Out, F)>);

impl<A: Element, B: Element, Out: Element, F> Shape for Guarded<A, B, Out, F>
where
    F: Fn(A, B) -> (Out, bool) + Copy,
{
    type A = A;
    type B = B;
    type C = ();
    type Out = Out;

    #[inline(always)]
    fn run(meaning: &Meaning, len: usize, out: &mut [Out], a: &[A], b: &[B], _: &[()]) {
        let mut any_wrong = false;
        for at in 0..len {
            let (value, wrong) = conjure::<F>()(a[at], b[at]);
            out[at] = value;
            any_wrong |= wrong;
        }
        if any_wrong {
            for at in (0..len).filter(|&at| conjure::<F>()(a[at], b[at]).1) {
                let (a, b) = ((&raw const a[at]).cast_mut(), (&raw const b[at]).cast_mut());
                // SAFETY: each pointer is one element, and `exact` only reads its arguments.
                unsafe {
                    exact(meaning, 1, (&raw mut out[at]).cast(), a.cast(), b.cast(), b.cast())
                };
            }
        }
    }
}

/// A loop for code that needs vector rounding and fused multiply-adds, or else [`exact`].
/// `f` gives a value, and whether it is wrong.
pub(super) fn guarded<A: Element, B: Element, Out: Element, F>(simd: Simd, _: F) -> Loop
where
    F: Fn(A, B) -> (Out, bool) + Copy,
{
    if cfg!(target_arch = "aarch64") && simd == Simd::Neon {
        return baseline::<Guarded<A, B, Out, F>>;
    }
    extended::<Guarded<A, B, Out, F>>(simd).unwrap_or(exact)
}

/// Gathers the errors of the elements that `F` suspects, from two arguments and their result.
struct Judge<A, Made, F>(PhantomData<(A, Made, F)>);

impl<A: Element, Made: Element, F: Fn(A, A, Made) -> bool + Copy> Shape for Judge<A, Made, F> {
    type A = A;
    type B = A;
    type C = Made;
    type Out = u8;

    fn lengths(len: usize) -> (usize, usize) {
        (1, len)
    }

    #[inline(always)]
    fn run(meaning: &Meaning, len: usize, out: &mut [u8], a: &[A], b: &[A], results: &[Made]) {
        let is_suspect = |at: usize| conjure::<F>()(a[at], b[at], results[at]);
        let mut any_is = false;
        for at in 0..len {
            any_is |= is_suspect(at);
        }
        if any_is {
            for at in (0..len).filter(|&at| is_suspect(at)) {
                let args = [(&raw const a[at]).cast(), (&raw const b[at]).cast()];
                let result = (size_of::<Made>() > 0).then(|| (&raw const results[at]).cast());
                // SAFETY: each pointer is one element of the meaning's types.
                out[0] |= unsafe { errors(meaning, args, result) }.bits();
            }
        }
    }
}

/// The errors of one element. Without its result, the definition gives that.
#[inline(never)]
unsafe fn errors(meaning: &Meaning, args: [*const u8; 2], result: Option<*const u8>) -> FloatFlags {
    let Meaning { func, dtype } = *meaning;
    let arity = if matches!(func, Func::Binary(_)) { 2 } else { 1 };
    let made = func.result(&[dtype; 2][..arity]).expect("the program was checked");
    // SAFETY: the caller vouches for the three elements.
    let read = |dtype, element: *const u8| unsafe { read(dtype, element.cast_mut(), 0) };
    let args = &args.map(|arg| read(dtype, arg))[..arity];
    func.errors(args, result.map_or_else(|| func.apply(args), |result| read(made, result)))
}

/// A loop for [`Errors::Judged`](super::Errors::Judged). `f` must hold wherever there is an error.
pub(super) fn judge<A: Element, Made: Element, F>(simd: Simd, _: F) -> Loop
where
    F: Fn(A, A, Made) -> bool + Copy,
{
    compiled::<Judge<A, Made, F>>(simd)
}

/// Repeats one element.
struct Spread<T>(PhantomData<T>);

impl<T: Element> Shape for Spread<T> {
    type A = T;
    type B = ();
    type C = ();
    type Out = T;

    fn lengths(len: usize) -> (usize, usize) {
        (len, 1)
    }

    #[inline(always)]
    fn run(_: &Meaning, _: usize, out: &mut [T], a: &[T], _: &[()], _: &[()]) {
        out.fill(a[0]);
    }
}

pub(super) fn spread<T: Element>(simd: Simd) -> Loop {
    compiled::<Spread<T>>(simd)
}

/// Folds a block into one element with `F`.
struct Reduce<T, F, const IN_ORDER: bool>(PhantomData<(T, F)>);

impl<T: Element, F: Fn(T, T) -> T + Copy, const IN_ORDER: bool> Shape for Reduce<T, F, IN_ORDER> {
    type A = T;
    type B = ();
    type C = ();
    type Out = T;

    fn lengths(len: usize) -> (usize, usize) {
        (1, len)
    }

    #[inline(always)]
    fn run(_: &Meaning, _: usize, out: &mut [T], a: &[T], _: &[()], _: &[()]) {
        const LANES: usize = 16;
        let combine = conjure::<F>();
        if IN_ORDER || !T::ROUNDS {
            out[0] = a.iter().copied().fold(out[0], combine);
            return;
        }
        let (chunks, rest) = a.as_chunks::<LANES>();
        let mut total = rest.iter().copied().reduce(combine);
        if let Some((first, chunks)) = chunks.split_first() {
            let mut lanes = *first;
            for chunk in chunks {
                lanes = std::array::from_fn(|at| combine(lanes[at], chunk[at]));
            }
            // Seeing the steps below, the compiler would keep the lanes in narrow vectors.
            let lanes = std::hint::black_box(lanes);
            let half: [T; 8] = std::array::from_fn(|at| combine(lanes[at], lanes[at + 8]));
            let [a, b, c, d] = std::array::from_fn(|at| combine(half[at], half[at + 4]));
            let whole = combine(combine(a, c), combine(b, d));
            total = Some(total.map_or(whole, |rest| combine(whole, rest)));
        }
        out[0] = total.map_or(out[0], |total| combine(out[0], total));
    }
}

pub(super) fn reduce<T: Element, F: Fn(T, T) -> T + Copy>(simd: Simd, _: F) -> Loop {
    compiled::<Reduce<T, F, false>>(simd)
}

pub(super) fn reduce_in_order<T: Element, F: Fn(T, T) -> T + Copy>(_: F) -> Loop {
    baseline::<Reduce<T, F, true>>
}

/// A [`Loop`] that copies its argument.
pub(super) unsafe fn copy(
    meaning: &Meaning,
    len: usize,
    out: *mut u8,
    a: *mut u8,
    _: *mut u8,
    _: *mut u8,
) {
    // SAFETY: this is what `Loop` asks of its callers.
    unsafe { out.copy_from_nonoverlapping(a, len * meaning.dtype.size()) }
}

/// A [`Loop`] for any function of one or two arguments, by its definition.
#[inline(never)]
pub(super) unsafe fn exact(
    meaning: &Meaning,
    len: usize,
    out: *mut u8,
    a: *mut u8,
    b: *mut u8,
    _: *mut u8,
) {
    let Meaning { func, dtype } = *meaning;
    for at in 0..len {
        // SAFETY: this is what `Loop` asks of its callers.
        unsafe {
            let value = if matches!(func, Func::Binary(_)) {
                func.apply(&[read(dtype, a, at), read(dtype, b, at)])
            } else {
                func.apply(&[read(dtype, a, at)])
            };
            write(value, out, at);
        }
    }
}

/// A [`Loop`] for any reduction, by its definition.
pub(super) unsafe fn exact_reduce(
    meaning: &Meaning,
    len: usize,
    out: *mut u8,
    a: *mut u8,
    _: *mut u8,
    _: *mut u8,
) {
    let Meaning { func, dtype } = *meaning;
    // SAFETY: this is what `Loop` asks of its callers.
    unsafe {
        let values = (0..len).map(|at| read(dtype, a, at));
        write(values.fold(read(dtype, out, 0), |held, value| func.apply(&[held, value])), out, 0);
    }
}

unsafe fn read(dtype: DType, first: *mut u8, at: usize) -> Scalar {
    // SAFETY: the caller vouches for the element.
    Scalar::from_bytes(dtype, unsafe { from_raw_parts(first.add(at * dtype.size()), dtype.size()) })
}

unsafe fn write(value: Scalar, first: *mut u8, at: usize) {
    let bytes = value.as_bytes();
    // SAFETY: the caller vouches for the element.
    unsafe { first.add(at * bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
}
