//! Groups the topics seen on an MQTT broker into patterns such as `plant/{device}/status`, in which the levels
//! that vary have names. Each group becomes one suggested stream: the messages that match one pattern, which
//! are read with the same settings and stored in one SQL table.

use std::collections::{BTreeMap, BTreeSet};

use super::recognise::{KnownStream, Recognised};
use super::sample::Topic;
use super::{sites, words};

/// Topics with unlike fields are split into at most this many streams. If there would be more, the topics are
/// taken for differing devices of one kind.
const MAX_SPLIT_STREAMS: usize = 12;
const SITE: &str = "{site}";
const DEVICE: &str = "{device}";

type Members<'a> = Vec<&'a Topic<'a>>;
/// Topics by their text at one level.
type ByLevel<'a> = BTreeMap<&'a str, Members<'a>>;

/// The topics of one suggested stream.
pub struct TopicGroup<'a> {
    /// The levels of the pattern.
    pub levels: Vec<String>,
    /// The stream's name, if its publisher is well known.
    known_name: Option<&'static str>,
    /// The index of the topic level that names the measure, if the payloads do not.
    pub quantity_level: Option<usize>,
    /// The site's name, if all the topics have the same one at the level `{site}`.
    pub site: Option<&'a str>,
    /// Whether only its place in the topic suggests that `site` is a site's name.
    pub is_site_guessed: bool,
    pub members: Members<'a>,
}

impl<'a> TopicGroup<'a> {
    pub fn messages(&self) -> u64 {
        self.members.iter().map(|topic| topic.sample.messages).sum()
    }

    pub fn pattern(&self) -> String {
        self.levels.join("/")
    }

    pub fn recognised(&self) -> &'a Recognised {
        &self.members[0].recognised
    }

    /// Returns what to call the stream, before it is made unique.
    pub fn name(&self) -> String {
        let words: Vec<_> = self.literals().into_iter().flatten().filter(|&text| text != "sdm").collect();
        self.known_name.map_or_else(|| words.join("_"), String::from)
    }

    fn position(&self, level: &str) -> Option<usize> {
        self.levels.iter().position(|known| known == level)
    }

    /// Returns the text of each level, or `None` for a wildcard.
    fn literals(&self) -> Vec<Option<&str>> {
        self.levels.iter().map(|level| Some(level.as_str()).filter(|text| !is_wildcard(text))).collect()
    }

    /// Returns whether some topic would match both this group's pattern and `levels`.
    fn overlaps(&self, levels: &[String]) -> bool {
        let has_rest = self.levels.last().is_some_and(|last| last == "#");
        let agree = |(a, b): (&String, &String)| a == b || is_wildcard(a) || is_wildcard(b);
        (has_rest || self.levels.len() == levels.len()) && self.levels.iter().zip(levels).all(agree)
    }
}

fn is_wildcard(level: &str) -> bool {
    level.starts_with(['{', '#'])
}

/// Groups the topics of a known publisher under its own pattern, and the rest by their depth and fields.
/// `site_names` are names that the site may go by.
pub fn group<'a>(topics: Members<'a>, site_names: &[&str]) -> Vec<TopicGroup<'a>> {
    let mut groups = Vec::new();
    for (fixed, members) in partition(&topics, |topic| topic.recognised.pattern) {
        if let Some(KnownStream { name, topic }) = fixed {
            let levels = topic.split('/').map(String::from).collect();
            groups.push(TopicGroup {
                levels,
                known_name: Some(name),
                quantity_level: None,
                site: None,
                is_site_guessed: false,
                members,
            });
            continue;
        }
        for (depth, members) in partition(&members, |topic| topic.name.split('/').count()) {
            let is_alone =
                topics.iter().filter(|topic| topic.name.split('/').count() == depth).count() == members.len();
            divide(members, is_alone, &mut groups);
        }
    }
    let own: Vec<_> = (0..groups.len()).filter(|&index| groups[index].known_name.is_none()).collect();
    for &index in &own {
        open_site(&mut groups, index, site_names);
        open_device(&mut groups, index);
    }
    for &index in &own {
        if let Some(level) = site_level_of_others(&groups, index) {
            open_level(&mut groups, index, level, SITE);
        }
    }
    // With no other sign of a site, a first level that all these topics share is taken for its name.
    let roots: BTreeSet<_> = own.iter().map(|&index| &groups[index].levels[0]).collect();
    if roots.len() == 1 && groups.iter().all(|group| group.position(SITE).is_none()) {
        for index in own {
            if sites::may_be_first_level(&groups[index].literals()) {
                groups[index].is_site_guessed = open_site_level(&mut groups, index, 0);
            }
        }
    }
    groups
}

