//! Conversions between Python objects and the arguments and results of the function table.

use std::sync::{Arc, LazyLock};

use numpy::{Complex32, Complex64, PyArrayDescr, PyArrayDescrMethods, dtype};
use partita::dict::ElementType;
use partita_array::{
    Address, Array, Casting, Effort, Error, ErrorKind, Form, Index, Masked, Number, Operand, Order,
    Over, Pick, Ufunc,
};
use partita_base::{ArrayType, DType, ReduceOp, Region};
use partita_ir::{HostCall, Tensor};
use pyo3::exceptions::{PyIndexError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyComplex, PyFloat, PyInt, PySlice, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use rustc_hash::FxHashMap;

use super::recorder::{Context, exception};
use super::{Graph, Value};

type Object<'py> = Bound<'py, PyAny>;

pub(crate) fn descriptor(py: Python<'_>, of: DType) -> Bound<'_, PyArrayDescr> {
    match of {
        DType::Bool => dtype::<bool>(py),
        DType::I8 => dtype::<i8>(py),
        DType::I16 => dtype::<i16>(py),
        DType::I32 => dtype::<i32>(py),
        DType::I64 => dtype::<i64>(py),
        DType::U8 => dtype::<u8>(py),
        DType::U16 => dtype::<u16>(py),
        DType::U32 => dtype::<u32>(py),
        DType::U64 => dtype::<u64>(py),
        DType::F32 => dtype::<f32>(py),
        DType::F64 => dtype::<f64>(py),
        DType::C64 => dtype::<Complex32>(py),
        DType::C128 => dtype::<Complex64>(py),
    }
}

/// The element type named by anything that `numpy.dtype` accepts.
pub(crate) fn element_type(object: &Object<'_>) -> PyResult<DType> {
    let found = PyArrayDescr::new(object.py(), object)?;
    let same = |dtype: &DType| {
        (ElementType::from(*dtype).kind, dtype.size()) == (found.kind(), found.itemsize())
    };
    DType::ALL.into_iter().find(same).ok_or_else(|| {
        let message = format!(
            "dtype {found} is not supported; convert to bool, an integer type, float32, float64, \
             complex64 or complex128"
        );
        exception(object.py(), Error { kind: ErrorKind::Unsupported, message })
    })
}

/// A graph has no byte order, so it cannot make an array of another.
fn native_type(object: &Object<'_>) -> PyResult<DType> {
    let found = PyArrayDescr::new(object.py(), object)?;
    if found.is_native_byteorder() == Some(false) {
        let message = format!("a plan cannot make an array of {found}; swap its bytes afterwards");
        return Err(exception(object.py(), Error { kind: ErrorKind::Unsupported, message }));
    }
    element_type(object)
}

pub(crate) fn tensor_from_numpy(array: &Object<'_>) -> PyResult<Tensor> {
    let dtype = element_type(&array.getattr("dtype")?)?;
    let shape: Vec<usize> = array.getattr("shape")?.extract()?;
    let native = array.call_method1("astype", (descriptor(array.py(), dtype),))?;
    let bytes = native.call_method0("tobytes")?.extract::<&[u8]>()?.to_vec();
    Ok(Tensor { ty: ArrayType::new(dtype, &shape), bytes })
}

pub(crate) fn tensor_to_numpy<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Object<'py>> {
    let args =
        (tensor.shape(), descriptor(py, tensor.dtype()), PyByteArray::new(py, &tensor.bytes));
    py.import("numpy")?.call_method1("ndarray", args)
}

/// A type that an entry of the function table may take.
pub(crate) trait Argument: Sized {
    fn take<'py>(context: &Context<'_, 'py>, object: &Object<'py>) -> PyResult<Self>;
}

/// A type that an entry of the function table may give.
pub(crate) trait Outcome {
    fn give<'py>(self, context: &Context<'_, 'py>) -> PyResult<Object<'py>>;
}

macro_rules! arguments {
    ($($type:ty = |$context:pat_param, $object:ident| $body:expr;)*) => {$(
        impl Argument for $type {
            fn take<'py>($context: &Context<'_, 'py>, $object: &Object<'py>) -> PyResult<Self> {
                $body
            }
        }
    )*};
}

