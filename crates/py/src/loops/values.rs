//! Python's objects as the words of compiled code, and back.

use std::ffi::c_int;
use std::ptr;

use numpy::PyArrayDescrMethods;
use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use partita_base::DType;
use partita_loops::{
    ArrayType, ArrayWords, Block, Heap, MOST_AXES, NumberType, Owner, Spelling, Type,
};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyComplex, PyFloat, PyInt, PyList, PyRange, PyRangeMethods, PySlice, PyString, PyTuple,
    PyType,
};
use pyo3::{ffi, intern};
use smallvec::SmallVec;

use super::Object;
use crate::arrays::{Fields, with_base};
use crate::recording::{Array, scalar_type, slice_parts};
use crate::result_memory;
use crate::trace::descriptor;

const PYTHON_TYPES: [DType; 4] = [DType::F64, DType::I64, DType::Bool, DType::C128];

fn python_class(py: Python<'_>, dtype: DType) -> Object<'_> {
    match dtype {
        DType::Bool => py.get_type::<PyBool>().into_any(),
        DType::I64 => py.get_type::<PyInt>().into_any(),
        DType::F64 => py.get_type::<PyFloat>().into_any(),
        _ => py.get_type::<PyComplex>().into_any(),
    }
}

fn spelt(py: Python<'_>, dtype: DType, spelling: Spelling) -> Object<'_> {
    match spelling {
        Spelling::Descriptor => descriptor(py, dtype).into_any(),
        Spelling::NumPyClass => descriptor(py, dtype).typeobj().into_any(),
        Spelling::PythonClass => python_class(py, dtype),
    }
}

#[inline]
pub(super) fn small_int(object: &Object<'_>) -> Option<i64> {
    let mut overflow = 0;
    // SAFETY: it is an `int`, so no Python code runs, and no error is set.
    let value = (object.is_exact_instance_of::<PyInt>())
        .then(|| unsafe { ffi::PyLong_AsLongLongAndOverflow(object.as_ptr(), &raw mut overflow) });
    value.filter(|_| overflow == 0)
}

fn range_words(object: &Object<'_>) -> Option<[i64; 4]> {
    let range = object.cast_exact::<PyRange>().ok()?;
    let parts = [range.start().ok()?, range.stop().ok()?, range.step().ok()?].map(|it| it as i64);
    parts.iter().all(|it| it.unsigned_abs() <= Type::RANGE_LIMIT as u64).then_some(())?;
    Some([parts[0], parts[1], parts[2], range.len().ok()? as i64])
}

/// For one of NumPy's random generators, whether it is the old kind.
pub(super) fn generator_kind(object: &Object<'_>) -> Option<bool> {
    let name = object.get_type().name().ok()?;
    let is_legacy = name == "RandomState";
    (is_legacy || name == "Generator").then_some(())?;
    object.get_type().module().ok()?.to_str().ok()?.starts_with("numpy.random").then_some(is_legacy)
}

/// Whether it is a member of an `IntEnum` that has no arithmetic of its own, and fits in a word.
pub(super) fn is_member(object: &Object<'_>) -> bool {
    static INT_ENUM: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    const SPECIAL: &str = "add radd sub rsub mul rmul truediv rtruediv floordiv rfloordiv mod rmod pow rpow and rand or ror xor rxor lshift rlshift rshift rrshift eq ne lt le gt ge neg pos abs invert bool index";
    let (py, kind) = (object.py(), object.get_type());
    let is_inherited = |name: &str| {
        let [own, usual] =
            [&kind, &py.get_type::<PyInt>()].map(|it| it.getattr(format!("__{name}__")).ok());
        own.zip(usual).is_some_and(|(own, usual)| own.is(usual))
    };
    object.is_instance_of::<PyInt>()
        && INT_ENUM
            .import(py, "enum", "IntEnum")
            .and_then(|it| kind.is_subclass(it))
            .unwrap_or(false)
        && SPECIAL.split(' ').all(is_inherited)
        && object.extract::<i64>().is_ok()
}

/// One of NumPy's scalars, from the bytes at the start of the words.
pub(super) fn numpy_scalar<'py>(
    py: Python<'py>,
    dtype: DType,
    words: &[u64],
) -> PyResult<Object<'py>> {
    let (data, descriptor) =
        (words[..dtype.size().div_ceil(8)].as_ptr().cast_mut().cast(), descriptor(py, dtype));
    // SAFETY: there are bytes for an element, which NumPy copies.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            PY_ARRAY_API.PyArray_Scalar(py, data, descriptor.as_dtype_ptr(), ptr::null_mut()),
        )
    }
}

