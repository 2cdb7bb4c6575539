//! One typed element.

use num_complex::Complex64;
use serde::{Deserialize, Serialize};

use crate::{DType, Kind};

/// One element. Equality compares bits, so NaN equals itself and 0.0 differs from -0.0.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scalar {
    dtype: DType,
    /// The element as it lies in memory, then zeros.
    bytes: [u8; 16],
}

impl Scalar {
    /// Reads the element at the start of `bytes`.
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Scalar {
        let mut padded = [0; 16];
        padded[..dtype.size()].copy_from_slice(&bytes[..dtype.size()]);
        Scalar { dtype, bytes: padded }
    }

    pub fn from_bool(value: bool) -> Scalar {
        Scalar::from_bytes(DType::Bool, &[u8::from(value)])
    }

    /// Converts as a C cast does: integers wrap, floats round.
    pub fn from_int(dtype: DType, value: i128) -> Scalar {
        match dtype {
            DType::Bool => Scalar::from_bool(value != 0),
            DType::I8 | DType::U8 => Scalar::from_bytes(dtype, &(value as u8).to_ne_bytes()),
            DType::I16 | DType::U16 => Scalar::from_bytes(dtype, &(value as u16).to_ne_bytes()),
            DType::I32 | DType::U32 => Scalar::from_bytes(dtype, &(value as u32).to_ne_bytes()),
            DType::I64 | DType::U64 => Scalar::from_bytes(dtype, &(value as u64).to_ne_bytes()),
            // Rounding through f64 first would round twice.
            DType::F32 | DType::C64 => Scalar::from_f64(dtype, f64::from(value as f32)),
            DType::F64 | DType::C128 => Scalar::from_f64(dtype, value as f64),
        }
    }

    /// Rounds to a float type, or truncates towards zero to an integer type.
    pub fn from_f64(dtype: DType, value: f64) -> Scalar {
        Scalar::from_complex(dtype, Complex64::new(value, 0.0))
    }

    /// As [`Scalar::from_f64`]; a real type drops the imaginary part.
    pub fn from_complex(dtype: DType, value: Complex64) -> Scalar {
        let Complex64 { re, im } = value;
        match dtype.kind() {
            Kind::Bool => Scalar::from_bool(re != 0.0 || im != 0.0),
            Kind::Signed | Kind::Unsigned => Scalar::from_int(dtype, re as i128),
            Kind::Float | Kind::Complex if dtype.real() == DType::F32 => {
                let parts = [(re as f32).to_ne_bytes(), (im as f32).to_ne_bytes()];
                Scalar::from_bytes(dtype, parts.as_flattened())
            }
            Kind::Float | Kind::Complex => {
                Scalar::from_bytes(dtype, [re.to_ne_bytes(), im.to_ne_bytes()].as_flattened())
            }
        }
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.dtype.size()]
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|i| self.bytes[at + i])
    }

    /// The exact value of a bool or an integer; the truncated real part of any other.
    pub fn to_int(self) -> i128 {
        match self.dtype {
            DType::Bool => i128::from(self.bytes[0] != 0),
            DType::I8 => i8::from_ne_bytes(self.field(0)).into(),
            DType::I16 => i16::from_ne_bytes(self.field(0)).into(),
            DType::I32 => i32::from_ne_bytes(self.field(0)).into(),
            DType::I64 => i64::from_ne_bytes(self.field(0)).into(),
            DType::U8 => self.bytes[0].into(),
            DType::U16 => u16::from_ne_bytes(self.field(0)).into(),
            DType::U32 => u32::from_ne_bytes(self.field(0)).into(),
            DType::U64 => u64::from_ne_bytes(self.field(0)).into(),
            DType::F32 | DType::F64 | DType::C64 | DType::C128 => self.to_f64() as i128,
        }
    }

    /// The real part.
    pub fn to_f64(self) -> f64 {
        self.to_complex().re
    }

    pub fn to_complex(self) -> Complex64 {
        let single = |at| f64::from(f32::from_ne_bytes(self.field(at)));
        let double = |at| f64::from_ne_bytes(self.field(at));
        match self.dtype.real() {
            DType::F32 => Complex64::new(single(0), single(4)),
            DType::F64 => Complex64::new(double(0), double(8)),
            _ => Complex64::new(self.to_int() as f64, 0.0),
        }
    }

    /// Whether the value is non-zero.
    pub fn is_true(self) -> bool {
        self.to_complex() != Complex64::ZERO
    }

    /// The value as NumPy's `astype` converts it on x86-64.
    pub fn cast(self, dtype: DType) -> Scalar {
        if self.dtype.is_inexact() && dtype.is_integer() {
            let (Ok(whole) | Err(whole)) = truncate(self.to_f64(), dtype);
            Scalar::from_int(dtype, whole)
        } else if self.dtype.is_inexact() {
            Scalar::from_complex(dtype, self.to_complex())
        } else {
            Scalar::from_int(dtype, self.to_int())
        }
    }
}

/// The whole part of `value`, on its way to `dtype`, or the error value that x86-64 gives for it.
///
/// The processor converts to signed integers of 32 or 64 bits, and gives the lowest for NaN and for
/// what does not fit. The unsigned types of those widths shift their upper half down first.
pub(crate) fn truncate(value: f64, dtype: DType) -> Result<i128, i128> {
    let half = 1i128 << if dtype.size() == 8 { 63 } else { 31 };
    let end = if matches!(dtype, DType::U32 | DType::U64) { 2 * half } else { half };
    match value as i128 {
        whole if (-half..end).contains(&whole) && !value.is_nan() => Ok(whole),
        whole if whole >= end && end > half => Err(0),
        _ => Err(-half),
    }
}

impl std::fmt::Debug for Scalar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.dtype.kind() {
            Kind::Bool => write!(f, "{}", self.is_true()),
            Kind::Signed | Kind::Unsigned => write!(f, "{}", self.to_int()),
            Kind::Float => write!(f, "{:?}", self.to_f64()),
            Kind::Complex => write!(f, "{}", self.to_complex()),
        }
    }
}
