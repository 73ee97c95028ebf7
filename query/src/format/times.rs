//! The patterns of `to_char` and `to_timestamp` for times, such as `YYYY-MM-DD HH24:MI`.

use jiff::civil::DateTime;
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND};

use crate::bucket::Width;
use crate::civil::nanos_of_civil;
use crate::error::{Result, unsupported};

/// PostgreSQL's patterns, with longer ones before those that they begin with.
const PATTERNS: [&str; 52] = [
    "Y,YYY", "MONTH", "SSSSS", "YYYY", "IYYY", "IDDD", "HH24", "HH12", "SSSS", "A.M.", "P.M.", "A.D.",
    "B.C.", "YYY", "IYY", "MON", "DAY", "DDD", "TZH", "TZM", "FF", "YY", "IY", "MM", "DD", "DY", "HH", "MI",
    "SS", "MS", "US", "AM", "PM", "IW", "WW", "ID", "TZ", "OF", "FM", "FX", "TM", "CC", "RM", "AD", "BC",
    "TH", "Q", "D", "W", "J", "Y", "I",
];
const REFUSED: [&str; 17] = [
    "Y,YYY", "IDDD", "A.M.", "P.M.", "A.D.", "B.C.", "TZH", "TZM", "FF", "FX", "TM", "CC", "RM", "AD", "BC",
    "TH", "J",
];
const READABLE: [&str; 15] =
    ["YYYY", "YY", "MM", "MON", "MONTH", "DD", "HH24", "HH12", "HH", "MI", "SS", "MS", "US", "AM", "PM"];
const OF_DURATIONS: [&str; 10] = ["DD", "HH24", "HH12", "HH", "MI", "SS", "MS", "US", "SSSS", "SSSSS"];

#[derive(Clone, Debug, PartialEq)]
pub struct TimeFormat {
    parts: Vec<Part>,
    /// Whether the time is an instant, whose zone is UTC. A local time has none.
    is_instant: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Literal(char),
    /// `spelling` is the pattern as it was written, whose case a name follows. `FM` before it makes it `compact`.
    Field {
        pattern: &'static str,
        spelling: String,
        compact: bool,
    },
}

impl TimeFormat {
    pub fn new(text: &str, is_instant: bool) -> Result<Self> {
        let mut parts = Vec::new();
        let (mut rest, mut quoted, mut compact) = (text, false, false);
        while let Some(first) = rest.chars().next() {
            let found = PATTERNS.iter().filter(|_| !quoted).find_map(|pattern| {
                let spelling =
                    rest.get(..pattern.len()).filter(|start| start.eq_ignore_ascii_case(pattern))?;
                let is_name = matches!(spelling, "Month" | "Mon" | "Day" | "Dy");
                (is_name || spelling == *pattern || spelling == pattern.to_lowercase())
                    .then_some((*pattern, spelling))
            });
            rest = &rest[found.map_or(first.len_utf8(), |(pattern, _)| pattern.len())..];
            match found {
                Some(("FM", _)) => compact = true,
                // This is a suffix, and so is plain text unless it follows a field.
                Some(("TH", spelling)) if !matches!(parts.last(), Some(Part::Field { .. })) => {
                    parts.extend(spelling.chars().map(Part::Literal));
                }
                Some((pattern, spelling)) if REFUSED.contains(&pattern) => {
                    return unsupported(
                        format!("the pattern {spelling} in '{text}'"),
                        "docs/functions.md lists the patterns; put plain text in double quotes",
                    );
                }
                Some((pattern, spelling)) => {
                    let compact = std::mem::take(&mut compact);
                    parts.push(Part::Field { pattern, spelling: spelling.into(), compact });
                }
                None if first == '\\' && (rest.starts_with('"') || (quoted && rest.starts_with('\\'))) => {
                    parts.extend(rest.chars().next().map(Part::Literal));
                    rest = &rest[1..];
                }
                None if first == '"' => quoted = !quoted,
                None => parts.push(Part::Literal(first)),
            }
        }
        Ok(Self { parts, is_instant })
    }

    /// Returns a format for [`Self::parse`], which knows fewer patterns.
    pub fn for_parsing(text: &str) -> Result<Self> {
        let format = Self::new(text, true)?;
        if let Some(pattern) = format.patterns().find(|pattern| !READABLE.contains(pattern)) {
            return unsupported(
                format!("reading the pattern {pattern}"),
                "use YYYY, YY, MM, Mon, Month, DD, HH24, HH12, MI, SS, MS, US and AM",
            );
        }
        Ok(format)
    }