fn array_type(array: Array) -> Option<ArrayType> {
    let (dtype, shape) = (array.dtype().filter(|_| !array.is_pending())?, array.shape());
    let long = shape.iter().zip(array.strides()).filter(|(len, _)| **len > 1);
    let mut steps: SmallVec<[_; MOST_AXES]> =
        long.map(|(&len, by)| (by.unsigned_abs(), len)).collect();
    let are_whole = array.strides().iter().all(|by| by % dtype.size() as isize == 0);
    (are_whole && (1..=MOST_AXES).contains(&shape.len())).then_some(())?;
    shape.iter().all(|&len| len <= Type::RANGE_LIMIT as usize).then_some(())?;
    steps.sort_unstable();
    let reach =
        |reach: usize, &(by, len): &(usize, usize)| (by >= reach).then(|| reach + by * (len - 1));
    let has_no_repeats = steps.iter().try_fold(dtype.size(), reach).is_some();
    Some(ArrayType { dtype, axes: shape.len(), is_writable: array.is_writable() && has_no_repeats })
}

/// Finds the types of objects.
#[derive(Clone, Copy)]
pub(super) struct Typing {
    /// Whether no other thread could use a random generator, whose lock compiled code does not take.
    pub is_alone: bool,
}

impl Typing {
    #[inline]
    pub(super) fn of(self, object: Option<&Object<'_>>) -> Type {
        match object {
            None => Type::Unbound,
            Some(it) if it.is_exact_instance_of::<PyFloat>() => Type::python(DType::F64),
            Some(it) if small_int(it).is_some() => Type::python(DType::I64),
            Some(it) => self.within(it, Type::MOST_DEPTH).unwrap_or(Type::Object),
        }
    }

    fn within(self, object: &Object<'_>, depth: usize) -> Option<Type> {
        let py = object.py();
        if let Some(dtype) = scalar_type(object) {
            return Some(Type::Number(NumberType { dtype, is_python: false }));
        } else if let Some(array) = Array::of(object) {
            return array_type(array).map(Type::Array);
        } else if object.is_exact_instance_of::<PyInt>() {
            return small_int(object).map(|_| Type::python(DType::I64));
        } else if let Some(dtype) =
            PYTHON_TYPES.into_iter().find(|&it| object.get_type().is(python_class(py, it)))
        {
            return Some(Type::python(dtype));
        } else if object.is_none() || object.is(py.Ellipsis()) {
            return Some(if object.is_none() { Type::None } else { Type::Ellipsis });
        } else if object.is_exact_instance_of::<PyList>() {
            return Some(Type::HeldList);
        } else if object.is_exact_instance_of::<PyString>() {
            return Some(if object.len().ok()? == 1 { Type::Character } else { Type::Text });
        } else if is_member(object) {
            return Some(Type::Member);
        } else if let Ok(items) = object.cast_exact::<PyTuple>() {
            (depth > 0 && items.len() <= Type::MOST_ITEMS).then_some(())?;
            let types = items.iter().map(|it| self.within(&it, depth - 1).unwrap_or(Type::Object));
            return Some(Type::Tuple(types.collect()));
        } else if object.is_exact_instance_of::<PyRange>() {
            return range_words(object).map(|_| Type::Range);
        } else if object.is_exact_instance_of::<PySlice>() {
            let is_bound = |it: &Type| {
                *it == Type::None || matches!(it, Type::Number(it) if it.dtype.is_integer())
            };
            let parts = slice_parts(object).ok()?;
            let bound = |it: &Object| {
                (!it.is_instance_of::<PySlice>()).then(|| self.within(it, 0))?.filter(is_bound)
            };
            return parts.iter().map(bound).collect::<Option<_>>().map(Type::Slice);
        } else if let Some(is_legacy) = generator_kind(object) {
            return self.is_alone.then_some(Type::Generator { is_legacy });
        }
        let spellings = [Spelling::Descriptor, Spelling::NumPyClass];
        let of_numpy = DType::ALL.into_iter().flat_map(|dtype| spellings.map(|it| (dtype, it)));
        let mut all = of_numpy.chain(PYTHON_TYPES.map(|it| (it, Spelling::PythonClass)));
        all.find(|&(dtype, how)| object.is(spelt(py, dtype, how)))
            .map(|(dtype, how)| Type::DType(dtype, how))
    }
}

fn hold(object: &Object<'_>, bytes: usize, heap: &mut Heap) -> Owner {
    heap.hold(object.clone().into_ptr().expose_provenance(), bytes)
}

/// Releases the objects that compiled code has let go of.
#[inline]
pub(super) fn release(py: Python<'_>, heap: &mut Heap) {
    while let Some(address) = heap.released.pop() {
        // SAFETY: `hold` or `adopt` gave the heap this reference.
        drop(unsafe { Bound::from_owned_ptr(py, ptr::with_exposed_provenance_mut(address)) });
    }
}

