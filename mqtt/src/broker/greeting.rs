//! From an accepted socket to an admitted client.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rumqttd::protocol::{ConnAck, ConnAckProperties, ConnectReturnCode, LastWill, Packet};
use tokio::net::TcpStream;

use super::client::Client;
use super::codec::Version;
use super::{Access, Peer, Shared};
use crate::tls::Socket;
use crate::wire::{Inbound, Wire, malformed};
use crate::{Publication, Secret};

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_CONNECT: usize = 64 << 10;

/// What a client asked for and was granted.
pub struct Greeting {
    pub version: Version,
    pub peer: Peer,
    pub access: Access,
    pub keep_alive: Duration,
    pub clean: bool,
    /// The session is to outlast the connection.
    pub lasting: bool,
    pub will: Option<Publication>,
}

pub async fn greet(socket: TcpStream, address: SocketAddr, shared: Arc<Shared>) {
    match tokio::time::timeout(GREETING_TIMEOUT, read_connect(socket, address, &shared)).await {
        // A task of its own, which the listener cannot abort midway.
        Ok(Ok((wire, greeting))) => drop(tokio::spawn(serve(wire, greeting, shared))),
        Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
            tracing::debug!("{address} left without a word")
        }
        Ok(Err(error)) => tracing::warn!("refused {address}: {error}"),
        Err(_) => tracing::debug!("{address} sent no CONNECT in time"),
    }
}

async fn read_connect(
    socket: TcpStream,
    address: SocketAddr,
    shared: &Shared,
) -> io::Result<(Wire, Greeting)> {
    socket.set_nodelay(true)?;
    let (socket, certificate) = match &shared.settings().tls {
        Some(tls) => tls.accept(socket).await?,
        None => (Box::new(socket) as Box<dyn Socket>, None),
    };
    let mut wire = Wire::new(socket, LARGEST_CONNECT);
    let Inbound::Packet(packet) = wire.next().await? else {
        return Err(malformed("the first packet is not an MQTT CONNECT"));
    };
    let Some(version) = Version::of_connect(&packet)? else {
        return Err(refuse(
            &mut wire,
            Version::V311,
            ConnectReturnCode::RefusedProtocolVersion,
            "use MQTT 3.1.1 or 5",
        )
        .await);
    };
    let Packet::Connect(connect, properties, will, _, login) = version.read(packet)? else {
        return Err(malformed("a malformed CONNECT"));
    };
    let login = login.map(|login| (login.username, Secret::new(login.password)));
    let peer = Peer { address, client_id: connect.client_id, login, certificate };
    let will = will.map(|LastWill { topic, message, retain, .. }| Publication {
        retain,
        ..Publication::new(String::from_utf8_lossy(&topic), message)
    });
    let admitted = shared.host.admit(&peer).and_then(|access| match &will {
        Some(will) if !super::client::is_topic(&will.topic) || !access.may_publish(&will.topic) => {
            Err(format!("it may not leave a will on {:?}", will.topic))
        }
        _ => Ok(access),
    });
    match admitted {
        Ok(access) => {
            let lasting = match version {
                Version::V311 => !connect.clean_session,
                Version::V5 => properties.and_then(|asked| asked.session_expiry_interval) > Some(0),
            };
            let keep_alive = Duration::from_secs(connect.keep_alive.into());
            Ok((
                wire,
                Greeting { version, peer, access, keep_alive, clean: connect.clean_session, lasting, will },
            ))
        }
        Err(reason) => {
            Err(refuse(&mut wire, version, ConnectReturnCode::NotAuthorized, &format!("{peer}: {reason}"))
                .await)
        }
    }
}

async fn serve(mut wire: Wire, greeting: Greeting, shared: Arc<Shared>) {
    let (version, peer) = (greeting.version, greeting.peer.clone());
    let limit = shared.settings().max_connections;
    let Some(session) = shared.sessions.join(&greeting, limit).await else {
        let code = if version == Version::V5 {
            ConnectReturnCode::ServerBusy
        } else {
            ConnectReturnCode::ServiceUnavailable
        };
        let reason = format!("the broker is stopping, or has its max_connections of {limit}");
        tracing::warn!("refused {peer}: {}", refuse(&mut wire, version, code, &reason).await);
        return;
    };
    let properties = (version == Version::V5).then(|| ConnAckProperties {
        assigned_client_identifier: peer.client_id.is_empty().then(|| session.router_name.clone()),
        shared_subscription_available: Some(0),
        subscription_identifiers_available: Some(0),
        ..ConnAckProperties::default()
    });
    let accepted = ConnAck { session_present: session.resumed, code: ConnectReturnCode::Success };
    let _ = version.write(Packet::ConnAck(accepted, properties), &mut wire.outgoing);
    let session = Client::new(wire, greeting, session, &shared).run().await;
    shared.sessions.leave(session, limit);
}

async fn refuse(wire: &mut Wire, version: Version, code: ConnectReturnCode, reason: &str) -> io::Error {
    let _ =
        version.write(Packet::ConnAck(ConnAck { session_present: false, code }, None), &mut wire.outgoing);
    wire.close().await;
    io::Error::other(reason.to_owned())
}
