//! The part of libdcgm that profiling needs. Versions 3 and 4 agree on all of it.

use std::ffi::{CStr, CString, c_char};
use std::mem::{offset_of, size_of};
use std::path::Path;

use libloading::{Library, Symbol};

use super::DcgmError;

const NAMES: [&str; 2] = ["libdcgm.so.4", "libdcgm.so.3"];
const CONNECT_TIMEOUT_MS: u32 = 1000;
const UUID_FIELD: u16 = 54;
const EMPTY_GROUP: u32 = 1;
const LIVE_DATA: u32 = 1;
/// Doubles from here up mean "no value".
const BLANK: f64 = 140_737_488_355_328.0;

/// Connections, groups and field groups are pointer-sized numbers.
type Handle = usize;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entity {
    kind: u32,
    id: u32,
}

impl Entity {
    const GPU_INSTANCE: u32 = 4;

    pub fn gpu(id: u32) -> Self {
        Self { kind: 1, id }
    }
}

#[repr(C)]
struct ConnectParams {
    version: u32,
    persist_after_disconnect: u32,
    timeout_ms: u32,
    is_unix_socket: u32,
}

#[repr(C)]
#[derive(Clone)]
struct FieldValue {
    version: u32,
    entity: Entity,
    field: u16,
    kind: u16,
    status: i32,
    unused: u32,
    unix_us: i64,
    value: [u8; 4096],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct MetricGroup {
    ids: [u16; 2],
    field_count: u32,
    fields: [u16; 64],
}

#[repr(C)]
struct MetricGroups {
    version: u32,
    unused: u32,
    gpu: u32,
    count: u32,
    groups: [MetricGroup; 10],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Instance {
    entity: Entity,
    parent: Entity,
    board_uuid: [u8; 128],
    board_index: u32,
    gpu_instance: u32,
    rest: [u32; 3],
}

#[repr(C)]
struct Hierarchy {
    version: u32,
    count: u32,
    instances: [Instance; 448],
}

/// A struct's version word is its size with its revision in the top byte.
const fn version<T>(revision: u32) -> u32 {
    size_of::<T>() as u32 | revision << 24
}

const _: () = {
    assert!(version::<ConnectParams>(2) == 0x0200_0010);
    assert!(version::<FieldValue>(2) == 0x0200_1020);
    assert!(version::<MetricGroups>(3) == 0x0300_0560);
    assert!(version::<Hierarchy>(2) == 0x0201_1f08);
    assert!(offset_of!(FieldValue, status) == 16 && offset_of!(FieldValue, value) == 32);
};

/// Calls a function by name with arguments of the given C types, and checks its status.
macro_rules! call {
    ($library:expr, $name:literal($($value:expr => $type:ty),*)) => {{
        // SAFETY: each use gives the signature from dcgm_agent.h, and pointers to live values
        // whose layouts are asserted above and whose lengths it passes along.
        let status = unsafe {
            let function: Result<Symbol<unsafe extern "C" fn($($type),*) -> i32>, _> = $library.get($name);
            function.map(|function| function($($value),*))
        };
        match status {
            Ok(0) => Ok(()),
            Ok(status) => Err(DcgmError::Call { function: $name, status }),
            Err(_) => Err(DcgmError::Library(format!("it has no {}", $name))),
        }
    }};
}

pub struct Dcgm(Library);

impl Dcgm {
    pub fn load(path: Option<&Path>) -> Result<Self, DcgmError> {
        // SAFETY: loading runs the library's initialisers; it is the admin's own choice of DCGM.
        let open = |path: &Path| unsafe { Library::new(path) };
        let library = match path {
            Some(path) => open(path),
            None => open(Path::new(NAMES[0])).or_else(|_| open(Path::new(NAMES[1]))),
        };
        let wanted = path.map_or(NAMES.join(" or "), |path| path.display().to_string());
        let library = library.map_err(|_| DcgmError::Library(format!("cannot load {wanted}")))?;
        call!(library, "dcgmInit"())?;
        Ok(Self(library))
    }

    /// `address` is `host:port` or the path of a Unix socket.
    pub fn connect(&self, address: &str) -> Result<Connection<'_>, DcgmError> {
        let mut params = ConnectParams {
            version: version::<ConnectParams>(2),
            // So that the profiling lock is freed even if this process is killed.
            persist_after_disconnect: 0,
            timeout_ms: CONNECT_TIMEOUT_MS,
            is_unix_socket: address.starts_with('/').into(),
        };
        let (address, mut handle) = (CString::new(address).unwrap_or_default(), 0);
        call!(self.0, "dcgmConnect_v2"(address.as_ptr() => *const c_char, &mut params => *mut ConnectParams, &mut handle => *mut Handle))?;
        Ok(Connection { library: &self.0, handle })
    }
}

impl Drop for Dcgm {
    fn drop(&mut self) {
        let _ = call!(self.0, "dcgmShutdown"());
    }
}

pub struct Connection<'a> {
    library: &'a Library,
    handle: Handle,
}

