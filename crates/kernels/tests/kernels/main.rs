//! The kernels, through their public interface.

mod map;
