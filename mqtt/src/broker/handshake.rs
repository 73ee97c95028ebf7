//! The start of a connection: the TLS handshake, the client's CONNECT, and the host's decision on it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use rumqttd::protocol::{ConnAck, ConnectReturnCode, LastWill, Packet, QoS};
use socket2::SockRef;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;

use super::access::ClientKey;
use super::admission::AdmissionResult;
use super::codec::{Requested, requested_protocol};
use super::router::{ReceiveLimits, is_topic};
use super::{Access, Peer, Shared};
use crate::alias::{IncomingAliases, MAX_ALIASED_TOPIC_BYTES};
use crate::tcp::{self, TcpHandle};
use crate::tls::Socket;
use crate::wire::{Inbound, ProtocolVersion, Wire, malformed};
use crate::{Publication, Secret};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CONNECT_BYTES: usize = 64 << 10;

/// A connection on which nothing has been read yet.
pub enum Arrival {
    Tcp(TcpStream),
    /// It comes from the host's own process, which has decided on its access.
    InProcess(DuplexStream, Access),
}

/// The message to publish for a client if it goes away without a DISCONNECT.
pub struct Will {
    pub message: Publication,
    pub qos: QoS,
}

/// The CONNECT of an admitted client, with the access that the host granted it.
pub struct ConnectRequest {
    pub version: ProtocolVersion,
    pub peer: Peer,
    /// Has the id that the broker assigned, if the client gave none.
    pub key: ClientKey,
    pub access: Access,
    /// The revision of the host's rules under which the client was admitted.
    pub revision: u64,
    pub keep_alive: Duration,
    pub clean_start: bool,
    /// How long the session outlasts the connection.
    pub session_expiry: Duration,
    pub limits: ReceiveLimits,
    pub will: Option<Will>,
    pub has_bridge_flag: bool,
    /// The highest topic alias that the client accepts.
    pub max_alias: u16,
    pub is_in_process: bool,
}

/// Returns the connection and its request if the client is admitted. Otherwise logs the reason and returns `None`.
pub(super) async fn accept(
    arrival: Arrival,
    address: SocketAddr,
    shared: &Shared,
) -> Option<(Wire, ConnectRequest)> {
    match tokio::time::timeout(CONNECT_TIMEOUT, read_connect(arrival, address, shared)).await {
        Ok(Ok(admitted)) => return Some(admitted),
        Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
            tracing::debug!("{address} left without a word")
        }
        Ok(Err(error)) => tracing::warn!("refused {address}: {error}"),
        Err(_) => tracing::debug!("{address} sent no CONNECT in time"),
    }
    None
}

