//! *Notices* tell central's users why a stream's messages were rejected, or what else went wrong.
//!
//! They travel in reports over a link that is paid for, so each is short. One whose topic and cause are *new* waits on
//! disk until central has it. Of those that only repeat an earlier one, the latest few wait in memory.
//!
//! Central is the server, and a *report* is the gateway's status message to it.

use std::collections::VecDeque;
use std::sync::Mutex;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use weir_cdm::control::Notice;

use crate::lock;
use crate::spool::Spool;

/// Beyond this, further new notices count as repeats until there is room.
const MAX_NEW_NOTICES: usize = 100;
const MAX_REPEATED_NOTICES: usize = 3;
/// How many different topics and causes are remembered as told.
const MAX_KNOWN_KINDS: usize = 1_000;
/// The limit on a notice's topic, and on its cause.
const MAX_TEXT_BYTES: usize = 200;
const MAX_WARNINGS: usize = 20;
/// The limit on the topic and on the advice of a warning that stays on this machine.
const MAX_WARNING_BYTES: usize = 1_000;
const MAX_SAMPLE_BYTES: usize = 120;
const MAX_UTF8_CHARACTER_BYTES: usize = 4;

/// The notices that central has not confirmed.
#[derive(Default)]
pub(crate) struct NoticeQueue(Mutex<Notices>);

#[derive(Default, Serialize, Deserialize)]
struct Notices {
    /// Oldest first.
    new: Vec<Notice>,
    /// The [`kind`] of each notice that has been new, oldest first.
    known_kinds: VecDeque<u32>,
    #[serde(skip)]
    repeated: VecDeque<Notice>,
    #[serde(skip)]
    has_changed: bool,
}

fn setting_key(stream: &str) -> String {
    format!("notices/{stream}")
}

/// Returns a checksum of a notice's topic and cause. A cause often quotes a size, a position or a value, which differs
/// from message to message, so its digits are left out.
fn kind(Notice { topic, cause, .. }: &Notice) -> u32 {
    let cause: String = cause.chars().filter(|character| !character.is_ascii_digit()).collect();
    crc32fast::hash(format!("{topic}\0{cause}").as_bytes())
}

impl NoticeQueue {
    /// Takes up the notices of an earlier start.
    pub fn load(&self, spool: &Spool, stream: &str) -> Result<()> {
        *lock(&self.0) = spool.setting(&setting_key(stream))?.unwrap_or_default();
        Ok(())
    }

    /// Writes the new notices to the spool if they have changed. After a failure they are still sent, and the next
    /// call tries again.
    pub fn save(&self, spool: &Spool, stream: &str) {
        let mut notices = lock(&self.0);
        if notices.has_changed {
            notices.has_changed = spool.set_setting(&setting_key(stream), &*notices).is_err();
        }
    }

    /// Adds a notice unless one of its kind is queued. Returns whether it was added.
    pub(super) fn add(&self, topic: &str, cause: &str, payload: Option<&[u8]>) -> bool {
        let shortened = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        let notice = Notice { topic: shortened(topic), cause: shortened(cause), sample: payload.map(sample) };
        let Notices { new, known_kinds, repeated, has_changed } = &mut *lock(&self.0);
        let own_kind = kind(&notice);
        if new
            .iter()
            .chain(repeated.iter())
            .any(|queued| queued.topic == notice.topic && kind(queued) == own_kind)
        {
            return false;
        }
        if known_kinds.contains(&own_kind) || new.len() == MAX_NEW_NOTICES {
            if repeated.len() == MAX_REPEATED_NOTICES {
                repeated.pop_front();
            }
            repeated.push_back(notice);
        } else {
            if known_kinds.len() == MAX_KNOWN_KINDS {
                known_kinds.pop_front();
            }
            known_kinds.push_back(own_kind);
            new.push(notice);
            *has_changed = true;
        }
        true
    }

    pub fn has_new(&self) -> bool {
        !lock(&self.0).new.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        let notices = lock(&self.0);
        notices.new.is_empty() && notices.repeated.is_empty()
    }

    /// Returns up to `count` notices to send, the new ones first. They stay until [`NoticeQueue::remove`].
    pub fn first(&self, count: usize) -> Vec<Notice> {
        let notices = lock(&self.0);
        notices.new.iter().chain(&notices.repeated).take(count).cloned().collect()
    }

    /// Returns the last few notices.
    pub fn latest(&self) -> Vec<Notice> {
        let mut all = self.first(usize::MAX);
        all.split_off(all.len().saturating_sub(MAX_REPEATED_NOTICES))
    }

    /// Removes the notices that central has confirmed.
    pub fn remove(&self, confirmed: &[Notice]) {
        let Notices { new, repeated, has_changed, .. } = &mut *lock(&self.0);
        *has_changed |= new.extract_if(.., |notice| confirmed.contains(notice)).count() > 0;
        repeated.retain(|notice| !confirmed.contains(notice));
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
