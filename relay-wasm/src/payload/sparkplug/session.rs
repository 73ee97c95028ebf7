//! Follows the session of each Sparkplug node, to decide whether the definitions of its last births still hold.
//!
//! Any birth may give the aliases new meanings, so they are dropped at every sign that one may have been missed.
//! A node numbers all its messages, including those of its devices, in `seq`, modulo 256.

use weir_cdm::sparkplug::{MessageKind, SparkplugTopic};
use weir_cdm::time::{SECOND, Time};

use super::wire::{self, Payload};
use crate::Message;
use crate::digest::Digest;
use crate::payload::clock::RowTime;
use crate::payload::memory::{Births, MetricTable, Session};

/// How many of a node's messages are remembered, in order to recognise them if they are delivered again.
const MAX_RECENT_MESSAGES: usize = 32;
/// The start of the year 2000. An earlier time is from a clock that starts again whenever its node does, and so
/// says nothing about which of two messages came first.
const MIN_CLOCK_TIME: Time = 946_684_800 * SECOND;

/// The node or device that a message is about.
pub struct Source<'a> {
    pub topic: SparkplugTopic<'a>,
    /// The key of the node's table.
    pub node: String,
    /// The key of the device's table, or of the node's if there is no device.
    pub key: String,
}

/// How a message's metrics are to be read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    /// The message belongs to the present session: a birth defines the metrics, and data may use the definitions.
    pub is_current: bool,
    /// The whole message has been read before.
    pub is_repeat: bool,
    /// The message has shown a gap, for which aliases were dropped.
    pub has_voided_aliases: bool,
}

impl<'a> Source<'a> {
    pub fn new(topic: SparkplugTopic<'a>) -> Self {
        let node = topic.node_key();
        let key = topic.device.map_or(node.clone(), |device| format!("{node}/{device}"));
        Self { topic, node, key }
    }

    /// Takes a message whose payload is unreadable, or which the gateway has withheld.
    pub fn handle_unread(&self, births: &mut Births) {
        if self.topic.kind != MessageKind::Data {
            self.forget(births, None);
        }
        // The topic has said what kind of message is missing, so the gap that it leaves hides no birth.
        if births.get(&self.node).is_some()
            && let Some(session) = births.session(&self.node)
        {
            session.seq = None;
            if self.topic.device.is_none() && self.topic.kind == MessageKind::Birth {
                session.bd_seq = None;
            }
        }
    }

    /// Takes a readable message, and drops the definitions that it voids. `sees_all` returns whether the stream
    /// gets all of the node's messages, as otherwise gaps mean nothing.
    pub fn handle_message(
        &self,
        births: &mut Births,
        message: &Message<'_>,
        payload: &Payload,
        sees_all: impl FnOnce() -> bool,
    ) -> Verdict {
        let is_node = self.topic.device.is_none();
        let kind = self.topic.kind;
        let verdict = if is_node && kind == MessageKind::Death {
            // A broker may publish the will of an old connection after the birth on the next one.
            let born_with = births.session(&self.node).and_then(|session| session.bd_seq);
            let is_late = born_with.zip(payload.bd_seq()).is_some_and(|(birth, death)| birth != death);
            Verdict { is_current: !is_late, ..Verdict::default() }
        } else if message.retain {
            self.judge_retained(births, message, payload, sees_all)
        } else {
            self.judge_live(births, message, payload, sees_all)
        };
        if verdict.is_current && kind != MessageKind::Data {
            // A broker replays retained births in any order, so a device's may have come before its node's.
            let is_retained_birth = message.retain && kind == MessageKind::Birth;
            self.forget(births, sent_at(payload).filter(|_| is_retained_birth));
            if is_node
                && kind == MessageKind::Birth
                && let Some(session) = births.session(&self.node)
            {
                session.bd_seq = payload.bd_seq();
                session.seq = seq(payload).filter(|_| !message.retain);
            }
        }
        verdict
    }

    /// Stores what a current birth has defined, and returns whether there was room.
    pub fn define(&self, births: &mut Births, mut table: MetricTable, payload: &Payload) -> bool {
        table.born = sent_at(payload);
        // A device's aliases are safe to use only while its node's session is followed.
        births.session(&self.node).is_some() && births.define(&self.key, table)
    }