/// Writes an object of this type as words.
#[inline]
pub(super) fn unbox(
    object: &Object<'_>,
    ty: &Type,
    words: &mut [u64],
    heap: &mut Heap,
) -> PyResult<()> {
    let py = object.py();
    match ty {
        Type::Unbound | Type::None | Type::Ellipsis | Type::DType(..) => {}
        // SAFETY: it is a scalar of NumPy's, and there are words for its bytes.
        Type::Number(NumberType { is_python: false, .. }) => unsafe {
            PY_ARRAY_API.PyArray_ScalarAsCtype(py, object.as_ptr(), words.as_mut_ptr().cast());
        },
        Type::Number(number) => match number.dtype {
            DType::F64 => words[0] = object.cast_exact::<PyFloat>()?.value().to_bits(),
            DType::I64 => words[0] = small_int(object).unwrap_or(0) as u64,
            DType::Bool => words[0] = object.is_truthy()?.into(),
            _ => {
                let complex = object.cast_exact::<PyComplex>()?;
                words[..2].copy_from_slice(&[complex.real(), complex.imag()].map(f64::to_bits));
            }
        },
        Type::Array(ty) => {
            let array = Array(object.as_borrowed());
            let owner = hold(
                object,
                if array.owns_memory() { array.elements() * ty.dtype.size() } else { 0 },
                heap,
            );
            let data = ptr::with_exposed_provenance_mut(array.address());
            ArrayWords { owner, origin: 0, data, shape: array.shape(), strides: array.strides() }
                .write(words);
        }
        Type::Tuple(types) | Type::List(types) | Type::Slice(types) => {
            let parts: SmallVec<[Object; 4]> = match ty {
                Type::Slice(_) => slice_parts(object)?.into_iter().collect(),
                _ => object.cast_exact::<PyTuple>()?.iter().collect(),
            };
            let mut at = 0;
            for (part, ty) in parts.iter().zip(types.iter()) {
                unbox(part, ty, &mut words[at..], heap)?;
                at += ty.words();
            }
        }
        Type::Range => {
            words[..4].copy_from_slice(&range_words(object).unwrap_or_default().map(|it| it as u64))
        }
        Type::Generator { .. } => {
            let capsule =
                object.getattr(intern!(py, "_bit_generator"))?.getattr(intern!(py, "capsule"))?;
            // SAFETY: it takes any object, and gives null for one that is no capsule of this name.
            let bits =
                unsafe { ffi::PyCapsule_GetPointer(capsule.as_ptr(), c"BitGenerator".as_ptr()) };
            if bits.is_null() {
                return Err(PyErr::fetch(py));
            }
            words[..2].copy_from_slice(&[hold(object, 0, heap).0, bits.expose_provenance() as u64]);
        }
        Type::Object => words[0] = hold(object, 0, heap).0,
        Type::HeldList | Type::Text => {
            words[..2].copy_from_slice(&[
                hold(object, 0, heap).0,
                object.as_ptr().expose_provenance() as u64,
            ]);
            if *ty == Type::Text {
                words[2] = object.len()? as u64;
            }
        }
        // SAFETY: it is a string that has this character.
        Type::Character => words[0] = unsafe { ffi::PyUnicode_ReadChar(object.as_ptr(), 0) }.into(),
        Type::Member => {
            words[..2].copy_from_slice(&[hold(object, 0, heap).0, object.extract::<i64>()? as u64])
        }
    }
    Ok(())
}

/// Whether the words of an array still describe its object.
pub(super) fn is_current(py: Python<'_>, ty: &Type, words: &[u64], heap: &Heap) -> bool {
    let &Type::Array(ty) = ty else { return true };
    let known = ArrayWords::read(words, ty.axes);
    let Some(address) = heap.known_object(known.owner).filter(|_| known.origin == 0) else {
        return true;
    };
    // SAFETY: the heap holds a reference to it, and it was an array when the words were written.
    let array = Array(unsafe { Borrowed::from_ptr(py, ptr::with_exposed_provenance_mut(address)) });
    (array.address(), array.shape(), array.strides())
        == (known.data.addr(), known.shape, known.strides)
        && array.dtype() == Some(ty.dtype)
        && (array.is_writable() || !ty.is_writable)
}

/// An array over memory that the caller must keep alive for it.
fn array_over<'py>(py: Python<'py>, ty: ArrayType, words: &ArrayWords) -> PyResult<Object<'py>> {
    // SAFETY: NumPy takes over the dtype, copies the axes, and does not touch the memory.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor(py, ty.dtype).into_dtype_ptr(),
            ty.axes as c_int,
            words.shape.as_ptr().cast_mut().cast(),
            words.strides.as_ptr().cast_mut().cast(),
            words.data.cast(),
            if ty.is_writable { npyffi::NPY_ARRAY_WRITEABLE } else { 0 },
            ptr::null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)
    }
}

