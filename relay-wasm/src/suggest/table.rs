//! Suggests one stream for a group of MQTT topics that carry the same kind of data, and writes it as commented
//! TOML. A gateway merges readings lossily, so the stream also has tolerances: for each measure (a named
//! quantity), the largest error that merging may add.

use weir_cdm::decimal::Decimal;
use weir_cdm::settings::{key, quoted};
use weir_cdm::units::Span;

use super::comments::{CHECK, NOT_READ, list};
use super::observed::{MeasureSample, Observed};
use super::patterns::TopicGroup;
use super::period::period_for;
use super::recognise::Recognised;
use super::tolerance::{self, Advice};
use super::{layout, opaque};

/// The most measures that get a line of one kind. Any with no tolerance is merged without loss.
const MAX_MEASURE_LINES: usize = 1_000;
const TOLERANCE_COMMENT: &str = "how far a merged value may lie from a reading; with none, nothing is lost";

/// A stream that suits a group of topics.
#[derive(Clone, Debug)]
pub struct SuggestedStream {
    name: String,
    topic: String,
    messages: u64,
    period: Span,
    /// A comment on what was seen.
    summary: String,
    /// The lines of TOML that say how payloads are read, and comments.
    lines: Vec<String>,
    /// The lines of the table of tolerances.
    tolerances: Vec<String>,
    needs_own_policy: bool,
}

impl SuggestedStream {
    /// `names` holds the names of the streams so far, and gains this one's. Fails if no valid policy was found.
    pub(super) fn new(group: &TopicGroup<'_>, names: &mut Vec<String>) -> Result<Self, String> {
        let mut intervals: Vec<_> =
            group.members.iter().filter_map(|topic| topic.sample.interval()).collect();
        intervals.sort_unstable();
        let interval = intervals.get(intervals.len() / 2).copied();
        let pace = interval.map(|interval| {
            format!(", about {} s apart", Decimal::new(interval.as_millis().cast_signed(), -3))
        });
        let plural = |count: u64, word: &str| format!("{count} {word}{}", if count == 1 { "" } else { "s" });
        let summary = format!(
            "# {} on {}{}, as on {}",
            plural(group.messages(), "message"),
            plural(group.members.len() as u64, "topic"),
            pace.unwrap_or_default(),
            quoted(group.members[0].name)
        );
        let settings = group.recognised().settings;
        let layout = layout::suggest(group);
        let is_read_by_default = [Recognised::PLAIN, Recognised::VERBATIM].contains(&settings)
            || settings.starts_with("preset")
            || settings.contains("sparkplug");
        let mut stream = Self {
            name: unique_name(&group.name(), names),
            topic: group.pattern(),
            messages: group.messages(),
            period: period_for(interval),
            summary,
            lines: settings.lines().map(String::from).chain(layout.lines).collect(),
            tolerances: Vec::new(),
            needs_own_policy: layout.is_needed || !is_read_by_default,
        };
        if let Some(site) = group.site.filter(|_| group.is_site_guessed) {
            stream.lines.push(format!(
                "{CHECK}{} in the topic is taken for the site's name. If it is not, name the site with `weir init --site`.",
                quoted(site)
            ));
        }
        if settings == Recognised::VERBATIM {
            stream
                .lines
                .extend(opaque::kind(group.members.iter().flat_map(|topic| topic.sample.payloads())).offer());
            return Ok(stream);
        }
        let mut observed = Observed::of(group, &stream.policy_toml())?;
        let line_count = stream.lines.len();
        stream.advise_on_texts(&observed, group.recognised().is_generic());
        if stream.lines.len() > line_count {
            observed = Observed::of(group, &stream.policy_toml())?;
        }
        stream.advise_on_numbers(&observed);
        if let Some(cause) = &observed.last_rejection {
            stream.lines.push(format!("{CHECK}not every message could be read: {}", quoted(cause)));
        }
        Ok(stream)
    }

    /// Adds lines for the measures whose texts would make useless states.
    fn advise_on_texts(&mut self, observed: &Observed, is_generic: bool) {
        let mut unique = Vec::new();
        for (name, measure) in
            plain_measures(observed).filter(|(_, it)| it.is_only_text()).take(MAX_MEASURE_LINES)
        {
            if let Some(delimited) = measure.delimited().filter(|_| is_generic) {
                let keys = delimited.keys(name).join(", ");
                self.lines
                    .push(format!("# split.{} = {{ {keys} }}  # several numbers in one text", key(name)));
            } else if let Some(unit) = measure.unit_in_text() {
                let has_line =
                    self.lines.iter().any(|line| line.starts_with(&format!("units.{} ", key(name))));
                if !has_line {
                    self.lines.push(format!(
                        "units.{} = {}  # with this, the numbers before the unit are read",
                        key(name),
                        quoted(unit)
                    ));
                }
            } else if measure.never_repeats() && is_generic {
                unique.push(name.clone());
            }
        }
        // Leaving out every measure would leave nothing to send.
        if !unique.is_empty() && unique.len() < observed.measures.len() {
            self.lines.push(format!(
                "exclude = [{}]  # text that never repeats is costly as a state",
                list(&unique)
            ));
        } else if !unique.is_empty() {
            self.lines.push(format!(
                "{CHECK}the texts never repeat, so format = \"verbatim\" may suit them better."
            ));
        }
    }

