//! Alarms as central stores them: the rules that admins add, each raising and clearing, and who has been told.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cdm::alarm::{Alarm, Details};
use weir_cdm::decimal::Decimal;
use weir_cdm::time::Time;
use weir_cdm::units::Span;

/// A message that an alarm is raised or cleared, and where it came from.
#[derive(Clone, Debug)]
pub struct StoredAlarm {
    /// Rises with every alarm that is stored.
    pub id: i64,
    /// The same for every alarm on one subject, and for no other.
    pub key: String,
    pub gateway: String,
    /// Empty for an alarm about a whole gateway.
    pub stream: String,
    /// When central received the alarm, or raised it.
    pub received: Time,
    pub alarm: Alarm,
    pub details: Details,
    /// `None` unless central has raised the alarm.
    pub finding: Option<Finding>,
}

/// What central has found, as the cause of an alarm of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: AlarmKind,
    pub gateway: String,
    pub stream: String,
    /// For people.
    pub description: String,
}

/// What an alarm watches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlarmKind {
    /// A gateway watches readings.
    #[default]
    Reading,
    /// A gateway, a stream or a device has been silent for too long.
    Silence,
    /// A budget is nearly spent.
    Budget,
    /// A gateway's relay module has failed.
    Module,
    /// Two gateways have the same id.
    DuplicateId,
}

/// An alarm that an admin has added. It has exactly one of `when`, `silent`, `budget_percent`, `module_failed` and
/// `duplicate_id`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AlarmRule {
    /// The stream, which `when` needs and `silent` may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    /// A condition on a device's readings, such as `flow < 5 AND state = 'running'`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// How long the condition must hold.
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    pub duration: Option<Span>,
    /// How far back from a limit a reading must be to clear the alarm. The default is the measure's tolerance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hysteresis: Option<Decimal>,
    /// The least time for which the alarm stays raised. The default is a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Span>,
    /// A reading that is older than this when it reaches the gateway is late. The default is 15 minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub late_after: Option<Span>,
    /// Whether the webhooks also receive late alarms.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub send_late: bool,
    /// How long a gateway, or the stream or one of its devices, may be overdue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent: Option<Span>,
    /// The share of a budget that may be spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_percent: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub module_failed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub duplicate_id: bool,
    /// Ids, labels as `key=value`, or `all`, which is the default.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<String>,
    /// The names of the webhooks that receive the alarm.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub webhooks: Vec<String>,
}

impl AlarmRule {
    /// Returns each kind of alarm that the rule's keys ask for. A valid rule has one.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = AlarmKind> {
        let asked = [
            (AlarmKind::Reading, self.when.is_some()),
            (AlarmKind::Silence, self.silent.is_some()),
            (AlarmKind::Budget, self.budget_percent.is_some()),
            (AlarmKind::Module, self.module_failed),
            (AlarmKind::DuplicateId, self.duplicate_id),
        ];
        asked.into_iter().filter(|(_, is_asked)| *is_asked).map(|(kind, _)| kind)
    }

    pub fn kind(&self) -> AlarmKind {
        self.kinds().next().unwrap_or_default()
    }

    /// Returns whether the rule is for a gateway with this id and these labels.
    pub(crate) fn applies_to(&self, gateway: &str, labels: &BTreeMap<String, String>) -> bool {
        self.to.is_empty() || self.to.iter().any(|target| super::selects(target, gateway, labels))
    }
}

/// An [`AlarmRule`] with its name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NamedRule {
    pub name: String,
    /// Whether it stands for the continuous query of this name.
    pub is_of_query: bool,
    pub rule: AlarmRule,
}

/// A raised alarm from its publishing until its receivers have been told that it is over.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Incident {
    /// Whether the alarm is a continuous query's.
    pub is_of_query: bool,
    /// The JSON with which the alarm was raised. Receivers match its end with that, so both must have the same labels.
    pub event: String,
    /// The webhooks that have been sent the raising.
    pub notified: Vec<String>,
    /// The webhooks that will be sent it when the alarm is no longer muted.
    pub held_back: Vec<String>,
    /// When it was acknowledged, and the note that came with that.
    pub acknowledged: Option<(Time, String)>,
}

/// A time in which alarms are not sent to webhooks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mute {
    /// The alarm's name, or empty for every alarm.
    pub alarm: String,
    pub target: String,
    pub until: Time,
}
