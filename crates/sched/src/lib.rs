//! Schedules task graphs on unequal machines.
