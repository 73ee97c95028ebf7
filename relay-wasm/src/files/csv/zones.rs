//! Finds the time zone that a column's header states, as in `Date Time, GMT-05:00` or `Time (Europe/Berlin)`.

use weir_cdm::policy::Policy;
use weir_cdm::settings::quoted;

use crate::files::notes::Notes;
use crate::files::{FileError, Remedy, excerpt};
use crate::payload::timestamp::{self, TimeParser};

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
    /// The policy's `time_zone`, which outranks the header.
    declared: Option<String>,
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
        Self { header, stated, declared: policy.time_zone.clone(), note }
    }

    /// Returns whether the policy or the header gives a zone.
    pub fn is_given(&self) -> bool {
        self.declared.is_some() || !self.stated.is_empty()
    }

    /// Returns the policy's parser, with the header's zone if the policy has none.
    pub fn apply(&self, parser: TimeParser) -> TimeParser {
        let stated = self.stated.first().filter(|_| self.declared.is_none());
        match stated.and_then(|name| timestamp::zone(name)) {
            Some(zone) => parser.with_zone(zone),
            None => parser,
        }
    }

    /// Notes that a time on `line` is read in this zone. Fails if the header could mean several.
    pub fn confirm(&self, line: u64, notes: &mut Notes) -> Result<(), FileError> {
        if self.declared.is_none() && self.stated.len() > 1 {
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
    let universal = from_utc(&header);
    let abbreviated = header.split(|c: char| !c.is_alphabetic()).find_map(|word| {
        ABBREVIATIONS.iter().find(|(abbreviation, _)| abbreviation.eq_ignore_ascii_case(word))
    });
    match (universal, abbreviated) {
        (Some(zone), None) => vec![zone],
        (Some(zone), Some(_)) if zone != "UTC" => vec![zone],
        (_, Some((_, zones))) => zones.iter().map(|&zone| zone.into()).collect(),
        (None, None) => Vec::new(),
    }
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
