//! Applies those of a stream's settings (its policy) that go by the name of a payload's field. They say which
//! fields are kept, under what name each is stored as a measure, which are states (kept as text), which are
//! scaled, and which values are sentinels that stand for no reading.

use std::collections::HashMap;

use foldhash::fast::FixedState;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{ByMeasure, Format, Literal, Policy, Texts};
use wildmatch::WildMatch;

use super::dimensions::Dimensions;
use super::scaling::Scaling;

/// The name of a value that has none of its own.
pub const BARE_FIELD: &str = "value";

/// A list of patterns with `*` and `?`. A text matches if it matches any of them.
pub struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn new(globs: Option<&Texts>) -> Self {
        Self(globs.iter().flat_map(|globs| &globs.0).map(|glob| WildMatch::new(glob)).collect())
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(text))
    }
}

/// How a field that is kept is treated.
pub struct FieldRule {
    /// The measure's name, after any renaming.
    pub name: String,
    /// Whether values are kept as text even if they look like numbers.
    pub is_state: bool,
    pub sentinels: Vec<Literal>,
    pub scaling: Option<Scaling>,
}

/// Works out each field's [`FieldRule`] from the policy, and caches it.
pub struct FieldRules {
    include: Option<Globs>,
    exclude: Globs,
    states: Globs,
    rename: ByMeasure<String>,
    sentinels: ByMeasure<Vec<Literal>>,
    scale: ByMeasure<Decimal>,
    offset: ByMeasure<Decimal>,
    /// Each known field's index in `rules`. Globs are slow, and a stream has few names.
    known: HashMap<String, usize, FixedState>,
    /// `None` for a field that is left out.
    rules: Vec<Option<FieldRule>>,
}

impl FieldRules {
    /// The cache is emptied when it holds this many fields.
    const MAX_CACHED_FIELDS: usize = 8_192;

    /// Returns `None` if the policy takes every field as it comes.
    pub fn new(policy: &Policy) -> Option<Self> {
        let selects = policy.include.is_some() || policy.exclude.is_some();
        let changes =
            !policy.rename.is_empty() || !policy.sentinels.is_empty() || !policy.states.0.is_empty();
        let scales = !policy.scale.is_empty() || !policy.offset.is_empty();
        (selects || changes || scales).then(|| Self {
            include: policy.include.as_ref().map(|globs| Globs::new(Some(globs))),
            exclude: Globs::new(policy.exclude.as_ref()),
            states: Globs::new(Some(&policy.states)),
            rename: policy.rename.clone(),
            sentinels: policy.sentinels.clone(),
            scale: policy.scale.clone(),
            offset: policy.offset.clone(),
            known: HashMap::default(),
            rules: Vec::new(),
        })
    }

    /// Returns the field's rule, or `None` if the field is left out.
    pub fn get(&mut self, field: &str) -> Option<&FieldRule> {
        let index = self.known.get(field).copied().unwrap_or_else(|| {
            if self.rules.len() == Self::MAX_CACHED_FIELDS {
                self.known.clear();
                self.rules.clear();
            }
            self.known.insert(field.into(), self.rules.len());
            self.rules.push(self.compute_rule(field));
            self.rules.len() - 1
        });
        self.rules[index].as_ref()
    }

    /// Computes a field's rule. A glob may match the field's name before or after renaming.
    fn compute_rule(&self, field: &str) -> Option<FieldRule> {
        let name = self.rename.entry(field).map_or(field.into(), |(glob, new)| renamed(field, glob, new));
        let either = |globs: &Globs| globs.matches(field) || globs.matches(&name);
        if either(&self.exclude) || self.include.as_ref().is_some_and(|globs| !either(globs)) {
            return None;
        }
        let sentinels = self.sentinels.get(&name).or(self.sentinels.get(field)).cloned().unwrap_or_default();
        let scale = number_for(&self.scale, field, &name);
        let offset = number_for(&self.offset, field, &name);
        let scaling = (scale.is_some() || offset.is_some()).then(|| Scaling {
            scale: scale.unwrap_or(Decimal::ONE),
            offset: offset.unwrap_or(Decimal::ZERO),
        });
        Some(FieldRule { is_state: either(&self.states), sentinels, scaling, name })
    }
}

/// Returns the table's entry for a field that is renamed to `name`. An entry under either name wins over a glob.
fn number_for(table: &ByMeasure<Decimal>, field: &str, name: &str) -> Option<Decimal> {
    let named =
        |wanted: &str| table.entry(wanted).filter(|(key, _)| *key == wanted).map(|(_, number)| number);
    named(name).or(named(field)).or(table.get(name)).or(table.get(field)).copied()
}

/// Returns `new`, with each `*` in it replaced by the part of `field` that the `*` of `glob` matched.
fn renamed(field: &str, glob: &str, new: &str) -> String {
    let Some((before, after)) = glob.split_once('*') else { return new.into() };
    let before = before.chars().count();
    let after = after.chars().count();
    let length = field.chars().count().saturating_sub(before + after);
    new.replace('*', &field.chars().skip(before).take(length).collect::<String>())
}

/// The policy's `measure_name`, such as `{quantity}_{field}`, split at its braces. The parts at even
/// indexes are literal text, and those at odd ones are names.
pub struct NameTemplate(Vec<String>);

impl NameTemplate {
    const FIELD: &str = "field";

    pub fn new(text: &str, policy: &Policy) -> Result<Self, String> {
        let template = Self(text.split(['{', '}']).map(String::from).collect());
        let braces = text.chars().filter(|c| matches!(c, '{' | '}'));
        if !braces.eq("{}".repeat(template.0.len() / 2).chars()) {
            return Err(format!("measure_name is \"{text}\"; each {{ needs a }} after it"));
        }
        // These formats bring dimensions that the policy does not list.
        let open_ended = matches!(policy.format, Some(Format::Influx | Format::Opcua | Format::Sparkplug));
        let known = |name: &str| {
            [Self::FIELD, "topic"].contains(&name) || policy.dimension_names().any(|known| known == name)
        };
        if let Some(name) = template.names().find(|name| !open_ended && !known(name)) {
            return Err(format!("measure_name has {{{name}}}, which is neither {{field}} nor a dimension"));
        }
        Ok(template)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().skip(1).step_by(2).map(String::as_str)
    }

    /// Returns whether the dimension is part of the measure's name, and so no longer a dimension.
    pub fn uses(&self, dimension: &str) -> bool {
        self.names().any(|name| name == dimension)
    }

    /// Writes a field's measure name to `out`. A template without `{field}` is the whole name of a bare
    /// value, and a prefix of any other field's.
    pub fn write(&self, field: &str, dimensions: &Dimensions, out: &mut String) {
        out.clear();
        for (index, part) in self.0.iter().enumerate() {
            out.push_str(match part.as_str() {
                literal if index % 2 == 0 => literal,
                Self::FIELD => field,
                name => dimensions.get(name).unwrap_or_default(),
            });
        }
        if field != BARE_FIELD && !self.uses(Self::FIELD) {
            out.push('.');
            out.push_str(field);
        }
    }
}
