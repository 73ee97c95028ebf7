//! Recognises payloads that would give only useless states if they were read as JSON: delimited values, binary
//! records and log lines. They are carried verbatim, which loses nothing, and the lines that would turn them into
//! readings are offered as comments, since only the user knows what each position means.

use std::collections::BTreeSet;

use weir_cdm::decimal::Decimal;
use weir_cdm::settings::quoted;

use super::words;
use crate::payload::document::{Document, NodeKind};
use crate::payload::{json, text};

/// The number of a topic's messages that are looked at.
const MAX_MESSAGES: usize = 200;
const MAX_OFFERED_COLUMNS: usize = 64;
/// Text with fewer words is taken for a state, such as `door open`.
const MIN_SENTENCE_WORDS: usize = 4;

/// What payloads look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PayloadKind {
    /// JSON or bare values.
    Readings,
    Delimited(Delimited),
    Binary,
    Log,
}

/// Text such as `410,55,238.5`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Delimited {
    delimiter: char,
    columns: usize,
}

impl Delimited {
    /// Returns `None` unless the first line has several cells, of which at least half are numbers.
    pub fn of(text: &str) -> Option<Self> {
        let line = text.lines().next()?;
        [';', '\t', '|', ',', ' '].into_iter().find_map(|delimiter| {
            let cells = line.split(delimiter);
            let columns = cells.clone().count();
            let numbers =
                cells.filter(|cell| cell.trim().replace(',', ".").parse::<Decimal>().is_ok()).count();
            (numbers >= 2 && numbers * 2 >= columns).then_some(Self { delimiter, columns })
        })
    }

    /// Returns the keys `delimiter` and `columns` in TOML, with stand-ins for the columns' names.
    pub fn keys(self, prefix: &str) -> [String; 2] {
        let names: Vec<_> = (1..=self.columns.min(MAX_OFFERED_COLUMNS))
            .map(|number| quoted(&format!("{prefix}_{number}")))
            .collect();
        [
            format!("delimiter = {}", quoted(&self.delimiter.to_string())),
            format!("columns = [{}]", names.join(", ")),
        ]
    }
}

impl PayloadKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Readings => "readings",
            Self::Delimited(_) => "delimited values",
            Self::Binary => "binary records",
            Self::Log => "logs or events",
        }
    }

    /// Returns comments that say why the stream is verbatim, and how to get readings from it instead.
    pub fn offer(self) -> Vec<String> {
        let mut lines = vec![format!("# The payloads look like {}, so each is carried whole.", self.name())];
        match self {
            Self::Delimited(delimited) => {
                lines.push(
                    "# To merge them as readings, name the columns and replace the format with:".into(),
                );
                lines.push("# format = \"delimited\"".into());
                lines.extend(delimited.keys("column").map(|line| format!("# {line}")));
                if delimited == (Delimited { delimiter: ',', columns: 2 }) {
                    lines.push("# If each payload is one number with a decimal comma, replace it with decimal_mark = \",\".".into());
                }
            }
            Self::Binary => lines.extend([
                "# To merge them as readings, describe each field and replace the format with:".into(),
                "# format = \"binary\"".into(),
                "# fields = [{ name = \"first_byte\", at = 0, type = \"u8\" }]".into(),
            ]),
            Self::Readings | Self::Log => {}
        }
        lines
    }
}

/// Returns the kind that over half of the messages are of, or else [`PayloadKind::Readings`].
pub fn kind<'a>(payloads: impl Iterator<Item = &'a [u8]>) -> PayloadKind {
    let mut document = Document::default();
    let payloads: Vec<_> = payloads.take(MAX_MESSAGES).collect();
    let kinds: Vec<_> = payloads.iter().map(|payload| kind_of(payload, &mut document)).collect();
    let count = |kind: &PayloadKind| kinds.iter().filter(|other| other.name() == kind.name()).count();
    let usual = kinds.iter().copied().find(|kind| count(kind) * 2 > kinds.len());
    // A few sentences that come again and again are states.
    let repeats = payloads.iter().collect::<BTreeSet<_>>().len() * 4 <= payloads.len();
    match usual {
        Some(PayloadKind::Log) if repeats => PayloadKind::Readings,
        kind => kind.unwrap_or(PayloadKind::Readings),
    }
}

fn kind_of(payload: &[u8], document: &mut Document) -> PayloadKind {
    let Ok(text) = text::payload_text(payload) else { return PayloadKind::Binary };
    // Damaged JSON is reported as rejected. A log line may begin with a bracket, as in `[12.5] link up`.
    let is_json = text.starts_with('{') || text.starts_with("[{");
    if !is_json && text.contains(|c: char| c.is_control() && !c.is_whitespace()) {
        return PayloadKind::Binary;
    }
    match json::scan(&text, document).map(|()| document.top()) {
        Ok(top) if !top.is_scalar() => {
            let is_message = |key: &str| words::is_key(key, "msg message log text event description");
            let has_sentence = top
                .children()
                .any(|member| is_message(member.key()) && member.spelling().is_some_and(is_sentence));
            let has_readings = top.children().any(|member| {
                let key = member.key();
                let is_label = words::is_time_key(key)
                    || words::is_code_name(key)
                    || words::is_key(key, "level severity priority pid line");
                !member.is_scalar() || (matches!(member.kind(), NodeKind::Number(_)) && !is_label)
            });
            if has_sentence && !has_readings { PayloadKind::Log } else { PayloadKind::Readings }
        }
        _ if is_json => PayloadKind::Readings,
        _ => match Delimited::of(&text) {
            Some(delimited) => PayloadKind::Delimited(delimited),
            None if is_sentence(&text) => PayloadKind::Log,
            None => PayloadKind::Readings,
        },
    }
}

fn is_sentence(text: &str) -> bool {
    text.split_whitespace().count() >= MIN_SENTENCE_WORDS
}
