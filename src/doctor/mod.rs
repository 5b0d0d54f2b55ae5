//! Checks of an installation.
