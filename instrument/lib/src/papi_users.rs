//! Counted opens and closes of PAPI.

use std::ffi::CString;
use std::sync::Arc;

use gpuacct_papi::{Error, Papi};

/// PAPI is loaded by the first open and unloaded by the last close.
#[derive(Default)]
pub struct PapiUsers {
    opens: Vec<Arc<Papi>>,
    /// The counters' own open, which the program cannot close.
    kept: Option<Arc<Papi>>,
    pub last_error: CString,
}

impl PapiUsers {
    pub fn current(&self) -> Option<Arc<Papi>> {
        self.kept.as_ref().or(self.opens.first()).cloned()
    }

    pub fn is_counting(&self) -> bool {
        self.kept.is_some()
    }

    fn share(&self) -> Result<Arc<Papi>, Error> {
        self.current().map_or_else(|| Papi::open().map(Arc::new), Ok)
    }

    /// Returns how many opens there now are.
    pub fn open(&mut self) -> Result<usize, Error> {
        self.opens.push(self.share()?);
        Ok(self.opens.len())
    }

    /// Returns how many opens are left, if there was one.
    pub fn close(&mut self) -> Option<usize> {
        self.opens.pop().map(|_| self.opens.len())
    }

    pub fn keep(&mut self) -> Result<Arc<Papi>, Error> {
        Ok(Arc::clone(self.kept.insert(self.share()?)))
    }
}
