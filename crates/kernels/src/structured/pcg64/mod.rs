//! Any box of one draw from NumPy's PCG64. Each line of the box leaps to its first state, and
//! neighbours along it are made in lanes that step side by side.

#[cfg(target_arch = "x86_64")]
mod x86;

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

    #[cfg(target_arch = "x86_64")]
    fn twice(self) -> Step {
        Step { times: self.times.wrapping_mul(self.times), plus: self.after(self.plus) }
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
    unsafe fn fill(&self, simd: Simd) {
        // SAFETY: the CPU has the instructions of `simd`, and the rest is the caller's promise.
        unsafe {
            let (done, state) = match simd {
                #[cfg(target_arch = "x86_64")]
                Simd::Avx512 if x86::suits(self) => x86::avx512::fill_most(self),
                #[cfg(target_arch = "x86_64")]
                Simd::Avx2 if x86::suits(self) => x86::avx2::fill_most(self),
                _ => (0, self.first),
            };
            match self.gives {
                Yield::Double => self.fill_rest(done, state, |word| [double(word)]),
                Yield::Half(bit) => {
                    self.fill_rest(done, state, |word| [single((word >> bit) as u32)])
                }
                Yield::BothHalves => self.fill_rest(done, state, |word| {
                    [single(word as u32), single((word >> 32) as u32)]
                }),
            }
        }
    }

    /// `state` is that of the first word which is not `done`.
    #[inline(never)]
    unsafe fn fill_rest<T, const EACH: usize>(
        &self,
        done: usize,
        mut state: u128,
        floats: impl Fn(u64) -> [T; EACH],
    ) {
        let (step, stride) = (self.step, self.stride);
        let mut out = self.out.cast::<T>().wrapping_offset((done * EACH) as isize * stride);
        for _ in done..self.words {
            for value in floats(word(state)) {
                // SAFETY: it is the next element of the line.
                unsafe { out.write_unaligned(value) };
                out = out.wrapping_offset(stride);
            }
            state = step.after(state);
        }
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
    simd: Simd,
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
    let simd = Simd::chosen().ok()?;
    let (drawing, stride) = (Drawing { dtype: out.dtype, outer, inner, simd }, state.strides[0]);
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
            unsafe { Line { first, step: leap(step), words, gives, out, stride }.fill(self.simd) }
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
