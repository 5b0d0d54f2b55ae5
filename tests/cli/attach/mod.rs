//! `exec` and `papi-events`.
