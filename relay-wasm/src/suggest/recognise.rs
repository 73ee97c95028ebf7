//! Recognises a well-known publisher, such as Zigbee2MQTT or Tasmota, from a message's topic, or else the
//! format from its payload.
//!
//! The result says which settings a policy (a stream's configuration) needs in order to read such messages,
//! so that one can be suggested for a broker's traffic.

use crate::Message;
use crate::payload::document::{Document, Node};
use crate::payload::{cbor, json, text};

/// How a message should be read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Recognised {
    /// The lines of TOML that a policy needs to read it, such as a `preset` or a `format`.
    pub settings: &'static str,
    /// The stream to suggest, if the publisher's topics have a fixed shape.
    pub pattern: Option<KnownStream>,
}

/// The stream that suits a well-known publisher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KnownStream {
    pub name: &'static str,
    pub topic: &'static str,
}

impl Recognised {
    /// JSON and bare values need no settings.
    pub const PLAIN: &str = "";
    pub const CBOR: &str = "format = \"cbor\"";
    pub const VERBATIM: &str = "format = \"verbatim\"";
    const THE_THINGS_STACK: &str = "preset = \"the-things-stack\"";
    const CHIRPSTACK: &str = "preset = \"chirpstack\"";

    /// Returns whether the payloads are JSON or CBOR with no known layout.
    pub fn is_generic(&self) -> bool {
        [Self::PLAIN, Self::CBOR].contains(&self.settings)
    }

    /// Returns the path to the part of a payload whose layout is the device's own choice, if there is one.
    pub fn free_part(&self) -> Option<&'static [&'static str]> {
        match self.settings {
            Self::PLAIN | Self::CBOR => Some(&[]),
            Self::THE_THINGS_STACK => Some(&["uplink_message", "decoded_payload"]),
            Self::CHIRPSTACK => Some(&["object"]),
            _ => None,
        }
    }

    /// Returns a JSON or CBOR payload's outermost value, or `None` if the payload is malformed.
    pub fn scan<'a>(&self, payload: &[u8], document: &'a mut Document) -> Option<Node<'a>> {
        if self.settings == Self::CBOR {
            cbor::scan(payload, document).ok()?;
        } else {
            json::scan(&text::payload_text(payload).ok()?, document).ok()?;
        }
        Some(document.top())
    }
}

/// Returns how to read the message, or `None` if it is known to hold no readings.
pub fn recognise(message: &Message<'_>) -> Option<Recognised> {
    const ZIGBEE: &str = "preset = \"zigbee2mqtt\"";
    const TASMOTA: &str = "preset = \"tasmota\"";
    const SHELLY: &str = "preset = \"shelly\"";
    const THINGSBOARD: &str = "preset = \"thingsboard\"";
    if message.payload.is_empty() || message.topic.is_empty() || message.topic.contains(['\0', '+', '#']) {
        return None;
    }
    let (settings, name, topic) = match message.topic.split('/').collect::<Vec<_>>()[..] {
        [first, ..] if first.starts_with('$') => return None,
        ["homeassistant", .., "config"]
        | ["tasmota", "discovery", ..]
        | ["cmnd", _, _]
        | ["tele", _, "INFO1" | "INFO2" | "INFO3"]
        | ["zigbee2mqtt", "bridge", ..]
        | ["zigbee2mqtt", .., "set" | "get" | "availability"]
        | ["v3", _, "devices", _, "join" | "down" | "location" | "service", ..]
        | ["application", _, "device", _, "command", _] => return None,
        ["spBv1.0", ..] => ("format = \"sparkplug\"", "sparkplug", "spBv1.0/#"),
        ["zigbee2mqtt", _] => (ZIGBEE, "zigbee", "zigbee2mqtt/{device}"),
        ["zigbee2mqtt", ..] => return Some(Recognised { settings: ZIGBEE, pattern: None }),
        ["tele", _, "SENSOR"] => (TASMOTA, "tasmota", "tele/{device}/SENSOR"),
        ["tele", _, "STATE"] => (TASMOTA, "tasmota_state", "tele/{device}/STATE"),
        [_, "events", "rpc"] => (SHELLY, "shelly", "{device}/events/rpc"),
        [_, "status", part] if part.contains(':') => {
            return Some(Recognised { settings: SHELLY, pattern: None });
        }
        ["v3", _, "devices", _, "up"] => {
            (Recognised::THE_THINGS_STACK, "lorawan", "v3/{application}/devices/{device}/up")
        }
        ["application", _, "device", _, "event", "up"] => {
            (Recognised::CHIRPSTACK, "lorawan", "application/{application}/device/{device}/event/up")
        }
        ["application", _, "device", _, "event", _] => return None,
        ["v1", "devices", "me", "telemetry"] => (THINGSBOARD, "telemetry", "v1/devices/me/telemetry"),
        ["v1", "gateway", "telemetry"] => {
            ("preset = \"thingsboard-gateway\"", "telemetry", "v1/gateway/telemetry")
        }
        _ => return Some(Recognised { settings: format_setting(message.payload), pattern: None }),
    };
    Some(Recognised { settings, pattern: Some(KnownStream { name, topic }) })
}

/// Returns the policy's `format` line for a payload, or [`Recognised::PLAIN`] if it needs none.
fn format_setting(payload: &[u8]) -> &'static str {
    const SENML: &str = "format = \"senml\"";
    let mut document = Document::default();
    let Ok(text) = text::payload_text(payload) else {
        return match cbor::scan(payload, &mut document).map(|()| document.top()) {
            Ok(top) if is_senml(top, ["0", "-2"], ["2", "3", "4", "5"]) => SENML,
            Ok(top) if !top.is_scalar() => Recognised::CBOR,
            _ => Recognised::PLAIN,
        };
    };
    match json::scan(&text, &mut document).map(|()| document.top()) {
        Ok(top) if is_senml(top, ["n", "bn"], ["v", "vs", "vb", "s"]) => SENML,
        Ok(top) if is_opcua(top) || top.children().any(is_opcua) => "format = \"opcua\"",
        Ok(top) if top.is_scalar() && is_line_protocol(&text) => "format = \"influx\"",
        _ => Recognised::PLAIN,
    }
}

/// Returns whether `pack` is an array whose records use one of the labels of `names` and one of `values`.
fn is_senml(pack: Node<'_>, names: [&str; 2], values: [&str; 4]) -> bool {
    let has = |labels: &[&str]| {
        pack.children().flat_map(Node::children).any(|member| labels.contains(&member.key()))
    };
    pack.is_array() && has(&names) && has(&values)
}

fn is_opcua(message: Node<'_>) -> bool {
    message.get("MessageType").and_then(Node::spelling).is_some_and(|kind| kind.starts_with("ua-"))
        || (message.get("DataSetWriterId").is_some() && message.get("Payload").is_some())
}

/// Returns whether the text begins as `name[,tags] key=value`, rather than as `key=value key=value`.
fn is_line_protocol(text: &str) -> bool {
    let line = text.lines().find(|line| !line.starts_with('#')).unwrap_or_default().replace("\\ ", "_");
    line.split_once(' ').is_some_and(|(series, fields)| {
        let is_first_word_pair =
            |text: &str, end: char| text.split(end).next().is_some_and(|word| word.contains('='));
        !is_first_word_pair(series, ',') && is_first_word_pair(fields, ' ')
    })
}
