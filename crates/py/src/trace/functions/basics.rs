//! Entries for elementwise functions, indexing, views, reductions and the trace itself.

use partita_array::{Array, Casting, Form, Index, Operand, Order, Over, Placed, Strided, Ufunc};
use partita_base::{DType, Failure, ReduceOp};
use partita_ir::{HostCall, Op, Tensor};

functions! { tracer;
    operator(ufunc: Ufunc, operands: Vec<Operand>) => tracer.operator(ufunc, &operands);
    get(x: Array, key: Vec<Index>) => x.get(&key);
    set(x: Array, key: Vec<Index>, value: Operand) => x.set(&key, value);
    ufunc(ufunc: Ufunc, operands: Vec<Operand>, dtype: Option<DType>) => tracer.ufunc(ufunc, &operands, dtype);
    store(out: Array, result: Array, mask: Option<Array>, casting: Casting) => out.store(&result, mask.as_ref(), casting);
    select(condition: Operand, yes: Operand, no: Operand) => tracer.select(condition, yes, no);
    result_type(operands: Vec<Operand>) => partita_array::result_type(&operands);

    masked(x: Array, key: Vec<Index>) => x.masked(&key);
    assign_full(x: Array, key: Vec<Index>, full: Operand) => x.masked(&key).and_then(|masked| masked.map(|masked| masked.assign_full(&full)).transpose());
    scatter(x: Array, key: Vec<Index>, value: Operand, fold: ReduceOp) => x.scatter(&key, &value, Some(fold));
    is_same_computation(x: Array, other: Array) => x.is_same_computation(&other);

    as_array(x: Array) => x.as_array();
    copy(x: Array, order: Order) => x.copy_in(order);
    astype(x: Array, dtype: DType) => x.astype(dtype);
    item(x: Array, weak: bool) => x.item(if weak { Form::Weak } else { Form::Scalar });
    part(x: Operand, imaginary: bool) => x.to_array(tracer, x.dtype()).and_then(|x| x.part(imaginary));
    read_only(x: Array) => x.read_only();
    is_contiguous(x: Array, order: Order) => x.is_contiguous(order);
    allocation(x: Array) => x.allocation();
    address(x: Array) => x.address();

    transpose(x: Array, axes: Option<Vec<isize>>) => axes.map_or_else(|| Ok(x.t()), |axes| x.transpose(&axes));
    swapaxes(x: Array, first: isize, second: isize) => x.swapaxes(first, second);
    moveaxis(x: Array, source: Vec<isize>, destination: Vec<isize>) => x.moveaxis(&source, &destination);
    broadcast_to(x: Array, shape: Vec<usize>) => x.broadcast_to(&shape);
    expand_dims(x: Array, axes: Vec<isize>) => x.expand_dims(&axes);
    squeeze(x: Array, axes: Option<Vec<isize>>) => x.squeeze(axes.as_deref());
    flip(x: Array, axes: Option<Vec<isize>>) => x.flip(axes.as_deref());
    diagonal(x: Array, offset: isize, first: isize, second: isize) => x.diagonal(offset, first, second);
    diagonal_mut(x: Array, offset: isize, first: isize, second: isize) => x.diagonal_mut(offset, first, second);
    diag(x: Array, offset: isize) => x.diag(offset);
    sliding_windows(x: Array, len: usize, axis: isize) => x.sliding_windows(len, axis);
    reshape(x: Array, shape: Vec<isize>, order: Order) => x.reshape_in(&shape, order);
    ravel(x: Array, order: Order) => x.ravel(order);
    concatenate(parts: Vec<Array>, axis: isize) => Array::concatenate(&parts, axis);

    reduce(op: ReduceOp, x: Array, over: Over, dtype: Option<DType>) => x.reduce(op, &over, dtype);
    identity(op: ReduceOp, dtype: DType) => tracer.scalar(op.identity(dtype));
    combine(op: ReduceOp, x: Array, other: Operand) => x.combine(op, &other);
    accumulate(op: ReduceOp, x: Array, axis: Option<isize>, dtype: Option<DType>) => x.accumulate(op, axis, dtype);
    mean(x: Array, over: Over) => x.mean(&over);
    var(x: Array, over: Over, ddof: f64) => x.var(&over, ddof);
    argmin(x: Array, over: Over) => x.argmin(&over);
    argmax(x: Array, over: Over) => x.argmax(&over);

    matmul(a: Array, b: Array) => a.matmul(&b);
    solve(a: Array, b: Array) => a.solve(&b);
    cholesky(a: Array) => a.cholesky();

    constant(tensor: Tensor) => tracer.constant(tensor.dtype(), &tensor.ty.shape, tensor.bytes.into());
    full(dtype: DType, shape: Vec<usize>, value: Operand) => tracer.full(dtype, &shape, value);
    full_like(x: Array, value: Operand, dtype: DType) => x.full_like(value, dtype);
    arange(len: usize) => tracer.arange(len);
    pcg64(state: Array, dtype: DType, shape: Vec<usize>) => tracer.pcg64(&state, dtype, &shape);
    eye(dtype: DType, rows: usize, columns: usize, offset: i64) => tracer.eye(dtype, rows, columns, offset);

    check(failed: Array, message: String) => tracer.check(&failed, Failure::BadValue(message));
    check_overflow(failed: Array, message: String) => tracer.check(&failed, Failure::Overflow(message));
    check_division(failed: Array, message: String) => tracer.check(&failed, Failure::ZeroDivision(message));
    host(call: HostCall, args: Vec<Array>) => tracer.emit_all(Op::Host(call.into()), &args.iter().collect::<Vec<_>>());
    enter_loop(control: Array, state: Vec<Array>) => tracer.enter_loop(&control, &state);
    leave_loop(control: Array, state: Vec<Array>) => tracer.leave_loop(&control, &state);
    enter_branch(condition: Array) => tracer.enter_branch(&condition);
    switch_branch(results: Vec<Array>) => tracer.switch_branch(&results);
    leave_branch(results: Vec<Array>) => tracer.leave_branch(&results);
    copy_here(x: Array) => tracer.copy_here(&x);
    input(dtype: DType, shape: Vec<usize>) => tracer.input(dtype, &shape);
    with_strides(x: Array, strides: Vec<isize>) => x.with_strides(&strides);
    share_memory(members: Vec<Placed>) => tracer.share_memory(members);
    written(x: Array) => x.written();
    is_constant(x: Array) => x.is_constant();
    unfixed_inputs(x: Array) => x.unfixed_inputs();
    fix_input(index: usize, tensor: Tensor) => tracer.fix_input(index, tensor);
    evaluate(x: Array) => x.evaluate();
    restrided(x: Array, dtype: DType, offset: isize, shape: Vec<usize>, strides: Vec<isize>) => x.restrided(dtype, Strided { offset, shape: &shape, strides: &strides });
    effort_since(first: usize) => tracer.effort_since(first);
    finish(outputs: Vec<Array>) => tracer.finish(&outputs);
}
