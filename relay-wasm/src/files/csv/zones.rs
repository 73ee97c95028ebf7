//! Finds the time zone that a column's header states, as in `Date Time, GMT-05:00` or `Time (Europe/Berlin)`.

use jiff::tz::TimeZone;
use weir_cdm::policy::Policy;
use weir_cdm::settings::quoted;
use weir_cdm::time::Time;

use crate::files::notes::Notes;
use crate::files::{FileError, Remedy, excerpt};
use crate::payload::timestamp::{self, TimeParser, WrittenTime};

/// Abbreviations, and the zones that each may stand for. People write a zone's winter name all year, so that may
/// mean the fixed offset or the place.
const ABBREVIATIONS: [(&str, &[&str]); 25] = [
    ("CET", &["Europe/Berlin", "+01:00"]),
    ("MEZ", &["Europe/Berlin", "+01:00"]),
    ("CEST", &["+02:00"]),
    ("MESZ", &["+02:00"]),
    ("EET", &["Europe/Athens", "+02:00"]),
    ("EEST", &["+03:00"]),
    ("BST", &["Europe/London", "+01:00", "Asia/Dhaka"]),
    ("MSK", &["Europe/Moscow"]),
    ("EST", &["America/New_York", "-05:00"]),
    ("EDT", &["-04:00"]),
    ("CST", &["America/Chicago", "-06:00", "Asia/Shanghai"]),
    ("CDT", &["-05:00"]),
    ("MST", &["America/Denver", "-07:00"]),
    ("MDT", &["-06:00"]),
    ("PST", &["America/Los_Angeles", "-08:00"]),
    ("PDT", &["-07:00"]),
    ("IST", &["Asia/Kolkata", "Europe/Dublin", "Asia/Jerusalem"]),
    ("SAST", &["+02:00"]),
    ("SGT", &["+08:00"]),
    ("JST", &["+09:00"]),
    ("KST", &["+09:00"]),
    ("AEST", &["Australia/Sydney", "+10:00"]),
    ("AEDT", &["+11:00"]),
    ("NZST", &["Pacific/Auckland", "+12:00"]),
    ("NZDT", &["+13:00"]),
];

/// The zone in which a column's times are read if they name none.
pub struct ColumnZone {
    /// The header that states a zone, if any does.
    header: String,
    /// The zones that the header may mean.
    stated: Vec<String>,
    /// The rules of each of those zones. There are none if the policy has a `time_zone`, which outranks the header.
    candidates: Vec<TimeZone>,
    has_policy_zone: bool,
    /// What the user is told when a time is read in this zone.
    note: Option<String>,
}

impl ColumnZone {
    /// Looks for a zone in the headers of the columns that make up a time.
    pub fn find<'a>(headers: impl IntoIterator<Item = &'a str>, policy: &Policy) -> Self {
        let found =
            headers.into_iter().map(|header| (header, stated_zones(header))).find(|it| !it.1.is_empty());
        let (header, stated) = found.unwrap_or_default();
        let header = excerpt(header);
        let note = match (&policy.time_zone, &stated[..]) {
            (None, []) => {
                Some("times that name no zone were read as UTC; if they are local, set time_zone".into())
            }
            (None, [zone]) if zone == "UTC" => None,
            (None, [zone, ..]) => {
                Some(format!("times were read in the zone {zone}, as the header {header} says"))
            }
            (Some(declared), [_, ..]) if !stated.contains(declared) => Some(format!(
                "times were read in the policy's time_zone, {declared}, although the header {header} states a zone"
            )),
            (Some(_), _) => None,
        };
        let has_policy_zone = policy.time_zone.is_some();
        let candidates =
            stated.iter().filter(|_| !has_policy_zone).filter_map(|name| timestamp::zone(name)).collect();
        Self { header, stated, candidates, has_policy_zone, note }
    }

    /// Returns whether the policy or the header gives a zone.
    pub fn is_given(&self) -> bool {
        self.has_policy_zone || !self.stated.is_empty()
    }

    /// Returns the policy's parser, with the header's zone if the policy has none.
    pub fn apply(&self, parser: TimeParser) -> TimeParser {
        match self.candidates.first() {
            Some(zone) => parser.with_zone(zone.clone()),
            None => parser,
        }
    }

    /// Notes that a time on `line` is read in this zone. Fails if the zones that the header may mean disagree
    /// about it, as those of `CET` do in summer.
    pub fn confirm(&self, written: WrittenTime, line: u64, notes: &mut Notes) -> Result<(), FileError> {
        let instants = |zone: &TimeZone| {
            let parser = TimeParser::default().with_zone(zone.clone());
            [Time::MIN, Time::MAX].map(|near| parser.resolve(written, near))
        };
        if self.candidates.windows(2).any(|pair| instants(&pair[0]) != instants(&pair[1])) {
            let remedy = |zone: &String| {
                let meaning = match zone.contains('/') {
                    true => format!("The times are those of the clocks in {zone}, with any summer time."),
                    false => format!("The times are at {zone} all year."),
                };
                Remedy::new(meaning, format!("time_zone = {}", quoted(zone)))
            };
            let cause = format!("the header {} could mean more than one zone for this time", self.header);
            return Err(FileError::at(line, cause).with_remedies(self.stated.iter().map(remedy)));
        }
        if let Some(note) = &self.note {
            notes.assume(note);
        }
        Ok(())
    }
}

