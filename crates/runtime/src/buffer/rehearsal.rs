//! Times a kernel on made-up numbers.

use std::time::{Duration, Instant};

use partita_base::{DType, Kernel, Layout, Scalar};
use partita_kernels::{Prepared, Workspace, prepare};

use super::Block;

const CACHE_LINE: usize = 64;

const FEWEST_SAMPLES: usize = 2;
/// Reading the clock takes a system call, so a sample of a brief kernel has many calls.
const SHORTEST_SAMPLE: Duration = Duration::from_micros(100);
const MOST_CALLS: u32 = 1 << 12;

/// Where no branch depends on them, so few numbers are repeated.
const FEW_NUMBERS: usize = 509;

/// One call of a kernel, with operands that are laid out like a plan's but have no wide gaps.
#[derive(Clone, Debug)]
pub struct Rehearsal {
    pub kernel: Kernel,
    pub operands: Vec<Layout>,
    /// For each operand, the array that it is a view of. Alike inputs of one array share memory.
    pub arrays: Vec<Option<u32>>,
    /// Axes are cut to this length.
    pub longest: usize,
    /// How often a run of the plan makes the call.
    pub calls: usize,
}

/// Leaves out the time in which this thread waited, as new ones often do for one and the same core.
fn time_on_core() -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    (status == 0).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// An operand in memory of its own.
#[derive(PartialEq)]
struct Packed {
    layout: Layout,
    /// In elements: where the first one is, and how many the memory holds.
    first: usize,
    len: usize,
}

impl Packed {
    /// Keeps the order of the axes, and which of them continue each other.
    fn new(real: &Layout, longest: usize) -> Packed {
        let mut layout = real.clone();
        layout.shape.iter_mut().for_each(|len| *len = longest.min(*len));
        let mut axes: Vec<_> = (0..real.shape.len()).collect();
        axes.retain(|&axis| real.strides[axis] != 0 && real.shape[axis] > 1);
        axes.sort_by_key(|&axis| real.strides[axis].unsigned_abs());
        let (mut first, mut len, mut real_len) = (0, 1usize, 1);
        for axis in axes {
            let stride = real.strides[axis];
            let gap = stride.unsigned_abs().abs_diff(real_len).min(CACHE_LINE / real.dtype.size());
            let step = len.saturating_add(gap);
            len = step.saturating_mul(layout.shape[axis]);
            layout.strides[axis] = stride.signum().wrapping_mul(step as isize);
            first = if stride < 0 { len.saturating_sub(step).saturating_add(first) } else { first };
            real_len = stride.unsigned_abs().saturating_mul(real.shape[axis]);
        }
        Packed { layout, first, len }
    }

    fn bytes(&self) -> usize {
        self.len.saturating_mul(self.layout.dtype.size())
    }

    /// The position of each element on the diagonal of the last two axes.
    fn diagonal(&self) -> Vec<usize> {
        let Layout { shape, strides, .. } = &self.layout;
        let rows = shape.len() - 2;
        let mut found = vec![self.first];
        for axis in 0..=rows {
            let step = strides[axis] + if axis == rows { strides[rows + 1] } else { 0 };
            let along = |at: usize| {
                (0..shape[axis] as isize).map(move |it| at.strict_add_signed(it * step))
            };
            found = found.into_iter().flat_map(along).collect();
        }
        found
    }
}

impl Rehearsal {
    /// The memory that one thread needs.
    pub fn bytes(&self) -> usize {
        self.packed().iter().map(Packed::bytes).fold(0, usize::saturating_add)
    }

    /// The seconds of one call while `threads` make it again and again for `long`, if made-up numbers
    /// suit the kernel.
    pub fn seconds(&self, threads: usize, long: Duration) -> Option<f64> {
        if matches!(self.kernel, Kernel::Check(_) | Kernel::Merge { .. }) {
            return None;
        }
        let packed = self.packed();
        let layouts: Vec<_> = packed.iter().map(|it| it.layout.clone()).collect();
        let prepared = prepare(&self.kernel, &layouts, self.calls).ok()?;
        let times = std::thread::scope(|scope| {
            let own = || {
                std::thread::Builder::new()
                    .spawn_scoped(scope, || self.time(&prepared, &packed, long))
            };
            let threads: Vec<_> = std::iter::repeat_with(own).take(threads).collect();
            threads.into_iter().map(|it| it.ok()?.join().ok()?).collect::<Option<Vec<_>>>()
        })?;
        // Whatever else runs only adds time, but the very best may have had no rival.
        let mut times = times.concat();
        times.sort_unstable_by(f64::total_cmp);
        Some(times[(times.len() - 1) / 8])
    }

    fn packed(&self) -> Vec<Packed> {
        self.operands.iter().map(|layout| Packed::new(layout, self.longest)).collect()
    }

    /// The first operand whose memory this one can use.
    fn host_of(&self, packed: &[Packed], operand: usize) -> usize {
        let array = self.arrays[operand].filter(|_| operand < self.kernel.inputs(packed.len()));
        let is_alike = |&it: &usize| self.arrays[it] == array && packed[it] == packed[operand];
        array.and_then(|_| (0..operand).find(is_alike)).unwrap_or(operand)
    }

