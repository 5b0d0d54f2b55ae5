//! Instrumented programs on a real cluster.
