//! Matching MQTT topics against filters, and the prefixes by which the router indexes its subscriptions.

/// Bounds the work of finding the subscribers of a topic with very many levels.
const MAX_PREFIX_LEVELS: usize = 8;

/// Returns whether a client may publish on this name, which rules out wildcards.
pub fn is_topic(topic: &str) -> bool {
    !topic.is_empty() && !topic.contains(['+', '#', '\0'])
}

/// Returns whether a valid filter matches a topic. A wildcard in the first level matches no topic that
/// begins with `$`.
pub fn matches(filter: &str, topic: &str) -> bool {
    if topic.starts_with('$') && filter.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        if wanted == "#" {
            return true;
        }
        if !levels.next().is_some_and(|level| wanted == "+" || wanted == level) {
            return false;
        }
    }
    levels.next().is_none()
}

/// Returns the empty string, then the first level, the first two levels and so on.
pub fn prefixes(topic: &str) -> impl Iterator<Item = &str> {
    let ends = topic.match_indices('/').map(|(index, _)| index).chain([topic.len()]);
    std::iter::once(0).chain(ends.filter(|end| *end > 0).take(MAX_PREFIX_LEVELS)).map(|end| &topic[..end])
}

/// Returns the levels before a filter's first wildcard. They are among the [`prefixes`] of every topic that it matches.
pub fn literal_prefix(filter: &str) -> &str {
    prefixes(filter).take_while(|prefix| !prefix.contains(['+', '#'])).last().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_found_once_under_the_prefixes_of_each_topic_that_it_matches() {
        for (filter, topic, expected) in [
            ("a/#", "a", true),
            ("a/+", "a", false),
            ("a/+", "a/", true),
            ("a", "a/b", false),
            ("/+", "/a", true),
            ("//#", "//a", true),
            ("+/+", "/a", true),
            ("#", "温度/a", true),
            ("#", "$SYS/a", false),
            ("+/a", "$SYS/a", false),
            ("$SYS/#", "$SYS/a", true),
            ("1/2/3/4/5/6/7/8/9/+", "1/2/3/4/5/6/7/8/9/10", true),
        ] {
            assert_eq!(matches(filter, topic), expected, "{filter} {topic}");
            if expected {
                assert_eq!(prefixes(topic).filter(|prefix| *prefix == literal_prefix(filter)).count(), 1);
            }
        }
    }
}
