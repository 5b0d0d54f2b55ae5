use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use config::Config;
use model::{NoteCode, Origin, Record, Status};
use probes::gpu::survey::Survey;
use report::watch::{self, Device};
use scheduler::slurm::hook_env::HookEnv;
use storage::archive::Archive;
use sys::log::Log;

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

/// The rows and columns of standard output, where its terminal has a size.
fn terminal_size() -> Option<(usize, usize)> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request only fills in the struct, and leaves it alone on failure.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size) };
    (size.ws_row > 0 && size.ws_col > 0).then(|| (size.ws_row.into(), size.ws_col.into()))
}

pub fn run(args: &Args, config: &Config) -> Result<()> {
    let (log, node) = (Log::default(), HookEnv::current().node());
    let mut survey = Survey::open(&config.gpu, config.hook_deadline)?;
    let mut out = std::io::stdout().lock();
    let mut wait = FIRST_WAIT;
    for screen in 0..=args.count.unwrap_or(u64::MAX) {
        let running = running_jobs(config).unwrap_or_else(|error| {
            log.warn(error);
            Vec::new()
        });
        let may_use_dcgm = !running.iter().any(|record| record.has_note(NoteCode::ProfilingOff));
        let readings = survey.read(args.interval, may_use_dcgm, &log);
        if screen > 0 {
            let devices = readings.into_iter().map(|(identity, values)| {
                let holds = |record: &&Record| {
                    record.gpus.iter().any(|held| {
                        held.gpu.identity.uuid.is_some() && held.gpu.identity.uuid == identity.uuid
                    })
                };
                let jobs = running
                    .iter()
                    .filter(holds)
                    .map(|record| (record.job.display_id(), record.job.user.clone()))
                    .collect();
                Device {
                    identity,
                    jobs,
                    error: values.as_ref().err().map(ToString::to_string),
                    values: values.unwrap_or_default(),
                }
            });
            let title = format!("{node}  {}", jiff::ZonedDateTime::now().strftime("%Y-%m-%d %H:%M:%S"));
            let text = watch::screen(&title, &devices.collect::<Vec<_>>(), args.full);
            if out.is_terminal() {
                let text = terminal_size().map(|size| watch::clip(&text, size)).unwrap_or(text);
                write!(out, "{HOME}{}{CLEAR_BELOW}", text.replace('\n', &format!("{CLEAR_LINE_END}\n")))?;
            } else {
                writeln!(out, "{text}")?;
            }
            out.flush()?;
        }
        if Some(screen) != args.count {
            std::thread::sleep(std::mem::replace(&mut wait, args.interval));
        }
    }
    Ok(())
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
