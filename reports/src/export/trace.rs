//! Timelines in the Chrome trace event format: a process for each case, a thread for each lane.

use serde_json::{Value, json};

use super::chosen;
use crate::table::Keys;
use crate::timeline::{lanes, typical};
use crate::{Error, Record, Results, Summary};

pub(super) fn events(results: &Results, summary: &Summary) -> Result<Vec<Value>, Error> {
    let records: Vec<&Record> = chosen(results, summary)
        .filter_map(|observed| typical(&observed))
        .collect();
    if records.is_empty() {
        return Err(Error::Request(
            "no case has a timeline; training records one".to_owned(),
        ));
    }
    let keys = Keys::of(records.iter().map(|record| &record.case));
    let mut events = Vec::new();
    for (process, record) in (1..).zip(records) {
        let name = format!("{} ({})", keys.label(&record.case), record.evidence);
        events.push(
            json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}),
        );
        for (thread, lane) in (1..).zip(lanes(&record.timeline)) {
            let name = format!("rank {}", lane.rank);
            events.push(json!({
                "ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": name},
            }));
            events.extend(lane.spans.iter().map(|span| {
                json!({
                    "ph": "X",
                    "name": format!("{} {}", span.activity, span.label).trim_end(),
                    "cat": span.activity,
                    "pid": process,
                    "tid": thread,
                    "ts": span.start * 1e6,
                    "dur": (span.end - span.start) * 1e6,
                })
            }));
        }
    }
    Ok(events)
}
