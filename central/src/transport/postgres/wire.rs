//! One client's socket as a sequence of messages, with limits on their size and on how long a write may stall.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use pgwire::messages::extendedquery::MESSAGE_TYPE_BYTE_PARSE;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::simplequery::MESSAGE_TYPE_BYTE_QUERY;
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage, ProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use weir_mqtt::tls::Socket;

use super::diagnostic::{Diagnostic, Result, Severity, SqlState};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The limit on a message from a client that has not logged in, which is the same as PostgreSQL's.
const MAX_LOGIN_MESSAGE_BYTES: usize = 10_000;
/// Output is written once this much has gathered.
const WRITE_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 4 << 10;
/// How long a client has to take the error with which its connection ends.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Incoming {
    Message(PgWireFrontendMessage),
    /// A message that is too large or whose SQL is not UTF-8. Its bytes are dropped as they arrive.
    Refused {
        is_simple_query: bool,
        error: Diagnostic,
    },
}

pub struct Wire {
    socket: Box<dyn Socket>,
    input: BytesMut,
    output: BytesMut,
    context: DecodeContext,
    max_message_bytes: usize,
    bytes_to_drop: usize,
    write_timeout: Duration,
    /// Set once a message could not be encoded, after which the client would misread the rest.
    encoding_error: Option<String>,
}

impl Wire {
    /// `input` is what has been read of the startup message.
    pub fn new(socket: Box<dyn Socket>, input: &[u8], write_timeout: Duration) -> Self {
        let mut context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
        context.awaiting_frontend_ssl = false;
        Self {
            socket,
            input: input.into(),
            output: BytesMut::new(),
            context,
            max_message_bytes: MAX_LOGIN_MESSAGE_BYTES,
            bytes_to_drop: 0,
            write_timeout,
            encoding_error: None,
        }
    }

    /// Raises the limit on messages to that for a client that has logged in.
    pub fn allow_large_messages(&mut self) {
        self.max_message_bytes = MAX_MESSAGE_BYTES;
    }

