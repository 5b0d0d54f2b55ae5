//! Loads and unloads PAPI by reference count.

use std::ffi::CString;
use std::sync::Arc;

use gpuacct_papi::{Error, Papi};

/// PAPI is loaded by the first open and unloaded by the last close.
#[derive(Default)]
pub struct PapiLoader {
    opens: Vec<Arc<Papi>>,
    /// The reference that the library's own counters hold, which the program cannot close.
    for_counters: Option<Arc<Papi>>,
    pub last_error: CString,
}

impl PapiLoader {
    pub fn current(&self) -> Option<Arc<Papi>> {
        self.for_counters.as_ref().or(self.opens.first()).cloned()
    }

    pub fn is_counting(&self) -> bool {
        self.for_counters.is_some()
    }

    fn load(&self) -> Result<Arc<Papi>, Error> {
        self.current().map_or_else(|| Papi::open().map(Arc::new), Ok)
    }

    /// Adds a reference for the program, and returns how many it now holds.
    pub fn open(&mut self) -> Result<usize, Error> {
        self.opens.push(self.load()?);
        Ok(self.opens.len())
    }

    /// Drops one of the program's references, if it holds any, and returns how many are left.
    pub fn close(&mut self) -> Option<usize> {
        self.opens.pop().map(|_| self.opens.len())
    }

    pub fn open_for_counters(&mut self) -> Result<Arc<Papi>, Error> {
        Ok(Arc::clone(self.for_counters.insert(self.load()?)))
    }
}
