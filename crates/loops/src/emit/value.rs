//! Python's values while a loop is being compiled: a type, and the words that will hold one.

use std::rc::Rc;

use cranelift_codegen::ir::{self, types};
use partita_base::{DType, Func, Kind};
use smallvec::{SmallVec, smallvec};

use crate::spreading::Slab;
use crate::{ArrayType, NumberType, Register, Spelling, Type};

pub(super) type Word = ir::Value;
pub(super) type Words = SmallVec<[Word; 4]>;

/// A bool is a byte, 0 or 1. Every integer is widened to 64 bits.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Number {
    pub dtype: DType,
    pub is_python: bool,
    pub re: Word,
    pub im: Option<Word>,
}

impl Number {
    pub(super) fn python(dtype: DType, re: Word) -> Number {
        Number { dtype, is_python: true, re, im: None }
    }

    pub(super) fn numpy(dtype: DType, re: Word) -> Number {
        Number { dtype, is_python: false, re, im: None }
    }

    pub(super) fn as_python(self) -> Number {
        Number { is_python: true, ..self }
    }

    pub(super) fn as_numpy(self) -> Number {
        Number { is_python: false, ..self }
    }

    pub(super) fn parts(self) -> impl Iterator<Item = Word> {
        [self.re].into_iter().chain(self.im)
    }
}

/// Whose memory an array is in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// That of an array which this round of the unit's loop has made.
    Private,
    /// It is the array in this register, which the loop never writes.
    Input(Register),
    /// It is a view of such an array.
    Part(Register, Option<Slab>),
    Unknown,
}

#[derive(Clone, PartialEq)]
pub(super) struct Array {
    pub source: Source,
    pub dtype: DType,
    pub is_writable: bool,
    pub owner: Word,
    pub origin: Word,
    pub data: Word,
    pub shape: Words,
    pub strides: Words,
}

impl Array {
    pub(super) fn axes(&self) -> usize {
        self.shape.len()
    }
}

/// An elementwise result that has not been computed, so that it can fuse with what reads it.
#[derive(PartialEq)]
pub(super) struct Lazy {
    pub dtype: DType,
    pub axes: usize,
    pub func: Func,
    pub args: Vec<Value>,
}

/// A value of one of several types. The words of the others mean nothing.
#[derive(PartialEq)]
pub(super) struct Union {
    pub tag: Word,
    pub choices: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Range {
    pub start: Word,
    pub stop: Word,
    pub step: Word,
    pub len: Word,
}

/// Only a register holds a lazy value or a union; no other value does.
#[derive(Clone, PartialEq)]
pub(super) enum Value {
    Unbound,
    None,
    Ellipsis,
    DType(DType, Spelling),
    Number(Number),
    Array(Rc<Array>),
    Tuple(Rc<[Value]>),
    List(Rc<[Value]>),
    Slice(Rc<[Value]>),
    Range(Range),
    Generator { is_legacy: bool, owner: Word, bits: Word },
    HeldList { owner: Word, address: Word },
    Character(Word),
    Text { owner: Word, address: Word, len: Word },
    Member { owner: Word, value: Word },
    Object(Word),
    Lazy(Rc<Lazy>),
    Union(Rc<Union>),
}

impl From<Number> for Value {
    fn from(number: Number) -> Value {
        Value::Number(number)
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Value {
        Value::Array(Rc::new(array))
    }
}

impl Value {
    pub(super) fn int(word: Word) -> Value {
        Number::python(DType::I64, word).into()
    }

    pub(super) fn bool(word: Word) -> Value {
        Number::python(DType::Bool, word).into()
    }

    pub(super) fn number(&self) -> Option<Number> {
        if let Value::Number(number) = self { Some(*number) } else { None }
    }

    /// The items of a tuple or a list.
    pub(super) fn items(&self) -> Option<&[Value]> {
        if let Value::Tuple(items) | Value::List(items) = self { Some(items) } else { None }
    }

