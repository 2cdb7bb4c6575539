//! Tests under `real_opencl` need a driver and CLBlast, and fail without them.

mod selection;

mod real_opencl {
    mod faults;
    mod functions;
    mod harness;
    mod linalg;
    mod maps;
    mod transfers;
}
