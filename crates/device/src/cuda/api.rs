//! The functions that we call of each library, with cudarc's types.
//!
//! cudarc's own loader asks first for names such as `libcuda.so`, which may be a toolkit's stub or
//! of the wrong release. So the functions come from the library that [`libraries`](super::libraries)
//! chooses, and the build fails unless each signature is cudarc's.

use std::sync::OnceLock;

use libloading::Library;

pub(super) struct Api {
    /// A library is not used unless it has all of them.
    pub functions: &'static [&'static str],
    /// Set before any of them is called.
    pub chosen: OnceLock<&'static Library>,
}

macro_rules! functions {
    ($library:ident -> $status:ident: $($function:ident($($argument:ty),*))*) => {
        #[allow(non_upper_case_globals)]
        pub(super) mod $library {
            use std::ffi::*;
            use std::sync::{LazyLock, OnceLock};

            use cudarc::$library::sys::*;

            pub(in crate::cuda) static API: super::Api =
                super::Api { functions: &[$(stringify!($function)),*], chosen: OnceLock::new() };

            $(
                const _: unsafe fn($($argument),*) -> $status = cudarc::$library::sys::$function;

                pub(in crate::cuda) static $function: LazyLock<
                    unsafe extern "C" fn($($argument),*) -> $status,
                > = LazyLock::new(|| {
                    let library = API.chosen.get().expect("the library was chosen");
                    // SAFETY: that is the function's signature, and its library is never unloaded.
                    *unsafe { library.get(stringify!($function)) }.expect("it has all functions")
                });
            )*
        }
    };
}

functions!(driver -> CUresult:
    cuInit(c_uint)
    cuDriverGetVersion(*mut c_int)
    cuGetErrorName(CUresult, *mut *const c_char)
    cuGetErrorString(CUresult, *mut *const c_char)
    cuDeviceGetCount(*mut c_int)
    cuDeviceGet(*mut CUdevice, c_int)
    cuDeviceGetName(*mut c_char, c_int, CUdevice)
    cuDeviceGetUuid_v2(*mut CUuuid, CUdevice)
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice)
    cuDeviceTotalMem_v2(*mut usize, CUdevice)
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice)
    cuCtxPushCurrent_v2(CUcontext)
    cuCtxPopCurrent_v2(*mut CUcontext)
    cuMemAlloc_v2(*mut CUdeviceptr, usize)
    cuMemFree_v2(CUdeviceptr)
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint)
    cuMemFreeHost(*mut c_void)
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream)
    cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream)
    cuMemcpy2DAsync_v2(*const CUDA_MEMCPY2D, CUstream)
    cuStreamCreate(*mut CUstream, c_uint)
    cuStreamSynchronize(CUstream)
    cuEventCreate(*mut CUevent, c_uint)
    cuEventRecord(CUevent, CUstream)
    cuEventQuery(CUevent)
    cuEventSynchronize(CUevent)
    cuModuleLoadData(*mut CUmodule, *const c_void)
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char)
    cuFuncGetAttribute(*mut c_int, CUfunction_attribute, CUfunction)
    cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint,
        CUstream, *mut *mut c_void, *mut *mut c_void
    )
);

functions!(nvrtc -> nvrtcResult:
    nvrtcVersion(*mut c_int, *mut c_int)
    nvrtcGetNumSupportedArchs(*mut c_int)
    nvrtcGetSupportedArchs(*mut c_int)
    nvrtcCreateProgram(
        *mut nvrtcProgram, *const c_char, *const c_char,
        c_int, *const *const c_char, *const *const c_char
    )
    nvrtcCompileProgram(nvrtcProgram, c_int, *const *const c_char)
    nvrtcDestroyProgram(*mut nvrtcProgram)
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize)
    nvrtcGetProgramLog(nvrtcProgram, *mut c_char)
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize)
    nvrtcGetCUBIN(nvrtcProgram, *mut c_char)
    nvrtcGetPTXSize(nvrtcProgram, *mut usize)
    nvrtcGetPTX(nvrtcProgram, *mut c_char)
);

functions!(cublas -> cublasStatus_t:
    cublasGetProperty(libraryPropertyType, *mut c_int)
    cublasCreate_v2(*mut cublasHandle_t)
    cublasSetStream_v2(cublasHandle_t, cudaStream_t)
    cublasSetMathMode(cublasHandle_t, cublasMath_t)
    cublasSgemm_v2(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int,
        *const f32, *const f32, c_int, *const f32, c_int, *const f32, *mut f32, c_int
    )
    cublasDgemm_v2(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int,
        *const f64, *const f64, c_int, *const f64, c_int, *const f64, *mut f64, c_int
    )
    cublasStrsm_v2(
        cublasHandle_t, cublasSideMode_t, cublasFillMode_t, cublasOperation_t, cublasDiagType_t,
        c_int, c_int, *const f32, *const f32, c_int, *mut f32, c_int
    )
    cublasDtrsm_v2(
        cublasHandle_t, cublasSideMode_t, cublasFillMode_t, cublasOperation_t, cublasDiagType_t,
        c_int, c_int, *const f64, *const f64, c_int, *mut f64, c_int
    )
);

functions!(cusolver -> cusolverStatus_t:
    cusolverGetProperty(libraryPropertyType, *mut c_int)
    cusolverDnCreate(*mut cusolverDnHandle_t)
    cusolverDnSetStream(cusolverDnHandle_t, cudaStream_t)
    cusolverDnSgetrf_bufferSize(cusolverDnHandle_t, c_int, c_int, *mut f32, c_int, *mut c_int)
    cusolverDnDgetrf_bufferSize(cusolverDnHandle_t, c_int, c_int, *mut f64, c_int, *mut c_int)
    cusolverDnSgetrf(
        cusolverDnHandle_t, c_int, c_int, *mut f32, c_int, *mut f32, *mut c_int, *mut c_int
    )
    cusolverDnDgetrf(
        cusolverDnHandle_t, c_int, c_int, *mut f64, c_int, *mut f64, *mut c_int, *mut c_int
    )
    cusolverDnSpotrf_bufferSize(
        cusolverDnHandle_t, cublasFillMode_t, c_int, *mut f32, c_int, *mut c_int
    )
    cusolverDnDpotrf_bufferSize(
        cusolverDnHandle_t, cublasFillMode_t, c_int, *mut f64, c_int, *mut c_int
    )
    cusolverDnSpotrf(
        cusolverDnHandle_t, cublasFillMode_t, c_int, *mut f32, c_int, *mut f32, c_int, *mut c_int
    )
    cusolverDnDpotrf(
        cusolverDnHandle_t, cublasFillMode_t, c_int, *mut f64, c_int, *mut f64, c_int, *mut c_int
    )
);

functions!(cufft -> cufftResult:
    cufftGetProperty(libraryPropertyType, *mut c_int)
    cufftCreate(*mut cufftHandle)
    cufftDestroy(cufftHandle)
    cufftSetAutoAllocation(cufftHandle, c_int)
    cufftMakePlanMany64(
        cufftHandle, c_int, *mut c_longlong, *mut c_longlong, c_longlong, c_longlong,
        *mut c_longlong, c_longlong, c_longlong, cufftType, c_longlong, *mut usize
    )
    cufftSetStream(cufftHandle, cudaStream_t)
    cufftSetWorkArea(cufftHandle, *mut c_void)
    cufftExecC2C(cufftHandle, *mut cufftComplex, *mut cufftComplex, c_int)
    cufftExecZ2Z(cufftHandle, *mut cufftDoubleComplex, *mut cufftDoubleComplex, c_int)
);