    /// The type of its elements and its number of axes, if it is a number or an array.
    pub(super) fn elements(&self) -> Option<(DType, usize)> {
        match self {
            Value::Number(number) => Some((number.dtype, 0)),
            Value::Array(array) => Some((array.dtype, array.axes())),
            Value::Lazy(lazy) => Some((lazy.dtype, lazy.axes)),
            _ => None,
        }
    }

    pub(super) fn source(&self) -> Source {
        if let Value::Array(array) = self { array.source } else { Source::Unknown }
    }

    pub(super) fn with_source(self, source: Source) -> Value {
        match self {
            Value::Array(array) => Array { source, ..Rc::unwrap_or_clone(array) }.into(),
            other => other,
        }
    }

    pub(super) fn is_array(&self) -> bool {
        matches!(self, Value::Array(_) | Value::Lazy(_))
    }

    pub(super) fn choices(&self) -> &[Value] {
        match self {
            Value::Union(union) => &union.choices,
            single => std::slice::from_ref(single),
        }
    }

    /// Of a value that is neither lazy nor a union.
    pub(super) fn ty(&self) -> Type {
        let of_all = |parts: &[Value]| parts.iter().map(Value::ty).collect();
        match self {
            Value::Unbound => Type::Unbound,
            Value::None => Type::None,
            Value::Ellipsis => Type::Ellipsis,
            Value::DType(dtype, spelling) => Type::DType(*dtype, *spelling),
            Value::Number(it) => {
                Type::Number(NumberType { dtype: it.dtype, is_python: it.is_python })
            }
            Value::Array(it) => Type::Array(ArrayType {
                dtype: it.dtype,
                axes: it.axes(),
                is_writable: it.is_writable,
            }),
            Value::Tuple(items) => Type::Tuple(of_all(items)),
            Value::List(items) => Type::List(of_all(items)),
            Value::Slice(parts) => Type::Slice(of_all(parts)),
            Value::Range(_) => Type::Range,
            Value::Generator { is_legacy, .. } => Type::Generator { is_legacy: *is_legacy },
            Value::HeldList { .. } => Type::HeldList,
            Value::Character(_) => Type::Character,
            Value::Text { .. } => Type::Text,
            Value::Member { .. } => Type::Member,
            Value::Object(_) => Type::Object,
            Value::Lazy(_) | Value::Union(_) => unreachable!("it has no one layout"),
        }
    }

    /// Of a value that is neither lazy nor a union.
    pub(super) fn words(&self) -> Words {
        match self {
            Value::Unbound | Value::None | Value::Ellipsis | Value::DType(..) => Words::new(),
            Value::Number(number) => number.parts().collect(),
            Value::Array(it) => {
                let axes = it.shape.iter().chain(&it.strides).copied();
                [it.owner, it.origin, it.data].into_iter().chain(axes).collect()
            }
            Value::Tuple(parts) | Value::List(parts) | Value::Slice(parts) => {
                parts.iter().flat_map(Value::words).collect()
            }
            Value::Range(it) => smallvec![it.start, it.stop, it.step, it.len],
            Value::Generator { owner, bits: other, .. }
            | Value::HeldList { owner, address: other }
            | Value::Member { owner, value: other } => smallvec![*owner, *other],
            Value::Text { owner, address, len } => smallvec![*owner, *address, *len],
            Value::Object(word) | Value::Character(word) => smallvec![*word],
            Value::Lazy(_) | Value::Union(_) => unreachable!("it has no one layout"),
        }
    }
}

/// What one word of a value is.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// A real number, or one part of a complex one.
    Real(DType),
    /// A 64-bit integer within these bounds.
    Within(i64, i64),
}

impl Part {
    pub(super) const ANY: Part = Part::Real(DType::I64);
    /// No memory holds a longer axis, and NumPy's ranges stop far short of this too.
    pub(super) const LENGTH: Part = Part::Within(0, Type::RANGE_LIMIT);

