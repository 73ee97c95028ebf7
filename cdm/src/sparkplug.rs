//! The topics of Sparkplug B, which both the gateway and the relay have to understand.
//!
//! A Sparkplug message can be read only in the light of the ones before it. So when the gateway withholds one from
//! the relay, because it is oversize or shed, it has the relay describe an empty message on the same topic.

/// The first level of a Sparkplug B topic.
pub const NAMESPACE: &str = "spBv1.0";

/// What a message says about an edge node or a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageKind {
    /// `NBIRTH` or `DBIRTH`, which defines the metrics and gives their current values.
    Birth,
    /// `NDEATH` or `DDEATH`.
    Death,
    /// `NDATA` or `DDATA`.
    Data,
    /// `NCMD` or `DCMD`, which a host sends.
    Command,
}

/// A topic of the form `spBv1.0/group/type/node`, or that and `/device`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SparkplugTopic<'a> {
    /// The levels that a bridge has put in front, each with its slash. This is usually empty.
    pub prefix: &'a str,
    /// The level `spBv1.0`, or the first level of a topic that lacks it.
    pub namespace: &'a str,
    /// The id of the node's group.
    pub group: &'a str,
    /// The message's type.
    pub kind: MessageKind,
    /// The id of the edge node.
    pub node: &'a str,
    /// The id of the device, or `None` in a message about the node itself.
    pub device: Option<&'a str>,
}

impl<'a> SparkplugTopic<'a> {
    /// Returns `None` for any other topic, including that of a host's `STATE`.
    pub fn parse(topic: &'a str) -> Option<Self> {
        let prefix_bytes: usize =
            topic.split('/').take_while(|&level| level != NAMESPACE).map(|level| level.len() + 1).sum();
        let (prefix, rest) = topic.split_at_checked(prefix_bytes).unwrap_or(("", topic));
        let mut levels = rest.split('/');
        let namespace = levels.next()?;
        let group = levels.next()?;
        let message_type = levels.next()?;
        let node = levels.next()?;
        let device = levels.next();
        let kind = match message_type.strip_prefix(if device.is_some() { 'D' } else { 'N' })? {
            "BIRTH" => MessageKind::Birth,
            "DEATH" => MessageKind::Death,
            "DATA" => MessageKind::Data,
            "CMD" => MessageKind::Command,
            _ => return None,
        };
        levels.next().is_none().then_some(Self { prefix, namespace, group, kind, node, device })
    }

    /// Returns `group/node` after the prefix, which identifies the edge node.
    pub fn node_key(&self) -> String {
        format!("{}{}/{}", self.prefix, self.group, self.node)
    }

    /// Returns the topic of the same node for another type of message, such as `NCMD`, without a device.
    pub fn of_type(&self, message_type: &str) -> String {
        format!("{}{}/{}/{message_type}/{}", self.prefix, self.namespace, self.group, self.node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_found_behind_a_prefix() {
        let topic = SparkplugTopic::parse("site/7/spBv1.0/g/DBIRTH/n/d").unwrap();
        assert_eq!((topic.kind, topic.device), (MessageKind::Birth, Some("d")));
        assert_eq!(topic.node_key(), "site/7/g/n");
        assert_eq!(topic.of_type("NCMD"), "site/7/spBv1.0/g/NCMD/n");
        assert_eq!(SparkplugTopic::parse("own/g/NDATA/n").unwrap().node_key(), "g/n");
    }

    #[test]
    fn other_topics_are_not_sparkplug() {
        for topic in [
            "",
            "spBv1.0",
            "spBv1.0/STATE/scada",
            "spBv1.0/g/DDATA/n",
            "spBv1.0/g/NDATA/n/d",
            "spBv1.0/g/DDATA/n/d/e",
            "sdm/pump/north/p1",
        ] {
            assert_eq!(SparkplugTopic::parse(topic), None, "{topic}");
        }
    }
}
