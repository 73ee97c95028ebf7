//! Policies: how a stream's messages are read, and how far their readings may be merged.
//!
//! A policy travels as its TOML text: in files, control messages, the journal and the interface of a
//! relay module. A module that meets a key that it does not know refuses the policy.

mod by_measure;
mod counters;
mod csv;
mod derived;
mod format;
mod format_keys;
mod mapping;
mod preset;
mod quality;
mod records;
mod resolution;
mod steering;
pub(crate) mod tolerance;

use serde::{Deserialize, Serialize};

pub use by_measure::ByMeasure;
pub use counters::{CounterRule, Resets, small_step};
pub use csv::{CsvOptions, DateOrder, RepeatedHour, TotalRows};
pub use derived::{raw_policy, stream_tables, stream_texts, with_alarm};
pub use format::{Format, PayloadFormat};
pub use mapping::{DecimalMark, Instant, Literal, NamedPaths, TIME_KEYS, TimeSource, TimeUnit};
pub use preset::Preset;
pub use records::{
    BinaryField, BinaryKind, BinaryType, ByteEncoding, DEFAULT_DELIMITER, MAX_RECORD_FIELDS, Split, Splits,
    is_skipped_column,
};
pub use resolution::Resolution;
pub use steering::Steering;
pub use tolerance::Tolerance;

use crate::alarm::{self, AlarmRule, Definition};
use crate::decimal::Decimal;
use crate::settings::{self, SettingsError};
pub use crate::text_list::Texts;
use crate::time::{DAY, MILLISECOND, MINUTE, SECOND};
pub use crate::topic::RESERVED_COLUMNS;
use crate::topic::{TopicPattern, check_name};
use crate::units::Span;

/// The payload field whose value, `sender:number`, lets a resent message be recognised.
pub const MESSAGE_ID_FIELD: &str = "weir_id";
/// The text measure in which a verbatim stream has the payloads that are text.
pub const PAYLOAD_MEASURE: &str = "payload";
/// The text measure in which a verbatim stream has its other payloads, as hexadecimal digits.
pub const PAYLOAD_HEX_MEASURE: &str = "payload_hex";