    pub(super) fn machine_type(self) -> ir::Type {
        match self {
            Part::Real(DType::Bool) => types::I8,
            Part::Real(DType::F32) => types::F32,
            Part::Real(DType::F64) => types::F64,
            Part::Real(_) | Part::Within(..) => types::I64,
        }
    }
}

/// The least and the greatest 64-bit word that holds an integer of this type.
pub(super) fn range_of(dtype: DType) -> (i64, i64) {
    let unused = 64 - 8 * dtype.size() as u32;
    match dtype.kind() {
        Kind::Bool => (0, 1),
        Kind::Unsigned if unused > 0 => (0, (u64::MAX >> unused) as i64),
        _ => (i64::MIN >> unused, i64::MAX >> unused),
    }
}

/// Visits each word of a type, with its offset in bytes.
pub(super) fn for_each_part(ty: &Type, offset: usize, visit: &mut impl FnMut(Part, usize)) {
    let mut in_turn = |parts: &mut dyn Iterator<Item = Part>| {
        parts.enumerate().for_each(|(at, part)| visit(part, offset + 8 * at));
    };
    match ty {
        Type::Number(NumberType { dtype, .. }) => {
            let real = dtype.real();
            (0..dtype.size())
                .step_by(real.size())
                .for_each(|at| visit(Part::Real(real), offset + at));
        }
        Type::Array(array) => {
            let repeated = std::iter::repeat_n;
            let axes = repeated(Part::LENGTH, array.axes).chain(repeated(Part::ANY, array.axes));
            in_turn(&mut repeated(Part::ANY, 3).chain(axes));
        }
        Type::Range => {
            let bound = Part::Within(-Type::RANGE_LIMIT, Type::RANGE_LIMIT);
            in_turn(&mut [bound, bound, bound, Part::Within(0, 2 * Type::RANGE_LIMIT)].into_iter());
        }
        Type::Tuple(parts) | Type::List(parts) | Type::Slice(parts) => {
            let mut offset = offset;
            for part in parts.iter() {
                for_each_part(part, offset, visit);
                offset += 8 * part.words();
            }
        }
        Type::Text => in_turn(&mut [Part::ANY, Part::ANY, Part::LENGTH].into_iter()),
        Type::Generator { .. } | Type::HeldList | Type::Character | Type::Member | Type::Object => {
            in_turn(&mut std::iter::repeat_n(Part::ANY, ty.words()))
        }
        Type::Unbound | Type::None | Type::Ellipsis | Type::DType(..) => {}
    }
}

/// The value that has these words.
pub(super) fn assemble(ty: &Type, words: &mut impl Iterator<Item = Word>) -> Value {
    let mut next = || words.next().expect("there is a word for each part");
    match *ty {
        Type::Unbound => Value::Unbound,
        Type::None => Value::None,
        Type::Ellipsis => Value::Ellipsis,
        Type::DType(dtype, spelling) => Value::DType(dtype, spelling),
        Type::Number(NumberType { dtype, is_python }) => {
            Number { dtype, is_python, re: next(), im: dtype.is_complex().then(next) }.into()
        }
        Type::Array(ArrayType { dtype, axes, is_writable }) => {
            let (owner, origin, data) = (next(), next(), next());
            let [shape, strides] = [(); 2].map(|()| (0..axes).map(|_| next()).collect());
            Array {
                source: Source::Unknown,
                dtype,
                is_writable,
                owner,
                origin,
                data,
                shape,
                strides,
            }
            .into()
        }
        Type::Tuple(ref parts) => {
            Value::Tuple(parts.iter().map(|it| assemble(it, words)).collect())
        }
        Type::List(ref parts) => Value::List(parts.iter().map(|it| assemble(it, words)).collect()),
        Type::Slice(ref parts) => {
            Value::Slice(parts.iter().map(|it| assemble(it, words)).collect())
        }
        Type::Range => {
            Value::Range(Range { start: next(), stop: next(), step: next(), len: next() })
        }
        Type::Generator { is_legacy } => {
            Value::Generator { is_legacy, owner: next(), bits: next() }
        }
        Type::HeldList => Value::HeldList { owner: next(), address: next() },
        Type::Character => Value::Character(next()),
        Type::Text => Value::Text { owner: next(), address: next(), len: next() },
        Type::Member => Value::Member { owner: next(), value: next() },
        Type::Object => Value::Object(next()),
    }
}
