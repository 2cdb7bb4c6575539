//! Moves bytes between ranks, over threads or MPI.
