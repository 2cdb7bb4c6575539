//! One device's context, memory and programs.

use std::sync::{Arc, Mutex, PoisonError};

use opencl3::context::Context;
use opencl3::device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
use opencl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY,
    CL_OUT_OF_RESOURCES, ClError,
};
use opencl3::kernel::Kernel;
use opencl3::memory::{CL_MEM_COPY_HOST_PTR, CL_MEM_READ_ONLY, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::cl_mem;
use partita_cache::Cache;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::queue::OpenClQueue;
use crate::seam::LARGEST_GROUP;
use crate::{Buffer, Device, DeviceError, DeviceInfo, Direction, Program, Queue, Slab};

type Memory = opencl3::memory::Buffer<u8>;

pub(crate) struct OpenClDevice {
    info: &'static DeviceInfo,
    context: Context,
    options: &'static str,
    /// By source.
    programs: Mutex<FxHashMap<String, Arc<Program>>>,
}

/// Names the device and the `action` in a driver's error.
pub(crate) fn failed(info: &DeviceInfo, action: &'static str) -> impl Fn(ClError) -> DeviceError {
    move |error| match error.0 {
        CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => DeviceError::OutOfMemory {
            device: info.to_string(),
            action: format!("it could not {action} ({error})"),
        },
        _ => DeviceError::Driver { device: info.to_string(), action, cause: error.to_string() },
    }
}

pub(crate) fn memory_of(buffer: &Buffer) -> cl_mem {
    buffer.handle.downcast_ref::<Memory>().expect("the buffer is this back end's").get()
}

/// A kernel holds its arguments, so only one thread may set and launch it at a time.
pub(crate) fn kernel_of(program: &Program) -> &Mutex<Kernel> {
    program.handle.downcast_ref().expect("the program is this back end's")
}

impl OpenClDevice {
    pub(crate) fn new(
        handle: opencl3::device::Device,
        info: &'static DeviceInfo,
    ) -> Result<OpenClDevice, DeviceError> {
        let context = Context::from_device(&handle).map_err(failed(info, "open"))?;
        let single = handle.single_fp_config().map_err(failed(info, "open"))?;
        let options = match single & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT {
            0 => "-w",
            _ => "-w -cl-fp32-correctly-rounded-divide-sqrt",
        };
        Ok(OpenClDevice { info, context, options, programs: Mutex::default() })
    }

    fn load(&self, binary: &[u8]) -> Option<Kernel> {
        let (context, devices) = (&self.context, self.context.devices());
        // SAFETY: the devices are the context's, and the binary's checksum shows that it is theirs.
        let program =
            unsafe { opencl3::program::Program::create_from_binary(context, devices, &[binary]) };
        let mut program = program.ok()?;
        program.build(devices, self.options).ok()?;
        Kernel::create(&program, "run").ok()
    }

    fn build(&self, source: &str, entry: Option<(Cache, u128)>) -> Result<Kernel, DeviceError> {
        let failed = failed(self.info, "build a kernel");
        let mut program = opencl3::program::Program::create_from_source(&self.context, source)
            .map_err(&failed)?;
        if let Err(error) = program.build(self.context.devices(), self.options) {
            let log = program.get_build_log(self.context.default_device()).unwrap_or_default();
            let log = format!("{error}\n{}", log.trim());
            return Err(DeviceError::Build { device: self.info.to_string(), log });
        }
        if let Some((cache, key)) = entry
            && let Ok([binary]) = program.get_binaries().as_deref()
            && !binary.is_empty()
        {
            cache.write(key, binary);
        }
        Kernel::create(&program, "run").map_err(failed)
    }
}

impl Device for OpenClDevice {
    fn info(&self) -> &DeviceInfo {
        self.info
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer, DeviceError> {
        let exhausted = || DeviceError::OutOfMemory {
            device: self.info.to_string(),
            action: format!(
                "it could not allocate {bytes} bytes (it offers {} when nothing else uses it)",
                self.info.capabilities.memory
            ),
        };
        let (size, nowhere) = (bytes.max(1), std::ptr::null_mut());
        // SAFETY: no memory of the host is involved.
        let memory = unsafe { Memory::create(&self.context, CL_MEM_READ_WRITE, size, nowhere) };
        let memory = memory.map_err(|error| match error.0 {
            CL_INVALID_BUFFER_SIZE
            | CL_MEM_OBJECT_ALLOCATION_FAILURE
            | CL_OUT_OF_RESOURCES
            | CL_OUT_OF_HOST_MEMORY => exhausted(),
            _ => failed(self.info, "allocate memory")(error),
        })?;
        let buffer = Buffer { handle: Box::new(memory), bytes };
        // Drivers allocate at the first use, which would be too late for ranks to agree on a failure.
        static ZERO: u8 = 0;
        let slab = Slab { offset: 0, extent: [1; 3], host_pitches: [1; 2], device_pitches: [1; 2] };
        let mut queue = self.queue()?;
        // SAFETY: an upload only reads the byte, which lives for ever.
        unsafe { queue.copy(Direction::Upload, &buffer, (&raw const ZERO).cast_mut(), &slab) }
            .and_then(|()| queue.finish())
            .map_err(|_| exhausted())?;
        Ok(buffer)
    }

    fn table(&self, values: &[i64]) -> Result<Buffer, DeviceError> {
        let (flags, bytes) = (CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, size_of_val(values));
        // SAFETY: the values are copied before the call returns.
        let memory = unsafe { Memory::create(&self.context, flags, bytes, values.as_ptr() as _) };
        let memory = memory.map_err(failed(self.info, "allocate a kernel's table"))?;
        Ok(Buffer { handle: Box::new(memory), bytes })
    }

    fn compile(&self, source: &str) -> Result<Arc<Program>, DeviceError> {
        let mut programs = self.programs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(program) = programs.get(source) {
            return Ok(program.clone());
        }
        let DeviceInfo { name, vendor, driver, .. } = self.info;
        let key = xxh3_128([source, self.options, name, vendor, driver].join("\0").as_bytes());
        let entry = Cache::named("kernels").map(|cache| (cache, key));
        let kernel = match entry
            .as_ref()
            .and_then(|(cache, _)| cache.read(key))
            .and_then(|it| self.load(&it))
        {
            Some(kernel) => kernel,
            None => self.build(source, entry)?,
        };
        let most = kernel.get_work_group_size(self.context.default_device());
        let most = most.map_err(failed(self.info, "build a kernel"))?;
        let group_size = 1 << most.clamp(1, LARGEST_GROUP).ilog2();
        let program = Arc::new(Program { handle: Box::new(Mutex::new(kernel)), group_size });
        programs.insert(source.to_owned(), program.clone());
        Ok(program)
    }

    fn queue(&self) -> Result<Box<dyn Queue>, DeviceError> {
        Ok(Box::new(OpenClQueue::new(&self.context, self.info)?))
    }
}
