//! What a host says about a message.

/// The largest message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 17 << 20;
/// The longest name of a stream.
pub const MAX_NAME_BYTES: usize = 255;

/// What a gateway's message is about. Central's messages have no channel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Channel {
    /// The gateway's status topic.
    Status,
    /// The topic of the stream with this name. The name is any UTF-8 that the gateway chose, so central has to
    /// check it before it builds a topic from it.
    Stream(String),
}

/// How a gateway's message is sent. All three kinds are delivered reliably.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// It asks for no acknowledgement and starts no timer. Its loss shows at the gateway's next datagram.
    Lazy,
    /// It is acknowledged, together with central's answer if that comes soon, and repeated until then.
    #[default]
    Normal,
    /// As `Normal`, but it overtakes all that is not urgent and has not been sent yet, even the rest of a message.
    Urgent,
}

/// Why a message was not queued. The session is as it was before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The message is larger than [`MAX_MESSAGE_BYTES`].
    #[error("a message of {0} bytes is larger than the datagram link's limit of 17 MiB")]
    TooLarge(usize),
    /// The stream's name is empty or longer than [`MAX_NAME_BYTES`].
    #[error("a stream's name must have 1 to 255 bytes on the datagram link; rename the stream")]
    BadName,
    /// Too much is waiting for the other end.
    #[error(
        "too much is waiting to be sent over the datagram link; try again once the other end has answered"
    )]
    Full,
    /// The session has ended, is closing, or is not known.
    #[error("the datagram session has ended")]
    Closed,
}
