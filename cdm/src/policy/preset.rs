//! The mapping keys that suit well-known publishers.

use serde::Deserialize;

use super::{Policy, Texts};
use crate::topic::Level;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    Zigbee2mqtt,
    Tasmota,
    Shelly,
    #[serde(alias = "ttn")]
    TheThingsStack,
    Chirpstack,
    Thingsboard,
    ThingsboardGateway,
}

impl Preset {
    /// Sets the keys that the policy leaves out.
    pub(super) fn fill(self, policy: &mut Policy) {
        match self {
            Self::Zigbee2mqtt => {
                // Cached state is published again as if it were new, with its old `last_seen`.
                suggest(&mut policy.time_field, &["last_seen"]);
                policy.dedupe_by_time.get_or_insert(true);
                let commands = ["*/bridge/*", "*/set", "*/set/*", "*/get", "*/get/*", "*/availability"];
                suggest(&mut policy.exclude_topics, &commands);
            }
            Self::Tasmota => {
                suggest(&mut policy.root, &["StatusSNS", "StatusSTS", ""]);
                // This text changes in every message. `UptimeSec` says the same as a number.
                suggest(&mut policy.exclude, &["Uptime"]);
                suggest(
                    &mut policy.exclude_topics,
                    &["cmnd/*", "*/cmnd/*", "tasmota/discovery/*", "*/INFO?"],
                );
            }
            Self::Shelly => {
                suggest(&mut policy.root, &["params", ""]);
                suggest(&mut policy.exclude_topics, &["*/command", "*/command/*", "*/announce", "*/debug/*"]);
            }
            Self::TheThingsStack => {
                suggest(&mut policy.root, &["uplink_message.decoded_payload"]);
                suggest(&mut policy.time_field, &["received_at"]);
            }
            Self::Chirpstack => suggest(&mut policy.root, &["object"]),
            Self::Thingsboard | Self::ThingsboardGateway => {
                suggest(&mut policy.root, &["values", ""]);
                let on_gateway_topic = policy.topic.levels().contains(&Level::Literal("gateway".into()));
                if self == Self::ThingsboardGateway || on_gateway_topic {
                    policy.rows.get_or_insert_with(|| "{device}".into());
                }
            }
        }
    }
}

fn suggest(key: &mut Option<Texts>, texts: &[&str]) {
    key.get_or_insert_with(|| Texts(texts.iter().map(|&text| text.into()).collect()));
}
