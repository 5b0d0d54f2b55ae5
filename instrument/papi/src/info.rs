//! PAPI's descriptions of the machine and its events.

use std::ffi::{CString, c_int};

use crate::{Error, Papi};

const PRESET_MASK: c_int = 0x8000_0000_u32 as c_int;
const NATIVE_MASK: c_int = 0x4000_0000;
const ENUM_NEXT: c_int = 0;
const ENUM_FIRST: c_int = 1;
const DATATYPE_FP64: u32 = 2;
/// The caller allocates `PAPI_event_info_t`, which grew from 6,680 to 23,068 bytes in 7.2.
const EVENT_INFO_BYTES: usize = 64 << 10;
/// The length of the part of `PAPI_hw_info_t` that is read.
const HARDWARE_BYTES: usize = 308;
/// `PAPI_component_info_t` up to and including 128 bytes of `disabled_reason`, its shortest length in any version.
const COMPONENT_BYTES: usize = 640;

pub struct Hardware {
    pub vendor: String,
    pub model: String,
    pub cpus: u32,
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub numa_nodes: u32,
    pub max_megahertz: u32,
    /// By index: each component's name, and why it is disabled if it is.
    pub components: Vec<(String, Option<String>)>,
}

#[derive(Clone)]
pub struct Event {
    pub(crate) code: c_int,
    pub name: String,
    pub description: String,
    pub units: String,
    /// Component 0 counts for a thread. The others mostly count for the node.
    pub component: u32,
    pub is_preset: bool,
    /// Whether its values are the bits of a double.
    pub is_double: bool,
}

fn number(bytes: &[u8], at: usize) -> u32 {
    bytes[at..].first_chunk().map_or(0, |number| u32::from_ne_bytes(*number))
}

fn text(bytes: &[u8], at: usize, length: usize) -> String {
    let text = bytes[at..at + length].split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim().to_owned()
}

impl Papi {
    pub fn hardware(&self) -> Option<Hardware> {
        // SAFETY: it returns null, or a structure of at least this size that lasts until shutdown.
        let info =
            unsafe { (self.functions.PAPI_get_hardware_info)().cast::<[u8; HARDWARE_BYTES]>().as_ref() }?;
        let components = (0..self.components()).filter_map(|index| {
            // SAFETY: as above.
            let info = unsafe {
                (self.functions.PAPI_get_component_info)(index).cast::<[u8; COMPONENT_BYTES]>().as_ref()
            }?;
            Some((text(info, 0, 128), Some(text(info, 512, 128)).filter(|reason| !reason.is_empty())))
        });
        Some(Hardware {
            threads_per_core: number(info, 4),
            cores_per_socket: number(info, 8),
            sockets: number(info, 12),
            numa_nodes: number(info, 16),
            cpus: number(info, 20),
            vendor: text(info, 28, 128),
            model: text(info, 160, 128),
            max_megahertz: number(info, 304),
            components: components.collect(),
        })
    }

    /// Lists the presets, then each component's native events. A listed event may still not be countable.
    pub fn events(&self) -> Vec<Event> {
        let natives = (0..self.components()).map(|component| (NATIVE_MASK, component));
        let mut events = Vec::new();
        for (mut code, component) in [(PRESET_MASK, 0)].into_iter().chain(natives) {
            let mut step = ENUM_FIRST;
            // SAFETY: it writes one number.
            while unsafe { (self.functions.PAPI_enum_cmp_event)(&mut code, step, component) } == 0 {
                events.extend(self.describe(code));
                step = ENUM_NEXT;
            }
        }
        events
    }

    /// Looks up an event by name. The name may have qualifiers, as in `perf::CONTEXT-SWITCHES:u=1:k=1`.
    pub fn event(&self, name: &str) -> Result<Event, Error> {
        // PAPI copies names into fields of this length.
        let fitting = CString::new(name).ok().filter(|name| name.count_bytes() < 128);
        let text = fitting.ok_or(Error::UnknownEvent)?;
        let mut code = 0;
        // SAFETY: it reads a string and writes one number.
        let status = unsafe { (self.functions.PAPI_event_name_to_code)(text.as_ptr(), &mut code) };
        let event = (status == 0).then(|| self.describe(code)).flatten().ok_or(Error::UnknownEvent)?;
        Ok(Event { name: name.to_owned(), ..event })
    }

    fn components(&self) -> c_int {
        // SAFETY: it takes no arguments.
        unsafe { (self.functions.PAPI_num_components)() }
    }

    fn describe(&self, code: c_int) -> Option<Event> {
        let mut info = vec![0_u8; EVENT_INFO_BYTES];
        // SAFETY: the buffer is larger than any version's structure, and malloc aligned it.
        let status = unsafe { (self.functions.PAPI_get_event_info)(code, info.as_mut_ptr().cast()) };
        (status == 0).then(|| Event {
            code,
            name: text(&info, 4, 1024),
            description: text(&info, 1092, 1024),
            component: number(&info, 2116),
            units: text(&info, 2120, 64),
            is_preset: code & PRESET_MASK != 0,
            is_double: number(&info, 2188) == DATATYPE_FP64,
        })
    }
}