/// The settings of one stream, as [`Policy::from_toml`] reads them. Each field is the TOML key of its
/// name.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    /// The stream's name, which is its SQL table.
    pub name: String,
    /// The topics whose messages belong to the stream.
    pub topic: TopicPattern,
    /// The span of each total, which is also the longest span of an item and the usual delay.
    #[serde(default = "default_period")]
    pub period: Span,
    /// Read through [`Policy::grace`], which supplies the default.
    grace: Option<Span>,
    /// Readings' times are floored to a multiple of this.
    #[serde(default = "default_time_step")]
    pub time_step: Span,
    /// An item ends at a silence longer than this.
    pub max_gap: Option<Span>,
    /// How long the stream may stay silent while nothing leaves its tolerance.
    pub heartbeat: Option<Span>,
    /// How much a frame says about single readings.
    #[serde(default)]
    pub detail: Detail,
    /// How frames are encoded.
    #[serde(default)]
    pub encoding: Encoding,
    /// How far a merged value may lie from a reading. A measure with no entry is lossless.
    #[serde(default)]
    pub tolerance: ByMeasure<Tolerance>,
    /// The finest tolerance that the controller may set for a query.
    #[serde(default)]
    pub tolerance_floor: ByMeasure<Tolerance>,
    /// No tolerance in force is above this, whatever the coarseness.
    #[serde(default)]
    pub tolerance_ceiling: ByMeasure<Tolerance>,
    /// A power of ten, to which finer digits are rounded. [`Policy::resolution_of`] also returns shares.
    #[serde(default, deserialize_with = "resolution::read_units")]
    pub resolution: ByMeasure<Decimal>,
    /// The whole key `resolution`, with its shares of the tolerance.
    #[serde(skip)]
    resolutions: ByMeasure<Resolution>,
    /// Values that no item straddles.
    #[serde(default)]
    pub thresholds: ByMeasure<Vec<Decimal>>,
    /// The limits of the `[[alarm]]` tables that have a `measure`. [`Policy::alarm_definitions`] returns all alarms.
    #[serde(default, rename = "alarm", deserialize_with = "alarm::read_limit_rules")]
    pub alarms: Vec<AlarmRule>,
    #[serde(skip)]
    alarm_definitions: Vec<Definition>,
    /// The rate limit on the stream's alarms.
    #[serde(default = "default_max_alarms")]
    pub max_alarms_per_hour: u32,
    /// The stream's rank when the gateway is short of time, memory or bytes.
    #[serde(default)]
    pub priority: Priority,
    /// The measures that are counters.
    #[serde(default)]
    pub counters: ByMeasure<CounterRule>,
    /// Which falls of a counter are new starts from zero.
    #[serde(default)]
    pub resets: ByMeasure<Resets>,
    /// The unit of each measure.
    #[serde(default)]
    pub units: ByMeasure<String>,
    /// The most series that the stream may have.
    #[serde(default = "default_max_series")]
    pub max_series: u32,
    /// The payload field that holds a message's id.
    pub dedupe: Option<String>,
    /// A row equal to one of the same device that arrived this recently is a duplicate.
    pub repeat_window: Option<Span>,
    /// Multiplies every tolerance, and leaves resolutions as they are.
    pub coarseness: Option<Decimal>,
    /// Catalogue ids of the only series to send. Frames are then revisions.
    pub only_series: Option<Vec<u32>>,

    /// The payloads' format, if it is a [`Format`]. [`Policy::payload_format`] returns any format.
    #[serde(default, deserialize_with = "format::read_released")]
    pub format: Option<Format>,
    /// The payloads' format, unless the field `format` has it.
    #[serde(skip)]
    other_format: Option<PayloadFormat>,
    /// The name of the decoder module that reads the payloads, in place of a format.
    pub decoder: Option<String>,
    /// The text between the columns of a delimited payload. A space stands for any run of white space.
    pub delimiter: Option<String>,
    /// The names of a delimited payload's columns.
    pub columns: Option<Texts>,
    /// The numbers in a binary payload.
    pub fields: Option<Vec<BinaryField>>,
    /// Fields that hold several values, as delimited text or as encoded bytes.
    #[serde(default)]
    pub split: Splits,
    /// Supplies the mapping keys that are not given.
    pub preset: Option<Preset>,
    /// Globs of topics whose messages hold no readings.
    pub exclude_topics: Option<Texts>,
    /// The path to an array of readings. A step `{name}` takes every key, as a dimension or as the time, and a
    /// step `*` takes every key and drops it.
    pub rows: Option<String>,
    /// Paths to the object that holds the fields. The first that exists is used.
    pub root: Option<Texts>,
    /// Dimensions whose values are in the payload.
    #[serde(default)]
    pub dimensions: NamedPaths,
    /// Fields from outside the root.
    #[serde(default)]
    pub extra_fields: NamedPaths,
    /// A template such as `{device}.{field}`. The dimensions in it become part of the name instead.
    pub measure_name: Option<String>,
    /// Globs of the only fields to keep.
    pub include: Option<Texts>,
    /// Globs of fields to leave out.
    pub exclude: Option<Texts>,
    /// New names for measures. A `*` in the new name stands for what the `*` in the old one matched.
    #[serde(default)]
    pub rename: ByMeasure<String>,
    /// Globs of measures that are text even where they look like numbers.
    #[serde(default)]
    pub states: Texts,
    /// Values that mean "no reading".
    #[serde(default)]
    pub sentinels: ByMeasure<Vec<Literal>>,
    /// Read through [`Policy::quality_fields`].
    quality_field: Option<Texts>,
    /// Read through [`Policy::good_qualities`].
    good_quality: Option<quality::GoodQuality>,
    /// The factor by which a measure's values are multiplied.
    #[serde(default)]
    pub scale: ByMeasure<Decimal>,
    /// What is added to a measure's values, after `scale`.
    #[serde(default)]
    pub offset: ByMeasure<Decimal>,
    /// The values of measures and dimensions whose keys are missing.
    #[serde(default)]
    pub defaults: ByMeasure<Literal>,
    /// The decimal mark of bare values and of numbers in quotes.
    pub decimal_mark: Option<DecimalMark>,
    /// Whether readings take their time from the payload or from its arrival.
    #[serde(default)]
    pub time_source: TimeSource,
    /// Paths to the time, tried before `time`, `timestamp` and `ts`.
    pub time_field: Option<Texts>,
    /// Whether the preset supplied `time_field`.
    #[serde(skip)]
    time_field_is_preset: bool,
    /// The unit of numeric times. With `None`, it is inferred from the number's size.
    pub time_unit: Option<TimeUnit>,
    /// A `strftime` pattern, for times in an unusual spelling.
    pub time_format: Option<String>,
    /// The zone of times that name none: an IANA name or an offset.
    pub time_zone: Option<String>,
    /// A time before this is taken to come from a clock that was never set.
    #[serde(default = "mapping::default_earliest_time")]
    pub earliest_time: Instant,
    /// A time further ahead of its arrival than this is taken to come from a clock that is wrong.
    #[serde(default = "mapping::default_max_time_ahead")]
    pub max_time_ahead: Span,
    /// Whether a message with the same time as its device's last is a duplicate.
    pub dedupe_by_time: Option<bool>,
    /// Asks a Sparkplug node with unknown aliases for a new birth, at most this often.
    pub rebirth_interval: Option<Span>,
    /// How to read a CSV file under this policy.
    #[serde(default, deserialize_with = "csv::read_options")]
    pub csv: CsvOptions,
    /// The whole `[csv]` table, which has more keys than [`CsvOptions`].
    #[serde(skip)]
    csv_table: csv::CsvTable,
}

