//! Records for running sites from central: labels, assignments, invitations, requests and the audit log.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_cdm::control::enrollment::Admission;
use weir_cdm::control::site::{Outcome, Release, Request, Setup};
use weir_cdm::time::Time;

/// The target that selects every gateway.
pub const ALL_GATEWAYS: &str = "all";

/// Returns whether a *target* selects a gateway. A target is `all`, an id, or a label as `key=value`.
pub fn selects(target: &str, gateway: &str, labels: &BTreeMap<String, String>) -> bool {
    let has_label = |(key, value): (&str, &str)| labels.get(key).is_some_and(|own| own == value);
    target == ALL_GATEWAYS || target == gateway || target.split_once('=').is_some_and(has_label)
}

/// What admins have said of a gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Profile {
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Display names, by the value of a device's dimension.
    pub device_names: BTreeMap<String, String>,
    /// A removed gateway is revoked, and is not listed.
    pub is_removed: bool,
    /// The name in its certificate, if that is not its id. A broker that knows clients only by name can then tell it from
    /// the box that it has replaced.
    pub broker_user: Option<String>,
}

/// What an assignment gives to gateways.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AssignmentKind {
    /// A further stream, by its policy.
    Stream,
    /// A policy for a stream that the gateway has.
    Policy,
    /// A budget for each gateway.
    Budget,
}

impl AssignmentKind {
    pub(crate) const ALL: [Self; 3] = [Self::Stream, Self::Policy, Self::Budget];

    /// Returns the word that the store has for this kind.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Policy => "policy",
            Self::Budget => "budget",
        }
    }
}

/// Something that every gateway which a target selects is to have, now and later.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Assignment {
    /// Rises with each assignment. Of two that give a gateway the same thing, the later one counts.
    pub id: i64,
    pub kind: AssignmentKind,
    /// The stream's name. It is empty for a budget.
    pub name: String,
    pub target: String,
    /// The policy's TOML, or the budget as a user writes it.
    pub content: String,
}

/// What the assignments and alarm rules come to for one gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SitePlan {
    pub setup: Setup,
    /// By stream, the id and the content of the assignment that sets its policy.
    pub policies: BTreeMap<String, (i64, String)>,
    /// The same for the budget.
    pub budget: Option<(i64, String)>,
}

/// An invitation, without the secrets that its token has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredInvitation {
    pub channel: String,
    pub gateway: String,
    /// As in [`Profile`].
    pub broker_user: Option<String>,
    /// The SHA-256 of the secret.
    pub secret_digest: [u8; 32],
    pub expires: Time,
    /// Once it is used, the public keys of the box and the answer that it was given.
    pub used: Option<(Vec<u8>, Admission)>,
}

/// A command or a question for one gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredRequest {
    #[serde(skip)]
    pub id: i64,
    pub gateway: String,
    /// The sender's own id, by which a repeat is recognised.
    pub key: Option<String>,
    pub request: Request,
    pub created: Time,
    pub expires: Time,
    /// Set once central has let the gateway publish the command.
    pub release: Option<Release>,
    pub outcome: Option<Outcome>,
}

impl StoredRequest {
    /// Returns the id by which the gateway knows the request. A restored store gives out row ids again, but not times.
    pub fn wire_id(&self) -> i64 {
        self.created.wrapping_add(self.id)
    }

    pub fn is_command(&self) -> bool {
        matches!(self.request, Request::Publish(..))
    }

    /// Returns what is known at `now`, or `None` while the request is under way.
    pub fn outcome_at(&self, now: Time) -> Option<Outcome> {
        self.outcome.clone().or_else(|| match self.release {
            _ if now < self.expires => None,
            Some(_) => Some(Outcome::Unknown),
            None => Some(Outcome::Refused("it expired before the gateway could be reached".into())),
        })
    }
}

/// One change by an admin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditRecord {
    pub time: Time,
    /// How the change came: `http`, `mqtt` or `local`.
    pub via: String,
    /// The name that the client has given for its user. Nothing proves it.
    pub user: Option<String>,
    pub action: String,
    /// The start of the request's body, unless that may hold a secret.
    pub details: Option<String>,
    /// `None` if central stopped before it knew.
    pub outcome: Option<String>,
}
