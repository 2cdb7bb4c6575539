//! NumPy 2's promotion, in which Python's numbers are weak.

use partita_base::{DType, Kind};

use crate::Result;
use crate::error::ensure;

/// Which conversions are allowed, as in NumPy's `casting` argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Casting {
    /// None.
    No,
    /// Those that NumPy holds to keep every value.
    Safe,
    /// Safe ones, and those within a kind, as from `float64` to `float32`.
    SameKind,
    /// All.
    Unsafe,
}

impl Casting {
    /// Whether `from` may be converted to `to`.
    pub fn allows(self, from: DType, to: DType) -> bool {
        match self {
            Casting::No => from == to,
            Casting::Safe => promote_types(from, to) == to,
            Casting::SameKind => from.kind() <= to.kind(),
            Casting::Unsafe => true,
        }
    }

    pub(crate) fn ensure(self, from: DType, to: DType) -> Result<()> {
        let rule = match self {
            Casting::No => "no",
            Casting::Safe => "safe",
            Casting::SameKind => "same_kind",
            Casting::Unsafe => "unsafe",
        };
        ensure!(
            self.allows(from, to),
            Type,
            "Cannot cast from {from} to {to} with casting rule '{rule}'"
        );
        Ok(())
    }
}

/// The type of the Python number that holds an element of `dtype`.
pub(crate) fn widest(dtype: DType) -> DType {
    match dtype.kind() {
        Kind::Bool => DType::Bool,
        Kind::Unsigned if dtype == DType::U64 => DType::U64,
        Kind::Signed | Kind::Unsigned => DType::I64,
        Kind::Float => DType::F64,
        Kind::Complex => DType::C128,
    }
}

/// The smallest type to which both convert safely.
pub fn promote_types(a: DType, b: DType) -> DType {
    let (low, high) = if (a.kind(), a.size()) <= (b.kind(), b.size()) { (a, b) } else { (b, a) };
    let fits_f32 = low.size() <= 2 || low == DType::F32;
    match (low.kind(), high) {
        (Kind::Unsigned, _) if high.kind() == Kind::Signed && high.size() <= low.size() => {
            match low.size() {
                1 => DType::I16,
                2 => DType::I32,
                4 => DType::I64,
                _ => DType::F64,
            }
        }
        (_, DType::F32) if !fits_f32 => DType::F64,
        (_, DType::C64) if !fits_f32 && low != DType::C64 => DType::C128,
        _ => high,
    }
}
