//! Compiles array programs into schedules for cores and clusters.
