//! The words of compiled code as Python's objects.

use std::ffi::c_int;
use std::ptr;

use numpy::PyArrayDescrMethods;
use numpy::npyffi::{self, NpyTypes, PY_ARRAY_API};
use partita_base::DType;
use partita_loops::{ArrayType, ArrayWords, Block, Heap, NumberType, Owner, Type};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyInt, PyList, PyRange, PySlice, PyTuple};
use smallvec::SmallVec;

use super::Object;
use super::originals::Originals;
use super::values::spelt;
use crate::arrays::{Fields, with_base};
use crate::recording::Array;
use crate::result_memory;
use crate::trace::descriptor;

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
fn owner_object<'py>(py: Python<'py>, owner: u64, heap: &mut Heap) -> PyResult<Object<'py>> {
    let address = heap.object(Owner(owner), |block| adopt(py, block))?;
    // SAFETY: the heap holds a reference to it.
    Ok(unsafe { Bound::from_borrowed_ptr(py, ptr::with_exposed_provenance_mut(address)) })
}

/// Makes objects of words. A view that several registers hold becomes one object.
pub(super) struct Boxer<'a, 'py> {
    originals: &'a Originals<'py>,
}

impl<'a, 'py> Boxer<'a, 'py> {
    pub(super) fn new(originals: &'a Originals<'py>) -> Self {
        originals.thin_views();
        Boxer { originals }
    }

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
                DType::F64 => self.originals.float(py, words[0]),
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
                    _ => self.originals.tuple(py, &parts)?,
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
        if let Some(known) = self.originals.view(words) {
            return Ok(known);
        }
        let (owner, view) = (owner_object(py, words[0], heap)?, ArrayWords::read(words, ty.axes));
        // A view of an array whose elements repeat is as writable as that array, for Python.
        let is_writable = Array(owner.as_borrowed()).is_writable();
        let view = array_over(py, ArrayType { is_writable, ..ty }, &view)?;
        // SAFETY: the view is a new array.
        let view = unsafe { with_base(view.cast_into_unchecked(), owner) }?.into_any();
        self.originals.note_view(words, &view);
        Ok(view)
    }
}
