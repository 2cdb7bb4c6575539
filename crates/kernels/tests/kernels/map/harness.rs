//! Arrays in any layout, and two ways to run a map on them.

use fastrand::Rng;
use num_complex::c64;
use partita_base::{
    DType, Func, Kernel, Layout, MapOutput, MapProgram, ReduceOp, Reg, Scalar, ScalarOp,
    dense_strides,
};
use partita_kernels::{Workspace, prepare};

/// Counts of calls that never repay compiling, and that always do.
pub const CALLS: [usize; 2] = [0, usize::MAX];

/// Elements before and after each array, where a stray write shows.
const MARGIN: usize = 17;

#[derive(Clone)]
pub struct Array {
    pub layout: Layout,
    memory: Vec<u128>,
    first: usize,
    capacity: usize,
}

impl Array {
    /// An array whose memory, gaps and margins included, holds values from `fill`.
    pub fn new(layout: Layout, mut fill: impl FnMut() -> Scalar) -> Array {
        let reaches = (layout.shape.iter().zip(&layout.strides))
            .map(|(&len, &stride)| len.saturating_sub(1) as isize * stride);
        let first = MARGIN + reaches.clone().map(|reach| (-reach).max(0) as usize).sum::<usize>();
        let capacity = 2 * MARGIN + 1 + reaches.map(isize::unsigned_abs).sum::<usize>();
        let memory = vec![0; (capacity * layout.dtype.size()).div_ceil(16)];
        let mut array = Array { layout, memory, first, capacity };
        (0..capacity).for_each(|at| array.set(at, fill()));
        array
    }

    pub fn vector(values: &[Scalar]) -> Array {
        let mut array = Array::new(dense(values[0].dtype(), &[values.len()]), || values[0]);
        values.iter().enumerate().for_each(|(at, &value)| array.set(MARGIN + at, value));
        array
    }

    fn position(&self, index: &[usize]) -> usize {
        let steps =
            index.iter().zip(&self.layout.strides).map(|(&at, stride)| at as isize * stride);
        self.first.wrapping_add_signed(steps.sum())
    }

    fn get(&self, at: usize) -> Scalar {
        let start = at * self.layout.dtype.size();
        Scalar::from_bytes(self.layout.dtype, &self.memory[start / 16].to_ne_bytes()[start % 16..])
    }

    fn set(&mut self, at: usize, value: Scalar) {
        let start = at * self.layout.dtype.size();
        let mut word = self.memory[start / 16].to_ne_bytes();
        word[start % 16..][..value.as_bytes().len()].copy_from_slice(value.as_bytes());
        self.memory[start / 16] = u128::from_ne_bytes(word);
    }

    pub fn at(&self, index: &[usize]) -> Scalar {
        self.get(self.position(index))
    }

    /// Every element of the memory, gaps and margins included.
    pub fn contents(&self) -> impl Iterator<Item = Scalar> {
        (0..self.capacity).map(|at| self.get(at))
    }
}

pub fn dense(dtype: DType, shape: &[usize]) -> Layout {
    Layout { dtype, shape: shape.into(), strides: dense_strides(shape) }
}

/// The program `func(inputs)`.
pub fn single(func: Func, inputs: &[DType], fold: Option<ReduceOp>) -> MapProgram {
    let count = inputs.len() as u32;
    let apply = ScalarOp::Apply(func, (0..count).map(Reg).collect());
    let ops = (0..count).map(ScalarOp::Load).chain([apply]).collect();
    let outputs = vec![MapOutput { value: Reg(count), fold }];
    MapProgram { inputs: inputs.into(), ops, outputs, reserved: false }
}

/// Runs the kernel. `operands` says which array each operand is.
pub fn run(program: &MapProgram, arrays: &mut [Array], operands: &[usize], calls: usize) {
    let layouts: Vec<_> = operands.iter().map(|&at| arrays[at].layout.clone()).collect();
    let prepared = prepare(&Kernel::Map(program.clone()), &layouts, calls).unwrap();
    let firsts: Vec<_> = (arrays.iter_mut())
        .map(|array| {
            let offset = array.first * array.layout.dtype.size();
            array.memory.as_mut_ptr().cast::<u8>().wrapping_add(offset)
        })
        .collect();
    let pointers: Vec<_> = operands.iter().map(|&at| firsts[at]).collect();
    // SAFETY: each array's memory covers its layout.
    unsafe { prepared.run(&pointers, &mut Workspace::default()) }.unwrap();
}

