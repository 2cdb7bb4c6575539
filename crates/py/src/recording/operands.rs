//! A call's arguments as a flat list, which holds no array and cannot change afterwards.

use std::hash::{Hash, Hasher};

use numpy::PyArrayDescr;
use partita_base::{DType, Kind};
use pyo3::prelude::*;
use pyo3::types::{
    PyBool, PyComplex, PyDict, PyFloat, PyInt, PyList, PyRange, PySlice, PyString, PyTuple,
};
use pyo3::{IntoPyObjectExt, intern};
use smallvec::SmallVec;

use super::Object;
use super::ndarray::{Array, Layout, scalar_type};
use super::survey::{is_builtin_class, slice_parts};

/// The bytes that describe something, to be hashed in one go.
#[derive(Default)]
pub(super) struct Key(SmallVec<[u8; 256]>);

impl Key {
    pub(super) fn add(&mut self, part: impl Hash) {
        part.hash(self);
    }

    pub(super) fn restart(&mut self, first: impl Hash) {
        self.0.clear();
        self.add(first);
    }

    pub(super) fn digest(&self) -> u128 {
        xxhash_rust::xxh3::xxh3_128(&self.0)
    }
}

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.digest() as u64
    }
}

/// A view of one of the tape's roots.
#[derive(Clone)]
pub(super) struct Access {
    pub root: usize,
    /// In bytes from the root's first element.
    pub offset: isize,
    pub layout: Layout,
    pub writable: bool,
    /// For a selection, how many axes its mask has.
    pub mask_axes: usize,
}

/// An argument other than a number that may change from run to run of one plan, such as a file.
#[pyclass(frozen, subclass, module = "partita._native")]
pub struct Parameter {
    /// Equal for those that one plan can take.
    signature: String,
}

#[pymethods]
impl Parameter {
    #[new]
    fn new(signature: String) -> Parameter {
        Parameter { signature }
    }
}

/// The lists in which a plan gets what varies: floats, integers, complex numbers and parameters.
pub(super) const LISTS: usize = 4;
pub(super) const FLOATS: usize = 0;

/// A number or a [`Parameter`], whose value is an input of the plan.
pub(super) struct Number {
    pub object: Py<PyAny>,
    pub list: usize,
}

pub(super) enum Token {
    Array(Access),
    Number(Number),
    /// Something immutable, whose value is part of the plan.
    Fixed(Py<PyAny>),
    /// The next so many arguments are its items.
    Tuple(usize),
    List(usize),
    /// The next argument has this name.
    Keyword(Py<PyAny>),
}

impl Token {
    pub(super) fn access_mut(&mut self) -> Option<&mut Access> {
        if let Token::Array(access) = self { Some(access) } else { None }
    }

    pub(super) fn clone_ref(&self, py: Python<'_>) -> Token {
        match self {
            Token::Array(access) => Token::Array(access.clone()),
            Token::Number(Number { object, list }) => {
                Token::Number(Number { object: object.clone_ref(py), list: *list })
            }
            Token::Fixed(object) => Token::Fixed(object.clone_ref(py)),
            Token::Tuple(len) => Token::Tuple(*len),
            Token::List(len) => Token::List(*len),
            Token::Keyword(name) => Token::Keyword(name.clone_ref(py)),
        }
    }
}

/// What a function makes of the numbers among its positional arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Numbers {
    /// They may be axes or lengths, or they stand in the program's text.
    Fixed,
    /// They are operands from this position on.
    From(usize),
    /// As `From(0)`, but small exponents have faster code of their own.
    Power,
}

/// The arguments of one call. The roots of its accesses are not numbered yet.
pub(super) struct Operands<'py> {
    pub tokens: Vec<Token>,
    /// The object behind each access.
    pub arrays: SmallVec<[Object<'py>; 4]>,
    /// Equal for calls that one plan can serve.
    pub key: Key,
    /// How large the numbers are, since NumPy refuses those that a dtype cannot hold.
    pub magnitudes: u64,
}

