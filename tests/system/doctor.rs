//! `doctor` on a real cluster.