async fn read_connect(
    arrival: Arrival,
    address: SocketAddr,
    shared: &Shared,
) -> io::Result<(Wire, ConnectRequest)> {
    let (mut wire, certificate, granted) = match arrival {
        Arrival::Tcp(socket) => {
            tcp::configure(&socket)?;
            tcp::delay_acknowledgements(SockRef::from(&socket));
            let handle = TcpHandle::of(&socket);
            let (socket, certificate) = match &shared.settings().tls {
                Some(tls) => tls.accept(socket).await?,
                None => (Box::new(socket) as Box<dyn Socket>, None),
            };
            (Wire::new(socket, Some(handle), MAX_CONNECT_BYTES), certificate, None)
        }
        Arrival::InProcess(pipe, access) => {
            (Wire::new(Box::new(pipe), None, MAX_CONNECT_BYTES), None, Some(access))
        }
    };
    let is_in_process = granted.is_some();
    let Inbound::Packet(mut packet) = wire.next().await? else {
        return Err(malformed("the first packet is not an MQTT CONNECT"));
    };
    let Some(Requested { version, has_bridge_flag }) = requested_protocol(&mut packet)? else {
        refuse(&mut wire, ProtocolVersion::V311, ConnectReturnCode::RefusedProtocolVersion).await;
        return Err(io::Error::other("use MQTT 3.1.1 or 5"));
    };
    let Packet::Connect(connect, properties, will, _, login) = version.read(packet)? else {
        return Err(malformed("a malformed CONNECT"));
    };
    if version == ProtocolVersion::V311 && connect.client_id.is_empty() && !connect.clean_session {
        refuse(&mut wire, version, ConnectReturnCode::ClientIdentifierNotValid).await;
        return Err(io::Error::other("a client without an id must ask for a clean session"));
    }
    let login = login.map(|login| (login.username, Secret::new(login.password)));
    let peer = Peer { address, client_id: connect.client_id, login, certificate };
    let will = will.map(|LastWill { topic, message, qos, retain }| Will {
        message: Publication { retain, ..Publication::new(String::from_utf8_lossy(&topic), message) },
        qos,
    });

    let revision = shared.admission.revision();
    let access = match admit(shared, &peer, granted, will.as_ref()).await {
        AdmissionResult::Admitted(access) => access,
        AdmissionResult::Refused(reason) => {
            refuse(&mut wire, version, ConnectReturnCode::NotAuthorized).await;
            return Err(io::Error::other(format!("{peer}: {reason}")));
        }
        AdmissionResult::Unknown => {
            refuse_for_now(&mut wire, version).await;
            return Err(io::Error::other(format!("{peer}: its credentials could not be checked in time")));
        }
    };

    let id = match peer.client_id.as_str() {
        "" => format!("auto-{:032x}", fastrand::u128(..)),
        given => given.to_owned(),
    };
    let properties = properties.as_ref();
    let session_expiry = match version {
        ProtocolVersion::V311 if connect.clean_session => Duration::ZERO,
        ProtocolVersion::V311 => Duration::MAX,
        ProtocolVersion::V5 => Duration::from_secs(
            properties.and_then(|asked| asked.session_expiry_interval).unwrap_or(0).into(),
        ),
    };
    if version == ProtocolVersion::V5 {
        wire.splitter.aliases = IncomingAliases::new(MAX_ALIASED_TOPIC_BYTES);
    }
    let request = ConnectRequest {
        version,
        peer,
        key: ClientKey { owner: access.owner().into(), id: id.into() },
        access,
        revision,
        keep_alive: Duration::from_secs(connect.keep_alive.into()),
        clean_start: connect.clean_session,
        session_expiry,
        limits: ReceiveLimits {
            max_in_flight: properties.and_then(|asked| asked.receive_maximum),
            max_packet: properties.and_then(|asked| asked.max_packet_size),
        },
        will,
        has_bridge_flag,
        max_alias: properties.and_then(|asked| asked.topic_alias_max).unwrap_or(0),
        is_in_process,
    };
    Ok((wire, request))
}

/// Asks the host unless it has `granted` the access already, and checks the will against the access.
async fn admit(
    shared: &Shared,
    peer: &Peer,
    granted: Option<Access>,
    will: Option<&Will>,
) -> AdmissionResult {
    let verdict = match granted {
        Some(access) => AdmissionResult::Admitted(access),
        None => shared.admission.ask(peer).await,
    };
    match (verdict, will.map(|will| &will.message.topic)) {
        (AdmissionResult::Admitted(access), Some(topic))
            if !is_topic(topic) || !access.may_publish(topic) =>
        {
            AdmissionResult::Refused(format!("it may not leave a will on {topic:?}"))
        }
        (verdict, _) => verdict,
    }
}

/// Tells the client to try again later, and hangs up.
pub async fn refuse_for_now(wire: &mut Wire, version: ProtocolVersion) {
    let code = match version {
        ProtocolVersion::V311 => ConnectReturnCode::ServiceUnavailable,
        ProtocolVersion::V5 => ConnectReturnCode::ServerBusy,
    };
    refuse(wire, version, code).await;
}

async fn refuse(wire: &mut Wire, version: ProtocolVersion, code: ConnectReturnCode) {
    let _ =
        version.write(Packet::ConnAck(ConnAck { session_present: false, code }, None), &mut wire.outgoing);
    wire.close().await;
}
