//! MQTT 5's topic aliases, which are numbers that stand for topics on one connection in one direction.

use std::collections::HashMap;
use std::io;

/// The most aliases that Weir uses or accepts in each direction of a connection.
pub(crate) const MAX_ALIASES: u16 = 64;
/// The longest topic to which Weir gives an alias, and for which its broker accepts one.
pub(crate) const MAX_ALIASED_TOPIC_BYTES: usize = 1_024;
/// The size of the property that holds an alias.
pub(crate) const ALIAS_PROPERTY_BYTES: usize = 3;

/// The aliases that the other side has set. The default accepts none.
#[derive(Debug, Default)]
pub(crate) struct IncomingAliases {
    max_alias: u16,
    max_topic_bytes: usize,
    topics: HashMap<u16, String>,
}

impl IncomingAliases {
    /// Accepts the aliases from 1 to [`MAX_ALIASES`].
    pub fn new(max_topic_bytes: usize) -> Self {
        Self { max_alias: MAX_ALIASES, max_topic_bytes, topics: HashMap::new() }
    }

    pub fn are_accepted(&self) -> bool {
        self.max_alias > 0
    }

    /// Returns the real topic of a PUBLISH. One that has both a topic and an alias sets that alias.
    pub fn resolve(&mut self, topic: String, alias: Option<u16>) -> io::Result<String> {
        let Some(alias) = alias else { return Ok(topic) };
        let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
        if !(1..=self.max_alias).contains(&alias) {
            let highest = self.max_alias;
            return Err(invalid(format!("topic alias {alias} is not allowed; the highest is {highest}")));
        }
        if topic.is_empty() {
            let known = self.topics.get(&alias).cloned();
            return known.ok_or_else(|| invalid(format!("topic alias {alias} was used before it was set")));
        }
        if topic.len() > self.max_topic_bytes {
            let limit = self.max_topic_bytes;
            return Err(invalid(format!(
                "a topic of over {limit} bytes cannot have an alias; send it without"
            )));
        }
        self.topics.insert(alias, topic.clone());
        Ok(topic)
    }
}

/// How a PUBLISH names its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopicName<'a> {
    /// Empty if the other side already knows the alias.
    pub topic: &'a str,
    pub alias: Option<u16>,
}

impl<'a> TopicName<'a> {
    pub fn plain(topic: &'a str) -> Self {
        Self { topic, alias: None }
    }
}

/// The aliases that this side has set. The default sets none.
///
/// The first topics keep their aliases. Streams publish in turn, so with more topics than aliases,
/// replacing the least recently used would always replace the one that is needed next.
#[derive(Debug, Default)]
pub(crate) struct OutgoingAliases {
    max_alias: u16,
    aliases: HashMap<String, u16>,
}

impl OutgoingAliases {
    /// `allowed` is the other side's Topic Alias Maximum.
    pub fn new(allowed: u16) -> Self {
        Self { max_alias: allowed.min(MAX_ALIASES), aliases: HashMap::new() }
    }

    /// Returns how to name the topic in the next PUBLISH, which must then be sent. `may_grow` says that
    /// the packet has room for [`ALIAS_PROPERTY_BYTES`] more, which setting an alias takes.
    pub fn name<'a>(&mut self, topic: &'a str, may_grow: bool) -> TopicName<'a> {
        if let Some(&alias) = self.aliases.get(topic) {
            return TopicName { topic: "", alias: Some(alias) };
        }
        let alias = self.aliases.len() as u16 + 1;
        let is_worthwhile = (ALIAS_PROPERTY_BYTES + 1..=MAX_ALIASED_TOPIC_BYTES).contains(&topic.len());
        if alias > self.max_alias || !is_worthwhile || !may_grow {
            return TopicName::plain(topic);
        }
        self.aliases.insert(topic.to_owned(), alias);
        TopicName { topic, alias: Some(alias) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_topic_comes_out_as_it_went_in() {
        let mut random = fastrand::Rng::with_seed(1);
        for allowed in [0, 1, 10, u16::MAX] {
            let mut outgoing = OutgoingAliases::new(allowed);
            let mut incoming = IncomingAliases::new(MAX_ALIASED_TOPIC_BYTES);
            for _ in 0..2_000 {
                let topic = random.u8(..100).to_string().repeat(random.choice([1, 4, 600]).unwrap());
                let name = outgoing.name(&topic, random.bool());
                assert!(name.alias.is_none_or(|alias| alias <= allowed));
                assert_eq!(incoming.resolve(name.topic.into(), name.alias).unwrap(), topic);
            }
            assert_eq!(incoming.topics.len(), usize::from(allowed.min(MAX_ALIASES)));
        }
    }
}
