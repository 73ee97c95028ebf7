//! The user property of MQTT 5 that marks the messages of central's sinks.
//!
//! A sink publishes on the devices' own topics. Without the mark, a gateway on the same broker would take its messages
//! for new readings and send them to central again, without end.

const NAME: &str = "weir";
const VALUE: &str = "sink";

/// Returns the user properties of a message.
pub(crate) fn properties(is_from_sink: bool) -> Vec<(String, String)> {
    if is_from_sink { vec![(NAME.into(), VALUE.into())] } else { Vec::new() }
}

/// Returns the size in bytes of [`properties`]. A property has an identifier, and two texts with their lengths.
pub(crate) fn size(is_from_sink: bool) -> usize {
    if is_from_sink { 1 + 2 + NAME.len() + 2 + VALUE.len() } else { 0 }
}

pub(crate) fn is_among(user_properties: &[(String, String)]) -> bool {
    user_properties.iter().any(|(name, value)| name == NAME && value == VALUE)
}
