//! Which GPU a row is of, in a log that names none.
//!
//! nvidia-smi writes a row for each GPU and then waits, so such a log is a series of rounds.
//! A burst is a series of rows with no long step in time between them. Most rounds are one
//! burst; a slow answer from the driver splits a round into several.

use std::collections::VecDeque;

use super::omissions::Tally;
use super::problem::Problem;
use super::row::{Follows, Row};

/// More GPUs than this are not guessed.
const MAX_GUESS: usize = 64;
/// Steps that usually take this long may just as well be one GPU's.
const SLOW_STEP_MS: i64 = 500;
/// So many bursts in a row that are not one round are no longer a slow moment.
const MAX_ODD_BURSTS: usize = 32;
const ASK_FOR_COUNT: &str = "say how many GPUs it holds with --gpu-count";

/// How well the times of some rows fit rounds of one size.
#[derive(Clone, Copy, Debug)]
struct Rhythm {
    size: usize,
    /// The usual longest step within a round.
    within_ms: i64,
    /// The usual step from one round to the next.
    between_ms: i64,
    /// A longer step ends a burst.
    split_ms: i64,
    rounds: usize,
}

impl Rhythm {
    /// `None` unless most rows are in bursts of this size. Only medians are used, so a few slow
    /// steps and lost rows change nothing.
    fn fit(times: &[i64], size: usize) -> Option<Self> {
        let mut steps = steps(times);
        steps.sort_unstable();
        let (short, long) = steps.split_at(steps.len() - steps.len() / size);
        let between_ms = median(long)?;
        let split_ms = (median(short)? + between_ms) / 2;
        let bursts = times.chunk_by(|before, after| after - before <= split_ms);
        let longest_step = |burst: &[i64]| self::steps(burst).into_iter().max();
        let mut longest: Vec<i64> =
            bursts.filter(|burst| burst.len() == size).filter_map(longest_step).collect();
        longest.sort_unstable();
        let rhythm = Self { size, within_ms: median(&longest)?, between_ms, split_ms, rounds: longest.len() };
        (rhythm.rounds >= 2 && 2 * rhythm.rounds * size > times.len()).then_some(rhythm)
    }

    fn contrast(self) -> f64 {
        self.between_ms as f64 / self.within_ms.max(1) as f64
    }
}