    fn time(&self, prepared: &Prepared, packed: &[Packed], long: Duration) -> Option<Vec<f64>> {
        let hosts: Vec<_> = (0..packed.len()).map(|it| self.host_of(packed, it)).collect();
        let block = |operand: usize| {
            let bytes = if hosts[operand] == operand { packed[operand].bytes() } else { 0 };
            let mut block = Block::new(bytes).ok()?;
            self.fill(packed, operand, &mut block);
            Some(block)
        };
        let blocks: Option<Vec<_>> = (0..packed.len()).map(block).collect();
        let (mut blocks, mut workspace) = (blocks?, Workspace::default());
        let (mut times, began) = (Vec::new(), Instant::now());
        let (spoils_input, mut calls) =
            (matches!(self.kernel, Kernel::Lu { .. } | Kernel::Cholesky), 1);
        while times.len() < FEWEST_SAMPLES || began.elapsed() < long {
            if spoils_input {
                self.fill(packed, 0, &mut blocks[0]);
            }
            let bases: Vec<_> = blocks.iter_mut().map(Block::as_mut_ptr).collect();
            let pointer = |(it, &host): (&Packed, &usize)| {
                bases[host].wrapping_add(it.first * it.layout.dtype.size())
            };
            let pointers: Vec<_> = packed.iter().zip(&hosts).map(pointer).collect();
            let before = time_on_core()?;
            for _ in 0..calls {
                // SAFETY: each operand lies inside a block of this thread, which only inputs share.
                unsafe { prepared.run(&pointers, &mut workspace) }.ok()?;
            }
            let sample = time_on_core()?.saturating_sub(before);
            if sample < SHORTEST_SAMPLE && !spoils_input && calls < MOST_CALLS {
                calls *= 2;
            } else {
                times.push(sample.as_secs_f64() / f64::from(calls));
            }
        }
        blocks.into_iter().for_each(Block::discard);
        Some(times)
    }

    /// Numbers near 1, indices that are in range, and matrices whose diagonal dominates.
    fn fill(&self, packed: &[Packed], operand: usize, bytes: &mut [u8]) {
        let Layout { dtype, shape, .. } = &packed[operand].layout;
        let last = &packed[packed.len() - 1].layout.shape;
        let choices = match self.kernel {
            _ if operand == packed.len() - 1 => None,
            Kernel::Gather | Kernel::Pair if operand > 0 => packed[0].layout.shape.get(operand - 1),
            Kernel::Scatter { .. } if operand > 0 => last.get(operand - 1),
            Kernel::GatherPiece(ref piece) | Kernel::ScatterPiece { ref piece, .. }
                if operand > 0 =>
            {
                piece.lens.get(operand - 1)
            }
            Kernel::SwapRows { .. } => last.iter().rev().nth(1),
            _ => None,
        };
        let is_dominant = operand == 0
            && matches!(self.kernel, Kernel::Cholesky | Kernel::TriangularSolve { .. });
        let scale = if is_dominant { 0.01 / shape[shape.len() - 1] as f64 } else { 1.0 };
        let mut random = fastrand::Rng::with_seed(operand as u64);
        let mut number = || match (choices, *dtype) {
            (Some(&len), _) => {
                Scalar::from_int(*dtype, random.i128(..).rem_euclid(len.max(1) as _))
            }
            (None, DType::Bool) => Scalar::from_bool(random.bool()),
            (None, _) if dtype.is_integer() => Scalar::from_int(*dtype, random.u8(1..100).into()),
            (None, _) => Scalar::from_f64(*dtype, scale * (0.9 + 0.2 * random.f64())),
        };
        let is_plain = matches!(self.kernel, Kernel::Map(_) | Kernel::MatMul { .. });
        let fresh = if is_plain { FEW_NUMBERS * dtype.size() } else { usize::MAX };
        let (head, rest) = bytes.split_at_mut(fresh.min(bytes.len()));
        head.chunks_exact_mut(dtype.size()).for_each(|it| it.copy_from_slice(number().as_bytes()));
        rest.chunks_mut(fresh).for_each(|it| it.copy_from_slice(&head[..it.len()]));
        for at in if is_dominant { packed[0].diagonal() } else { Vec::new() } {
            let one = Scalar::from_f64(*dtype, 1.0);
            bytes[at * dtype.size()..][..dtype.size()].copy_from_slice(one.as_bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use partita_base::{MapProgram, Triangle};

    use super::*;

    fn layout(dtype: DType, shape: &[usize], strides: &[isize]) -> Layout {
        Layout { dtype, shape: shape.into(), strides: strides.into() }
    }

    #[test]
    fn packing_keeps_the_order_of_axes_and_stays_inside_its_memory() {
        let real = layout(DType::F64, &[3, 1000, 7, 50], &[0, -1, 50_000_000, -1_000_000]);
        let Packed { layout, first, len } = Packed::new(&real, 100);
        assert_eq!(layout.shape[..], [3, 100, 7, 50]);
        assert_eq!(layout.strides[..], [0, -1, 108 * 50, -108]);
        assert_eq!((first, len), (99 + 108 * 49, 108 * 50 * 7));
    }

    #[test]
    fn kernels_that_refuse_some_numbers_accept_the_made_up_ones() {
        let square = layout(DType::F64, &[2, 300, 300], &[1 << 20, 1, 1000]);
        let [row, indices] = [DType::F64, DType::I64].map(|dtype| Layout::dense(dtype, &[90]));
        let table = Layout::dense(DType::F64, &[5]);
        let solve = Kernel::TriangularSolve { triangle: Triangle::Lower, unit_diagonal: false };
        for (kernel, operands) in [
            (Kernel::Cholesky, vec![square.clone()]),
            (solve, vec![square.clone(), square.clone()]),
            (Kernel::Gather, vec![table.clone(), indices.clone(), row.clone()]),
            (Kernel::Scatter { fold: None }, vec![row, indices, table]),
            (Kernel::Map(MapProgram::copy(DType::F64, None)), vec![square.clone(), square]),
        ] {
            let arrays = vec![Some(0); operands.len()];
            let rehearsal = Rehearsal { kernel, operands, arrays, longest: 64, calls: 1 };
            assert!(
                rehearsal.seconds(2, Duration::ZERO).is_some_and(|it| it > 0.0),
                "{rehearsal:?}"
            );
        }
    }
}
