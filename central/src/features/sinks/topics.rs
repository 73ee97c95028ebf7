//! Works out the MQTT topic on which a sink publishes a device's values.
//!
//! Dimensions come from devices, so their text is escaped: it can add no level and no wildcard.

use std::borrow::Cow;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use weir_cdm::topic::{Level, TopicPattern};

use super::record::{Dimensions, Origin};
use crate::config::topic_template::{self, Part};

/// The dimension that holds a message's whole topic, where the policy's pattern does not name its levels.
const WHOLE_TOPIC: &str = "topic";
/// Stands for a level whose value is not stored.
const UNKNOWN_LEVEL: &str = "_";

/// A topic, and what it tells of its device.
#[derive(Clone, Default)]
pub(super) struct Topic {
    pub name: String,
    /// The dimensions that can be read from the name as they are.
    pub held: Vec<String>,
}

/// Makes the topics of one source.
pub(super) struct Topics<'a> {
    origin: &'a Origin<'a>,
    template: Option<Vec<Part>>,
    pattern: Option<&'a TopicPattern>,
    /// The policy's `measure_name`, whose dimensions are part of measures' names and not of devices.
    measure_name: Vec<Part>,
}

impl<'a> Topics<'a> {
    pub fn new(origin: &'a Origin<'a>) -> Self {
        let policy = origin.policy.as_ref();
        let measure_name = policy.and_then(|policy| topic_template::parse(policy.measure_name.as_ref()?));
        Self {
            origin,
            template: origin.sink.topic.as_deref().and_then(topic_template::parse),
            pattern: policy.map(|policy| &policy.topic),
            measure_name: measure_name.unwrap_or_default(),
        }
    }

    /// Returns whether each gateway has topics of its own.
    pub fn holds_gateway(&self) -> bool {
        self.template_has("gateway")
    }

    /// Returns whether a device's measures may have different topics.
    pub fn depends_on_measure(&self) -> bool {
        self.template_has("measure") || !self.measure_name.is_empty()
    }

    pub fn topic(&self, dimensions: &Dimensions, measure: &str) -> Topic {
        let mut topic = Topic::default();
        let own_parts;
        let parts = match &self.template {
            Some(parts) => parts,
            None => {
                own_parts = self.own_template(dimensions);
                &own_parts
            }
        };
        for part in parts {
            match part {
                Part::Literal(text) => topic.name += text,
                Part::Name(name) => match dimensions.get(name) {
                    Some(value) => self.add_dimension(&mut topic, name, value),
                    None => topic.name += &escape_level(self.other_value(name, measure)),
                },
            }
        }
        topic
    }

    fn template_has(&self, wanted: &str) -> bool {
        self.template.iter().flatten().any(|part| matches!(part, Part::Name(name) if name == wanted))
    }

    /// Returns whether the dimension `topic`, where a device has it, is a whole topic.
    fn keeps_whole_topics(&self) -> bool {
        self.pattern.is_none_or(|pattern| {
            let has = |level| pattern.levels().contains(&level);
            let is_named = pattern.names().any(|name| name == WHOLE_TOPIC);
            !is_named && (has(Level::Rest) || has(Level::Any) && pattern.names().next().is_none())
        })
    }

    /// Returns the template for the topic that a device published on, as far as the store can tell it.
    fn own_template(&self, dimensions: &Dimensions) -> Vec<Part> {
        let levels: Vec<Part> = match self.pattern {
            _ if self.keeps_whole_topics() && dimensions.contains_key(WHOLE_TOPIC) => {
                vec![Part::Name(WHOLE_TOPIC.into())]
            }
            Some(pattern) if !self.keeps_whole_topics() => (pattern.levels().iter())
                .filter_map(|level| match level {
                    Level::Literal(text) => Some(Part::Literal(text.clone())),
                    Level::Named(name) => Some(Part::Name(name.clone())),
                    Level::Any => Some(Part::Literal(UNKNOWN_LEVEL.into())),
                    Level::Rest => None,
                })
                .collect(),
            _ => {
                let stream = Part::Literal(escape_level(&self.origin.source.stream).into());
                [stream].into_iter().chain(dimensions.keys().cloned().map(Part::Name)).collect()
            }
        };
        levels.into_iter().flat_map(|level| [Part::Literal("/".into()), level]).skip(1).collect()
    }

    fn add_dimension(&self, topic: &mut Topic, name: &str, value: &str) {
        let is_whole = name == WHOLE_TOPIC && self.keeps_whole_topics();
        let escaped: Cow<'_, str> = if is_whole {
            // Only at the start of a topic does `$` have a meaning.
            let rest = escape(value, is_never_in_topics);
            rest.strip_prefix('$').map(|rest| format!("%24{rest}")).map_or(rest.clone(), Cow::Owned)
        } else {
            escape_level(value)
        };
        if escaped == value {
            topic.held.push(name.into());
            topic.held.extend(
                self.pattern.filter(|_| is_whole).into_iter().flat_map(TopicPattern::names).map(String::from),
            );
        }
        topic.name += &escaped;
    }

    /// Returns the value of a placeholder that is not one of the device's dimensions.
    fn other_value<'b>(&'b self, name: &str, measure: &'b str) -> &'b str {
        if self.measure_name.iter().any(|part| matches!(part, Part::Name(folded) if folded == name)) {
            // A measure that has been renamed no longer fits the template, and stands for the level as a whole.
            return capture(&self.measure_name, measure, name).unwrap_or(measure);
        }
        match name {
            "gateway" => &self.origin.source.gateway,
            "stream" => &self.origin.source.stream,
            "measure" => measure,
            _ => UNKNOWN_LEVEL,
        }
    }
}

/// Returns what the placeholder `wanted` stands for in a text that was made from a template. Each placeholder is taken
/// to end at the first occurrence of the literal text after it.
fn capture<'a>(template: &[Part], mut text: &'a str, wanted: &str) -> Option<&'a str> {
    for (index, part) in template.iter().enumerate() {
        match part {
            Part::Literal(literal) => text = text.strip_prefix(literal.as_str())?,
            Part::Name(name) => {
                let (value, rest) = match template.get(index + 1) {
                    Some(Part::Literal(next)) => text.split_at(text.find(next.as_str())?),
                    Some(Part::Name(_)) => return None,
                    None => (text, ""),
                };
                if name == wanted {
                    return Some(value);
                }
                text = rest;
            }
        }
    }
    None
}

/// Brokers disconnect a client that publishes a wildcard, a control character or one of Unicode's noncharacters.
fn is_never_in_topics(letter: char) -> bool {
    let code = u32::from(letter);
    letter.is_control()
        || matches!(letter, '+' | '#')
        || (0xfdd0..=0xfdef).contains(&code)
        || code & 0xfffe == 0xfffe
}

fn escape_level(text: &str) -> Cow<'_, str> {
    escape(text, |letter| is_never_in_topics(letter) || matches!(letter, '/' | '$'))
}

/// Percent-encodes the characters that are special, none of which may be an ASCII letter or digit.
pub(super) fn escape(text: &str, is_special: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&is_special) {
        return text.into();
    }
    let mut escaped = String::new();
    for letter in text.chars() {
        if is_special(letter) {
            escaped.extend(utf8_percent_encode(letter.encode_utf8(&mut [0; 4]), NON_ALPHANUMERIC));
        } else {
            escaped.push(letter);
        }
    }
    escaped.into()
}
