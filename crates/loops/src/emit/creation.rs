//! New arrays: of a shape, of items, or of pieces of others.

use std::rc::Rc;

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use partita_array::promote_types;
use partita_base::{DType, Kernel, Scalar};

use super::Emitter;
use super::calls::Args;
use super::reductions::axis_of;
use super::value::{Array, Value, Word, Words};
use crate::MOST_AXES;
use crate::routines::{Action, Watch};

/// The dtype that an argument names, or `Some(None)` if there is no argument.
pub(super) fn named_dtype(value: Option<&Value>) -> Option<Option<DType>> {
    match value {
        None => Some(None),
        Some(Value::DType(dtype, _)) => Some(Some(*dtype)),
        Some(_) => None,
    }
}

/// The lengths of nested items, and their leaves in C order. They must be regular.
fn flatten<'a>(value: &'a Value, leaves: &mut Vec<&'a Value>) -> Option<Vec<usize>> {
    let Some(items) = value.items() else {
        leaves.push(value);
        return Some(Vec::new());
    };
    let shapes = items.iter().map(|it| flatten(it, leaves)).collect::<Option<Vec<_>>>()?;
    let first = shapes.first().filter(|first| shapes.iter().all(|it| it == *first))?;
    Some([items.len()].into_iter().chain(first.iter().copied()).collect())
}