/// As [`run`], one element at a time, by the definitions.
pub fn run_plainly(program: &MapProgram, arrays: &mut [Array], operands: &[usize]) {
    let shape = arrays[0].layout.shape.clone();
    let (mut index, mut values) = (vec![0; shape.len()], Vec::<Scalar>::new());
    for mut flat in 0..shape.iter().product() {
        for (at, len) in index.iter_mut().zip(&shape).rev() {
            (*at, flat) = (flat % len, flat / len);
        }
        values.clear();
        for op in &program.ops {
            values.push(match op {
                ScalarOp::Load(input) => arrays[operands[*input as usize]].at(&index),
                ScalarOp::Constant(value) => *value,
                ScalarOp::Apply(func, args) => {
                    func.apply(&args.iter().map(|arg| values[arg.index()]).collect::<Vec<_>>())
                }
            });
        }
        for (output, &at) in program.outputs.iter().zip(&operands[program.inputs.len()..]) {
            let (value, array) = (values[output.value.index()], &mut arrays[at]);
            let fold = |op: ReduceOp| Func::Binary(op.combine()).apply(&[array.at(&index), value]);
            array.set(array.position(&index), output.fold.map_or(value, fold));
        }
    }
}

/// Values at which functions tend to go wrong.
pub fn special_values(dtype: DType) -> Vec<Scalar> {
    if !dtype.is_inexact() {
        let top = 1 << (8 * dtype.size() - 1);
        let values = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 100, top - 1, top, (1 << 53) + 1];
        return values.iter().flat_map(|&x| [x, -x]).map(|x| Scalar::from_int(dtype, x)).collect();
    }
    let few = [0.0, 0.5, 1.0, 2.5, 3.0, f64::INFINITY, f64::NAN];
    let signed = |values: &[f64]| values.iter().flat_map(|&x| [x, -x]).collect::<Vec<_>>();
    if dtype.is_complex() {
        let parts = signed(&[0.0, 1.5, f64::INFINITY, f64::NAN]);
        let pairs = parts.iter().flat_map(|&re| parts.iter().map(move |&im| c64(re, im)));
        return pairs.map(|z| Scalar::from_complex(dtype, z)).collect();
    }
    let small = [5e-324, 1e-310, f64::MIN_POSITIVE, 1e-200, 1.4e-45, 1e-40, 1e-20, 1e-8, 0.1];
    let middling = [2.0, 10.0, 27.0, 88.7, 89.4, 103.9, 709.7, 710.4, 745.1, 1024.0, 1074.0];
    let large = [2f64.powi(31), 2f64.powi(52) + 1.0, 2f64.powi(63), 1e22, 3.4e38, 1e200, f64::MAX];
    let values = signed(&[&few[..], &small, &middling, &large].concat());
    values.into_iter().map(|x| Scalar::from_f64(dtype, x)).collect()
}

/// A value of modest size, or now and then one that is not finite.
pub fn random_value(rng: &mut Rng, dtype: DType) -> Scalar {
    let mut part = || match rng.u8(..) {
        0 => f64::NAN,
        1 => f64::INFINITY,
        2..64 => f64::from(rng.i8(-3..4)),
        _ => rng.f64() * 20.0 - 10.0,
    };
    match dtype {
        DType::Bool => Scalar::from_bool(rng.bool()),
        _ if dtype.is_inexact() => Scalar::from_complex(dtype, c64(part(), part())),
        _ => Scalar::from_int(dtype, (rng.i64(..) >> rng.u8(..64)).into()),
    }
}

/// How many floats lie between two values: 0 for two NaNs, and the most for unlike kinds.
pub fn ulps(a: Scalar, b: Scalar) -> u64 {
    let part = |x: f64, y: f64| match () {
        () if x.is_nan() && y.is_nan() => 0,
        () if x.is_finite() != y.is_finite() || x.is_nan() || y.is_nan() => u64::MAX,
        () if x.is_sign_negative() != y.is_sign_negative() => u64::MAX,
        () if a.dtype().real() == DType::F64 => x.to_bits().abs_diff(y.to_bits()),
        () => (x as f32).to_bits().abs_diff((y as f32).to_bits()).into(),
    };
    let (x, y) = (a.to_complex(), b.to_complex());
    match a.dtype().is_inexact() {
        true => part(x.re, y.re).max(part(x.im, y.im)),
        false if a == b => 0,
        false => u64::MAX,
    }
}