    /// Returns the next message if all of it has been read.
    pub fn poll_message(&mut self) -> Result<Option<Incoming>> {
        let dropped = self.bytes_to_drop.min(self.input.len());
        self.input.advance(dropped);
        self.bytes_to_drop -= dropped;

        // Every message but the first begins with a byte for its type, and then has its length.
        let type_bytes = usize::from(!self.context.awaiting_frontend_startup);
        let Some(mut length) = self.input.get(type_bytes..type_bytes + 4) else { return Ok(None) };
        let length = length.get_u32() as usize;
        let refusal = if length > self.max_message_bytes {
            let message =
                format!("a message of {length} bytes is over the limit of {}", self.max_message_bytes);
            Some(Diagnostic::error(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
        } else if self.input.get(..length + type_bytes).is_some_and(has_invalid_text) {
            Some(Diagnostic::error(
                SqlState::CHARACTER_NOT_IN_REPERTOIRE,
                "the SQL is not UTF-8, which is the only encoding",
            ))
        } else {
            None
        };
        if let Some(error) = refusal {
            self.bytes_to_drop = length.saturating_add(type_bytes);
            return Ok(Some(Incoming::Refused {
                is_simple_query: self.input[0] == MESSAGE_TYPE_BYTE_QUERY,
                error,
            }));
        }
        let message = PgWireFrontendMessage::decode(&mut self.input, &self.context).map_err(|error| {
            Diagnostic::fatal(SqlState::PROTOCOL_VIOLATION, format!("a message cannot be read: {error}"))
        })?;
        if message.is_some() {
            self.context.awaiting_frontend_startup = false;
        }
        Ok(message.map(Incoming::Message))
    }

    /// Waits for the next message, after writing all that the client may be waiting for.
    pub async fn receive(&mut self) -> Result<Incoming> {
        loop {
            if let Some(incoming) = self.poll_message()? {
                return Ok(incoming);
            }
            self.flush().await?;
            // An idle connection keeps no large buffers.
            self.output = BytesMut::new();
            if self.input.is_empty() {
                self.input = BytesMut::new();
            }
            self.read().await?;
        }
    }

    /// Ends when the client has gone. What it sends meanwhile is kept for later, up to the size of one message.
    pub async fn disconnected(&mut self) -> Diagnostic {
        while self.input.len() < self.max_message_bytes {
            if let Err(error) = self.read().await {
                return error;
            }
        }
        std::future::pending().await
    }

    async fn read(&mut self) -> Result<()> {
        self.input.reserve(READ_BYTES);
        match self.socket.read_buf(&mut self.input).await? {
            0 => Err(std::io::Error::from(ErrorKind::UnexpectedEof).into()),
            _ => Ok(()),
        }
    }

    /// Queues a message for the next flush.
    pub fn send(&mut self, message: impl Message) {
        let length = self.output.len();
        if let Err(error) = message.encode(&mut self.output) {
            self.output.truncate(length);
            self.encoding_error = Some(error.to_string());
        }
    }

    pub fn send_diagnostic(&mut self, diagnostic: &Diagnostic) {
        if diagnostic.severity >= Severity::Error {
            self.send(ErrorResponse::new(diagnostic.fields()));
        } else {
            self.send(NoticeResponse::new(diagnostic.fields()));
        }
    }

    pub async fn flush_if_full(&mut self) -> Result<()> {
        if self.output.len() >= WRITE_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> Result<()> {
        if let Some(error) = self.encoding_error.take() {
            self.output.clear();
            return Err(Diagnostic::fatal(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                format!("a reply cannot be sent: {error}"),
            ));
        }
        let write = async {
            self.socket.write_all_buf(&mut self.output).await?;
            self.socket.flush().await
        };
        Ok(timeout(self.write_timeout, write).await.map_err(std::io::Error::from)??)
    }

    /// Closes the connection, and tells the client why if it still listens.
    pub async fn close(mut self, cause: Option<Diagnostic>) {
        if let Some(cause) = cause.filter(|cause| cause.code != SqlState::CONNECTION_FAILURE) {
            self.send_diagnostic(&Diagnostic { severity: Severity::Fatal, ..cause });
        }
        let close = async {
            if self.flush().await.is_ok() {
                let _ = self.socket.shutdown().await;
            }
        };
        let _ = timeout(CLOSE_TIMEOUT, close).await;
    }
}

/// Returns whether a whole message has SQL that is not UTF-8. `pgwire` would replace the bad bytes without a word.
fn has_invalid_text(message: &[u8]) -> bool {
    let (body, strings) = match message {
        [MESSAGE_TYPE_BYTE_QUERY, _, _, _, _, body @ ..] => (body, 1),
        // The statement's name comes before its SQL.
        [MESSAGE_TYPE_BYTE_PARSE, _, _, _, _, body @ ..] => (body, 2),
        _ => return false,
    };
    body.split(|byte| *byte == 0).take(strings).any(|string| str::from_utf8(string).is_err())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged_in(input: &[u8]) -> Wire {
        let mut wire = Wire::new(Box::new(tokio::io::empty()), input, Duration::ZERO);
        wire.context.awaiting_frontend_startup = false;
        wire.allow_large_messages();
        wire
    }

    fn refusal(wire: &mut Wire) -> Option<SqlState> {
        match wire.poll_message().unwrap().expect("there is a message") {
            Incoming::Refused { error, .. } => Some(error.code),
            Incoming::Message(_) => None,
        }
    }

    #[test]
    fn a_large_message_is_refused_by_its_length_and_never_gathered() {
        let mut wire = logged_in(b"Q\x00\x20\x00\x04");
        assert_eq!(refusal(&mut wire), Some(SqlState::PROGRAM_LIMIT_EXCEEDED));
        for _ in 0..2 << 10 {
            wire.input.extend_from_slice(&[b'x'; 1 << 10]);
            assert!(wire.poll_message().unwrap().is_none() && wire.input.is_empty());
        }
        wire.input.extend_from_slice(b"S\0\0\0\x04");
        assert_eq!(refusal(&mut wire), None);
    }

    #[test]
    fn sql_in_another_encoding_is_refused() {
        let mut wire = logged_in(b"Q\0\0\0\x06\xe9\0P\0\0\0\x0d\0a\0\0\x01\0\0\0\xff");
        assert_eq!(refusal(&mut wire), Some(SqlState::CHARACTER_NOT_IN_REPERTOIRE));
        assert_eq!(refusal(&mut wire), None);
    }
}
