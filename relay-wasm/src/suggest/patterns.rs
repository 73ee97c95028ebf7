//! Groups the topics seen on an MQTT broker into patterns such as `plant/{device}/status`, in which the levels
//! that vary have names. Each group becomes one suggested stream: the messages that match one pattern, which
//! are read with the same settings and stored in one SQL table.

use std::collections::BTreeMap;

use super::observed::TopicStats;
use super::recognise::KnownStream;

/// A topic's name and its statistics.
pub type Member<'a> = (&'a str, &'a TopicStats);

/// Topics with unlike fields are split into at most this many streams. If there would be more, the topics are
/// taken for differing devices of one kind.
const MAX_SPLIT_STREAMS: usize = 12;

/// The topics of one suggested stream.
pub struct TopicGroup<'a> {
    pub pattern: String,
    /// What to call the stream, before it is made unique.
    pub name: String,
    /// If the payloads are bare values, the index of the topic level that names their measure.
    pub quantity_level: Option<usize>,
    pub members: Vec<Member<'a>>,
}

impl TopicGroup<'_> {
    pub fn messages(&self) -> u64 {
        self.members.iter().map(|(_, topic)| topic.messages).sum()
    }
}

/// Groups the topics of a known publisher under its own pattern, and the rest by their depth and fields.
pub fn group(topics: Vec<Member<'_>>) -> Vec<TopicGroup<'_>> {
    let mut groups = Vec::new();
    for (fixed, members) in partition(&topics, |(_, topic)| topic.recognised.pattern) {
        if let Some(KnownStream { name, topic }) = fixed {
            groups.push(TopicGroup {
                pattern: topic.into(),
                name: name.into(),
                quantity_level: None,
                members,
            });
            continue;
        }
        for members in partition(&members, |(name, _)| name.split('/').count()).into_values() {
            divide(members, &mut groups);
        }
    }
    groups
}

fn partition<'a, K: Ord>(
    members: &[Member<'a>],
    key: impl Fn(Member<'a>) -> K,
) -> BTreeMap<K, Vec<Member<'a>>> {
    let mut parts = BTreeMap::<K, Vec<_>>::new();
    members.iter().for_each(|&member| parts.entry(key(member)).or_default().push(member));
    parts
}

/// Partitions topics by their text at one level.
fn by_level<'a>(members: &[Member<'a>], level: usize) -> BTreeMap<&'a str, Vec<Member<'a>>> {
    partition(members, |(name, _)| name.split('/').nth(level).unwrap_or_default())
}

/// Splits topics of one depth by the text of a level until each part is alike, so no two patterns overlap.
fn divide<'a>(members: Vec<Member<'a>>, groups: &mut Vec<TopicGroup<'a>>) {
    let levels: Vec<_> =
        (0..members[0].0.split('/').count()).map(|level| by_level(&members, level)).collect();
    let varying = levels.iter().filter(|parts| parts.len() > 1);
    // A pattern of nothing but wildcards would take in every other publisher too.
    let split = if varying.clone().count() == levels.len() {
        levels.first()
    } else if are_alike(&members) {
        None
    } else {
        // The best level gives few enough parts, then parts that are each alike, then the fewest parts.
        let best = varying.min_by_key(|parts| {
            (parts.len() > MAX_SPLIT_STREAMS, !parts.values().all(|part| are_alike(part)), parts.len())
        });
        best.filter(|parts| parts.len() <= MAX_SPLIT_STREAMS || !have_one_format(&members))
    };
    match split {
        Some(parts) => parts.values().for_each(|part| divide(part.clone(), groups)),
        None => groups.push(named(&levels, members)),
    }
}

fn have_one_format(members: &[Member<'_>]) -> bool {
    let format = |(_, topic): &Member<'_>| (topic.recognised.settings, topic.has_fields_by_name());
    members.iter().all(|member| format(member) == format(&members[0]))
}

/// Returns whether the topics have one format, and each shares at least half its fields with the topic that
/// has the most.
fn are_alike(members: &[Member<'_>]) -> bool {
    let fullest = members.iter().map(|(_, topic)| &topic.fields).max_by_key(|fields| fields.len());
    let is_like = |topic: &TopicStats| {
        let shared =
            topic.fields.keys().filter(|&name| fullest.is_some_and(|fields| fields.contains_key(name)));
        shared.count() * 2 >= topic.fields.len()
    };
    have_one_format(members) && members.iter().all(|(_, topic)| is_like(topic))
}

/// Makes a group, whose pattern gives a name to each level that varies. `levels` holds [`by_level`] of each.
fn named<'a>(levels: &[BTreeMap<&'a str, Vec<Member<'a>>>], members: Vec<Member<'a>>) -> TopicGroup<'a> {
    // Braces cannot be written in a pattern, so a level that has them is matched by name.
    let literal = |level: usize| {
        levels[level].keys().next().filter(|text| levels[level].len() == 1 && !text.contains(['{', '}']))
    };
    let mut open: Vec<_> = (0..levels.len()).filter(|&level| literal(level).is_none()).collect();
    let is_numbered =
        |level: usize| levels[level].keys().all(|text| text.contains(|c: char| c.is_ascii_digit()));
    let is_bare = !members[0].1.has_fields_by_name();
    let quantity_level = open.pop_if(|level| is_bare && !is_numbered(*level));
    let parts = (0..levels.len()).map(|level| match literal(level) {
        Some(text) => text.to_string(),
        None if quantity_level == Some(level) => "{quantity}".into(),
        None if open.last() == Some(&level) => "{device}".into(),
        None if open.first() == Some(&level) => "{site}".into(),
        None => format!("{{level{}}}", level + 1),
    });
    let pattern = parts.collect::<Vec<_>>().join("/");
    let words: Vec<_> =
        (0..levels.len()).filter_map(literal).copied().filter(|&text| text != "sdm").collect();
    TopicGroup { pattern, name: words.join("_"), quantity_level, members }
}