    fn judge_live(
        &self,
        births: &mut Births,
        message: &Message<'_>,
        payload: &Payload,
        sees_all: impl FnOnce() -> bool,
    ) -> Verdict {
        let mut verdict = Verdict { is_current: true, ..Verdict::default() };
        let Some(seq) = seq(payload) else { return verdict };
        let Some(session) = births.session(&self.node) else { return verdict };
        let is_node_birth = self.topic.device.is_none() && self.topic.kind == MessageKind::Birth;
        verdict.is_repeat = remember(session, message, payload);
        // MQTT redelivers messages in their order. If they include the node's birth, following them again from
        // there ends in the same state as before. Otherwise they must not change the state at all.
        session.is_replaying = verdict.is_repeat && (session.is_replaying || is_node_birth);
        if verdict.is_repeat && !session.is_replaying {
            verdict.is_current = false;
            return verdict;
        }
        let is_gap = !is_node_birth && !follows(session, seq);
        session.seq = Some(seq);
        verdict.has_voided_aliases = is_gap && sees_all() && births.forget_aliases(&self.node);
        verdict
    }

    /// A retained message may be of any age, so it is placed by its time, and shows no gap.
    fn judge_retained(
        &self,
        births: &mut Births,
        message: &Message<'_>,
        payload: &Payload,
        sees_all: impl FnOnce() -> bool,
    ) -> Verdict {
        let sent = sent_at(payload);
        let born = |key| births.get(key).and_then(|table| table.born);
        let latest_birth = born(&self.key).max(born(&self.node));
        let is_outdated = sent.zip(latest_birth).is_some_and(|(sent, born)| sent < born);
        let is_known_birth =
            self.topic.kind == MessageKind::Birth && sent.is_some() && sent == born(&self.key);
        let mut verdict = Verdict { is_repeat: is_known_birth, ..Verdict::default() };
        if is_known_birth || is_outdated {
            return verdict;
        }
        verdict.is_current = true;
        if self.topic.kind == MessageKind::Data
            && let Some(seq) = seq(payload)
            && let Some(session) = births.session(&self.node)
        {
            verdict.is_repeat = remember(session, message, payload);
            if verdict.is_repeat {
                verdict.is_current = false;
            } else if follows(session, seq) {
                session.seq = session.seq.and(Some(seq));
            } else {
                verdict.is_current = !sees_all();
            }
        }
        verdict
    }

    /// Drops the source's definitions. A node's devices go with it, except those born at `spare_from` or later.
    fn forget(&self, births: &mut Births, spare_from: Option<Time>) {
        births.forget_definitions(&self.key);
        if self.topic.device.is_some() {
            return;
        }
        for device in births.devices(&self.node) {
            let born = births.get(&device).and_then(|table| table.born);
            if self.topic.kind == MessageKind::Death {
                // The time of the device's birth stays, so that a retained copy cannot bring its aliases back.
                births.forget_definitions(&device);
            } else if spare_from.is_none() || born < spare_from {
                births.remove(&device);
            }
        }
    }
}

/// Returns whether `seq` is the number that the session expects. Some nodes number every message 0.
fn follows(session: &Session, seq: u8) -> bool {
    session.seq.is_none_or(|last| seq == last.wrapping_add(1) || (last == 0 && seq == 0))
}

/// Adds a numbered message to the session's recent ones, and returns whether it was among them already. Without a
/// time, two equal messages may be two events, so such a message is never a repeat.
fn remember(session: &mut Session, message: &Message<'_>, payload: &Payload) -> bool {
    if sent_at(payload).is_none() {
        return false;
    }
    let digest = Digest::of(message.topic.as_bytes()).and(message.payload).0;
    if session.recent.contains(&digest) {
        return true;
    }
    if session.recent.len() >= MAX_RECENT_MESSAGES {
        session.recent.pop_front();
    }
    session.recent.push_back(digest);
    false
}

/// Returns the message's number. Some nodes count on past 255, and only the lowest byte is compared.
fn seq(payload: &Payload) -> Option<u8> {
    payload.seq.map(|seq| seq as u8)
}

/// Returns when the message was sent, or `None` if the node has no real clock.
fn sent_at(payload: &Payload) -> Option<Time> {
    match wire::stamp(payload.timestamp) {
        RowTime::At(time) if time >= MIN_CLOCK_TIME => Some(time),
        _ => None,
    }
}