fn partition<'a, K: Ord>(
    members: &[&'a Topic<'a>],
    key: impl Fn(&'a Topic<'a>) -> K,
) -> BTreeMap<K, Members<'a>> {
    let mut parts = BTreeMap::<K, Vec<_>>::new();
    members.iter().for_each(|&member| parts.entry(key(member)).or_default().push(member));
    parts
}

/// Splits topics of one depth by the text of a level until each part is alike, so no two patterns overlap.
/// `is_alone` says that no other topic has this depth.
fn divide<'a>(members: Members<'a>, is_alone: bool, groups: &mut Vec<TopicGroup<'a>>) {
    let by_level = |level| partition(&members, |topic| topic.name.split('/').nth(level).unwrap_or_default());
    let levels: Vec<_> = (0..members[0].name.split('/').count()).map(by_level).collect();
    let varying = levels.iter().filter(|parts| parts.len() > 1);
    // The best level gives few enough parts, then parts that are each alike, then the fewest parts.
    let best = varying.clone().min_by_key(|parts| {
        (parts.len() > MAX_SPLIT_STREAMS, !parts.values().all(|part| are_alike(part)), parts.len())
    });
    let is_alike = are_alike(&members);
    // A pattern of nothing but wildcards would take in every other publisher too. It is kept for topics such as
    // `leeds/p1` and `york/p2`, which are many or have the same named fields.
    let are_sites = is_alone
        && levels.len() > 1
        && is_alike
        && (members[0].has_fields_by_name() || levels[0].len() > MAX_SPLIT_STREAMS);
    let split = if varying.count() == levels.len() && !are_sites {
        // The first level tells publishers apart, unless the same kinds of topic are found under several of its texts.
        best.filter(|parts| parts.values().filter(|part| has_several_roots(part)).count() * 2 >= parts.len())
            .or(levels.first())
    } else if is_alike {
        None
    } else {
        best.filter(|parts| parts.len() <= MAX_SPLIT_STREAMS || !have_one_format(&members))
    };
    match split {
        Some(parts) => parts.values().for_each(|part| divide(part.clone(), false, groups)),
        None => groups.push(named(&levels, members.clone())),
    }
}

fn has_several_roots(members: &[&Topic<'_>]) -> bool {
    let root = members[0].name.split('/').next();
    members.iter().any(|topic| topic.name.split('/').next() != root)
}

fn have_one_format(members: &[&Topic<'_>]) -> bool {
    let format = |topic: &Topic<'_>| (topic.recognised.settings, topic.has_fields_by_name());
    members.iter().all(|member| format(member) == format(members[0]))
}

/// Returns whether the topics have one format, and each shares at least half its fields with the topic that
/// has the most.
fn are_alike(members: &[&Topic<'_>]) -> bool {
    let fullest = members.iter().map(|topic| &topic.fields).max_by_key(|fields| fields.len());
    let is_like = |topic: &Topic<'_>| {
        let shared = topic.fields.iter().filter(|&name| fullest.is_some_and(|fields| fields.contains(name)));
        shared.count() * 2 >= topic.fields.len()
    };
    have_one_format(members) && members.iter().all(|topic| is_like(topic))
}

/// Makes a group, whose pattern gives a name to each level that varies.
fn named<'a>(levels: &[ByLevel<'a>], members: Members<'a>) -> TopicGroup<'a> {
    // Braces cannot be written in a pattern, so a level that has them is matched by name.
    let literal = |parts: &ByLevel<'a>| {
        parts.keys().next().copied().filter(|text| parts.len() == 1 && !text.contains(['{', '}']))
    };
    let literals: Vec<_> = levels.iter().map(literal).collect();
    let mut open: Vec<_> = (0..levels.len()).filter(|&level| literals[level].is_none()).collect();
    let is_site = |level: &usize| {
        level + 1 < levels.len()
            && levels[*level].keys().all(|text| sites::is_marked(&literals, *level, text))
    };
    let marked_site = open.iter().copied().find(is_site);
    open.retain(|&level| Some(level) != marked_site);
    let quantity_level = quantity_level(levels, &open, &members);
    open.retain(|&level| Some(level) != quantity_level);
    let device = open.pop();
    let site = marked_site.or(open.first().copied());
    let texts = literals.iter().enumerate().map(|(level, literal)| match literal {
        Some(text) => text.to_string(),
        None if quantity_level == Some(level) => "{quantity}".into(),
        None if device == Some(level) => DEVICE.into(),
        None if site == Some(level) => SITE.into(),
        None => numbered_level(level),
    });
    TopicGroup {
        levels: texts.collect(),
        known_name: None,
        quantity_level,
        site: None,
        is_site_guessed: false,
        members,
    }
}

