//! Any box of one draw from NumPy's PCG64. Each line of the box leaps to its first state, and
//! neighbours along it are made in lanes that step side by side.

use partita_base::pcg64::{MULTIPLIER, STATE_WORDS, double, single, word};
use partita_base::{DType, Layout};
use partita_dense::Simd;

use super::{Body, require};

/// Lines run along the last axis if it is this long, and otherwise along the longest.
const SHORTEST_LINE: usize = 64;

/// Some number of steps: they make `times * state + increments * increment`.
#[derive(Clone, Copy)]
struct Leap {
    times: u128,
    increments: u128,
}

/// By the place and the value of one hexadecimal digit of the number of steps.
static LEAPS: [[Leap; 16]; 16] = {
    let mut leaps = [[Leap::NONE; 16]; 16];
    let (mut unit, mut at) = (Leap { times: MULTIPLIER, increments: 1 }, 0);
    while at < 256 {
        let next = leaps[at / 16][at % 16].then(unit);
        at += 1;
        if at % 16 == 0 { unit = next } else { leaps[at / 16][at % 16] = next }
    }
    leaps
};

impl Leap {
    const NONE: Leap = Leap { times: 1, increments: 0 };

    fn of(steps: u64) -> Leap {
        let places = (u64::BITS - steps.leading_zeros()).div_ceil(4) as usize;
        (0..places)
            .map(|at| LEAPS[at][(steps >> (4 * at)) as usize % 16])
            .fold(Leap::NONE, Leap::then)
    }

    const fn then(self, next: Leap) -> Leap {
        let increments = self.increments.wrapping_mul(next.times).wrapping_add(next.increments);
        Leap { times: self.times.wrapping_mul(next.times), increments }
    }

    fn with(self, increment: u128) -> Step {
        Step { times: self.times, plus: self.increments.wrapping_mul(increment) }
    }
}

/// A leap of one generator.
#[derive(Clone, Copy)]
struct Step {
    times: u128,
    plus: u128,
}

impl Step {
    #[inline(always)]
    fn after(self, state: u128) -> u128 {
        state.wrapping_mul(self.times).wrapping_add(self.plus)
    }

    /// The states of `N` lanes, a power of two, and the step that takes each to its next.
    #[inline(always)]
    fn lanes<const N: usize>(mut self, first: u128) -> ([u128; N], Step) {
        let mut states = [first; N];
        for known in (0..N.ilog2()).map(|level| 1 << level) {
            (0..known).for_each(|lane| states[known + lane] = self.after(states[lane]));
            self = Step { times: self.times.wrapping_mul(self.times), plus: self.after(self.plus) };
        }
        (states, self)
    }
}

/// What becomes of each word.
#[derive(Clone, Copy)]
enum Yield {
    Double,
    /// One single, of the half that starts at this bit.
    Half(u32),
    BothHalves,
}

/// Evenly spaced words, and the evenly spaced elements that they go to.
struct Line {
    first: u128,
    step: Step,
    words: usize,
    gives: Yield,
    out: *mut u8,
    /// In elements.
    stride: isize,
}