/// Makes an array that owns the block's memory, as it would own NumPy's.
fn adopt(py: Python<'_>, block: Block) -> PyResult<usize> {
    let (shape, strides) = (block.shape.clone(), block.strides.clone());
    let ty = ArrayType { dtype: block.dtype, axes: shape.len(), is_writable: true };
    // On an error the memory is leaked, since the frame may still point into it.
    let words = ArrayWords {
        owner: Owner(0),
        origin: 0,
        data: block.into_raw(),
        shape: &shape,
        strides: &strides,
    };
    let handler = result_memory::c_allocator(py)?;
    let array = array_over(py, ty, &words)?.into_ptr();
    // SAFETY: the array is new, and the handler frees its memory as C's allocator must.
    unsafe {
        (*array.cast::<Fields>()).known.fields.flags |= npyffi::NPY_ARRAY_OWNDATA;
        (*array.cast::<Fields>()).memory_handler = handler.into_ptr();
    }
    Ok(array.expose_provenance())
}

#[inline]
pub(super) fn owner_object<'py>(
    py: Python<'py>,
    owner: u64,
    heap: &mut Heap,
) -> PyResult<Object<'py>> {
    let address = heap.object(Owner(owner), |block| adopt(py, block))?;
    // SAFETY: the heap holds a reference to it.
    Ok(unsafe { Bound::from_borrowed_ptr(py, ptr::with_exposed_provenance_mut(address)) })
}

/// Makes objects of words. A view that several registers hold becomes one object.
#[derive(Default)]
pub(super) struct Boxer<'py> {
    views: Vec<(Vec<u64>, Object<'py>)>,
}

impl<'py> Boxer<'py> {
    /// The object, unless the type is that of no value.
    pub(super) fn object(
        &mut self,
        py: Python<'py>,
        ty: &Type,
        words: &[u64],
        heap: &mut Heap,
    ) -> PyResult<Option<Object<'py>>> {
        Ok(Some(match ty {
            Type::Unbound => return Ok(None),
            Type::None => py.None().into_bound(py),
            Type::Ellipsis => py.Ellipsis().into_bound(py),
            Type::DType(dtype, spelling) => spelt(py, *dtype, *spelling),
            Type::Number(NumberType { dtype, is_python: false }) => {
                numpy_scalar(py, *dtype, words)?
            }
            Type::Number(number) => match number.dtype {
                DType::F64 => PyFloat::new(py, f64::from_bits(words[0])).into_any(),
                DType::I64 => PyInt::new(py, words[0] as i64).into_any(),
                DType::Bool => PyBool::new(py, words[0] as u8 != 0).to_owned().into_any(),
                _ => {
                    PyComplex::from_doubles(py, f64::from_bits(words[0]), f64::from_bits(words[1]))
                        .into_any()
                }
            },
            Type::Array(array) if words[1] != 0 => {
                self.view(py, *array, &words[..ty.words()], heap)?
            }
            // SAFETY: it takes any number, and checks it.
            Type::Character => unsafe {
                Bound::from_owned_ptr_or_err(py, ffi::PyUnicode_FromOrdinal(words[0] as c_int))?
            },
            Type::Array(_)
            | Type::Generator { .. }
            | Type::HeldList
            | Type::Text
            | Type::Member
            | Type::Object => owner_object(py, words[0], heap)?,
            Type::Range => py.get_type::<PyRange>().call1((
                words[0] as i64,
                words[1] as i64,
                words[2] as i64,
            ))?,
            Type::Tuple(types) | Type::List(types) | Type::Slice(types) => {
                let (mut parts, mut at) = (SmallVec::<[Object; 4]>::new(), 0);
                for part in types.iter() {
                    parts.extend(self.object(py, part, &words[at..], heap)?);
                    at += part.words();
                }
                match ty {
                    Type::List(_) => PyList::new(py, parts)?.into_any(),
                    Type::Slice(_) => py.get_type::<PySlice>().call1(PyTuple::new(py, parts)?)?,
                    _ => PyTuple::new(py, parts)?.into_any(),
                }
            }
        }))
    }

    fn view(
        &mut self,
        py: Python<'py>,
        ty: ArrayType,
        words: &[u64],
        heap: &mut Heap,
    ) -> PyResult<Object<'py>> {
        if let Some((_, known)) = self.views.iter().find(|(known, _)| known == words) {
            return Ok(known.clone());
        }
        let (owner, view) = (owner_object(py, words[0], heap)?, ArrayWords::read(words, ty.axes));
        // A view of an array whose elements repeat is as writable as that array, for Python.
        let is_writable = Array(owner.as_borrowed()).is_writable();
        let view = array_over(py, ArrayType { is_writable, ..ty }, &view)?;
        // SAFETY: the view is a new array.
        let view = unsafe { with_base(view.cast_into_unchecked(), owner) }?.into_any();
        self.views.push((words.to_vec(), view.clone()));
        Ok(view)
    }
}
