//! How many GPUs take turns in a log that names none.
//!
//! nvidia-smi writes a row for each GPU and then waits, so such a log is a series of rounds.
//! A burst is a series of rows with no long step in time between them. Most rounds are one
//! burst; a slow answer from the driver splits a round into several.

use model::metrics;

use crate::clock::{median, sorted_steps};
use crate::problem::Problem;
use crate::row::{Follows, Row};

/// More GPUs than this are not guessed.
const MAX_GUESS: usize = 64;
/// Steps that usually take this long may just as well be one GPU's.
const SLOW_STEP_MS: i64 = 500;
/// One GPU that is polled faster than this can have a rhythm of its own: a V100's steps were
/// seen to alternate between 6 and 14 ms.
const FAST_POLL_MS: i64 = 50;

pub struct GpuCount {
    pub count: usize,
    /// A longer step ends a burst. `None` where times do not show the rounds well enough.
    pub split_ms: Option<i64>,
    /// How it was found, unless the user gave it.
    pub guess: Option<String>,
}

impl GpuCount {
    /// `times` are those of the preview's rows, or empty if the log has none to go by.
    pub fn find(preview: &[Row], times: &[i64], given: Option<u32>) -> Result<Self, Problem> {
        if let Some(count) = given.map(|count| count as usize) {
            let split_ms =
                Rhythm::fit(times, &sorted_steps(times), count).and_then(Rhythm::reliable_split_ms);
            return Ok(Self { count, split_ms, guess: None });
        }
        let by_headers = rows_per_header(preview);
        let by_field = preview.first().and_then(|row| row.gpu_count);
        match (read_times(preview, times), by_headers, by_field) {
            (Times::Several(rhythm), ..) => Ok(Self {
                split_ms: rhythm.reliable_split_ms(),
                ..Self::shown_by("timestamps show", rhythm.count)
            }),
            (Times::Unclear | Times::Absent, Some(count), _) => Ok(Self::shown_by("headers show", count)),
            (Times::Absent, None, Some(count)) => {
                Ok(Self::shown_by("field count shows", (count as usize).clamp(1, super::MAX_GPUS)))
            }
            (Times::Unclear, None, _) => Err(Problem::new(
                "its rows name no GPU, and their timestamps do not show how many take turns; say how many GPUs \
                 it holds with --gpu-count",
            )),
            (Times::One | Times::Absent, ..) => {
                let doubt =
                    period(preview).map(|count| format!(", though its readings repeat every {count} rows"));
                Ok(Self::guessed(
                    1,
                    format!("all of its rows are taken to be of one{}", doubt.unwrap_or_default()),
                ))
            }
        }
    }

    fn shown_by(evidence: &str, count: usize) -> Self {
        Self::guessed(count, format!("its {evidence} {count} taking turns"))
    }

    fn guessed(count: usize, how: String) -> Self {
        let guess = format!("the log names no GPUs; {how} (if that is wrong, give --gpu-count)");
        Self { count, split_ms: None, guess: Some(guess) }
    }
}

/// How the times of some rows fit rounds of one size.
#[derive(Clone, Copy)]
struct Rhythm {
    count: usize,
    /// The usual longest step within a round.
    within_ms: i64,
    /// The usual step from one round to the next.
    between_ms: i64,
    split_ms: i64,
    /// How many bursts are exactly one round.
    rounds: usize,
}

impl Rhythm {
    /// `None` unless most rows are in bursts of `count`. Only medians are used, so a few slow
    /// steps and lost rows change nothing.
    fn fit(times: &[i64], sorted: &[i64], count: usize) -> Option<Self> {
        let (short, long) = sorted.split_at(sorted.len() - sorted.len() / count);
        let between_ms = median(long)?;
        let split_ms = (median(short)? + between_ms) / 2;
        let rounds =
            times.chunk_by(|before, after| after - before <= split_ms).filter(|burst| burst.len() == count);
        let mut longest: Vec<i64> = rounds.filter_map(|round| sorted_steps(round).pop()).collect();
        longest.sort_unstable();
        let rhythm =
            Self { count, within_ms: median(&longest)?, between_ms, split_ms, rounds: longest.len() };
        (rhythm.rounds >= 2 && 2 * rhythm.rounds * count > times.len()).then_some(rhythm)
    }

