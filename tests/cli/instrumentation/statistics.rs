//! Statistics groups across ranks.

use serde_json::json;

use super::{JOB, ScriptedRank, node_with_job, squeezed};
use crate::support::{Run, assert_has, csv_rows};

#[test]
fn flags_choose_the_reductions_and_missing_is_not_zero() {
    // Doubles cannot run these apart.
    const HUGE: u64 = (1 << 60) + 1;
    let node = node_with_job(0, "");
    for (rank, (bytes, rate, retries)) in
        (0..).zip([(3, "0.5", "-"), (0, "2.5", "4"), (1, "1.5", "-"), (2, "-", "9")])
    {
        let mut scripted = ScriptedRank::start(&node, rank, &[]);
        scripted.run(&format!(
            "statistic 2 - Sent
             statistic 7000 {} bytes
             statistic 1001 {rate} rate
             statistic 2 - Received
             statistic 2000 {} bytes
             statistic 0 {retries} retries
             statistic f000 0 drops
             statistic 7000 - stalls
             group Network",
            HUGE + bytes,
            10 + rank
        ));
        // Half of the ranks are killed.
        (rank % 2 == 0).then(|| scripted.exit());
    }
    let held = |value, rank| json!({ "value": value, "rank": rank });
    let job = node.epilog(JOB);
    assert_eq!(
        job["instrumented"][0]["groups"],
        json!([{ "heading": "Network", "statistics": [
            { "name": "Sent", "is_header": true, "ranks": 0 },
            { "name": "bytes", "is_header": false, "ranks": 4,
              "min": held(json!(HUGE), 1), "median": held(json!(HUGE + 1), 2), "max": held(json!(HUGE + 3), 0) },
            { "name": "rate", "is_header": false, "ranks": 3, "max": held(json!(2.5), 1) },
            { "name": "Received", "is_header": true, "ranks": 0 },
            { "name": "bytes", "is_header": false, "ranks": 4, "min": held(json!(10), 0) },
            { "name": "retries", "is_header": false, "ranks": 2,
              "min": held(json!(4), 1), "median": held(json!(4), 1), "max": held(json!(9), 3) },
            { "name": "stalls", "is_header": false, "ranks": 0 },
        ]}])
    );
    let text = squeezed(&node.text_report(JOB));
    for row in [&format!("{} 0\n", HUGE + 3), "\nrate 2.50 1\n", "\nReceived\n", "\nstalls - - -\n"] {
        assert_has(&text, row);
    }
    let rows = csv_rows(&node.gpuacct(&["7", "--format", "csv", "--per", "statistic"]).out());
    let of_first = rows.iter().filter(|row| row["rank"] == "0");
    let of_first: Vec<_> =
        of_first.map(|row| format!("{} {} {}", row["section"], row["statistic"], row["value"])).collect();
    assert_eq!(
        of_first[..4],
        [&format!("Sent bytes {}", HUGE + 3), "Sent rate 0.5", "Received bytes 10", "Received retries "]
    );
}
