//! Operands that do not suit the program.

use partita_base::{DType, Func, Kernel, Layout, MapProgram, UnaryFn};
use partita_kernels::prepare;

use super::harness::{dense, single};

#[test]
fn each_mismatch_is_named() {
    let copy = MapProgram::copy(DType::F64, None);
    let good = dense(DType::F64, &[2, 3]);
    let with = |strides: &[isize]| Layout { strides: strides.into(), ..good.clone() };
    let endless = Layout { shape: [usize::MAX, 2][..].into(), ..with(&[0, 0]) };
    let ill_typed = single(Func::Unary(UnaryFn::Not), &[DType::F64], None);
    for (program, operands, reason) in [
        (&ill_typed, vec![good.clone(); 2], "wrong type"),
        (&copy, vec![], "0 operands were given for 2"),
        (&copy, vec![good.clone(), dense(DType::I8, &[2, 3])], "operand 1 is int8, not float64"),
        (&copy, vec![good.clone(), dense(DType::F64, &[3, 2])], "operand 1 has shape [3, 2]"),
        (&copy, vec![with(&[1]), good.clone()], "operand 0 has strides [1]"),
        (&copy, vec![with(&[isize::MIN, 1]), good.clone()], "operand 0 is too large"),
        (&copy, vec![endless; 2], "operand 0 is too large"),
    ] {
        let error = prepare(&Kernel::Map(program.clone()), &operands, 1).err().unwrap();
        assert!(error.0.contains(reason), "{error}");
    }
}
