//! The manuals and the README.