impl<'py> Operands<'py> {
    /// The arguments, unless one of them cannot be recorded. Their nesting must have been surveyed.
    pub(super) fn of(
        args: &[Object<'py>],
        kwargs: Option<&Bound<'py, PyDict>>,
        numbers: Numbers,
    ) -> Option<Operands<'py>> {
        let (tokens, arrays) =
            (Vec::with_capacity(args.len() + 2 * kwargs.map_or(0, |it| it.len())), SmallVec::new());
        let mut operands = Operands { tokens, arrays, key: Key::default(), magnitudes: 0 };
        for (position, arg) in args.iter().enumerate() {
            let may_vary = match numbers {
                Numbers::Fixed => false,
                Numbers::From(first) => position >= first,
                Numbers::Power => position == 0 || !is_small_exponent(arg),
            };
            if !(may_vary && operands.add_number(arg)) {
                operands.add(arg)?;
            }
        }
        for (name, value) in kwargs.into_iter().flatten() {
            operands.key.add((b'=', name.extract::<&str>().ok()?));
            operands.tokens.push(Token::Keyword(name.unbind()));
            operands.add(&value)?;
        }
        Some(operands)
    }

    fn add_number(&mut self, object: &Object<'py>) -> bool {
        let dtype = if object.is_exact_instance_of::<PyFloat>() {
            DType::F64
        } else if object.is_exact_instance_of::<PyInt>() && object.extract::<i64>().is_ok() {
            DType::I64
        } else if object.is_exact_instance_of::<PyComplex>() {
            DType::C128
        } else if let Some(dtype) = scalar_type(object).filter(|&dtype| dtype != DType::U64) {
            dtype
        } else {
            return false;
        };
        if dtype.kind() != Kind::Complex {
            let value = object.extract().unwrap_or(f64::NAN);
            self.magnitudes = self.magnitudes.wrapping_mul(31) + magnitude(value);
        }
        self.key.add((b'n', object.get_type_ptr().addr()));
        let list = match dtype.kind() {
            Kind::Float => FLOATS,
            Kind::Bool | Kind::Unsigned | Kind::Signed => 1,
            Kind::Complex => 2,
        };
        self.tokens.push(Token::Number(Number { object: object.clone().unbind(), list }));
        true
    }

    fn add(&mut self, object: &Object<'py>) -> Option<()> {
        if let Some(array) = Array::of(object) {
            let layout = array.layout().filter(|layout| layout.elements() > 0)?;
            let offset = array.address().wrapping_sub(array.root().address()) as isize;
            let access =
                Access { root: 0, offset, layout, writable: array.is_writable(), mask_axes: 0 };
            self.key.add((b'a', &access.layout, access.writable));
            self.tokens.push(Token::Array(access));
            self.arrays.push(object.clone());
        } else if let Ok(tuple) = object.cast_exact::<PyTuple>() {
            self.key.add((b'(', tuple.len()));
            self.tokens.push(Token::Tuple(tuple.len()));
            tuple.iter().try_for_each(|item| self.add(&item))?;
        } else if let Ok(list) = object.cast_exact::<PyList>() {
            self.key.add((b'[', list.len()));
            self.tokens.push(Token::List(list.len()));
            list.iter().try_for_each(|item| self.add(&item))?;
        } else if let Ok(parameter) = object.cast::<Parameter>() {
            self.key.add((b'p', &parameter.get().signature));
            self.tokens.push(Token::Number(Number { object: object.clone().unbind(), list: 3 }));
        } else {
            describe(&mut self.key, object).ok()??;
            self.tokens.push(Token::Fixed(object.clone().unbind()));
        }
        Some(())
    }
}

fn is_small_exponent(object: &Object<'_>) -> bool {
    let is_number = Array::of(object).is_none() && !object.is_instance_of::<PyComplex>();
    let halves = |exponent: f64| exponent.abs() <= 8.0 && (2.0 * exponent).fract() == 0.0;
    is_number && scalar_type(object) != Some(DType::C64) && object.extract().is_ok_and(halves)
}

