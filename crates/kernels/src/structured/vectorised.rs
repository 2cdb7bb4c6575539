//! Lets the compiler vectorise a plain loop for whichever instructions the CPU has.

/// Calls `body`, which should be `#[inline(always)]`, from a function that has them enabled.
#[inline(always)]
pub(super) fn vectorised<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        use partita_dense::Simd;

        #[target_feature(enable = "avx2")]
        fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }

        #[target_feature(enable = "avx512f,avx512dq,avx512bw,avx512vl")]
        fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }

        match Simd::chosen() {
            // SAFETY: the CPU has these instructions.
            Ok(Simd::Avx512) => return unsafe { avx512(body) },
            // SAFETY: likewise.
            Ok(Simd::Avx2) => return unsafe { avx2(body) },
            Ok(Simd::Scalar | Simd::Neon) | Err(_) => {}
        }
    }
    body()
}
