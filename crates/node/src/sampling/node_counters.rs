//! Reads the node's own counters, such as the fabric's traffic and the CPUs' energy.

use std::path::Path;
use std::time::Instant;

use model::metrics::{Metric, Values};
use probes::host::NodeProbe;
use sys::worker::Worker;

/// Gives the counters' increases since the last reading.
pub struct NodeCounters {
    worker: Worker<(), Values>,
    /// The increases of the rounds that left some runs out, which those runs are still owed.
    owed: Option<Values>,
}

impl NodeCounters {
    pub fn new(sys_root: &Path) -> Self {
        let sys_root = sys_root.to_owned();
        let worker = Worker::spawn("node", move |worker| {
            let mut probe = NodeProbe::new(&sys_root);
            worker.serve(|()| probe.read());
        });
        Self { worker, owed: None }
    }

    /// Starts a reading.
    pub fn ask(&mut self) {
        self.worker.late_answer();
        self.worker.ask(());
    }

    /// Waits for the reading. With `is_partial_round`, it also goes to the next round of all runs.
    pub fn answer(&mut self, until: Instant, is_partial_round: bool) -> Increases {
        let since_last_round = self.worker.answer(until).unwrap_or_default();
        let since_last_round_of_all = match self.owed.take() {
            // An increase that either reading lacks is unknown for the whole time.
            Some(owed) => {
                let add = |(id, earlier)| Some((id, earlier + since_last_round.get(Metric::by_id(id)?)?));
                owed.iter().filter_map(add).collect()
            }
            None => since_last_round.clone(),
        };
        self.owed = is_partial_round.then(|| since_last_round_of_all.clone());
        Increases { since_last_round, since_last_round_of_all }
    }
}

pub struct Increases {
    pub since_last_round: Values,
    pub since_last_round_of_all: Values,
}