/// The keys whose values do not all fit the public fields of [`Policy`], whose types cannot grow.
#[derive(Deserialize)]
struct WiderKeys {
    format: Option<PayloadFormat>,
    #[serde(default)]
    csv: csv::CsvTable,
    #[serde(default, deserialize_with = "resolution::read_all")]
    resolution: ByMeasure<Resolution>,
    #[serde(default)]
    alarm: Vec<Definition>,
}

/// How much a frame says about single readings, from coarsest to finest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Detail {
    /// Totals and no items: readings are known only to lie between their period's extremes.
    Totals,
    /// Items per series, each a band at most two tolerances wide.
    #[default]
    Bounded,
    /// Items that end for all of a device's measures at once, each with its exact sum and extremes.
    Exact,
    /// One item for each reading.
    Raw,
}

/// How a frame is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// A CBOR map that any CBOR library reads.
    Plain,
    /// Range coded, and much smaller.
    #[default]
    Packed,
}

/// Which streams give way when a gateway is short of time, memory or bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    /// The first to be shed or coarsened.
    Low,
    /// The default.
    #[default]
    Normal,
    /// The last to be shed or coarsened.
    Critical,
}

impl Priority {
    /// Returns how much a stream counts for when bytes are shared out.
    pub fn weight(self) -> f64 {
        match self {
            Self::Low => 0.25,
            Self::Normal => 1.0,
            Self::Critical => 4.0,
        }
    }
}

fn default_period() -> Span {
    Span::from_nanos(MINUTE)
}

fn default_time_step() -> Span {
    Span::from_nanos(MILLISECOND)
}

fn default_max_alarms() -> u32 {
    120
}

fn default_max_series() -> u32 {
    10_000
}

impl Policy {
    /// The shortest `period`.
    pub const MIN_PERIOD: Span = Span::from_nanos(100 * MILLISECOND);
    /// The longest `period`.
    pub const MAX_PERIOD: Span = Span::from_nanos(31 * DAY);
    /// The largest `max_series`.
    pub const MAX_SERIES: u32 = 200_000;
    /// The most thresholds and alarm limits of one measure.
    pub const MAX_THRESHOLDS: usize = 16;
    /// The most alarms in one policy.
    pub const MAX_ALARMS: usize = 256;

    /// Parses and checks a policy.
    pub fn from_toml(text: &str) -> Result<Self, SettingsError> {
        let mut policy: Self = settings::parse(text)?;
        let WiderKeys { format, csv, resolution, alarm } = settings::parse(text)?;
        policy.other_format = format.filter(|_| policy.format.is_none());
        policy.csv_table = csv;
        policy.resolutions = resolution;
        policy.alarm_definitions = alarm;
        if policy.is_verbatim() {
            policy.detail = Detail::Raw;
            policy.check_verbatim(&settings::parse(text)?).map_err(SettingsError)?;
        }
        if let Some(preset) = policy.preset {
            policy.time_field_is_preset = policy.time_field.is_none();
            preset.fill(&mut policy);
        }
        policy.check().map_err(SettingsError)?;
        Ok(policy)
    }

    /// Returns how long after a period's end its cut waits for readings that are under way.
    pub fn grace(&self) -> Span {
        self.grace.unwrap_or(Span::from_nanos((self.period.nanos() / 6).min(10 * SECOND)))
    }

    /// Returns the grace that goes with a period that the controller or a budget sets.
    pub fn grace_under(&self, period: Span) -> Span {
        if period >= self.period {
            self.grace()
        } else {
            self.grace().min(Span::from_nanos(period.nanos() / 6))
        }
    }

    /// Returns the `[[alarm]]` tables of a policy from [`Policy::from_toml`].
    pub fn alarm_definitions(&self) -> &[Definition] {
        &self.alarm_definitions
    }

    /// Returns each number that an alarm's condition compares with, and the name that it is compared to.
    fn condition_constants(&self) -> impl Iterator<Item = (&str, Decimal)> {
        self.alarm_definitions
            .iter()
            .flat_map(|definition| &definition.when)
            .flat_map(alarm::Condition::constants)
    }