    fn contrast(self) -> f64 {
        self.between_ms as f64 / self.within_ms.max(1) as f64
    }

    /// With less contrast, ordinary jitter would end too many bursts in the wrong place.
    fn reliable_split_ms(self) -> Option<i64> {
        (self.contrast() >= 3.0).then_some(self.split_ms)
    }
}

/// What a log's times say of the number of its GPUs.
enum Times {
    Absent,
    One,
    Several(Rhythm),
    Unclear,
}

fn read_times(preview: &[Row], times: &[i64]) -> Times {
    if times.is_empty() {
        return Times::Absent;
    }
    let steps = sorted_steps(times);
    let fitting = (2..=MAX_GUESS).filter_map(|count| Rhythm::fit(times, &steps, count));
    match fitting.max_by(|a, b| a.contrast().total_cmp(&b.contrast())) {
        // Rows that share a second could be one GPU's, unless seconds without a row follow.
        // Rows that share a minute always could.
        Some(best) if times.iter().all(|time| time % 1000 == 0) => {
            let has_seconds = times.iter().any(|time| time % 60_000 != 0);
            if has_seconds && best.within_ms == 0 && best.between_ms > 1000 {
                return Times::Several(best);
            }
        }
        Some(best) if best.contrast() > 1.3 => {
            let is_fast = best.between_ms < FAST_POLL_MS;
            let is_plain = best.within_ms < SLOW_STEP_MS && best.contrast() > if is_fast { 4.0 } else { 2.0 };
            if is_plain || readings_repeat(preview, best.count) {
                return Times::Several(best);
            }
            if !is_fast && best.rounds >= 10 {
                return Times::Unclear;
            }
        }
        _ => {}
    }
    // One GPU's steps are alike, but for a few slow ones.
    let long_ms = steps.get(steps.len() * 19 / 20).copied().unwrap_or(0);
    let tiny = steps.iter().filter(|step| **step <= (long_ms / 20).min(FAST_POLL_MS)).count();
    let repeats = steps.iter().filter(|step| **step == 0).count();
    // GPUs that are polled as fast as they answer leave no pauses.
    let may_lack_pauses =
        median(&steps).is_some_and(|step| step < 2 * FAST_POLL_MS) && period(preview).is_some();
    if repeats * 10 > steps.len() || tiny * 4 > steps.len() || may_lack_pauses {
        Times::Unclear
    } else {
        Times::One
    }
}

/// After how many rows the readings repeat, if they do.
fn period(preview: &[Row]) -> Option<usize> {
    (2..=16).find(|count| readings_repeat(preview, *count))
}

/// Whether some reading differs far less from the one `count` rows before than from the one just
/// before, as when that many GPUs take turns.
fn readings_repeat(preview: &[Row], count: usize) -> bool {
    let change = |metric, lag: usize| -> i64 {
        let difference =
            |rows: &[Row]| Some((rows[0].values.get(metric)? - rows[lag].values.get(metric)?).abs());
        preview.windows(count + 1).filter_map(difference).sum()
    };
    let telling = [metrics::POWER, metrics::GPU_MEMORY, metrics::TEMPERATURE, metrics::UTILIZATION];
    preview.len() >= 3 * count
        && telling.into_iter().any(|metric| 3 * change(metric, count) < change(metric, 1))
}

/// The number of rows under most headers, where a shell's loop wrote one for each round.
fn rows_per_header(preview: &[Row]) -> Option<usize> {
    let groups = preview.chunk_by(|_, row| row.follows != Follows::Header);
    let mut sizes: Vec<i64> = groups.map(|rows| rows.len() as i64).collect();
    sizes.sort_unstable();
    let usual = median(&sizes)?;
    let alike = sizes.iter().filter(|size| **size == usual).count();
    (alike >= 3 && 2 * alike > sizes.len() && usual <= MAX_GUESS as i64).then_some(usual as usize)
}