impl<'a> Connection<'a> {
    /// DCGM numbers GPUs in its own way, so they are matched by UUID.
    pub fn find_gpu(&self, uuid: &str) -> Result<Option<u32>, DcgmError> {
        let (mut ids, mut count) = ([0u32; 32], 0);
        call!(self.library, "dcgmGetAllSupportedDevices"(self.handle => Handle, ids.as_mut_ptr() => *mut u32, &mut count => *mut i32))?;
        for id in ids.into_iter().take(count as usize) {
            let values = self.values(Entity::gpu(id), &[UUID_FIELD], LIVE_DATA)?;
            if values.iter().any(|value| value.status == 0 && is_text(&value.value, uuid)) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    pub fn find_instance(&self, board_uuid: &str, gpu_instance: u32) -> Result<Option<Entity>, DcgmError> {
        let none = Entity { kind: 0, id: 0 };
        let blank = Instance {
            entity: none,
            parent: none,
            board_uuid: [0; 128],
            board_index: 0,
            gpu_instance: 0,
            rest: [0; 3],
        };
        let mut tree =
            Box::new(Hierarchy { version: version::<Hierarchy>(2), count: 0, instances: [blank; 448] });
        call!(self.library, "dcgmGetGpuInstanceHierarchy"(self.handle => Handle, &mut *tree => *mut Hierarchy))?;
        let mut instances = tree.instances.iter().take(tree.count as usize);
        let found = instances.find(|instance| {
            (instance.entity.kind, instance.gpu_instance) == (Entity::GPU_INSTANCE, gpu_instance)
                && is_text(&instance.board_uuid, board_uuid)
        });
        Ok(found.map(|instance| instance.entity))
    }

    pub fn profiling_fields(&self, gpu: u32) -> Result<Vec<u16>, DcgmError> {
        let blank = MetricGroup { ids: [0; 2], field_count: 0, fields: [0; 64] };
        let mut all = MetricGroups {
            version: version::<MetricGroups>(3),
            unused: 0,
            gpu,
            count: 0,
            groups: [blank; 10],
        };
        call!(self.library, "dcgmProfGetSupportedMetricGroups"(self.handle => Handle, &mut all => *mut MetricGroups))?;
        let groups = all.groups.into_iter().take(all.count as usize);
        Ok(groups.flat_map(|group| group.fields.into_iter().take(group.field_count as usize)).collect())
    }

    /// A group of its own for each entity, because a group must not mix models.
    pub fn watch(&self, entity: Entity, fields: &[u16], period_us: i64) -> Result<Watch<'a>, DcgmError> {
        let Self { library, handle } = *self;
        let name = format!("gpuacct-{}-{}-{}", std::process::id(), entity.kind, entity.id);
        let name = CString::new(name).unwrap_or_default();
        let mut watch = Watch { library, handle, group: None, field_group: None };
        let (mut group, mut field_group) = (0, 0);
        call!(library, "dcgmGroupCreate"(handle => Handle, EMPTY_GROUP => u32, name.as_ptr() => *const c_char, &mut group => *mut Handle))?;
        watch.group = Some(group);
        call!(library, "dcgmGroupAddEntity"(handle => Handle, group => Handle, entity.kind => u32, entity.id => u32))?;
        call!(library, "dcgmFieldGroupCreate"(handle => Handle, fields.len() as i32 => i32, fields.as_ptr() => *const u16, name.as_ptr() => *const c_char, &mut field_group => *mut Handle))?;
        watch.field_group = Some(field_group);
        let keep_seconds = 4.0 * period_us as f64 / 1e6;
        call!(library, "dcgmWatchFields"(handle => Handle, group => Handle, field_group => Handle, period_us => i64, keep_seconds => f64, 0 => i32))?;
        Ok(watch)
    }

    /// Each field that has a value, with the time at which DCGM took it.
    pub fn latest(&self, entity: Entity, fields: &[u16]) -> Result<Vec<(u16, f64, i64)>, DcgmError> {
        let values = self.values(entity, fields, 0)?.into_iter();
        let doubles = values.filter(|value| value.status == 0 && value.kind == u16::from(b'd'));
        let read = |value: FieldValue| {
            Some((value.field, f64::from_ne_bytes(*value.value.first_chunk()?), value.unix_us))
        };
        Ok(doubles.filter_map(read).filter(|(_, value, _)| *value < BLANK).collect())
    }

    fn values(&self, entity: Entity, fields: &[u16], flags: u32) -> Result<Vec<FieldValue>, DcgmError> {
        let blank = FieldValue {
            version: version::<FieldValue>(2),
            entity,
            field: 0,
            kind: 0,
            status: 0,
            unused: 0,
            unix_us: 0,
            value: [0; 4096],
        };
        let mut values = vec![blank; fields.len()];
        call!(self.library, "dcgmEntitiesGetLatestValues"(self.handle => Handle, &entity => *const Entity, 1 => u32, fields.as_ptr() => *const u16, fields.len() as u32 => u32, flags => u32, values.as_mut_ptr() => *mut FieldValue))?;
        Ok(values)
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        let _ = call!(self.library, "dcgmDisconnect"(self.handle => Handle));
    }
}

/// Watched fields, until it is dropped. That must come before its connection's end.
pub struct Watch<'a> {
    library: &'a Library,
    handle: Handle,
    group: Option<Handle>,
    field_group: Option<Handle>,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let Self { library, handle, .. } = *self;
        let Some(group) = self.group else {
            return;
        };
        if let Some(fields) = self.field_group {
            let _ = call!(library, "dcgmUnwatchFields"(handle => Handle, group => Handle, fields => Handle));
            let _ = call!(library, "dcgmFieldGroupDestroy"(handle => Handle, fields => Handle));
        }
        let _ = call!(library, "dcgmGroupDestroy"(handle => Handle, group => Handle));
    }
}

fn is_text(bytes: &[u8], text: &str) -> bool {
    CStr::from_bytes_until_nul(bytes).is_ok_and(|found| found.to_bytes() == text.as_bytes())
}
