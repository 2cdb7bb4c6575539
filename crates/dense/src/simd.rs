//! Which vector instructions this CPU has. Every kernel, here and in other crates, asks [`Simd`].

use std::ffi::OsString;
use std::fmt;
use std::sync::OnceLock;

/// A set of vector instructions. Later ones are wider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Simd {
    /// Only what every CPU of the target has, and the system's scalar maths.
    Scalar,
    Neon,
    /// AVX2 with FMA and BMI2.
    Avx2,
    /// AVX-512 F, DQ, BW and VL.
    Avx512,
}

impl Simd {
    pub const ALL: [Simd; 4] = [Simd::Scalar, Simd::Neon, Simd::Avx2, Simd::Avx512];

    /// The widest set that the CPU has, whatever `PARTITA_SIMD` says.
    pub fn widest() -> Simd {
        Simd::widest_up_to(Simd::Avx512)
    }

    /// The widest set that the CPU has and the variable `PARTITA_SIMD` allows.
    pub fn chosen() -> Result<Simd, UnknownSimd> {
        static CHOSEN: OnceLock<Result<Simd, UnknownSimd>> = OnceLock::new();
        let choose = || {
            let name = std::env::var_os("PARTITA_SIMD").unwrap_or_default();
            if name.is_empty() {
                return Ok(Simd::widest());
            }
            let cap = Simd::ALL.into_iter().find(|simd| name == simd.name());
            cap.map(Simd::widest_up_to).ok_or(UnknownSimd(name))
        };
        CHOSEN.get_or_init(choose).clone()
    }

    fn widest_up_to(cap: Simd) -> Simd {
        let usable = Simd::ALL.into_iter().rfind(|&simd| simd <= cap && simd.is_available());
        usable.unwrap_or(Simd::Scalar)
    }

    /// The value of `PARTITA_SIMD` that asks for this set.
    pub fn name(self) -> &'static str {
        match self {
            Simd::Scalar => "scalar",
            Simd::Neon => "neon",
            Simd::Avx2 => "avx2",
            Simd::Avx512 => "avx512",
        }
    }

    /// Whether this CPU has the set.
    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            Simd::Scalar => true,
            Simd::Neon => cfg!(target_arch = "aarch64"),
            #[cfg(target_arch = "x86_64")]
            Simd::Avx2 => has!("avx2") && has!("fma") && has!("bmi2"),
            #[cfg(target_arch = "x86_64")]
            Simd::Avx512 => {
                Simd::Avx2.is_available()
                    && has!("avx512f")
                    && has!("avx512dq")
                    && has!("avx512bw")
                    && has!("avx512vl")
            }
            #[cfg(not(target_arch = "x86_64"))]
            Simd::Avx2 | Simd::Avx512 => false,
        }
    }

    /// The size of one vector.
    pub fn bytes(self) -> usize {
        match self {
            Simd::Scalar | Simd::Neon => 16,
            Simd::Avx2 => 32,
            Simd::Avx512 => 64,
        }
    }
}

/// `PARTITA_SIMD` names no set of instructions.
#[derive(Clone, Debug)]
pub struct UnknownSimd(OsString);

impl fmt::Display for UnknownSimd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PARTITA_SIMD is {:?}: use scalar, neon, avx2 or avx512", self.0)
    }
}

impl std::error::Error for UnknownSimd {}