    /// Returns a format for [`Self::print_duration`], which knows fewer patterns.
    pub fn for_durations(text: &str) -> Result<Self> {
        let format = Self::new(text, false)?;
        if let Some(pattern) = format.patterns().find(|pattern| !OF_DURATIONS.contains(pattern)) {
            return unsupported(
                format!("the pattern {pattern} for a length of time"),
                "use DD, HH24, HH12, MI, SS, MS, US and SSSS, and put plain text in double quotes",
            );
        }
        Ok(format)
    }

    pub fn shows_days(&self) -> bool {
        self.patterns().any(|pattern| pattern == "DD")
    }

    fn patterns(&self) -> impl Iterator<Item = &'static str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Field { pattern, .. } => Some(*pattern),
            Part::Literal(_) => None,
        })
    }

    /// Returns buckets within which the printed text is constant.
    pub fn step(&self) -> Width {
        let nanos = self.patterns().filter_map(|pattern| match pattern {
            "US" => Some(1000),
            "MS" => Some(MILLISECOND),
            "SS" | "SSSS" | "SSSSS" => Some(SECOND),
            "MI" => Some(MINUTE),
            "HH" | "HH12" | "HH24" | "AM" | "PM" => Some(HOUR),
            "YYYY" | "YYY" | "YY" | "Y" | "Q" | "MM" | "MON" | "MONTH" | "TZ" | "OF" => None,
            _ => Some(DAY),
        });
        nanos.min().map_or(Width::Months(1), Width::Nanoseconds)
    }

    pub fn print(&self, time: DateTime) -> String {
        self.print_with(|pattern, spelling, compact| self.print_field(time, pattern, spelling, compact))
    }

    /// Prints a length of time. Its hours include its days unless the pattern shows those. As in PostgreSQL, each
    /// field has a sign of its own.
    pub fn print_duration(&self, nanos: i128) -> String {
        let clock = if self.shows_days() { nanos % i128::from(DAY) } else { nanos };
        let part = |of: i64, unit: i64| nanos % i128::from(of) / i128::from(unit);
        let signed = |number: i128| (number, if number < 0 { 3 } else { 2 });
        self.print_with(|pattern, _, compact| {
            let (number, width) = match pattern {
                "MS" => return format!("{:03}", part(SECOND, MILLISECOND)),
                "US" => return format!("{:06}", part(SECOND, 1000)),
                "DD" => (nanos / i128::from(DAY), 2),
                "HH24" => signed(clock / i128::from(HOUR)),
                "HH" | "HH12" if part(12 * HOUR, HOUR) == 0 => (12, signed(clock / i128::from(HOUR)).1),
                "HH" | "HH12" => signed(part(12 * HOUR, HOUR)),
                "MI" => signed(part(HOUR, MINUTE)),
                "SS" => signed(part(MINUTE, SECOND)),
                // What remains is SSSS.
                _ => (clock / i128::from(SECOND), 1),
            };
            if compact { number.to_string() } else { format!("{number:0width$}") }
        })
    }

    fn print_with(&self, print_field: impl Fn(&str, &str, bool) -> String) -> String {
        let mut text = String::new();
        for part in &self.parts {
            match part {
                Part::Literal(character) => text.push(*character),
                Part::Field { pattern, spelling, compact } => {
                    text += &print_field(pattern, spelling, *compact)
                }
            }
        }
        text
    }

    fn print_field(&self, time: DateTime, pattern: &str, spelling: &str, compact: bool) -> String {
        let name = |name: &str, width: usize| {
            let name = match spelling {
                _ if spelling == pattern => name.to_uppercase(),
                _ if spelling.starts_with(char::is_lowercase) => name.to_lowercase(),
                _ => name.to_owned(),
            };
            if compact { name } else { format!("{name:width$}") }
        };
        let week = time.date().iso_week_date();
        let last_digits = |year: i16| (i32::from(year) % 10_i32.pow(pattern.len() as u32), pattern.len());
        let [hour, minute, second] = [time.hour(), time.minute(), time.second()].map(i32::from);
        let (number, width) = match pattern {
            "MONTH" => return name(&time.strftime("%B").to_string(), 9),
            "MON" => return name(&time.strftime("%b").to_string(), 3),
            "DAY" => return name(&time.strftime("%A").to_string(), 9),
            "DY" => return name(&time.strftime("%a").to_string(), 3),
            "AM" | "PM" => return name(if hour < 12 { "AM" } else { "PM" }, 2),
            "TZ" => return name(if self.is_instant { "UTC" } else { "" }, 0),
            "OF" => return "+00".into(),
            "MS" => return format!("{:03}", time.millisecond()),
            "US" => return format!("{:06}", time.subsec_nanosecond() / 1000),
            "YYYY" | "YYY" | "YY" | "Y" => last_digits(time.year()),
            "IYYY" | "IYY" | "IY" | "I" => last_digits(week.year()),
            "Q" => ((i32::from(time.month()) + 2) / 3, 1),
            "MM" => (time.month().into(), 2),
            "IW" => (week.week().into(), 2),
            "WW" => ((i32::from(time.day_of_year()) + 6) / 7, 2),
            "W" => ((i32::from(time.day()) + 6) / 7, 1),
            "DDD" => (time.day_of_year().into(), 3),
            "DD" => (time.day().into(), 2),
            "D" => (time.weekday().to_sunday_one_offset().into(), 1),
            "ID" => (time.weekday().to_monday_one_offset().into(), 1),
            "HH24" => (hour, 2),
            "HH" | "HH12" => ((hour + 11) % 12 + 1, 2),
            "MI" => (minute, 2),
            "SS" => (second, 2),
            // What remains is SSSS, the seconds since midnight.
            _ => ((hour * 60 + minute) * 60 + second, 1),
        };
        if compact { number.to_string() } else { format!("{number:0width$}") }
    }

    /// Reads a time in UTC. Any separator matches any other, and fields that the text lacks at its end are zero.
    pub fn parse(&self, text: &str) -> Option<i128> {
        let (mut year, mut month, mut day, mut hour, mut minute, mut second, mut nanos) =
            (1, 1, 1, 0, 0, 0, 0);
        let mut is_afternoon = false;
        let mut rest = text;
        for (index, part) in self.parts.iter().enumerate() {
            let pattern = match part {
                Part::Field { pattern, .. } => *pattern,
                Part::Literal(literal) => {
                    rest = rest
                        .strip_prefix(|c: char| c.is_alphanumeric() == literal.is_alphanumeric())
                        .unwrap_or(rest);
                    continue;
                }
            };
            rest = rest.trim_start();
            if rest.is_empty() {
                break;
            }
            let mut take_word = |word: &str| {
                let found = rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
                rest = &rest[if found { word.len() } else { 0 }..];
                found
            };
            if matches!(pattern, "AM" | "PM") {
                is_afternoon = ["AM", "PM"].into_iter().position(&mut take_word)? == 1;
                continue;
            }
            if matches!(pattern, "MON" | "MONTH") {
                let name = |month| {
                    self.print_field(jiff::civil::date(2000, month, 1).into(), pattern, pattern, true)
                };
                month = (1..=12).find(|month| take_word(&name(*month)))?;
                continue;
            }
            // A number is cut at its usual length only where another follows it directly.
            let is_last_number = match self.parts.get(index + 1) {
                Some(Part::Field { .. }) => false,
                Some(Part::Literal(next)) => !next.is_ascii_digit(),
                None => true,
            };
            let most = match pattern {
                _ if is_last_number => usize::MAX,
                "YYYY" => 4,
                "MS" => 3,
                "US" => 6,
                _ => 2,
            };
            let digits = rest.bytes().take(most).take_while(u8::is_ascii_digit).count();
            let number: i32 = rest[..digits].parse().ok()?;
            rest = &rest[digits..];
            let small = i8::try_from(number).ok();
            match (pattern, digits) {
                ("YYYY", _) | ("YY", 4) => year = number.try_into().ok()?,
                ("YY", ..=2) => year = number as i16 + if number < 70 { 2000 } else { 1900 },
                ("MM", _) => month = small?,
                ("DD", _) => day = small?,
                ("HH24", _) => hour = small?,
                ("HH" | "HH12", _) => hour = small.filter(|hour| (1..=12).contains(hour))? % 12,
                ("MI", _) => minute = small?,
                ("SS", _) => second = small?,
                ("MS", ..=3) | ("US", ..=6) => nanos = number * 10_i32.pow(9 - digits as u32),
                _ => return None,
            }
        }
        let hour = if is_afternoon && hour < 12 { hour + 12 } else { hour };
        DateTime::new(year, month, day, hour, minute, second, nanos).ok().map(nanos_of_civil)
    }
}
