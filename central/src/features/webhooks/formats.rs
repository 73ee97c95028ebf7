//! Puts an alarm or a query's result into the JSON of Slack, Teams, PagerDuty or Alertmanager.
//!
//! Names, states and payloads come from devices, so each format is used in a way in which they stay text.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// PagerDuty takes no longer summary, and chat has no use for one.
const MAX_SUMMARY_BYTES: usize = 1_024;
const MAX_ROWS_SHOWN: usize = 10;
/// Alertmanager ends an alert that has no end after a few minutes, unless it is sent again and again.
const NO_END: &str = "2200-01-01T00:00:00Z";

/// What the formats need of an alarm or a result.
pub(super) struct Notification<'a> {
    /// In Weir's own JSON.
    source: &'a Value,
    name: &'a str,
    pub summary: String,
    is_firing: bool,
    /// The same for the notifications that begin and end one matter.
    key: String,
}

fn text<'a>(value: &'a Value, key: &str) -> &'a str {
    value[key].as_str().unwrap_or_default()
}

impl<'a> Notification<'a> {
    pub fn new(source: &'a Value) -> Self {
        let mut notification = match source["query"].as_str() {
            None => Self {
                source,
                name: text(source, "alarm"),
                summary: text(source, "summary").into(),
                is_firing: source["raised"] == true,
                key: format!("weir/{}", text(source, "key")),
            },
            Some(name) => Self {
                source,
                name,
                summary: summarise_result(source),
                is_firing: source["rows"].as_array().is_some_and(|rows| !rows.is_empty()),
                key: format!("weir/{name}/{}", text(source, "to")),
            },
        };
        let summary = &mut notification.summary;
        summary.truncate(summary.floor_char_boundary(MAX_SUMMARY_BYTES));
        notification
    }

    fn is_alarm(&self) -> bool {
        self.source["alarm"].is_string()
    }

    /// Returns a message for an incoming webhook of Slack, which gives `&`, `<` and `>` a meaning even without markup.
    pub fn slack(&self) -> Value {
        let escaped = self.summary.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        json!({ "text": escaped, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false })
    }

    /// Returns an Adaptive Card for a workflow of Teams. A `TextRun`, unlike a `TextBlock`, is not read as Markdown.
    pub fn teams(&self) -> Value {
        let color = if self.is_firing { "attention" } else { "good" };
        let line = |run: Value| json!({ "type": "RichTextBlock", "inlines": [run] });
        json!({
            "type": "message",
            "attachments": [{
                "contentType": "application/vnd.microsoft.card.adaptive",
                "contentUrl": null,
                "content": {
                    "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
                    "type": "AdaptiveCard",
                    "version": "1.2",
                    "body": [
                        line(json!({ "type": "TextRun", "text": self.name, "weight": "bolder", "color": color })),
                        line(json!({ "type": "TextRun", "text": self.summary })),
                    ],
                },
            }],
        })
    }

    /// Returns an event of PagerDuty's Events API v2.
    pub fn pagerduty(&self, routing_key: &str) -> Value {
        let action = match self.is_firing {
            true if self.source["acknowledged"].is_object() => "acknowledge",
            true => "trigger",
            false => "resolve",
        };
        let (source, time) = match self.is_alarm() {
            true => (text(self.source, "gateway"), text(self.source, "time")),
            false => ("weir", text(self.source, "to")),
        };
        // A result may be larger than an event can be.
        let details = if self.is_alarm() { self.source.clone() } else { json!({ "query": self.name }) };
        let severity = if self.is_test() { "info" } else { "critical" };
        json!({
            "routing_key": routing_key,
            "event_action": action,
            "dedup_key": self.key,
            "client": "Weir",
            "payload": {
                "summary": self.summary,
                "source": source,
                "severity": severity,
                "timestamp": time,
                "class": self.name,
                "custom_details": details,
            },
        })
    }

    /// Returns a list of one alert for Alertmanager's API v2. An alert is known by its labels.
    pub fn alertmanager(&self) -> Value {
        let mut labels = BTreeMap::new();
        for group in ["labels", "dimensions"] {
            let pairs = self.source[group].as_object().into_iter().flatten();
            labels.extend(pairs.map(|(name, value)| (label_name(name), value.as_str().unwrap_or_default())));
        }
        labels.extend(["gateway", "stream", "kind"].map(|name| (name.into(), text(self.source, name))));
        labels.extend([("alertname".into(), self.name), ("weir_key".into(), self.key.as_str())]);
        labels.retain(|_, value| !value.is_empty());
        let mut alert = json!({ "labels": labels, "annotations": { "summary": self.summary } });
        let received = &self.source["received"];
        match (self.is_alarm() && !self.is_test(), self.is_firing) {
            (true, true) => (alert["startsAt"], alert["endsAt"]) = (received.clone(), NO_END.into()),
            (true, false) => {
                let since = self.source.get("since").unwrap_or(received);
                (alert["startsAt"], alert["endsAt"]) = (since.clone(), received.clone());
            }
            // A test, and a result with rows, end when Alertmanager's `resolve_timeout` has passed.
            (false, true) => {}
            (false, false) => alert["endsAt"] = self.source["to"].clone(),
        }
        json!([alert])
    }

    fn is_test(&self) -> bool {
        self.is_alarm() && self.source["id"] == 0
    }
}

/// Returns a name that Prometheus takes for a label.
fn label_name(name: &str) -> String {
    let valid = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if valid.starts_with(|c: char| c.is_ascii_alphabetic()) { valid } else { format!("weir_{valid}") }
}

fn summarise_result(result: &Value) -> String {
    let no_values = Vec::new();
    let [columns, rows] = ["columns", "rows"].map(|key| result[key].as_array().unwrap_or(&no_values));
    let incomplete = if result["complete"] == true { "" } else { ", which is incomplete" };
    let [query, from, to] = ["query", "from", "to"].map(|key| text(result, key));
    let count = if rows.len() == 1 { "1 row".into() } else { format!("{} rows", rows.len()) };
    let mut summary = format!("{query} has {count} from {from} to {to}{incomplete}");
    for row in rows.iter().take(MAX_ROWS_SHOWN) {
        let cells = columns.iter().zip(row.as_array().unwrap_or(&no_values));
        let cells: Vec<_> =
            cells.map(|(column, cell)| format!("{} = {}", plain(column), describe_cell(cell))).collect();
        summary += &format!("\n{}", cells.join(", "));
    }
    summary
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn describe_cell(cell: &Value) -> String {
    match cell.get("value") {
        Some(value) if cell["low"] == cell["high"] && !cell["low"].is_null() => plain(value),
        Some(value) => format!("{} [{}, {}]", plain(value), plain(&cell["low"]), plain(&cell["high"])),
        None => plain(cell),
    }
}
