//! What instrumented programs tell of themselves.