/// Returns the zones that a header may mean, in a spelling that `time_zone` takes.
fn stated_zones(header: &str) -> Vec<String> {
    let header = header.replace(['−', '–'], "-");
    let words = || header.split(|c: char| c.is_whitespace() || "()[],;".contains(c));
    let is_zone = |word: &&str| timestamp::zone(word).is_some();
    let place = words().filter(|word| word.contains('/')).find(is_zone);
    let bare_offset = || words().filter(|word| word.len() >= 5 && word.starts_with(['+', '-'])).find(is_zone);
    if let Some(zone) = place.map(String::from).or_else(|| bare_offset().map(String::from)) {
        return vec![zone];
    }
    let abbreviated = from_abbreviations(&header);
    match from_utc(&header) {
        Some(zone) if zone != "UTC" || abbreviated.is_empty() => vec![zone],
        _ => abbreviated,
    }
}

/// Returns the zones of all the header's abbreviations. Some are also words, as in `Est. arrival` and `Ist-Zeit`,
/// so one has to be in capitals, or else end the header in small letters, as in `time_cet`.
fn from_abbreviations(header: &str) -> Vec<String> {
    let words: Vec<_> = header.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    let is_present = |abbreviation: &str| {
        words.contains(&abbreviation) || words.last().is_some_and(|last| *last == abbreviation.to_lowercase())
    };
    let present = ABBREVIATIONS.iter().filter(|(abbreviation, _)| is_present(abbreviation));
    present.flat_map(|(_, zones)| zones.iter().map(|&zone| zone.into())).collect()
}

/// Returns `UTC`, or the offset from it, if the header has `UTC` or `GMT` as a word or in capitals.
fn from_utc(header: &str) -> Option<String> {
    let upper = header.to_ascii_uppercase();
    let (start, name) =
        upper.match_indices("UTC").chain(upper.match_indices("GMT")).find(|&(start, name)| {
            let begins_word =
                !header[..start].ends_with(char::is_alphabetic) || header[start..].starts_with(name);
            begins_word && !header[start + name.len()..].starts_with(char::is_alphabetic)
        })?;
    let rest = header[start + name.len()..].trim_start();
    let size = rest.strip_prefix(['+', '-']).unwrap_or_default().trim_start();
    let size = &size[..size.find(|c: char| !c.is_ascii_digit() && !":.".contains(c)).unwrap_or(size.len())];
    if size.is_empty() {
        return Some("UTC".into());
    }
    // An offset may be in hours with a fraction, as in `UTC+5.5`.
    let size = match size.split_once('.') {
        Some((hours, "5" | "50")) => format!("{hours}:30"),
        Some((hours, "75")) => format!("{hours}:45"),
        _ => size.replace('.', ":"),
    };
    let offset = format!("{}{}", &rest[..1], size.trim_end_matches(':'));
    timestamp::zone(&offset).map(|_| offset)
}
