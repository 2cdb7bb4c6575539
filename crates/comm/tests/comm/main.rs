//! The same scenarios on threads and on both MPI families.

mod launch;
mod real_mpi;
mod scenarios;
mod threads;
mod windows;