impl Line {
    /// # Safety
    /// The line's elements may be written, here and in its other methods.
    unsafe fn fill(&self, is_wide: bool) {
        #[cfg(target_arch = "x86_64")]
        if is_wide && self.words >= 4 * avx512::LANES {
            // SAFETY: the CPU has these instructions, and the rest is the caller's promise.
            return unsafe { avx512::fill(self) };
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = is_wide;
        let (mut states, step) = self.step.lanes::<2>(self.first);
        let next = || {
            let words = states.map(word);
            states = states.map(|state| step.after(state));
            words
        };
        // SAFETY: as the caller promises.
        unsafe { self.fill_from(next) }
    }

    #[inline(always)]
    unsafe fn fill_from<const N: usize>(&self, next: impl FnMut() -> [u64; N]) {
        // SAFETY: as the caller promises.
        unsafe {
            match self.gives {
                Yield::Double => self.store(next, |word| [double(word)]),
                Yield::Half(bit) => self.store(next, |word| [single((word >> bit) as u32)]),
                Yield::BothHalves => {
                    self.store(next, |word| [single(word as u32), single((word >> 32) as u32)]);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store<T: Copy + Default, const N: usize, const EACH: usize>(
        &self,
        mut next: impl FnMut() -> [u64; N],
        floats: impl Fn(u64) -> [T; EACH],
    ) {
        let (out, stride, words) = (self.out.cast::<T>(), self.stride, self.words);
        for start in (0..words).step_by(N) {
            let mut values = [[T::default(); EACH]; N];
            for (value, word) in values.iter_mut().zip(next()) {
                *value = floats(word);
            }
            let at =
                |element: usize| out.wrapping_offset((start * EACH + element) as isize * stride);
            // SAFETY: these are the elements of the line's words from `start` on.
            unsafe {
                if stride == 1 && start + N <= words {
                    at(0).cast::<[[T; EACH]; N]>().write_unaligned(values);
                } else {
                    let values = values[..N.min(words - start)].as_flattened();
                    values.iter().enumerate().for_each(|(i, &it)| at(i).write_unaligned(it));
                }
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use super::Line;

    const VECTORS: usize = 4;
    pub(super) const LANES: usize = 8 * VECTORS;

    /// # Safety
    /// As [`Line::fill`].
    #[target_feature(enable = "avx512f,avx512dq,avx512vl")]
    pub(super) unsafe fn fill(line: &Line) {
        let (states, step) = line.step.lanes::<LANES>(line.first);
        // SAFETY: any bits are valid in both types.
        let [mut lows, mut highs] = [0, 64].map(|bit| unsafe {
            transmute::<[u64; LANES], [__m512i; VECTORS]>(states.map(|it| (it >> bit) as u64))
        });
        let splat = |value: u128| _mm512_set1_epi64(value as i64);
        let (half, times, plus) = (u128::from(u32::MAX), step.times, step.plus);
        let (times_low, times_middle, times_high) =
            (splat(times), splat(times >> 32), splat(times >> 64));
        let (plus_low, plus_middle, plus_high) =
            (splat(plus & half), splat(plus >> 32 & half), splat(plus >> 64));
        let half = splat(half);
        let next = || {
            let mut words = [_mm512_setzero_si512(); VECTORS];
            for at in 0..VECTORS {
                let (low, high) = (lows[at], highs[at]);
                words[at] =
                    _mm512_rorv_epi64(_mm512_xor_si512(high, low), _mm512_srli_epi64::<58>(high));
                // The low words are multiplied by their halves. No such product overflows, even
                // with two more halves added.
                let (add, top) = (|a, b| _mm512_add_epi64(a, b), |a| _mm512_srli_epi64::<32>(a));
                let first = add(_mm512_mul_epu32(low, times_low), plus_low);
                let second =
                    add(add(_mm512_mul_epu32(top(low), times_low), plus_middle), top(first));
                let third =
                    add(_mm512_mul_epu32(low, times_middle), _mm512_and_si512(second, half));
                let fourth = add(_mm512_mul_epu32(top(low), times_middle), plus_high);
                let crossed =
                    add(_mm512_mullo_epi64(high, times_low), _mm512_mullo_epi64(low, times_high));
                lows[at] =
                    _mm512_or_si512(_mm512_slli_epi64::<32>(third), _mm512_and_si512(first, half));
                highs[at] = add(add(fourth, crossed), add(top(second), top(third)));
            }
            // SAFETY: any bits are valid in both types.
            unsafe { transmute::<[__m512i; VECTORS], [u64; LANES]>(words) }
        };
        // SAFETY: as the caller promises.
        unsafe { line.fill_from(next) }
    }
}

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    /// In positions of the draw.
    step: u64,
    /// In elements of the output.
    stride: isize,
}

struct Generator {
    state: u128,
    increment: u128,
    kept: Option<u32>,
}

struct Drawing {
    dtype: DType,
    outer: Vec<Axis>,
    inner: Axis,
    is_wide: bool,
}

/// See [`partita_base::Kernel::Pcg64`].
pub(super) fn draw([state, first, out]: &[Layout; 3], steps: &[usize]) -> Option<Body> {
    require(state.dtype == DType::U64 && state.shape[..] == [STATE_WORDS])?;
    require(first.dtype == DType::I64 && first.shape.is_empty())?;
    require(out.dtype.is_float() && out.shape.len() == steps.len())?;
    if out.shape.contains(&0) {
        return Some(Box::new(|_, _| Ok(())));
    }
    let mut outer = merged_axes(out, steps)?;
    let longest = (0..outer.len()).max_by_key(|&at| outer[at].len.min(SHORTEST_LINE));
    let inner = longest.map_or(Axis { len: 1, step: 1, stride: 1 }, |at| outer.remove(at));
    let is_wide = Simd::chosen().ok()? == Simd::Avx512;
    let (drawing, stride) = (Drawing { dtype: out.dtype, outer, inner, is_wide }, state.strides[0]);
    Some(Box::new(move |addresses, _| {
        let &[state, first, out] = addresses.0 else { unreachable!("it has three operands") };
        // SAFETY: the caller of `run` vouches for every element of the layouts.
        unsafe {
            let word = |at| u128::from(state.cast::<u64>().offset(at * stride).read_unaligned());
            let generator = Generator {
                state: word(0) << 64 | word(1),
                increment: word(2) << 64 | word(3),
                kept: (word(4) != 0).then(|| word(5) as u32),
            };
            drawing.walk(&generator, &drawing.outer, first.cast::<u64>().read_unaligned(), out);
        }
        Ok(())
    }))
}

/// Those that are longer than 1, with any that continue each other as one.
fn merged_axes(out: &Layout, steps: &[usize]) -> Option<Vec<Axis>> {
    let mut axes: Vec<Axis> = Vec::new();
    for at in (0..steps.len()).filter(|&at| out.shape[at] > 1) {
        let mut axis = Axis { len: out.shape[at], step: steps[at] as u64, stride: out.strides[at] };
        let continues = |last: &mut Axis| {
            axis.step.checked_mul(axis.len as u64) == Some(last.step)
                && axis.stride.checked_mul(axis.len as isize) == Some(last.stride)
        };
        if let Some(last) = axes.pop_if(continues) {
            axis.len = axis.len.checked_mul(last.len)?;
        }
        axes.push(axis);
    }
    Some(axes)
}

impl Drawing {
    fn moved(&self, out: *mut u8, along: Axis, by: usize) -> *mut u8 {
        out.wrapping_offset(by as isize * along.stride * self.dtype.size() as isize)
    }

    /// # Safety
    /// The elements along `outer` and the inner axis from `out` on may be written.
    unsafe fn walk(&self, generator: &Generator, outer: &[Axis], position: u64, out: *mut u8) {
        // SAFETY: each call gets a part of those elements.
        unsafe {
            let Some((&axis, rest)) = outer.split_first() else {
                return self.row(generator, position, out);
            };
            for at in 0..axis.len {
                let position = position.wrapping_add(axis.step.wrapping_mul(at as u64));
                self.walk(generator, rest, position, self.moved(out, axis, at));
            }
        }
    }

    /// # Safety
    /// The elements along the inner axis from `out` on may be written.
    unsafe fn row(&self, generator: &Generator, position: u64, out: *mut u8) {
        let Axis { len, step, stride } = self.inner;
        let leap = |steps| Leap::of(steps).with(generator.increment);
        // Word 0 is that of the present state, which has been given out.
        let line = |word: u64, element: usize, words, gives, stride| {
            let (first, out) =
                (leap(word).after(generator.state), self.moved(out, self.inner, element));
            // SAFETY: each line below ends within `len` elements.
            unsafe {
                Line { first, step: leap(step), words, gives, out, stride }.fill(self.is_wide)
            }
        };
        if self.dtype == DType::F64 {
            return line(position.wrapping_add(1), 0, len, Yield::Double, stride);
        }
        let start = position.wrapping_add(if generator.kept.is_some() { 1 } else { 2 });
        let half_of = |element: usize| start.wrapping_add(step.wrapping_mul(element as u64));
        let alternate = |element: usize, words: usize| {
            let (half, stride) = (half_of(element), stride.wrapping_mul(2));
            line(half / 2, element, words, Yield::Half(32 * (half % 2) as u32), stride);
        };
        if step == 1 {
            let head = (start % 2) as usize;
            let pairs = (len - head) / 2;
            (0..head).chain(head + 2 * pairs..len).for_each(|element| alternate(element, 1));
            line(half_of(head) / 2, head, pairs, Yield::BothHalves, stride);
        } else {
            alternate(0, len.div_ceil(2));
            alternate(1, len / 2);
        }
        if let Some(kept) = generator.kept.filter(|_| position == 0) {
            // SAFETY: the row has a first element.
            unsafe { out.cast::<f32>().write_unaligned(single(kept)) }
        }
    }
}
