//! Remembers the topics that no stream takes, so that central's users can find out what a site has to offer.

use std::collections::BTreeMap;

use weir_cdm::control::site::SeenTopic;
use weir_mqtt::Publication;
use weir_mqtt::broker::covers;

const MAX_TOPICS: usize = 200;
const MAX_TOPIC_BYTES: usize = 512;
const MAX_SAMPLES: usize = 3;
const MAX_SAMPLE_BYTES: usize = 2_000;

#[derive(Default)]
pub(crate) struct TopicSurvey {
    /// `remote.streams`. Central may learn nothing of other topics.
    filters: Vec<String>,
    topics: BTreeMap<String, SeenTopic>,
    has_overflowed: bool,
}

impl TopicSurvey {
    pub fn set_filters(&mut self, filters: &[String]) {
        if self.filters != filters {
            *self = Self { filters: filters.into(), ..Self::default() };
        }
    }

    /// Notes a message that no stream has taken.
    pub fn observe(&mut self, Publication { topic, payload, oversize, .. }: &Publication) {
        if !self.filters.iter().any(|filter| covers(filter, topic)) {
            return;
        }
        if !self.topics.contains_key(topic)
            && (self.topics.len() == MAX_TOPICS || topic.len() > MAX_TOPIC_BYTES)
        {
            self.has_overflowed = true;
            return;
        }
        let seen = self
            .topics
            .entry(topic.clone())
            .or_insert_with(|| SeenTopic { topic: topic.clone(), ..SeenTopic::default() });
        seen.messages += 1;
        if oversize.is_none() && payload.len() <= MAX_SAMPLE_BYTES {
            if seen.samples.len() == MAX_SAMPLES {
                seen.samples.remove(0);
            }
            seen.samples.push(payload.to_vec().into());
        }
    }

    /// Forgets the topics that a new stream takes, which makes room for others.
    pub fn forget(&mut self, is_taken: impl Fn(&str) -> bool) {
        self.topics.retain(|topic, _| !is_taken(topic));
        self.has_overflowed &= self.topics.len() == MAX_TOPICS;
    }

    /// Returns the topics in order, and whether there are more.
    pub fn topics(&self) -> (Vec<SeenTopic>, bool) {
        (self.topics.values().cloned().collect(), self.has_overflowed)
    }
}
