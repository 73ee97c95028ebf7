//! MQTT topics: a stream's pattern, and the names that may stand in Weir's own topics.

use std::str::FromStr;

use serde::Deserialize;

/// Columns that every table has, which no dimension may be named after.
pub const RESERVED_COLUMNS: [&str; 2] = ["time", "gateway"];

/// A topic filter whose levels may have names: `sdm/pump/{device}`, `plant/+/#`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct TopicPattern {
    levels: Vec<Level>,
}

/// One part of a [`TopicPattern`] between slashes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Level {
    /// Exactly this text.
    Literal(String),
    /// `{name}`: any one level, which is the value of a dimension.
    Named(String),
    /// `+`: any one level.
    Any,
    /// `#`: all remaining levels, if any.
    Rest,
}

impl TopicPattern {
    /// Returns the levels, of which there is at least one.
    pub fn levels(&self) -> &[Level] {
        &self.levels
    }

    /// Returns the names of the named levels, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.levels.iter().filter_map(|level| match level {
            Level::Named(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Returns each named level with its value in a topic that matches.
    pub fn dimensions<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.levels.iter().zip(topic.split('/')).filter_map(|(level, value)| match level {
            Level::Named(name) => Some((name.as_str(), value)),
            _ => None,
        })
    }

    /// Returns the filter to subscribe with.
    pub fn filter(&self) -> String {
        let levels = self.levels.iter().map(|level| match level {
            Level::Literal(text) => text.as_str(),
            Level::Named(_) | Level::Any => "+",
            Level::Rest => "#",
        });
        levels.collect::<Vec<_>>().join("/")
    }

    /// Returns whether a subscription to [`TopicPattern::filter`] would receive `topic`.
    pub fn matches(&self, topic: &str) -> bool {
        // In MQTT, a filter that begins with a wildcard does not match a topic that begins with `$`.
        if topic.starts_with('$') && !matches!(self.levels[0], Level::Literal(_)) {
            return false;
        }
        let mut parts = topic.split('/');
        for level in &self.levels {
            match (level, parts.next()) {
                (Level::Rest, _) => return true,
                (_, None) => return false,
                (Level::Literal(text), Some(part)) if text != part => return false,
                _ => {}
            }
        }
        parts.next().is_none()
    }
}

impl FromStr for TopicPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.contains('\0') || text.len() > usize::from(u16::MAX) {
            return Err("a topic has 1 to 65,535 bytes, none of them NUL".into());
        }
        let mut levels = Vec::new();
        for part in text.split('/') {
            let name = part.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).map(str::trim);
            let level = match (part, name) {
                ("+", _) => Level::Any,
                ("#", _) => Level::Rest,
                (_, Some(name)) if !name.is_empty() && !name.contains(['{', '}']) => {
                    Level::Named(name.into())
                }
                _ if part.contains(['+', '#', '{', '}']) => {
                    return Err(format!(
                        "in the topic \"{text}\", a wildcard or {{name}} must fill its whole level, unlike \"{part}\""
                    ));
                }
                _ => Level::Literal(part.into()),
            };
            if levels.last() == Some(&Level::Rest) {
                return Err(format!("in the topic \"{text}\", # must be the last level"));
            }
            if matches!(level, Level::Named(_)) && levels.contains(&level) {
                return Err(format!("the topic \"{text}\" uses {part} twice; give each level its own name"));
            }
            levels.push(level);
        }
        Ok(Self { levels })
    }
}

impl TryFrom<String> for TopicPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Checks a gateway's id or a stream's name, each of which fills one level of a topic. `what` says in the
/// error which it is.
pub fn check_name(what: &str, name: &str) -> Result<(), String> {
    let forbidden = |c: char| c.is_control() || matches!(c, '/' | '+' | '#');
    if name.is_empty() || name.len() > 64 || name.contains(forbidden) || name.trim() != name {
        return Err(format!(
            "{name:?} cannot be {what}: it becomes a level of an MQTT topic, so use 1 to 64 bytes without /, + or #, and no space at either end"
        ));
    }
    Ok(())
}

/// Returns whether Weir may publish on a topic that a user or a module has given. MQTT forbids an empty topic and
/// wildcards, and brokers may hang up on control characters. The limit on length is Weir's own.
pub fn is_publishable(topic: &str) -> bool {
    const MAX_BYTES: usize = 1_024;
    (1..=MAX_BYTES).contains(&topic.len())
        && !topic.contains(|c: char| c.is_control() || matches!(c, '+' | '#'))
}

/// Checks a topic filter, which unlike a [`TopicPattern`] has no named levels.
pub fn check_filter(filter: &str) -> Result<(), String> {
    match filter.parse::<TopicPattern>()?.names().next() {
        Some(name) => Err(format!("the filter \"{filter}\" cannot name a level; write + for {{{name}}}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_mqtt_filters_do() {
        let matches = |pattern: &str, topic| pattern.parse::<TopicPattern>().unwrap().matches(topic);
        assert!(matches("a/{x}/c", "a//c"));
        assert!(matches("a/#", "a"));
        assert!(matches("+/b", "温度/b"));
        assert!(!matches("a/{x}", "a/b/c"));
        assert!(!matches("a/+", "a"));
        assert!(!matches("#", "$SYS/load"));
    }

    #[test]
    fn named_levels_are_dimensions() {
        let pattern: TopicPattern = "sdm/{site}/+/{device}".parse().unwrap();
        assert_eq!(pattern.filter(), "sdm/+/+/+");
        assert_eq!(
            pattern.dimensions("sdm/north/x/p1").collect::<Vec<_>>(),
            [("site", "north"), ("device", "p1")]
        );
    }

    #[test]
    fn malformed_patterns_and_names_are_refused() {
        for text in ["", "a/#/b", "a/b+", "a/pump-{n}", "{a}/{a}", "a/{}"] {
            assert!(text.parse::<TopicPattern>().is_err(), "{text}");
        }
        assert!(check_name("a stream's name", "Süd 1.2").is_ok());
        assert!(check_name("a stream's name", "a/b").is_err());
    }
}
