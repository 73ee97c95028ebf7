//! Frames written out as JSON values, so that a test can change any field before it sends one.

use serde_json::{Value, json};
use weir_cdm::time::{MINUTE, Time};
use weir_mqtt::Publication;

/// Returns a plain frame of the stream `s`, in which each device reads 5 at `start`, the start of a minute.
/// Its slice begins at `position`.
pub fn frame(devices: &[&str], position: u64, start: Time) -> Value {
    let mut entries = vec![
        json!({"stream": {"name": "s"}}),
        json!({"measure": {"name": "v", "text": false, "unit": null}}),
    ];
    entries.extend(devices.iter().map(|name| json!({"device": {"dimensions": [["device", name]]}})));
    entries.extend((0..devices.len()).map(|index| json!({"series": {"device": index, "measure": 0}})));
    let group = |index| {
        let total = json!({"count": 1, "sum": 5, "min": 5, "max": 5});
        let block = json!({"series": index, "kind": "gauge", "exponent": 0, "tolerance": "0",
            "total": total, "detail": "raw", "items": [[start, 5]]});
        json!({"device": index, "start": start, "length": MINUTE, "rows": 1, "blocks": [block]})
    };
    json!({
        "version": 1,
        "slice": {"run": 1, "start": position, "length": devices.len(), "last": false},
        "generation": 1,
        "watermark": start + MINUTE,
        "revision": false,
        "coarseness": null,
        "ledger": {"counted": devices.len()},
        "catalogue": {"first": 0, "entries": entries},
        "groups": (0..devices.len()).map(group).collect::<Vec<_>>(),
    })
}

/// Returns the message in which `gateway` would send the frame.
pub fn message(gateway: &str, frame: &Value) -> Publication {
    let mut bytes = Vec::new();
    ciborium::into_writer(frame, &mut bytes).unwrap();
    Publication::new(format!("cdm/{gateway}/s"), bytes)
}
