//! *Notices* tell central's users why a stream's messages were rejected, or what else went wrong.
//!
//! They travel in reports over a link that is paid for, so only the latest few are kept, and each is short.
//!
//! Central is the server, and a *report* is the gateway's status message to it.

use std::collections::VecDeque;
use std::sync::Mutex;

use weir_cdm::control::Notice;

use crate::lock;

const MAX_NOTICES: usize = 3;
/// The limit on a notice's topic, and on its cause.
const MAX_TEXT_BYTES: usize = 200;
const MAX_WARNINGS: usize = 20;
/// The limit on the topic and on the advice of a warning that stays on this machine.
const MAX_WARNING_BYTES: usize = 1_000;
const MAX_SAMPLE_BYTES: usize = 120;
const MAX_UTF8_CHARACTER_BYTES: usize = 4;

/// The notices that central has not been told, oldest first.
#[derive(Default)]
pub(super) struct NoticeQueue(Mutex<VecDeque<Notice>>);

impl NoticeQueue {
    /// Adds a notice unless one with this topic and cause is queued. Returns whether it was added.
    pub fn add(&self, topic: &str, cause: &str, payload: Option<&[u8]>) -> bool {
        let shortened = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        let notice = Notice { topic: shortened(topic), cause: shortened(cause), sample: payload.map(sample) };
        let mut notices = lock(&self.0);
        if notices.iter().any(|kept| kept.topic == notice.topic && kept.cause == notice.cause) {
            return false;
        }
        if notices.len() == MAX_NOTICES {
            notices.pop_front();
        }
        notices.push_back(notice);
        true
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    pub fn to_vec(&self) -> Vec<Notice> {
        lock(&self.0).iter().cloned().collect()
    }

    pub fn take(&self) -> Vec<Notice> {
        lock(&self.0).drain(..).collect()
    }
}

/// The first warnings of a stream, each with the topic on which its advice was first given. A simulation reports
/// these, since later notices displace earlier ones.
#[derive(Default)]
pub(super) struct FirstWarnings(Mutex<Vec<Notice>>);

impl FirstWarnings {
    /// Keeps a warning, unless one with this advice is kept or there is no room.
    pub fn add(&self, topic: &str, advice: &str) {
        let advice = &advice[..advice.floor_char_boundary(MAX_WARNING_BYTES)];
        let mut warnings = lock(&self.0);
        if warnings.len() < MAX_WARNINGS && warnings.iter().all(|kept| kept.cause != advice) {
            let topic = &topic[..topic.floor_char_boundary(MAX_WARNING_BYTES)];
            warnings.push(Notice { topic: topic.into(), cause: advice.into(), sample: None });
        }
    }

    pub fn to_vec(&self) -> Vec<Notice> {
        lock(&self.0).clone()
    }
}

/// Returns the start of a payload: as text if it is printable UTF-8, and otherwise in hexadecimal.
fn sample(payload: &[u8]) -> String {
    let start = &payload[..payload.len().min(MAX_SAMPLE_BYTES)];
    let text = start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let is_cut_within_character =
        start.len() == MAX_SAMPLE_BYTES && text.len() + MAX_UTF8_CHARACTER_BYTES > start.len();
    let is_text = text.len() == start.len() || is_cut_within_character;
    if is_text && !text.contains(|c: char| c.is_control() && !c.is_whitespace()) {
        text.into()
    } else {
        format!("0x{}", hex::encode(&start[..start.len().min(MAX_SAMPLE_BYTES / 2)]))
    }
}