/// A number that is equal for values that fit the same integer types.
fn magnitude(value: f64) -> u64 {
    let bits = [7, 8, 15, 16, 31, 32, 63];
    let limit = |bits: u32| (1u64 << bits) as f64;
    let beyond = |bits: &&u32| !(-limit(**bits)..limit(**bits)).contains(&value);
    2 * bits.iter().take_while(beyond).count() as u64 + u64::from(value < 0.0)
}

/// Adds the value of an immutable object to `key`, unless it is of a kind that is not known.
fn describe(key: &mut Key, object: &Object<'_>) -> PyResult<Option<()>> {
    let py = object.py();
    key.add((b'f', object.get_type_ptr().addr()));
    if let Ok(float) = object.cast_exact::<PyFloat>() {
        key.add(float.value().to_bits());
    } else if object.is_exact_instance_of::<PyInt>() {
        key.add(object.extract::<i128>()?);
    } else if let Ok(truth) = object.cast_exact::<PyBool>() {
        key.add(truth.is_true());
    } else if let Ok(complex) = object.cast_exact::<PyComplex>() {
        key.add((complex.real().to_bits(), complex.imag().to_bits()));
    } else if let Ok(text) = object.cast_exact::<PyString>() {
        key.add(text.to_str()?);
    } else if object.is_exact_instance_of::<PySlice>() || object.is_exact_instance_of::<PyRange>() {
        let parts = slice_parts(object)?.into_iter().map(|part| describe(key, &part));
        return Ok(parts.collect::<PyResult<Option<Vec<()>>>>()?.map(drop));
    } else if scalar_type(object).is_some() {
        key.add(object.call_method0(intern!(py, "tobytes"))?.extract::<&[u8]>()?);
    } else if object.is_instance_of::<PyArrayDescr>() {
        key.add(object.repr()?.to_str()?);
    } else if is_builtin_class(object) {
        key.add(object.as_ptr().addr());
    } else if !object.is_none() && !object.is(py.Ellipsis()) {
        return Ok(None);
    }
    Ok(Some(()))
}

/// What to put in place of each array and each number that varies.
pub(super) enum Leaf<'a> {
    Array(&'a Access),
    Number(&'a Number),
}

type Arguments<'py> = (Bound<'py, PyTuple>, Bound<'py, PyDict>);

/// The positional and keyword arguments that `tokens` stand for.
pub(super) fn rebuild<'py>(
    py: Python<'py>,
    tokens: &[Token],
    leaf: &mut dyn FnMut(Leaf) -> PyResult<Object<'py>>,
) -> PyResult<Arguments<'py>> {
    let (mut args, kwargs, mut rest) = (Vec::new(), PyDict::new(py), tokens);
    while let Some(first) = rest.first() {
        let value = next_argument(py, &mut rest, leaf)?;
        match first {
            Token::Keyword(name) => kwargs.set_item(name, value)?,
            _ => args.push(value),
        }
    }
    Ok((PyTuple::new(py, args)?, kwargs))
}

fn next_argument<'py>(
    py: Python<'py>,
    tokens: &mut &[Token],
    leaf: &mut dyn FnMut(Leaf) -> PyResult<Object<'py>>,
) -> PyResult<Object<'py>> {
    let token = tokens.split_off_first().expect("a container is followed by its items");
    let mut items = |len| (0..len).map(|_| next_argument(py, tokens, leaf)).collect();
    let items: PyResult<Vec<_>> = match token {
        Token::Array(access) => return leaf(Leaf::Array(access)),
        Token::Number(number) => return leaf(Leaf::Number(number)),
        Token::Fixed(object) => return Ok(object.bind(py).clone()),
        Token::Keyword(_) => return next_argument(py, tokens, leaf),
        Token::Tuple(len) | Token::List(len) => items(*len),
    };
    match token {
        Token::Tuple(_) => PyTuple::new(py, items?)?.into_bound_py_any(py),
        _ => items?.into_bound_py_any(py),
    }
}
