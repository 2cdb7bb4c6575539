//! Runs checked plans.