arguments! {
    bool = |_, object| object.is_truthy();
    i64 = |_, object| object.extract();
    isize = |_, object| object.extract();
    f64 = |_, object| object.extract();
    String = |_, object| object.extract();
    DType = |_, object| native_type(object);
    Tensor = |_, object| tensor_from_numpy(object);
    usize = |_, object| usize::try_from(object.extract::<isize>()?)
        .map_err(|_| PyValueError::new_err("negative dimensions are not allowed"));
    Over = |context, object| {
        let (axes, keepdims) = Argument::take(context, object)?;
        Ok(Over { axes, keepdims })
    };
    Array = |context, object| {
        let operand = Operand::take(context, object)?;
        let array = operand.to_array(context.tracer, operand.dtype());
        let strong = array.and_then(|x| if x.form() == Form::Weak { x.item(Form::Scalar) } else { Ok(x) });
        strong.map_err(|error| exception(context.py, error))
    };
    Operand = |context, object| match plain_operand(object)? {
        Some(operand) => Ok(operand),
        None => plain_operand(&context.session.call_method1(intern!(context.py, "lift"), (object,))?)?
            .ok_or_else(|| PyTypeError::new_err("expected an array or a number")),
    };
    ArrayType = |context, object| {
        let shape = Argument::take(context, &object.getattr("shape")?).map(<Vec<usize>>::into)?;
        Ok(ArrayType { dtype: element_type(&object.getattr("dtype")?)?, shape })
    };
    HostCall = |context, object| {
        let (function, name, results, nanoseconds, ranks): (_, _, Object<'_>, _, _) = object.extract()?;
        Ok(HostCall { function, name, results: Argument::take(context, &results)?, nanoseconds, ranks })
    };
    Index = |context, object| index(context, object);
    Ufunc = |_, object| {
        static BY_NAME: LazyLock<FxHashMap<&str, Ufunc>> = LazyLock::new(|| Ufunc::all().collect());
        BY_NAME.get(object.extract::<&str>()?).copied().ok_or_else(|| unknown("ufunc", object))
    };
    ReduceOp = |_, object| {
        let name = object.extract::<&str>()?;
        let found = ReduceOp::ALL.iter().find(|op| op.name() == name || op.combine().name() == name);
        found.copied().ok_or_else(|| unknown("reduction", object))
    };
    Order = |_, object| match object.extract::<&str>()? {
        "C" | "c" => Ok(Order::C),
        "F" | "f" => Ok(Order::Fortran),
        "A" | "a" => Ok(Order::Any),
        "K" | "k" => Ok(Order::Keep),
        _ => Err(unknown("order", object)),
    };
    Casting = |_, object| match object.extract::<&str>()? {
        "no" | "equiv" => Ok(Casting::No),
        "safe" => Ok(Casting::Safe),
        "same_kind" => Ok(Casting::SameKind),
        "unsafe" => Ok(Casting::Unsafe),
        _ => Err(unknown("casting rule", object)),
    };
}

fn unknown(what: &str, object: &Object<'_>) -> PyErr {
    PyValueError::new_err(format!("unknown {what} '{object}'"))
}

/// A traced array or one of Python's own numbers.
fn plain_operand(object: &Object<'_>) -> PyResult<Option<Operand>> {
    let number = if let Ok(value) = object.cast::<Value>() {
        return Ok(Some(Operand::Array(value.get().0.clone())));
    } else if let Ok(float) = object.cast_exact::<PyFloat>() {
        Number::Float(float.value())
    } else if object.is_exact_instance_of::<PyInt>() {
        object.extract().map(Number::Int).or_else(|_| object.extract().map(Number::HugeInt))?
    } else if let Ok(truth) = object.cast_exact::<PyBool>() {
        Number::Bool(truth.is_true())
    } else if let Ok(complex) = object.cast_exact::<PyComplex>() {
        Number::Complex(Complex64::new(complex.real(), complex.imag()))
    } else {
        return Ok(None);
    };
    Ok(Some(number.into()))
}

/// An integer index, clamped as Python clamps the bounds of a slice.
fn position(object: &Object<'_>) -> PyResult<i64> {
    match object.extract() {
        Err(_) if object.is_instance_of::<PyInt>() => {
            Ok(if object.lt(0)? { -i64::MAX } else { i64::MAX })
        }
        other => other,
    }
}

fn index<'py>(context: &Context<'_, 'py>, object: &Object<'py>) -> PyResult<Index> {
    let py = context.py;
    if object.is_exact_instance_of::<PyInt>() {
        Ok(Index::At(position(object)?))
    } else if object.is_instance_of::<PySlice>() {
        let bound = |name| -> PyResult<_> {
            let bound = object.getattr(name)?;
            (!bound.is_none()).then(|| position(&bound)).transpose()
        };
        let (start, stop) = (bound(intern!(py, "start"))?, bound(intern!(py, "stop"))?);
        Ok(Index::Slice { start, stop, step: bound(intern!(py, "step"))?.unwrap_or(1) })
    } else if object.is_none() {
        Ok(Index::NewAxis)
    } else if object.is(py.Ellipsis()) {
        Ok(Index::Ellipsis)
    } else {
        let entry = context.session.call_method1(intern!(py, "lift_index"), (object,))?;
        match entry.cast::<Value>() {
            Ok(value) => Ok(Index::Array(value.get().0.clone())),
            Err(_) => {
                position(&entry).map(Index::At).map_err(|_| PyIndexError::new_err("not an index"))
            }
        }
    }
}