    /// Adds each measure's tolerance, or a comment that says why it has none.
    fn advise_on_numbers(&mut self, observed: &Observed) {
        for (name, measure) in
            plain_measures(observed).filter(|(_, it)| !it.series.is_empty()).take(MAX_MEASURE_LINES)
        {
            let values = || measure.series.values().flatten().copied();
            let low = short(values().fold(f64::INFINITY, f64::min));
            let high = short(values().fold(f64::NEG_INFINITY, f64::max));
            let seen = format!("seen from {low} to {high}");
            let key = key(name);
            match tolerance::advise(name, measure) {
                Advice::Tolerance(amount) => self.tolerances.push(format!("{key} = {amount}  # {seen}")),
                Advice::Lossless(reason) => self.tolerances.push(format!("# {key} = 0  # {seen}, {reason}")),
                Advice::Counter => self.lines.push(format!(
                    "# counters.{key} = {{}}  # {seen}, and it does not fall; uncomment this if it is a counter"
                )),
            }
        }
    }

    /// Returns the stream's name, which no other suggested stream has.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the stream's topic pattern.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Returns the stream's period, which is how long its readings usually wait at the gateway.
    pub fn period(&self) -> Span {
        self.period
    }

    /// Returns how many of the surveyed messages belong to the stream.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Returns whether a policy with no mapping keys would misread the stream's messages.
    pub fn needs_own_policy(&self) -> bool {
        self.needs_own_policy
    }

    /// Returns a sentence for each thing that the user should check. The TOML has them as comments.
    pub fn checks(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().filter_map(|line| match line.starts_with(NOT_READ) {
            true => line.strip_prefix("# "),
            false => line.strip_prefix(CHECK),
        })
    }

    /// Returns the stream as a `[[stream]]` table of a gateway's configuration.
    pub fn stream_toml(&self) -> String {
        format!(
            "{}\n[[stream]]\n{}{}",
            self.summary,
            self.keys(&self.name),
            self.tolerance_table("stream.tolerance", false)
        )
    }

    /// Returns the stream as a policy file.
    pub fn policy_toml(&self) -> String {
        self.keys(&self.name) + &self.tolerance_table("tolerance", false)
    }

    /// Returns the stream as a policy file for the stream `name`, with its tolerances and any `exclude` as comments.
    pub fn lossless_policy_toml(&self, name: &str) -> String {
        self.keys(name).replace("\nexclude = ", "\n# exclude = ") + &self.tolerance_table("tolerance", true)
    }

    fn keys(&self, name: &str) -> String {
        let lines: String = self.lines.iter().flat_map(|line| [line, "\n"]).collect();
        format!(
            "name = {}\ntopic = {}\nperiod = \"{}\"  # the usual delay; totals over whole periods are exact\n{lines}",
            quoted(name),
            quoted(&self.topic),
            self.period
        )
    }

    fn tolerance_table(&self, header: &str, is_lossless: bool) -> String {
        if self.tolerances.is_empty() {
            return String::new();
        }
        let lines = self
            .tolerances
            .iter()
            .flat_map(|line| [if is_lossless && !line.starts_with('#') { "# " } else { "" }, line, "\n"]);
        format!("[{header}]  # {TOLERANCE_COMMENT}\n{}", lines.collect::<String>())
    }
}

/// Returns the measures that a policy can name. There, a name with `*` or `?` would be a glob over others.
fn plain_measures(observed: &Observed) -> impl Iterator<Item = (&String, &MeasureSample)> {
    observed.measures.iter().filter(|(name, _)| !name.contains(['*', '?']))
}

/// Makes a name that SQL takes without quotes and that is not in `taken`, and adds it there.
fn unique_name(words: &str, taken: &mut Vec<String>) -> String {
    let lower = words.to_lowercase();
    let words: Vec<_> =
        lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut stem = words.join("_");
    stem.truncate(40);
    if !stem.starts_with(char::is_alphabetic) {
        stem = format!("readings_{stem}").trim_end_matches('_').into();
    }
    let numbered = (2..).map(|number| format!("{stem}_{number}"));
    let name = [stem.clone()].into_iter().chain(numbered).find(|name| !taken.contains(name)).unwrap_or(stem);
    taken.push(name.clone());
    name
}

/// Formats a number to six significant digits.
fn short(number: f64) -> String {
    Decimal::from_f64(tolerance::trimmed(number))
        .map_or_else(|| number.to_string(), |rounded| rounded.to_string())
}
