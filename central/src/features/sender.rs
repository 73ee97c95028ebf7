//! Who sent an MQTT message. Gateways publish frames on `cdm/<gateway>/<stream>`, and all else on `status/<gateway>`.

use weir_mqtt::Publication;

/// What a message's topic says of its sender.
#[derive(Clone, Copy)]
pub(crate) struct Sender<'a> {
    /// Not yet checked to be a valid id.
    pub gateway: &'a str,
    /// Whether the message is on a `cdm/` topic.
    pub sent_frame: bool,
}

impl<'a> Sender<'a> {
    pub fn of(message: &'a Publication) -> Self {
        let mut levels = message.topic.split('/');
        let sent_frame = levels.next() == Some("cdm");
        Self { gateway: levels.next().unwrap_or_default(), sent_frame }
    }
}
