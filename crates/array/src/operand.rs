//! The operands of an operation: arrays, and numbers with no fixed precision.

use num_complex::Complex64;
use partita_base::{DType, Failure, Kind, Scalar};

use crate::error::{ensure, error};
use crate::{Array, Casting, Form, Result, Tracer, promote_types};

/// A number with no fixed precision, like Python's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    /// A `bool`.
    Bool(bool),
    /// An `int`.
    Int(i128),
    /// An integer beyond `i128`, rounded.
    #[doc(hidden)]
    HugeInt(f64),
    /// A `float`.
    Float(f64),
    /// A `complex`.
    Complex(Complex64),
}

/// An array or a number.
#[derive(Clone, Debug)]
pub enum Operand {
    /// A traced array.
    Array(Array),
    /// A constant.
    Number(Number),
}

impl Number {
    /// The type that it has when it meets no array.
    pub fn dtype(self) -> DType {
        match self {
            Number::Bool(_) => DType::Bool,
            Number::Int(_) | Number::HugeInt(_) => DType::I64,
            Number::Float(_) => DType::F64,
            Number::Complex(_) => DType::C128,
        }
    }

    /// The number as an element of `dtype`, unless it is out of range or complex.
    pub(crate) fn to_scalar(self, dtype: DType) -> Result<Scalar> {
        match self {
            Number::Bool(value) => Ok(Scalar::from_int(dtype, value.into())),
            Number::Int(value) => {
                let scalar = Scalar::from_int(dtype, value);
                let fits = !dtype.is_integer() || scalar.to_int() == value;
                ensure!(fits, Overflow, "Python integer {value} out of bounds for {dtype}");
                Ok(scalar)
            }
            Number::HugeInt(value) | Number::Float(value) if dtype.is_integer() => {
                ensure!(!value.is_nan(), Value, "cannot convert float NaN to integer");
                ensure!(value.is_finite(), Overflow, "cannot convert float infinity to integer");
                Number::Int(value as i128).to_scalar(dtype)
            }
            Number::HugeInt(value) | Number::Float(value) => Ok(Scalar::from_f64(dtype, value)),
            Number::Complex(value) => {
                let fits = dtype.is_complex() || dtype == DType::Bool;
                ensure!(fits, Type, "cannot convert a complex number to {dtype}");
                Ok(Scalar::from_complex(dtype, value))
            }
        }
    }
}

impl Operand {
    /// The type of its elements, before any promotion.
    pub fn dtype(&self) -> DType {
        match self {
            Operand::Array(array) => array.dtype(),
            Operand::Number(number) => number.dtype(),
        }
    }

    /// The length of each axis. A number has none.
    pub(crate) fn shape(&self) -> &[usize] {
        match self {
            Operand::Array(array) => array.shape(),
            Operand::Number(_) => &[],
        }
    }

    pub(crate) fn is_weak(&self) -> bool {
        match self {
            Operand::Array(array) => array.form() == Form::Weak,
            Operand::Number(_) => true,
        }
    }

    /// The operand as an array of `dtype`. A weak integer must lie in that type's range.
    #[doc(hidden)]
    pub fn to_array(&self, tracer: &Tracer, dtype: DType) -> Result<Array> {
        let array = match self {
            Operand::Number(number) => return tracer.scalar(number.to_scalar(dtype)?),
            Operand::Array(array) => array,
        };
        tracer.ensure_owns(array)?;
        let converted = array.cast(dtype)?;
        if self.is_weak() && dtype.is_integer() && !Casting::Safe.allows(array.dtype(), dtype) {
            let mut overflows = converted.ne(array.trunc()?)?;
            if array.dtype().kind() == Kind::Float {
                let failure = Failure::BadValue("cannot convert float NaN to integer".into());
                tracer.check(&array.ne(array)?, failure)?;
                overflows = (overflows & array.eq(array)?)?;
            }
            let message = format!("a number is infinite or out of bounds for {dtype}");
            tracer.check(&overflows, Failure::Overflow(message))?;
        }
        Ok(converted)
    }

    /// As [`Operand::to_array`], for a value that is stored in an array of `dtype`.
    pub(crate) fn assigned_as(&self, tracer: &Tracer, dtype: DType) -> Result<Array> {
        if self.is_weak()
            && self.dtype().is_complex()
            && !dtype.is_complex()
            && dtype != DType::Bool
        {
            return Err(error!(Type, "cannot convert a complex number to {dtype}"));
        }
        self.to_array(tracer, dtype)
    }
}

/// The type in which operands meet. A weak one counts only if it is of a higher kind.
pub fn result_type(operands: &[Operand]) -> DType {
    let of = |weak: bool| {
        let chosen = || operands.iter().filter(move |x| x.is_weak() == weak).map(Operand::dtype);
        // Starting from the highest kind keeps int16, uint16 and float32 in float32.
        chosen().max_by_key(|dtype| dtype.kind()).map(|first| chosen().fold(first, promote_types))
    };
    let level = |dtype: DType| if dtype.is_integer() { Kind::Signed } else { dtype.kind() };
    match (of(false), of(true)) {
        (Some(DType::F32), Some(DType::C128)) => DType::C64,
        (Some(strong), Some(weak)) if level(weak) > level(strong) => weak,
        (strong, weak) => strong.or(weak).unwrap_or(DType::F64),
    }
}

macro_rules! operands {
    ($($from:ty: $value:ident => $operand:expr;)*) => {$(
        impl From<$from> for Operand {
            fn from($value: $from) -> Operand {
                $operand
            }
        }
    )*};
}

operands! {
    Array: array => Operand::Array(array);
    &Array: array => Operand::Array(array.clone());
    &Operand: operand => operand.clone();
    Number: number => Operand::Number(number);
    bool: value => Number::Bool(value).into();
    i32: value => Number::Int(value.into()).into();
    i64: value => Number::Int(value.into()).into();
    usize: value => Number::Int(value as i128).into();
    f64: value => Number::Float(value).into();
    Complex64: value => Number::Complex(value).into();
}
