//! Presets: defaults for the policy keys that map payloads to readings, for well-known publishers.

use serde::Deserialize;

use super::{Policy, Texts};
use crate::topic::Level;

/// The value of a policy's `preset` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Preset {
    /// The Zigbee2MQTT bridge.
    Zigbee2mqtt,
    /// Devices with Tasmota firmware.
    Tasmota,
    /// Shelly devices.
    Shelly,
    /// Uplinks from The Things Stack, a LoRaWAN server.
    #[serde(alias = "ttn")]
    TheThingsStack,
    /// Uplinks from ChirpStack, a LoRaWAN server.
    Chirpstack,
    /// ThingsBoard's device telemetry.
    Thingsboard,
    /// ThingsBoard's gateway telemetry, which has a key for each device.
    ThingsboardGateway,
}

impl Preset {
    /// Sets the keys that the policy leaves out.
    pub(super) fn fill(self, policy: &mut Policy) {
        match self {
            Self::Zigbee2mqtt => {
                // The bridge publishes a device's cached state again under its old `last_seen`, both unchanged and
                // after one of its own timers has changed a value. Cached values that accompany a new report have
                // the new `last_seen`, so they cannot be told from new samples.
                set_default(&mut policy.time_field, &["last_seen"]);
                policy.dedupe_by_time.get_or_insert(true);
                let commands = ["*/bridge/*", "*/set", "*/set/*", "*/get", "*/get/*", "*/availability"];
                set_default(&mut policy.exclude_topics, &commands);
            }
            Self::Tasmota => {
                set_default(&mut policy.root, &["StatusSNS", "StatusSTS", ""]);
                // This text changes in every message. `UptimeSec` says the same as a number.
                set_default(&mut policy.exclude, &["Uptime"]);
                set_default(
                    &mut policy.exclude_topics,
                    &["cmnd/*", "*/cmnd/*", "tasmota/discovery/*", "*/INFO?"],
                );
            }
            Self::Shelly => {
                set_default(&mut policy.root, &["params", ""]);
                set_default(
                    &mut policy.exclude_topics,
                    &["*/command", "*/command/*", "*/announce", "*/debug/*"],
                );
            }
            Self::TheThingsStack => {
                set_default(&mut policy.root, &["uplink_message.decoded_payload"]);
                set_default(&mut policy.time_field, &["received_at"]);
            }
            Self::Chirpstack => set_default(&mut policy.root, &["object"]),
            Self::Thingsboard | Self::ThingsboardGateway => {
                set_default(&mut policy.root, &["values", ""]);
                let on_gateway_topic = policy.topic.levels().contains(&Level::Literal("gateway".into()));
                if self == Self::ThingsboardGateway || on_gateway_topic {
                    policy.rows.get_or_insert_with(|| "{device}".into());
                }
            }
        }
    }
}

impl Policy {
    /// Returns advice for the operator if the policy's preset cannot tell apart the devices that publish on `topic`.
    pub fn preset_advice(&self, topic: &str) -> Option<&'static str> {
        // ThingsBoard knows a device by its MQTT credentials, which a message does not carry.
        let merges_devices = self.preset == Some(Preset::Thingsboard)
            && topic == "v1/devices/me/telemetry"
            && self.dimensions.0.is_empty()
            && self.rows.as_ref().is_none_or(|rows| !rows.contains('{'));
        merges_devices.then_some(
            "this topic names no device, so all devices that publish on it share their series; if there are several, \
             set dimensions to a field that identifies each",
        )
    }
}

/// Sets a key unless the policy has given it.
fn set_default(key: &mut Option<Texts>, texts: &[&str]) {
    key.get_or_insert_with(|| Texts(texts.iter().map(|&text| text.into()).collect()));
}