fn steps(times: &[i64]) -> Vec<i64> {
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// The lower median of sorted values.
pub fn median(sorted: &[i64]) -> Option<i64> {
    sorted.get(sorted.len().saturating_sub(1) / 2).copied()
}

#[derive(Debug)]
enum Guess {
    One,
    Several(Rhythm),
    Unclear,
}

/// How many GPUs take turns in rows with these times.
fn guess(times: &[i64]) -> Guess {
    let has_fractions = times.iter().any(|time| time % 1000 != 0);
    let has_seconds = times.iter().any(|time| time % 60_000 != 0);
    let fitting = (2..=MAX_GUESS).filter_map(|size| Rhythm::fit(times, size));
    if let Some(best) = fitting.max_by(|a, b| a.contrast().total_cmp(&b.contrast())) {
        let is_clear = match has_fractions {
            true => best.contrast() > 2.0 && best.within_ms < SLOW_STEP_MS,
            // Rows that share a second could be one GPU's, unless seconds without a row follow.
            false => has_seconds && best.within_ms == 0 && best.between_ms > 1000,
        };
        if is_clear {
            return Guess::Several(best);
        }
        // Rounding to milliseconds gives one GPU's steps a rhythm too, but a faint one.
        let is_distinct = best.contrast() > 1.3 && best.between_ms - best.within_ms > 2;
        if has_fractions && is_distinct && best.rounds >= 10 {
            return Guess::Unclear;
        }
    }
    // One GPU's steps are alike, but for a few slow ones.
    let mut steps = steps(times);
    steps.sort_unstable();
    let long_ms = steps.get(steps.len() * 19 / 20).copied().unwrap_or(0);
    let tiny = steps.iter().filter(|step| **step <= (long_ms / 20).min(SLOW_STEP_MS / 5)).count();
    let repeats = steps.iter().filter(|step| **step == 0).count();
    if repeats * 10 > steps.len() || tiny * 4 > steps.len() { Guess::Unclear } else { Guess::One }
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

/// Takes rows in the order of the log, and gives them back with their GPUs' indexes.
#[derive(Default)]
pub struct Rounds {
    size: usize,
    /// A longer step ends a burst. `None` where times do not show the rounds, and rows are only counted.
    split_ms: Option<i64>,
    /// How the size was found, unless the user gave it.
    guess: Option<String>,
    /// The earlier bursts of a round that is not yet whole.
    begun: Vec<Row>,
    burst: Vec<Row>,
    ready: VecDeque<Row>,
    /// How many bursts in a row were not exactly one round, and the line of the first.
    odd_bursts: usize,
    first_odd_line: u64,
    /// Counting has lost its place, which only a header gives back.
    is_lost: bool,
    slow: Tally,
    unplaced: Tally,
}

impl Rounds {
    /// `times` are those of the preview's rows, or empty if the log has none to go by.
    pub fn new(preview: &[Row], times: &[i64], given: Option<u32>) -> Result<Self, Problem> {
        if let Some(size) = given.map(|count| count as usize) {
            let rhythm = Rhythm::fit(times, size).filter(|rhythm| rhythm.contrast() > 2.0);
            return Ok(Self { size, split_ms: rhythm.map(|rhythm| rhythm.split_ms), ..Self::default() });
        }
        let guessed = |size, split_ms, how: String| {
            let guess = format!("the log names no GPUs; {how} (if that is wrong, give --gpu-count)");
            Ok(Self { size, split_ms, guess: Some(guess), ..Self::default() })
        };
        let counted = preview.first().and_then(|row| row.gpu_count).filter(|_| times.is_empty());
        match (guess(times), rows_per_header(preview), counted) {
            (Guess::Several(Rhythm { size, split_ms, .. }), ..) => {
                guessed(size, Some(split_ms), format!("its timestamps show {size} taking turns"))
            }
            (Guess::Unclear, Some(size), _) => {
                guessed(size, None, format!("its headers show {size} taking turns"))
            }
            (Guess::Unclear, None, _) => Err(Problem::new(format!(
                "its rows name no GPU, and their timestamps do not show how many take turns; {ASK_FOR_COUNT}"
            ))),
            (_, Some(size @ 2..), _) if times.is_empty() => {
                guessed(size, None, format!("its headers show {size} taking turns"))
            }
            (_, None, Some(count @ 2..)) => {
                let size = (count as usize).min(super::MAX_GPUS);
                guessed(size, None, format!("its field count shows {size} taking turns"))
            }
            _ => guessed(1, None, "all of its rows are taken to be of one".to_owned()),
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn add(&mut self, row: Row) -> Result<(), Problem> {
        match self.split_ms {
            Some(split_ms) => self.add_timed(row, split_ms)?,
            None => self.add_counted(row),
        }
        Ok(())
    }

    fn add_timed(&mut self, row: Row, split_ms: i64) -> Result<(), Problem> {
        let has_paused = self.burst.last().is_some_and(|last| row.unix_ms - last.unix_ms > split_ms);
        // Rounds that run together are cut apart by counting, which bounds memory.
        let is_long = self.burst.len() >= 8 * self.size && self.held().is_multiple_of(self.size);
        if has_paused || is_long {
            self.end_burst();
        }
        if self.odd_bursts > MAX_ODD_BURSTS && self.guess.is_some() {
            let cause = format!(
                "from here on its rows no longer come in rounds of {}, as when a GPU is lost; split the log here, \
                 or {ASK_FOR_COUNT}",
                self.size
            );
            return Err(Problem::at(self.first_odd_line, cause));
        }
        self.burst.push(row);
        Ok(())
    }

    fn add_counted(&mut self, row: Row) {
        if row.follows != Follows::Row && self.size > 1 {
            self.drop_begun();
            self.is_lost = row.follows == Follows::Loss;
        }
        self.begun.push(row);
        if self.is_lost {
            self.drop_begun();
        } else if self.begun.len() == self.size {
            self.release_begun();
        }
    }

    fn held(&self) -> usize {
        self.begun.len() + self.burst.len()
    }

    fn end_burst(&mut self) {
        if self.held() > self.size
            && (self.burst.len() == self.size || !self.held().is_multiple_of(self.size))
        {
            self.drop_begun();
        }
        let is_one_round = self.begun.is_empty() && self.burst.len() == self.size;
        self.begun.append(&mut self.burst);
        let line = self.begun[0].line;
        if self.odd_bursts == 0 {
            self.first_odd_line = line;
        }
        self.odd_bursts = if is_one_round { 0 } else { self.odd_bursts + 1 };
        if self.begun.len().is_multiple_of(self.size) {
            self.slow.add(line, if is_one_round { 0 } else { (self.begun.len() / self.size) as u64 });
            self.release_begun();
        }
    }

    /// Ends the log. A last round that was cut short is kept if it is known where it began.
    pub fn finish(&mut self) {
        let was_regular = self.odd_bursts == 0;
        if !self.burst.is_empty() {
            self.end_burst();
        }
        if was_regular
            && self.begun.len() < self.size
            && self.begun.iter().all(|row| row.follows != Follows::Loss)
        {
            self.release_begun();
        }
        self.drop_begun();
    }

    fn release_begun(&mut self) {
        for (position, mut row) in self.begun.drain(..).enumerate() {
            if row.key.is_none() {
                row.gpu.identity.index = Some((position % self.size) as u32);
            }
            self.ready.push_back(row);
        }
    }

    fn drop_begun(&mut self) {
        self.begun.drain(..).for_each(|row| self.unplaced.add(row.line, 1));
    }

    pub fn next_row(&mut self) -> Option<Row> {
        self.ready.pop_front()
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let notes = [
            self.guess.clone(),
            self.slow.note("slow rounds, whose GPUs were told apart by counting rows"),
            self.unplaced.note("rows left out because it cannot be told which GPU they are of"),
        ];
        notes.into_iter().flatten()
    }
}
