//! The start of a connection: TLS, the startup message and the password. A cancel request also ends here.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{
    Authentication, GssEncRequest, NegotiateProtocolVersion, SslRequest, Startup,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Shared;
use super::diagnostic::{Result, refuse};
use super::wire::{Incoming, Wire};
use crate::transport::tokens::Role;

/// The first byte of a TLS handshake, with which a client may begin since PostgreSQL 17.
const TLS_HANDSHAKE: u8 = 0x16;
/// The startup parameters that begin with this ask for extensions of the protocol.
const EXTENSION_PREFIX: &str = "_pq_.";

/// The parameters of a startup message, such as `user` and `application_name`.
pub type StartupParameters = BTreeMap<String, String>;

/// Returns the connection of a client that may query. Any other has been told why not, and closed.
pub async fn log_in(
    socket: TcpStream,
    peer: SocketAddr,
    shared: &Shared,
) -> Option<(Wire, StartupParameters)> {
    let negotiated = negotiate_encryption(socket, shared).await;
    let (mut wire, is_encrypted) = negotiated
        .inspect_err(|error| tracing::debug!("an SQL client at {peer} did not start: {error}"))
        .ok()?;
    match authenticate(&mut wire, is_encrypted, peer, shared).await {
        Ok(Some(parameters)) => {
            wire.allow_large_messages();
            Some((wire, parameters))
        }
        outcome => {
            wire.close(outcome.err()).await;
            None
        }
    }
}

/// Answers the client's requests for encryption, and returns the connection and whether it has TLS.
async fn negotiate_encryption(mut socket: TcpStream, shared: &Shared) -> io::Result<(Wire, bool)> {
    let write_timeout = shared.config.max_client_wait.duration();
    // Nothing beyond a request is read, so bytes that were sent in the clear cannot pass for encrypted ones.
    let mut head = [0; SslRequest::BODY_SIZE];
    loop {
        socket.peek(&mut head[..1]).await?;
        if let Some(tls) = shared.tls.as_ref().filter(|_| head[0] == TLS_HANDSHAKE) {
            return Ok((Wire::new(tls.accept(socket).await?.0, &[], write_timeout), true));
        }
        socket.read_exact(&mut head).await?;
        if GssEncRequest::is_gss_enc_request_packet(&head) {
            socket.write_u8(GssEncResponse::BYTE_REFUSE).await?;
        } else if !SslRequest::is_ssl_request_packet(&head) {
            return Ok((Wire::new(Box::new(socket), &head, write_timeout), false));
        } else if let Some(tls) = &shared.tls {
            socket.write_u8(SslResponse::BYTE_ACCEPT).await?;
            return Ok((Wire::new(tls.accept(socket).await?.0, &[], write_timeout), true));
        } else {
            socket.write_u8(SslResponse::BYTE_REFUSE).await?;
        }
    }
}

/// Returns `None` if the connection only brought a cancel request.
async fn authenticate(
    wire: &mut Wire,
    is_encrypted: bool,
    peer: SocketAddr,
    shared: &Shared,
) -> Result<Option<StartupParameters>> {
    let Startup { protocol_number_minor, parameters, .. } = match wire.receive().await? {
        Incoming::Message(Frontend::Startup(startup)) => startup,
        // Most clients send this in the clear, even if their session has TLS.
        Incoming::Message(Frontend::CancelRequest(request)) => {
            if let Some(secret_key) = request.secret_key.as_i32() {
                shared.sessions.cancel(request.pid, secret_key);
            }
            return Ok(None);
        }
        _ => refuse!(
            PROTOCOL_VIOLATION,
            "this port speaks PostgreSQL's protocol, and expects a startup message"
        ),
    };
    if shared.tls.is_some() && !is_encrypted {
        tracing::warn!("an SQL client at {peer} is refused, because it does not use TLS");
        refuse!(
            INVALID_AUTHORIZATION_SPECIFICATION,
            "this server needs TLS; connect with sslmode=verify-full"
        );
    }
    let (extensions, parameters): (StartupParameters, _) =
        parameters.into_iter().partition(|(name, _)| name.starts_with(EXTENSION_PREFIX));
    if protocol_number_minor > 0 || !extensions.is_empty() {
        wire.send(NegotiateProtocolVersion::new(
            Startup::PROTOCOL_VERSION_3_0,
            extensions.into_keys().collect(),
        ));
    }
    if !shared.guard.is_open() {
        wire.send(Authentication::CleartextPassword);
        let password = match wire.receive().await? {
            Incoming::Message(Frontend::PasswordMessageFamily(message)) => message.into_password().ok(),
            _ => refuse!(PROTOCOL_VIOLATION, "a password was expected"),
        };
        if shared.guard.role(password.as_ref().map(|message| message.password.as_str())) < Role::Reader {
            // The user's name is left out, because a token is easily typed there by mistake.
            tracing::warn!("an SQL client at {peer} is refused, because its password is not a valid token");
            shared.counts.wrong_tokens.fetch_add(1, Relaxed);
            refuse!(
                INVALID_PASSWORD,
                "password authentication failed; give the read token or the admin token as the password"
            );
        }
    }
    Ok(Some(parameters))
}
