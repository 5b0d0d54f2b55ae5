//! PAPI's event sets, which count events.

use std::ffi::c_int;
use std::sync::Arc;

use crate::{Error, Event, Papi};

/// Events of one component, counted for the thread that made the set. Any thread may read it.
pub struct EventSet {
    papi: Arc<Papi>,
    handle: c_int,
    events: usize,
}

impl EventSet {
    pub fn new(papi: &Arc<Papi>, component: u32) -> Result<Self, Error> {
        let functions = &papi.functions;
        let mut handle = -1;
        // SAFETY: it writes one number.
        papi.check(unsafe { (functions.PAPI_create_eventset)(&mut handle) })?;
        let set = Self { papi: Arc::clone(papi), handle, events: 0 };
        // SAFETY: it takes numbers.
        papi.check(unsafe { (functions.PAPI_assign_eventset_component)(handle, component as c_int) })?;
        if component == 0 {
            // PAPI reads an unattached set with rdpmc, which is wrong from another thread. It refuses to
            // attach where there are no hardware counters, and there it has no rdpmc either.
            // SAFETY: both take numbers.
            unsafe { (functions.PAPI_attach)(handle, libc::syscall(libc::SYS_gettid) as libc::c_ulong) };
        }
        Ok(set)
    }

    /// Checks that an event can be counted, by counting it for a moment. PAPI's own query accepts events that
    /// the machine cannot count.
    pub fn prove(papi: &Arc<Papi>, event: &Event) -> Result<(), Error> {
        let mut set = Self::new(papi, event.component)?;
        set.add(event)?;
        set.start()?;
        set.read().map(drop)
    }

    pub fn add(&mut self, event: &Event) -> Result<(), Error> {
        // SAFETY: it takes numbers.
        self.papi.check(unsafe { (self.papi.functions.PAPI_add_event)(self.handle, event.code) })?;
        self.events += 1;
        Ok(())
    }

    pub fn start(&mut self) -> Result<(), Error> {
        // SAFETY: it takes a number.
        self.papi.check(unsafe { (self.papi.functions.PAPI_start)(self.handle) })
    }

    /// Returns the counts since the start, in the order that the events were added.
    pub fn read(&mut self) -> Result<Vec<u64>, Error> {
        let mut values = vec![0; self.events];
        // SAFETY: the vector has an element for each event.
        self.papi.check(unsafe { (self.papi.functions.PAPI_read)(self.handle, values.as_mut_ptr()) })?;
        Ok(values)
    }
}

impl Drop for EventSet {
    fn drop(&mut self) {
        let functions = &self.papi.functions;
        // SAFETY: the handle is ours. PAPI_stop accepts null, and refuses a set that is not running.
        unsafe {
            (functions.PAPI_stop)(self.handle, std::ptr::null_mut());
            (functions.PAPI_cleanup_eventset)(self.handle);
            (functions.PAPI_destroy_eventset)(&mut self.handle);
        }
    }
}