impl<T: Argument> Argument for Option<T> {
    fn take<'py>(context: &Context<'_, 'py>, object: &Object<'py>) -> PyResult<Self> {
        (!object.is_none()).then(|| T::take(context, object)).transpose()
    }
}

/// One item stands for a sequence of it, as in NumPy's shapes and axes.
impl<T: Argument> Argument for Vec<T> {
    fn take<'py>(context: &Context<'_, 'py>, object: &Object<'py>) -> PyResult<Self> {
        match object.try_iter() {
            Ok(items) => items.map(|item| T::take(context, &item?)).collect(),
            Err(_) => Ok(vec![T::take(context, object)?]),
        }
    }
}

impl<A: Argument, B: Argument> Argument for (A, B) {
    fn take<'py>(context: &Context<'_, 'py>, object: &Object<'py>) -> PyResult<Self> {
        Ok((A::take(context, &object.get_item(0)?)?, B::take(context, &object.get_item(1)?)?))
    }
}

macro_rules! outcomes {
    ($($type:ty = |$value:ident, $context:ident| $body:expr;)*) => {$(
        impl Outcome for $type {
            fn give<'py>(self, $context: &Context<'_, 'py>) -> PyResult<Object<'py>> {
                let $value = self;
                $body
            }
        }
    )*};
}

outcomes! {
    Array = |array, context| context.array_class.call1((Value(array),));
    Masked = |masked, context| {
        (masked.view.give(context)?, masked.mask.give(context)?, masked.trailing).into_bound_py_any(context.py)
    };
    Address = |address, context| {
        (address.origin, address.offset, address.picks.give(context)?).into_bound_py_any(context.py)
    };
    Pick = |pick, context| (pick.index.give(context)?, pick.len, pick.stride).into_bound_py_any(context.py);
    () = |_nothing, context| Ok(context.py.None().into_bound(context.py));
    bool = |truth, context| truth.into_bound_py_any(context.py);
    usize = |number, context| number.into_bound_py_any(context.py);
    (usize, Effort) = |counted, context| (counted.0, counted.1.work, counted.1.saving).into_bound_py_any(context.py);
    DType = |dtype, context| Ok(descriptor(context.py, dtype).into_any());
    Arc<Tensor> = |tensor, context| tensor_to_numpy(context.py, &tensor);
    partita_ir::Graph = |graph, context| Graph { inner: Arc::new(graph) }.into_bound_py_any(context.py);
    Region = |region, context| region.iter().map(|span| [span.start, span.end]).collect::<Vec<_>>().give(context);
}

impl<T: Outcome> Outcome for partita_array::Result<T> {
    fn give<'py>(self, context: &Context<'_, 'py>) -> PyResult<Object<'py>> {
        self.map_err(|error| exception(context.py, error))?.give(context)
    }
}

impl<T: Outcome> Outcome for Option<T> {
    fn give<'py>(self, context: &Context<'_, 'py>) -> PyResult<Object<'py>> {
        self.map_or_else(|| ().give(context), |value| value.give(context))
    }
}

/// Several results become a tuple.
impl<T: Outcome> Outcome for Vec<T> {
    fn give<'py>(self, context: &Context<'_, 'py>) -> PyResult<Object<'py>> {
        let items = self.into_iter().map(|item| item.give(context));
        Ok(PyTuple::new(context.py, items.collect::<PyResult<Vec<_>>>()?)?.into_any())
    }
}

impl<T: Outcome, const N: usize> Outcome for [T; N] {
    fn give<'py>(self, context: &Context<'_, 'py>) -> PyResult<Object<'py>> {
        Vec::from(self).give(context)
    }
}
