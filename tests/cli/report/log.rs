//! Made-up nvidia-smi logs, which give long runs at no cost in time.

use std::process::Command;

use serde_json::Value;

use super::assert_fits;
use crate::node::Node;
use crate::support::Run;

pub const POWER_CAP: u32 = 0x4;
pub const THERMAL: u32 = 0x20;
pub const POWER_BRAKE: u32 = 0x80;

/// One reading of a GPU with 80 GiB.
#[derive(Clone, Copy)]
pub struct Row {
    /// Percent.
    pub busy: Option<u32>,
    pub gib: u32,
    pub watts: u32,
    pub limit: Option<u32>,
    pub celsius: u32,
    pub mhz: Option<u32>,
    pub reasons: Option<u32>,
    pub corrected: u32,
    pub uncorrected: u32,
}

pub const WORKING: Row = Row {
    busy: Some(95),
    gib: 60,
    watts: 300,
    limit: Some(400),
    celsius: 65,
    mhz: Some(1500),
    reasons: Some(0),
    corrected: 0,
    uncorrected: 0,
};
pub const IDLE: Row = Row { busy: Some(0), gib: 0, watts: 60, ..WORKING };
/// At two thirds of the usual clock.
pub const HOT: Row = Row { busy: Some(100), celsius: 90, mhz: Some(1000), reasons: Some(THERMAL), ..WORKING };

pub const fn busy(percent: u32) -> Row {
    Row { busy: Some(percent), ..WORKING }
}

pub struct Log {
    pub node: Node,
}

impl Log {
    /// An hour, read every minute. `row` takes a GPU's index and the minute.
    pub fn hour(gpus: u32, row: impl Fn(u32, u32) -> Row) -> Self {
        Self::at(0..=60, gpus, row)
    }

    /// Readings at these minutes after 09:00.
    pub fn at(minutes: impl IntoIterator<Item = u32>, gpus: u32, row: impl Fn(u32, u32) -> Row) -> Self {
        Self::at_seconds(minutes.into_iter().map(|minute| 60 * minute), gpus, |gpu, second| {
            row(gpu, second / 60)
        })
    }

    /// Eight GPUs for 24 hours, read every two minutes. `row` takes a GPU's index and the minute.
    pub fn day(row: impl Fn(u32, u32) -> Row) -> Self {
        Self::at((0..=1440).step_by(2), 8, row)
    }

    /// Readings at these seconds after 09:00. `row` takes a GPU's index and the second.
    pub fn at_seconds(
        seconds: impl IntoIterator<Item = u32>,
        gpus: u32,
        row: impl Fn(u32, u32) -> Row,
    ) -> Self {
        let mut text =
            "timestamp,index,name,utilization.gpu,memory.used,memory.total,power.draw,power.limit,\
            temperature.gpu,clocks.sm,clocks_event_reasons.active,ecc.errors.corrected.volatile.total,\
            ecc.errors.uncorrected.volatile.total\n"
                .to_owned();
        for second in seconds {
            let clock = 9 * 3600 + second;
            for gpu in 0..gpus {
                let Row { busy, gib, watts, limit, celsius, mhz, reasons, corrected, uncorrected } =
                    row(gpu, second);
                let [busy, limit, mhz, reasons] = [
                    busy.map(|busy| busy.to_string()),
                    limit.map(|limit| limit.to_string()),
                    mhz.map(|mhz| mhz.to_string()),
                    reasons.map(|mask| format!("{mask:#018x}")),
                ]
                .map(|cell| cell.unwrap_or("[N/A]".to_owned()));
                text += &format!(
                    "2026/03/{} {:02}:{:02}:{:02}.000,{gpu},A100,{busy},{},81920,{watts},{limit},{celsius},{mhz},{reasons},\
                     {corrected},{uncorrected}\n",
                    10 + clock / 86_400,
                    clock / 3600 % 24,
                    clock / 60 % 60,
                    clock % 60,
                    gib * 1024
                );
            }
        }
        let node = Node::with_gpus(0);
        node.write("gpus.csv", text);
        Self { node }
    }

    /// Changes the site's settings for all later reports.
    pub fn with(&self, settings: &str) -> &Self {
        self.node.configure(settings);
        self
    }

    pub fn import(&self, options: &[&str]) -> Command {
        self.node.gpuacct(&[&["import", "gpus.csv"], options].concat())
    }

    #[track_caller]
    pub fn job(&self) -> Value {
        self.import(&["--format", "json"]).json()[0].take()
    }

    #[track_caller]
    pub fn text(&self) -> String {
        let report = self.import(&[]).out();
        assert_fits(&report);
        report
    }
}