/// Returns the wildcard for a level whose meaning is unknown.
fn numbered_level(index: usize) -> String {
    format!("{{level{}}}", index + 1)
}

/// Returns which of the `open` levels says what the payloads' values measure, if the payloads do not.
fn quantity_level(levels: &[ByLevel<'_>], open: &[usize], members: &[&Topic<'_>]) -> Option<usize> {
    let is_bare = !members[0].has_fields_by_name();
    if !is_bare && !members.iter().all(|topic| topic.has_unnamed_value()) {
        return None;
    }
    let names_quantities = |level: &usize| {
        let texts = || levels[*level].keys();
        let stems: BTreeSet<_> =
            texts().map(|text| text.trim_end_matches(|c: char| !c.is_alphabetic())).collect();
        stems.len() > 1 && texts().filter(|text| words::is_quantity(text)).count() * 3 >= texts().count()
    };
    let has_several_units = members.iter().any(|topic| topic.unit != members[0].unit);
    let is_unnumbered =
        |level: &usize| !levels[*level].keys().all(|text| text.contains(|c: char| c.is_ascii_digit()));
    let last = open.last().copied().filter(|level| (is_bare || has_several_units) && is_unnumbered(level));
    open.iter().copied().rfind(names_quantities).or(last)
}

/// Turns the level of a group's pattern that names its one site into a dimension.
fn open_site(groups: &mut [TopicGroup<'_>], index: usize, site_names: &[&str]) {
    let group = &groups[index];
    let literals = group.literals();
    let varying = group.position(SITE);
    let is_marked = |level: usize| {
        let mut texts = group.members.iter().filter_map(|topic| topic.name.split('/').nth(level));
        texts.all(|text| sites::is_marked(&literals, level, text))
    };
    if varying.is_some_and(is_marked) {
        return;
    }
    if let Some(level) = sites::stated_level(&literals, site_names) {
        // The level that varies is then a part of the site, as the lines of `sites/leeds/+/+` are.
        if open_site_level(groups, index, level)
            && let Some(varying) = varying
        {
            groups[index].levels[varying] = numbered_level(varying);
        }
    } else if let Some(level) = sites::likely_level(&literals).filter(|_| varying.is_none()) {
        groups[index].is_site_guessed = open_site_level(groups, index, level);
    }
}

/// Returns the level at which a group with no `{site}` has one of another group's sites, after the same prefix. A
/// kind of device that only one site has so far then gets the same pattern as the rest.
fn site_level_of_others(groups: &[TopicGroup<'_>], index: usize) -> Option<usize> {
    let group = &groups[index];
    if group.position(SITE).is_some() {
        return None;
    }
    groups.iter().find_map(|other| {
        let level = other.position(SITE).filter(|level| level + 1 < group.levels.len())?;
        let has_site =
            |topic: &&Topic<'_>| topic.name.split('/').nth(level) == Some(group.levels[level].as_str());
        (group.levels[..level] == other.levels[..level] && other.members.iter().any(has_site))
            .then_some(level)
    })
}

/// Makes one level the dimension `site`, and returns whether that was possible.
fn open_site_level(groups: &mut [TopicGroup<'_>], index: usize, level: usize) -> bool {
    let is_opened = open_level(groups, index, level, SITE);
    if is_opened {
        groups[index].site = groups[index].members[0].name.split('/').nth(level);
    }
    is_opened
}

/// Turns the level of a group's pattern that names its one device into a dimension.
fn open_device(groups: &mut [TopicGroup<'_>], index: usize) {
    let is_device =
        |text: &Option<&str>| text.is_some_and(|text| sites::is_numbered(text) && !words::is_quantity(text));
    if groups[index].position(DEVICE).is_none()
        && let Some(level) = groups[index].literals().iter().rposition(is_device).filter(|&level| level > 0)
    {
        open_level(groups, index, level, DEVICE);
    }
}

/// Replaces one level of a group's pattern with `name`, unless the pattern would then take in another group's
/// topics. Returns whether it did.
fn open_level(groups: &mut [TopicGroup<'_>], index: usize, level: usize, name: &str) -> bool {
    let mut levels = groups[index].levels.clone();
    levels[level] = name.into();
    let is_free = groups.iter().enumerate().all(|(other, group)| other == index || !group.overlaps(&levels));
    let is_possible = is_free && levels.len() > 1;
    if is_possible {
        groups[index].levels = levels;
    }
    is_possible
}
