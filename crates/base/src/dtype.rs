//! Element types.

use serde::{Deserialize, Serialize};

/// The type of an array's elements, in native byte order. A `Bool` is one byte, 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DType {
    /// NumPy's `bool`.
    Bool,
    /// NumPy's `int8`.
    I8,
    /// NumPy's `int16`.
    I16,
    /// NumPy's `int32`.
    I32,
    /// NumPy's `int64`.
    I64,
    /// NumPy's `uint8`.
    U8,
    /// NumPy's `uint16`.
    U16,
    /// NumPy's `uint32`.
    U32,
    /// NumPy's `uint64`.
    U64,
    /// NumPy's `float32`.
    F32,
    /// NumPy's `float64`.
    F64,
    /// NumPy's `complex64`: two `f32`s.
    C64,
    /// NumPy's `complex128`: two `f64`s.
    C128,
}

/// A family of element types that differ only in width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// True or false.
    Bool,
    /// Integers from zero up.
    Unsigned,
    /// Integers with a sign.
    Signed,
    /// Real floats.
    Float,
    /// Pairs of floats.
    Complex,
}

impl DType {
    /// Every type.
    pub const ALL: [DType; 13] = {
        use DType::*;
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, C64, C128]
    };

    /// Bytes per element.
    pub fn size(self) -> usize {
        use DType::*;
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 | C64 => 8,
            C128 => 16,
        }
    }

    /// Its family.
    pub fn kind(self) -> Kind {
        use DType::*;
        match self {
            Bool => Kind::Bool,
            I8 | I16 | I32 | I64 => Kind::Signed,
            U8 | U16 | U32 | U64 => Kind::Unsigned,
            F32 | F64 => Kind::Float,
            C64 | C128 => Kind::Complex,
        }
    }

    /// NumPy's name for the type.
    pub fn name(self) -> &'static str {
        use DType::*;
        match self {
            Bool => "bool",
            I8 => "int8",
            I16 => "int16",
            I32 => "int32",
            I64 => "int64",
            U8 => "uint8",
            U16 => "uint16",
            U32 => "uint32",
            U64 => "uint64",
            F32 => "float32",
            F64 => "float64",
            C64 => "complex64",
            C128 => "complex128",
        }
    }

    /// The inverse of [`DType::name`].
    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    /// Whether it is a signed or an unsigned integer. A bool is neither.
    pub fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Signed | Kind::Unsigned)
    }

    /// Whether it is a real float.
    pub fn is_float(self) -> bool {
        self.kind() == Kind::Float
    }

    /// Whether it has an imaginary part.
    pub fn is_complex(self) -> bool {
        self.kind() == Kind::Complex
    }

    /// Whether the type is a float or a complex.
    pub fn is_inexact(self) -> bool {
        self.kind() >= Kind::Float
    }

    /// The type of the real part.
    pub fn real(self) -> DType {
        match self {
            DType::C64 => DType::F32,
            DType::C128 => DType::F64,
            other => other,
        }
    }
}

impl std::fmt::Display for DType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