    /// Returns the values that no item of a measure straddles, rising: its thresholds, and the numbers that its
    /// alarms compare it with.
    pub fn thresholds_of(&self, measure: &str) -> Vec<Decimal> {
        let limits =
            self.alarms.iter().filter(|rule| rule.watches_measure(measure)).flat_map(AlarmRule::limits);
        let mut values = self.thresholds.get(measure).cloned().unwrap_or_default();
        values.extend(limits.map(|limit| limit.1));
        let constants = self.condition_constants().filter(|(name, _)| name.eq_ignore_ascii_case(measure));
        values.extend(constants.map(|(_, constant)| constant));
        values.sort_unstable();
        values.dedup();
        values
    }

    /// Returns the tolerance that a measure's readings are merged within.
    pub fn tolerance_in_force(&self, measure: &str) -> Tolerance {
        let configured = self.tolerance.get(measure).copied().unwrap_or_default();
        tolerance::coarsened(configured, self.coarseness).under(self.tolerance_ceiling.get(measure))
    }

    fn check(&self) -> Result<(), String> {
        check_name("a stream's name", &self.name)?;
        self.check_mapping()?;
        self.check_quality()?;
        self.check_times()?;
        self.check_measures()?;
        self.check_counters()?;
        self.check_alarms()
    }

    fn check_times(&self) -> Result<(), String> {
        let period = self.period;
        let step = self.time_step;
        if !(Self::MIN_PERIOD..=Self::MAX_PERIOD).contains(&period) || period.nanos() % MILLISECOND != 0 {
            return Err(format!(
                "period is {period}; it must be whole milliseconds from {} to {}",
                Self::MIN_PERIOD,
                Self::MAX_PERIOD
            ));
        }
        if step.nanos() == 0 || period.nanos() % step.nanos() != 0 {
            return Err(format!("time_step is {step}; it must divide the period, {period}"));
        }
        if self.grace() >= period {
            return Err(format!("grace is {}; it must be shorter than the period, {period}", self.grace()));
        }
        match self.heartbeat {
            Some(heartbeat) if heartbeat < period => {
                Err(format!("heartbeat is {heartbeat}; it must be at least the period, {period}"))
            }
            _ => Ok(()),
        }
    }

    fn check_alarms(&self) -> Result<(), String> {
        if self.alarm_definitions.len() > Self::MAX_ALARMS || !(1..=3_600).contains(&self.max_alarms_per_hour)
        {
            return Err(format!(
                "a policy may have {} alarms, and max_alarms_per_hour from 1 to 3600",
                Self::MAX_ALARMS
            ));
        }
        self.alarm_definitions.iter().try_for_each(Definition::check)?;
        let mut measures = (self.thresholds.iter().map(|entry| entry.0))
            .chain(self.alarms.iter().map(|rule| &*rule.measure))
            .chain(self.condition_constants().map(|(name, _)| name));
        match measures.find(|measure| self.thresholds_of(measure).len() > Self::MAX_THRESHOLDS) {
            Some(measure) => Err(format!(
                "\"{measure}\" has more than {} thresholds and alarm limits",
                Self::MAX_THRESHOLDS
            )),
            None => Ok(()),
        }
    }

    fn check_measures(&self) -> Result<(), String> {
        if !(1..=Self::MAX_SERIES).contains(&self.max_series) {
            return Err(format!("max_series must be from 1 to {}", Self::MAX_SERIES));
        }
        if self.coarseness.is_some_and(|factor| factor <= Decimal::ZERO) {
            return Err("coarseness must be above 0".into());
        }
        for (measure, resolution) in self.resolution.iter() {
            if resolution.mantissa() != 1 {
                return Err(format!(
                    "the resolution of \"{measure}\" is {resolution}; it must be a power of ten, such as 0.01"
                ));
            }
        }
        for measure in
            self.resolution.iter().map(|entry| entry.0).chain(self.tolerance.iter().map(|entry| entry.0))
        {
            if let (Some(Resolution::Unit(resolution)), Some(tolerance)) =
                (self.resolution_of(measure), self.tolerance.get(measure))
                && !tolerance.absolute.is_zero()
                && resolution > tolerance.absolute
            {
                return Err(format!(
                    "the resolution of \"{measure}\", {resolution}, is coarser than its tolerance, {tolerance}"
                ));
            }
        }
        for (measure, ceiling) in self.tolerance_ceiling.iter() {
            // A ceiling of the other kind would make the measure lossless, which nobody means by a
            // ceiling.
            if let Some(tolerance) = self.tolerance.get(measure)
                && !tolerance.is_lossless()
                && !ceiling.is_lossless()
                && tolerance.under(Some(ceiling)).is_lossless()
            {
                return Err(format!(
                    "the tolerance of \"{measure}\" is {tolerance} and its ceiling {ceiling}; give both as numbers or both as percentages"
                ));
            }
        }
        Ok(())
    }
}
