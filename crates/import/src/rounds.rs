//! Which GPU a row is of, in a log that names none.
//!
//! Rows are counted off in rounds. The pauses between bursts, or else the headers, show where a
//! round starts, so that a lost row does not give each later GPU its neighbour's readings.

use std::collections::VecDeque;

use crate::gpu_count::GpuCount;
use crate::omissions::Occurrences;
use crate::problem::Problem;
use crate::row::{Follows, Row};

/// So many bursts in a row that are not one round are no longer a slow moment.
const MAX_ODD_BURSTS: usize = 32;
/// Bounds the memory of rows that never add up to whole rounds.
const MAX_HELD_ROUNDS: usize = 64;

/// Takes rows in the order of the log, and gives them back with their GPUs' indexes.
#[derive(Default)]
pub struct Rounds {
    size: usize,
    /// A longer step ends a burst. `None` where times do not show the rounds, and rows are only counted.
    split_ms: Option<i64>,
    /// How the size was found, unless the user gave it.
    guess: Option<String>,
    /// The rows since the last whole round, without the current burst.
    begun: Vec<Row>,
    previous_burst_rows: usize,
    burst: Vec<Row>,
    ready: VecDeque<Row>,
    /// How many bursts in a row were not exactly one round, and the line of the first.
    odd_bursts: usize,
    first_odd_line: u64,
    /// Counting has lost its place, which only a header gives back.
    is_lost: bool,
    slow: Occurrences,
    unplaced: Occurrences,
}

impl Rounds {
    pub fn new(GpuCount { count, split_ms, guess }: GpuCount) -> Self {
        Self { size: count, split_ms, guess, ..Self::default() }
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
                 or give --gpu-count to go on by counting rows",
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

    /// Rows are released as soon as they make whole rounds. Slow steps split and join bursts at
    /// random, but keep that sum. Rows are taken to be lost only when two bursts in a row are alike.
    fn end_burst(&mut self) {
        let rows = self.burst.len();
        let is_repeat = std::mem::replace(&mut self.previous_burst_rows, rows) == rows;
        let lacks_gpus = is_repeat && rows < self.size && 2 * rows > self.size;
        if is_repeat && rows == self.size && self.begun.len() > rows {
            self.release_last_round();
        } else if lacks_gpus || self.begun.len() > MAX_HELD_ROUNDS * self.size {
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
        if self.previous_burst_rows == self.size && self.begun.len() > self.size {
            self.release_last_round();
        }
        if was_regular
            && self.begun.len() < self.size
            && self.begun.iter().all(|row| row.follows != Follows::Loss)
        {
            self.release_begun();
        }
        self.drop_begun();
    }

    /// Gives up the rows before the last whole round's worth.
    fn release_last_round(&mut self) {
        let round = self.begun.split_off(self.begun.len() - self.size);
        self.drop_begun();
        self.begun = round;
        self.release_begun();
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
