//! Profiling metrics from nv-hostengine, for GPUs older than Hopper.
//!
//! While anything is watched, DCGM locks Nsight and CUPTI out of every GPU on the node.

#[allow(unsafe_code)]
mod ffi;

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use config::GpuConfig;
use ffi::{Connection, Dcgm, Entity, Watch};
use model::GpuIdentity;
use model::metrics::{self, Values};
use sys::worker::Worker;

/// DCGM's field for each of [`metrics::PROFILING`].
const FIELDS: [u16; 12] = [1001, 1002, 1003, 1008, 1007, 1006, 1016, 1004, 1014, 1013, 1015, 1005];
const CONNECTION_LOST: i32 = -21;
const MIN_PERIOD: Duration = Duration::from_millis(100);
const RETRY_WATCH_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, thiserror::Error)]
pub enum DcgmError {
    #[error("DCGM's library is unusable: {0}")]
    Library(String),
    #[error("DCGM does not know {0}")]
    UnknownDevice(String),
    #[error("nv-hostengine does not answer")]
    Unresponsive,
    #[error("{function} failed: {}", explain(*status))]
    Call { function: &'static str, status: i32 },
}

fn explain(status: i32) -> String {
    let meaning = match status {
        -6 | -36 => "this GPU offers no profiling",
        CONNECTION_LOST => "nv-hostengine cannot be reached",
        -29 => "nv-hostengine must run as root",
        -33 | -37 => "DCGM's profiling module is not working",
        -34 => "another profiler holds the counters",
        -38 => "these metrics cannot be watched together",
        _ => "DCGM error",
    };
    format!("{meaning} ({status})")
}

struct Request {
    devices: Vec<GpuIdentity>,
    period: Duration,
}

/// The UUID and the values of each device, or why a device or all of them could not be read.
type Outcomes = Vec<Result<(String, Values), DcgmError>>;

/// Reads DCGM on a worker, because any call to it may hang.
pub(in crate::gpu) struct Profiler(Worker<Request, Outcomes>);

impl Profiler {
    pub fn new(config: &GpuConfig) -> Self {
        let GpuConfig { dcgm_library: library, dcgm_address: address, .. } = config.clone();
        Self(Worker::spawn("dcgm", move |worker| {
            let dcgm = Dcgm::load(library.as_deref());
            let mut link = None;
            worker.serve(|request| {
                let dcgm = dcgm.as_ref().map_err(Clone::clone);
                let outcomes = dcgm.and_then(|dcgm| poll(dcgm, &address, &mut link, &request));
                outcomes.unwrap_or_else(|error| vec![Err(error)])
            });
        }))
    }

    /// Watches exactly these devices, and returns their latest values. With none, it disconnects.
    pub fn read(&mut self, devices: Vec<GpuIdentity>, period: Duration, timeout: Duration) -> Outcomes {
        let until = Instant::now() + timeout;
        if devices.is_empty() {
            self.0.stop(until);
            return Vec::new();
        }
        self.0.late_answer();
        self.0.ask(Request { devices, period: period.max(MIN_PERIOD) });
        self.0.answer(until).unwrap_or_else(|| vec![Err(DcgmError::Unresponsive)])
    }
}

/// Connects to the host engine and disconnects. It watches nothing, so no profiler is locked out.
pub fn check_connection(library: Option<&Path>, address: &str) -> Result<(), DcgmError> {
    Dcgm::load(library)?.connect(address).map(drop)
}

/// A connection to the host engine, with its watches.
struct Link<'a> {
    /// By UUID, or else why a watch failed and when. Declared first, so that they end before the
    /// connection does.
    watches: HashMap<String, Result<Watched<'a>, (DcgmError, Instant)>>,
    connection: Connection<'a>,
    period: Duration,
}

struct Watched<'a> {
    _watch: Watch<'a>,
    entity: Entity,
    fields: Vec<u16>,
    /// DCGM's newest timestamp, in Unix microseconds, and when we first saw it.
    newest_us: i64,
    newest_seen_at: Instant,
}

/// Brings the watches in line with the request, and reads them. An error drops the link, and the
/// next reading makes a new one.
fn poll<'a>(
    dcgm: &'a Dcgm,
    address: &str,
    link: &mut Option<Link<'a>>,
    request: &Request,
) -> Result<Outcomes, DcgmError> {
    let mut live = match link.take().filter(|link| link.period == request.period) {
        Some(live) => live,
        None => Link { watches: HashMap::new(), connection: dcgm.connect(address)?, period: request.period },
    };
    live.watches.retain(|uuid, watch| {
        let is_wanted = request.devices.iter().any(|device| device.uuid.as_ref() == Some(uuid));
        is_wanted && !watch.as_ref().is_err_and(|(_, failed)| failed.elapsed() > RETRY_WATCH_AFTER)
    });
    let mut outcomes = Vec::new();
    for device in &request.devices {
        let uuid = device.uuid.clone().unwrap_or_default();
        let start = || watch(&live.connection, device, live.period).map_err(|error| (error, Instant::now()));
        match live.watches.entry(uuid.clone()).or_insert_with(start) {
            Ok(watched) => outcomes.push(Ok((uuid, watched.read(&live.connection, live.period)?))),
            Err((lost @ DcgmError::Call { status: CONNECTION_LOST, .. }, _)) => return Err(lost.clone()),
            Err((error, _)) => outcomes.push(Err(error.clone())),
        }
    }
    *link = Some(live);
    Ok(outcomes)
}

fn watch<'a>(
    connection: &Connection<'a>,
    device: &GpuIdentity,
    period: Duration,
) -> Result<Watched<'a>, DcgmError> {
    let uuid = device.uuid.as_deref().unwrap_or_default();
    let unknown = || DcgmError::UnknownDevice(uuid.to_owned());
    let board_uuid = device.mig.as_ref().map_or(uuid, |slice| &slice.board_uuid);
    let gpu = connection.find_gpu(board_uuid)?.ok_or_else(unknown)?;
    let entity = match &device.mig {
        Some(slice) => connection
            .find_instance(board_uuid, slice.gpu_instance.ok_or_else(unknown)?)?
            .ok_or_else(unknown)?,
        None => Entity::gpu(gpu),
    };
    let offered = connection.profiling_fields(gpu)?;
    let fields: Vec<u16> = FIELDS.into_iter().filter(|field| offered.contains(field)).collect();
    let _watch = connection.watch(entity, &fields, period.as_micros() as i64)?;
    Ok(Watched { _watch, entity, fields, newest_us: 0, newest_seen_at: Instant::now() })
}

impl Watched<'_> {
    fn read(&mut self, connection: &Connection, period: Duration) -> Result<Values, DcgmError> {
        let latest = connection.latest(self.entity, &self.fields)?;
        let newest_us = latest.iter().map(|(.., unix_us)| *unix_us).max().unwrap_or(0);
        if newest_us != self.newest_us {
            self.newest_us = newest_us;
            self.newest_seen_at = Instant::now();
        }
        // Our polls and DCGM's drift against each other, so a value that repeats once is not stale.
        let is_fresh = self.newest_seen_at.elapsed() < period * 3 / 2;
        let valid = latest.into_iter().filter(|(_, ratio, _)| is_fresh && (0.0..=1.01).contains(ratio));
        Ok(valid
            .filter_map(|(field, ratio, _)| {
                let metric = metrics::PROFILING[FIELDS.iter().position(|known| *known == field)?];
                Some((metric.id, (ratio.min(1.0) * 1000.0).round() as i64))
            })
            .collect())
    }
}
