use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use config::Config;
use model::{NoteCode, Origin, Record, Status};
use probes::gpu::survey::{DeviceReading, Survey};
use report::watch::{self, Device, JobLabel};
use scheduler::slurm::hook_env::HookEnv;
use storage::archive::Archive;
use sys::log::Log;
use terminal_size::{Height, Width, terminal_size_of};

const HOME: &str = "\x1b[H";
const CLEAR_LINE_END: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";
/// Profiling metrics are means between two readings, so the first screen waits for a second one.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// The driver measures profiling metrics over no shorter a time.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// A running job's record is renewed well within this, unless the interval is longer.
const RECORD_AGE: Duration = Duration::from_mins(1);

/// Watch this node's GPUs, their jobs, profiling metrics and clock reasons
#[derive(clap::Args)]
#[command(after_help = "Example:\n  gpuacct watch --full --interval 2s")]
pub struct Args {
    /// The time between screens
    #[arg(long, default_value = "1s", value_name = "DURATION", value_parser = parse_interval)]
    interval: Duration,
    /// Stop after this many screens
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// A block for each GPU, with the metrics' full names
    #[arg(long, overrides_with = "compact")]
    full: bool,
    /// A row for each GPU (the default)
    #[arg(long)]
    compact: bool,
}

fn parse_interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!(interval >= MIN_INTERVAL, "the shortest is {}", humantime::format_duration(MIN_INTERVAL));
    Ok(interval)
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let log = Log::default();
    let node = HookEnv::current().node();
    let mut survey = Survey::open(&config.gpu, config.hook_deadline)?;
    let mut out = std::io::stdout().lock();
    let mut wait = FIRST_WAIT;
    for screen in 0..=args.count.unwrap_or(u64::MAX) {
        let running = running_jobs(config).unwrap_or_else(|error| {
            log.warn(error);
            Vec::new()
        });
        let may_use_profiler = !running.iter().any(|record| record.has_note(NoteCode::ProfilingOff));
        let readings = survey.read(args.interval, may_use_profiler);
        if screen > 0 {
            let devices: Vec<_> = readings.into_iter().map(|reading| with_jobs(reading, &running)).collect();
            let title = format!("{node}  {}", jiff::ZonedDateTime::now().strftime("%Y-%m-%d %H:%M:%S"));
            let text = watch::screen(&title, &devices, args.full);
            if out.is_terminal() {
                let text = match terminal_size_of(&out) {
                    Some((Width(columns), Height(rows))) => watch::clip(&text, rows.into(), columns.into()),
                    None => text,
                };
                write!(out, "{HOME}{}{CLEAR_BELOW}", text.replace('\n', &format!("{CLEAR_LINE_END}\n")))?;
            } else {
                writeln!(out, "{text}")?;
            }
            out.flush()?;
        }
        if Some(screen) != args.count {
            survey.sleep(std::mem::replace(&mut wait, args.interval));
        }
    }
    Ok(())
}

/// Adds the running jobs that hold a device to its reading.
fn with_jobs(DeviceReading { identity, values }: DeviceReading, running: &[Record]) -> Device {
    let holds = |record: &&Record| {
        identity.uuid.is_some() && record.gpus.iter().any(|held| held.gpu.identity.uuid == identity.uuid)
    };
    let label = |record: &Record| JobLabel { id: record.job.display_id(), user: record.job.user.clone() };
    Device {
        jobs: running.iter().filter(holds).map(label).collect(),
        identity,
        error: values.as_ref().err().map(ToString::to_string),
        values: values.unwrap_or_default(),
    }
}

fn running_jobs(config: &Config) -> Result<Vec<Record>> {
    let Some(archive) = Archive::read(&config.state_dir)? else {
        return Ok(Vec::new());
    };
    let mut records = archive.ended_since(jiff::Timestamp::now() - (RECORD_AGE + 2 * config.interval))?;
    records.retain(|record| record.status == Status::Running && record.job.origin == Origin::Hooks);
    // So that jobs keep their places from screen to screen.
    records.sort_by_key(|record| record.start);
    Ok(records)
}