impl Emitter<'_> {
    /// An integer, or a sequence of at least one.
    pub(super) fn lengths(&mut self, value: &Value) -> Option<Words> {
        let items = value.items().unwrap_or(std::slice::from_ref(value));
        (1..=MOST_AXES).contains(&items.len()).then_some(())?;
        items.iter().map(|it| self.index(it)).collect()
    }

    /// In C order.
    pub(super) fn new_array(&mut self, dtype: DType, shape: &[Word], is_zeroed: bool) -> Rc<Array> {
        let args: Vec<_> = shape.iter().map(|&len| Value::int(len)).collect();
        let answer = self.call_routine(
            Action::New { is_zeroed },
            &args,
            Some((dtype, shape.len())),
            Watch::Nothing,
        );
        let Value::Array(array) = answer.value else { unreachable!("the shape has an axis") };
        let mut array = Array::clone(&array);
        // What is known here saves checks later.
        for (own, &len) in array.shape.iter_mut().zip(shape) {
            *own = if self.integer_literal(len).is_some_and(|it| (0..1 << 30).contains(&it)) {
                len
            } else {
                *own
            };
        }
        array.strides[shape.len() - 1] = self.int(dtype.size() as i64);
        Rc::new(array)
    }

    pub(super) fn create(&mut self, name: &str, args: Args) -> Option<Value> {
        let (kind, is_like) = name.strip_suffix("_like").map_or((name, false), |kind| (kind, true));
        let first = if is_like { "a" } else { "shape" };
        let (model, fill, dtype) = if kind == "full" {
            let [model, fill, dtype] = args.bind([first, "fill_value", "dtype"])?;
            (model?, fill?.number()?, named_dtype(dtype)?)
        } else {
            let [model, dtype] = args.bind([first, "dtype"])?;
            let fill = self.literal(Scalar::from_int(DType::F64, (kind == "ones").into()));
            (model?, fill, named_dtype(dtype)?)
        };
        let like = if is_like { Some(self.array(model)?) } else { None };
        let dtype = dtype.or(like.as_ref().map(|it| it.dtype)).unwrap_or(fill.dtype);
        let fill = self.convert(fill, dtype)?.into();
        let shape = match &like {
            Some(like) if like.axes() > 1 => return Some(self.filled_like(like, &fill)),
            Some(like) => like.shape.clone(),
            None => self.lengths(model)?,
        };
        let is_filled = matches!(kind, "ones" | "full");
        let array = self.new_array(dtype, &shape, !is_filled);
        if is_filled {
            self.fill(&array, &fill);
        }
        Some(Value::Array(array))
    }

    pub(super) fn identity(&mut self, side: Word) -> Value {
        let array = self.new_array(DType::F64, &[side, side], true);
        let step = self.add(array.strides[0], array.strides[1]);
        let diagonal = Array {
            shape: array.shape[..1].into(),
            strides: [step][..].into(),
            ..Array::clone(&array)
        };
        let one = self.literal(Scalar::from_int(DType::F64, 1));
        self.fill(&Rc::new(diagonal), &one.into());
        Value::Array(array)
    }

    pub(super) fn arange(&mut self, args: &[Value]) -> Option<Value> {
        let are_whole = args.iter().all(|it| it.number().is_some_and(|it| it.dtype == DType::I64));
        (are_whole && args.len() <= 2).then_some(())?;
        let Value::Range(range) = self.range(args)? else { return None };
        let array = Value::Array(self.new_array(DType::I64, &[range.len], false));
        let operands = [Value::int(range.start), array.clone()];
        self.call_routine(Action::Kernel(Kernel::Iota), &operands, None, Watch::Nothing);
        Some(array)
    }

    /// `np.array` of nested tuples and lists, whose leaves are numbers or else alike arrays.
    pub(super) fn array_of_items(&mut self, items: &Value, dtype: Option<DType>) -> Option<Value> {
        let mut leaves = Vec::new();
        let lengths = flatten(items, &mut leaves)?;
        let elements = leaves.iter().map(|it| it.elements()).collect::<Option<Vec<_>>>()?;
        let axes = elements[0].1;
        (elements.iter().all(|it| it.1 == axes) && lengths.len() + axes <= MOST_AXES)
            .then_some(())?;
        let dtype = dtype.or_else(|| elements.iter().map(|it| it.0).reduce(promote_types))?;
        let mut shape: Words = lengths.iter().map(|&len| self.int(len as i64)).collect();
        for leaf in &leaves {
            if let (Value::Array(first), Value::Array(leaf)) = (leaves[0], leaf) {
                first
                    .shape
                    .iter()
                    .zip(&leaf.shape)
                    .for_each(|(&a, &b)| self.guard_that(a, IntCC::Equal, b));
            }
        }
        if let Value::Array(first) = leaves[0] {
            shape.extend_from_slice(&first.shape);
        }
        let leaves =
            leaves.iter().map(|it| self.stored_as(it, dtype)).collect::<Option<Vec<_>>>()?;
        let array = self.new_array(dtype, &shape, false);
        let depth = lengths.len();
        for (at, leaf) in leaves.iter().enumerate() {
            if axes == 0 {
                self.store(leaf, array.data, at * dtype.size());
            } else {
                let at = self.int(at as i64);
                let data = self.advance(array.data, at, array.strides[depth - 1]);
                let (shape, strides) = (array.shape[depth..].into(), array.strides[depth..].into());
                self.fill(&Rc::new(Array { data, shape, strides, ..Array::clone(&array) }), leaf);
            }
        }
        Some(Value::Array(array))
    }

    /// `len` items from `start` along an axis, which are inside.
    fn piece(&mut self, array: &Array, axis: usize, start: Word, len: Word) -> Rc<Array> {
        let mut piece = self.view_of(array);
        (piece.data, piece.shape[axis]) =
            (self.advance(array.data, start, array.strides[axis]), len);
        Rc::new(piece)
    }

    pub(super) fn concatenate(&mut self, pieces: &Value, axis: i64) -> Option<Value> {
        let pieces = pieces.items()?.iter().map(|it| self.array(it)).collect::<Option<Vec<_>>>()?;
        let first =
            pieces.first().filter(|first| pieces.iter().all(|it| it.axes() == first.axes()))?;
        let axis = axis_of(axis, first.axes())?;
        let dtype = pieces.iter().map(|it| it.dtype).reduce(promote_types)?;
        let (mut shape, mut starts) = (first.shape.clone(), Vec::new());
        shape[axis] = self.int(0);
        for piece in &pieces {
            for other in (0..shape.len()).filter(|&other| other != axis) {
                self.guard_that(piece.shape[other], IntCC::Equal, shape[other]);
            }
            // NumPy's result follows the layout of its pieces.
            self.guard_c_order(piece);
            starts.push(shape[axis]);
            shape[axis] = self.add(shape[axis], piece.shape[axis]);
        }
        let array = self.new_array(dtype, &shape, false);
        for (piece, start) in pieces.iter().zip(starts) {
            let target = self.piece(&array, axis, start, piece.shape[axis]);
            let source = self.cast(&Value::Array(piece.clone()), dtype)?;
            self.fill(&target, &source);
        }
        Some(Value::Array(array))
    }

    /// That each axis of more than one element has longer strides than those after it.
    fn guard_c_order(&mut self, array: &Array) {
        let mut longest = self.int(0);
        for axis in (0..array.axes()).rev().filter(|_| array.axes() > 1) {
            let stride = self.builder.ins().iabs(array.strides[axis]);
            let is_long = self.compare_with(IntCC::SignedGreaterThan, array.shape[axis], 1);
            let stride = self.select(is_long, stride, longest);
            self.guard_that(stride, IntCC::SignedGreaterThanOrEqual, longest);
            longest = stride;
        }
    }

    pub(super) fn roll(&mut self, array: &Array, shift: Word, axis: usize) -> Value {
        let (zero, len) = (self.int(0), array.shape[axis]);
        self.guard_that(len, IntCC::SignedGreaterThan, zero);
        self.guard_c_order(array);
        let [_, wrapped] = self.floor_division(shift, len);
        let kept = self.sub(len, wrapped);
        let result = self.new_array(array.dtype, &array.shape, false);
        for (to, from, count) in [(wrapped, zero, kept), (zero, kept, wrapped)] {
            let (target, source) =
                (self.piece(&result, axis, to, count), self.piece(array, axis, from, count));
            self.fill(&target, &Value::Array(source));
        }
        Value::Array(result)
    }
}
