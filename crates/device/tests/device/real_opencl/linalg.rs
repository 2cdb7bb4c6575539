//! Products and solves of small whole numbers, which are exact.

use partita_base::{DType, Kernel, Triangle};

use super::harness::{Array, Memory, float, indices};

/// Two matrices with gaps: by rows, by columns, or backwards with no unit stride.
fn stack(memory: &mut Memory, dtype: DType, [rows, columns]: [usize; 2], form: usize) -> Array {
    let (pitch, shape) = (2 * rows.max(columns) as isize + 3, [2, rows, columns]);
    let (plane, random) = (pitch * pitch, &mut fastrand::Rng::with_seed(memory.0.len() as u64));
    let all = memory.random(dtype, &[2 * plane as usize], random);
    match form {
        0 => all.viewed(1, &shape, &[plane, pitch, 1]),
        1 => all.viewed(1, &shape, &[plane, 1, pitch]),
        _ => all.viewed(plane as usize - 1, &shape, &[plane, -pitch, -2]),
    }
}

fn element(memory: &Memory, [a, b]: [&Array; 2], index: &[usize]) -> f64 {
    let term = |k| {
        memory.get(a, &[index[0], index[1], k]).to_f64()
            * memory.get(b, &[index[0], k, index[2]]).to_f64()
    };
    (0..a.layout.shape[2]).map(term).sum()
}

fn check_product(dtype: DType, [m, n, k]: [usize; 3], forms: [usize; 3], negate: bool, far: bool) {
    let mut memory = Memory::default();
    let operands = [([m, k], forms[0]), ([k, n], forms[1]), ([m, n], forms[2])];
    let operands = operands.map(|(sides, form)| stack(&mut memory, dtype, sides, form));
    let ([a, b, c], accumulate) = (&operands, negate);
    let mut expected = Vec::new();
    for index in indices(&c.layout.shape) {
        let product = element(&memory, [a, b], &index);
        expected.push(if negate { memory.get(c, &index).to_f64() - product } else { product });
        if !accumulate {
            memory.set(c, &index, float(f64::NAN));
        }
    }
    let kernel = Kernel::MatMul { negate, accumulate, lower_only: false };
    let reach = if far { 9000 } else { usize::MAX };
    let mut after = memory.after_device_of(reach, &kernel, &operands);
    for (index, expected) in indices(&c.layout.shape).zip(expected) {
        assert_eq!(after.get(c, &index).to_f64(), expected, "{index:?} of {operands:?}");
        after.set(c, &index, memory.get(c, &index));
    }
    assert!(after == memory, "bytes outside the result changed");
}

#[test]
fn products_take_every_layout() {
    for forms in [[0, 0, 0], [1, 0, 1], [0, 1, 0], [1, 1, 0], [2, 2, 2]] {
        check_product(DType::F64, [37, 41, 19], forms, forms[0] == 1, false);
    }
    check_product(DType::F64, [37, 41, 19], [0, 1, 0], true, true);
    check_product(DType::F32, [37, 41, 19], [0, 0, 0], false, false);
}

#[test]
fn products_beyond_the_librarys_reach_are_cut() {
    for (sides, negate) in [([81, 75, 83], false), ([37, 90, 40], true)] {
        check_product(DType::F64, sides, [0, 1, 0], negate, true);
    }
}

#[test]
fn narrow_and_empty_products() {
    for sides in [[50, 1, 70], [3, 3, 150], [40, 40, 0], [0, 3, 3]] {
        check_product(DType::F64, sides, [0, 2, 1], sides[0] == 3, false);
    }
}

#[test]
fn lower_triangles_of_symmetric_and_other_products() {
    for (form, symmetric) in [(0, true), (1, true), (0, false)] {
        let mut memory = Memory::default();
        let [a, other] = [(); 2].map(|()| stack(&mut memory, DType::F64, [45, 20], 0));
        let strides = [0, 2, 1].map(|axis| a.layout.strides[axis]);
        let b = if symmetric { &a } else { &other }.viewed(0, &[2, 20, 45], &strides);
        let c = stack(&mut memory, DType::F64, [45, 45], form);
        let kernel = Kernel::MatMul { negate: true, accumulate: true, lower_only: true };
        let after = memory.after_device(&kernel, &[a.clone(), b.clone(), c.clone()]);
        for index in indices(&c.layout.shape).filter(|index| index[1] >= index[2]) {
            let expected = memory.get(&c, &index).to_f64() - element(&memory, [&a, &b], &index);
            assert_eq!(after.get(&c, &index).to_f64(), expected);
        }
    }
}

#[test]
fn solves_read_only_their_triangle() {
    for (triangle, unit_diagonal, [n, k], form) in [
        (Triangle::Lower, true, [75, 40], 0),
        (Triangle::Upper, false, [75, 40], 1),
        (Triangle::Lower, false, [33, 1], 2),
    ] {
        let mut memory = Memory::default();
        let [a, x, b] = [n, k, k].map(|columns| stack(&mut memory, DType::F64, [n, columns], form));
        let is_outside =
            |i: &[usize]| i[1] != i[2] && (i[1] < i[2]) == (triangle == Triangle::Lower);
        for index in indices(&a.layout.shape).filter(|i| is_outside(i) || i[1] == i[2]) {
            let diagonal = if unit_diagonal { 1.0 } else { 2.0 };
            memory.set(&a, &index, float(if is_outside(&index) { 0.0 } else { diagonal }));
        }
        for index in indices(&b.layout.shape) {
            memory.set(&b, &index, float(element(&memory, [&a, &x], &index)));
        }
        let is_unread = |i: &Vec<usize>| is_outside(i) || (unit_diagonal && i[1] == i[2]);
        for index in indices(&a.layout.shape).filter(is_unread) {
            memory.set(&a, &index, float(f64::NAN));
        }
        let kernel = Kernel::TriangularSolve { triangle, unit_diagonal };
        let after = memory.after_device(&kernel, &[a, b.clone()]);
        for index in indices(&b.layout.shape) {
            assert_eq!(after.get(&b, &index).to_f64(), memory.get(&x, &index).to_f64());
        }
    }
}
