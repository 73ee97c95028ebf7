//! Reads and writes MQTT packets on a socket, for both the broker and the client. It finds where each
//! packet ends, and leaves the decoding to the codecs.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use rumqttc::v5::mqttbytes::v5::PublishProperties;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use crate::Publication;
use crate::alias::IncomingAliases;
use crate::tcp::{SendProgress, TcpHandle};
use crate::tls::Socket;

/// The type of a PUBLISH, as in the high four bits of its first byte.
pub(crate) const PUBLISH: u8 = 3;
/// Reading pauses while this much waits to be written, so a peer that never reads costs little memory.
const MAX_UNWRITTEN_BYTES: usize = 1 << 20;
/// The topic and the properties of an oversize PUBLISH are read before the rest is skipped. They may
/// together be this large, or as large as a whole packet may be.
const MAX_OVERSIZE_HEAD_BYTES: usize = 128 << 10;
/// How long each step of hanging up waits for the peer.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// The versions of MQTT that Weir speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProtocolVersion {
    V311,
    V5,
}

pub(crate) fn malformed(what: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

/// One packet that has arrived.
pub(crate) enum Inbound {
    Packet(BytesMut),
    /// A PUBLISH over the limit. Skipping it, rather than hanging up, keeps its sender from
    /// resending it for ever.
    Oversize(Publication, Receipt),
}

/// How a PUBLISH is to be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) qos: u8,
    pub(crate) id: u16,
}

/// Returns the sizes of a packet's fixed header and of the whole packet, or `None` if more bytes are needed.
pub(crate) fn sizes(bytes: &[u8]) -> io::Result<Option<(usize, usize)>> {
    let mut body = 0;
    for (index, byte) in bytes.iter().skip(1).take(4).enumerate() {
        body |= usize::from(byte & 127) << (7 * index);
        if byte & 128 == 0 {
            return Ok(Some((index + 2, index + 2 + body)));
        }
    }
    if bytes.len() > 4 { Err(malformed("a packet's length is malformed")) } else { Ok(None) }
}

/// The start of a PUBLISH.
pub(crate) struct PublishHead<'a> {
    topic: &'a [u8],
    pub receipt: Receipt,
    /// What has arrived of the properties, which only MQTT 5 has, and of the payload.
    rest: &'a [u8],
}

/// Returns the start of the PUBLISH that `bytes` begin with, or `None` if more bytes are needed.
pub(crate) fn publish_head(bytes: &[u8]) -> Option<PublishHead<'_>> {
    let (header, _) = sizes(bytes).ok()??;
    let (length, rest) = bytes[header..].split_first_chunk()?;
    let (topic, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
    let qos = (bytes[0] >> 1) & 3;
    let (id, rest) = if qos == 0 { (&[0; 2], rest) } else { rest.split_first_chunk()? };
    Some(PublishHead { topic, receipt: Receipt { qos, id: u16::from_be_bytes(*id) }, rest })
}

/// Returns the properties that `bytes` begin with, including their length, or `None` if more bytes are needed.
fn properties(bytes: &[u8]) -> io::Result<Option<&[u8]>> {
    // Their length is written like that of a packet, which follows one other byte.
    let mut header = vec![0];
    header.extend(bytes.iter().take(4));
    Ok(sizes(&header)?.and_then(|(_, size)| bytes.get(..size - 1)))
}

/// Splits received bytes into packets.
#[derive(Default)]
pub(crate) struct Splitter {
    pub received: BytesMut,
    pub max_packet: usize,
    /// They are kept here because a PUBLISH that is skipped may use or set one.
    pub aliases: IncomingAliases,
    /// An oversize PUBLISH that is being skipped, with the number of its bytes still to come. It is reported
    /// only once it has all arrived, so that it is counted once even if its sender is cut off and resends it.
    skipping: Option<(usize, Inbound)>,
}

impl Splitter {
    /// Returns the next packet, or `None` if it has not all arrived.
    pub fn next(&mut self) -> io::Result<Option<Inbound>> {
        if let Some((left, _)) = &mut self.skipping {
            let skipped = self.received.len().min(*left);
            self.received.advance(skipped);
            *left -= skipped;
            return Ok(self.skipping.take_if(|(left, _)| *left == 0).map(|(_, inbound)| inbound));
        }
        let Some((_, size)) = sizes(&self.received)? else { return Ok(None) };
        if size <= self.max_packet {
            return Ok((self.received.len() >= size).then(|| Inbound::Packet(self.received.split_to(size))));
        }
        if self.received[0] >> 4 != PUBLISH {
            return Err(malformed(format!(
                "a packet of {size} bytes is over the limit of {}",
                self.max_packet
            )));
        }
        let Some(inbound) = self.read_oversize(size)? else {
            return if self.received.len() >= size {
                Err(malformed("a topic or its properties are longer than their packet"))
            } else if self.received.len() > self.max_packet.max(MAX_OVERSIZE_HEAD_BYTES) {
                Err(malformed(format!("a message's properties are over the limit of {}", self.max_packet)))
            } else {
                Ok(None)
            };
        };
        self.skipping = Some((size, inbound));
        self.next()
    }

    /// Reads the start of an oversize PUBLISH of `size` bytes. Returns `None` if more bytes are needed.
    fn read_oversize(&mut self, size: usize) -> io::Result<Option<Inbound>> {
        let Some(head) = publish_head(&self.received[..size.min(self.received.len())]) else {
            return Ok(None);
        };
        let mut alias = None;
        if self.aliases.are_accepted() {
            let Some(bytes) = properties(head.rest)? else { return Ok(None) };
            let properties =
                PublishProperties::read(&mut Bytes::copy_from_slice(bytes)).map_err(malformed)?;
            alias = properties.and_then(|properties| properties.topic_alias);
        }
        let topic = self.aliases.resolve(String::from_utf8_lossy(head.topic).into_owned(), alias)?;
        let publication = Publication { topic, oversize: Some(size), ..Publication::default() };
        Ok(Some(Inbound::Oversize(publication, head.receipt)))
    }
}

/// When a [`Wire`] last moved bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Activity {
    pub last_read: Instant,
    pub last_written: Instant,
    pub has_unwritten: bool,
}

impl Activity {
    pub fn latest(self) -> Instant {
        self.last_read.max(self.last_written)
    }
}

/// A socket with buffers for both directions.
pub(crate) struct Wire {
    socket: Box<dyn Socket>,
    /// The TCP socket within `socket`. `None` for a connection in memory.
    tcp: Option<TcpHandle>,
    pub splitter: Splitter,
    pub outgoing: BytesMut,
    pub last_read: Instant,
    pub last_written: Instant,
    written_bytes: u64,
    read_size: usize,
}

impl Wire {
    pub fn new(socket: Box<dyn Socket>, tcp: Option<TcpHandle>, max_packet: usize) -> Self {
        let now = Instant::now();
        let splitter = Splitter { max_packet, ..Splitter::default() };
        Self {
            socket,
            tcp,
            splitter,
            outgoing: BytesMut::new(),
            last_read: now,
            last_written: now,
            written_bytes: 0,
            read_size: 512,
        }
    }

    pub fn activity(&self) -> Activity {
        let has_unwritten = !self.outgoing.is_empty();
        Activity { last_read: self.last_read, last_written: self.last_written, has_unwritten }
    }

    pub fn send_progress(&self) -> SendProgress {
        match self.tcp {
            Some(tcp) => tcp.send_progress(self.outgoing.len()),
            None => SendProgress { acknowledged: self.written_bytes, pending: self.outgoing.len() as u64 },
        }
    }

    pub fn is_backed_up(&self) -> bool {
        self.outgoing.len() > MAX_UNWRITTEN_BYTES
    }

    /// Writes `outgoing` while waiting to read, and returns once some bytes have been read. Safe to cancel.
    pub async fn exchange(&mut self, pause_when_backed_up: bool) -> io::Result<()> {
        poll_fn(|context| {
            if self.poll_flush(context)?.is_pending() && pause_when_backed_up && self.is_backed_up() {
                return Poll::Pending;
            }
            self.splitter.received.reserve(self.read_size);
            let read = ready!(pin!(self.socket.read_buf(&mut self.splitter.received)).poll(context))?;
            // Quiet clients keep small buffers, and busy ones are read in large batches.
            self.read_size = (read * 2).clamp(512, 64 << 10);
            if read == 0 {
                return Poll::Ready(Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the other side hung up",
                )));
            }
            self.last_read = Instant::now();
            Poll::Ready(Ok(()))
        })
        .await
    }

    pub async fn next(&mut self) -> io::Result<Inbound> {
        loop {
            if let Some(inbound) = self.splitter.next()? {
                return Ok(inbound);
            }
            self.exchange(false).await?;
        }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|context| self.poll_flush(context)).await
    }

    /// Writes what is waiting and hangs up, in one packet if it fits. Returns false if the peer did not take it.
    pub async fn close(&mut self) -> bool {
        if let Some(tcp) = self.tcp {
            tcp.cork();
        }
        let finish = async {
            self.flush().await?;
            self.socket.shutdown().await
        };
        matches!(timeout(CLOSE_TIMEOUT, finish).await, Ok(Ok(())))
    }

    /// Discards what arrives until the peer hangs up too. A closed socket would answer it with resets.
    pub async fn await_hang_up(&mut self) {
        let _ = timeout(CLOSE_TIMEOUT, tokio::io::copy(&mut self.socket, &mut tokio::io::sink())).await;
    }

    /// Gives the peer up for dead, so that nothing is sent again after the wire is dropped.
    pub fn abandon(&self) {
        if let Some(tcp) = self.tcp {
            tcp.reset_on_close();
        }
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outgoing.is_empty() {
            let written = ready!(Pin::new(&mut self.socket).poll_write(context, &self.outgoing))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.outgoing.advance(written);
            self.written_bytes += written as u64;
            self.last_written = Instant::now();
        }
        Pin::new(&mut self.socket).poll_flush(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversize_publish_does_not_take_its_topic_from_later_packets() {
        let received = BytesMut::from(&[0x34, 0, 0, 3, 0, 0, 0, 0, 0x9c][..]);
        assert!(Splitter { received, ..Splitter::default() }.next().is_err());
    }

    #[test]
    fn an_oversize_publish_sets_and_uses_an_alias_however_it_arrives() {
        let setting = [&[0x30, 107, 0, 1, b't', 3, 0x23, 0, 9][..], &[0; 100]].concat();
        let using = [&[0x32, 110, 0, 0, 0, 7, 5, 0x01, 0, 0x23, 0, 9][..], &[0; 100]].concat();
        let bytes = [setting, using].concat();
        for step in 1..bytes.len() {
            let mut splitter =
                Splitter { max_packet: 50, aliases: IncomingAliases::new(9), ..Splitter::default() };
            let mut topics = Vec::new();
            for chunk in bytes.chunks(step) {
                splitter.received.extend(chunk);
                while let Some(Inbound::Oversize(message, _)) = splitter.next().unwrap() {
                    topics.push(message.topic);
                }
            }
            assert_eq!(topics, ["t", "t"]);
        }
    }

    #[test]
    fn an_oversize_publish_is_skipped_however_it_arrives() {
        let mut bytes = vec![0x32, 105, 0, 1, b't', 0, 7];
        bytes.extend([0; 100]);
        bytes.extend([0xc0, 0]);
        for step in 1..bytes.len() {
            let mut splitter = Splitter { max_packet: 50, ..Splitter::default() };
            let mut seen = Vec::new();
            for chunk in bytes.chunks(step) {
                splitter.received.extend(chunk);
                while let Some(inbound) = splitter.next().unwrap() {
                    seen.push(match inbound {
                        Inbound::Oversize(message, receipt) => {
                            format!("{} {:?} {}", message.topic, message.oversize, receipt.id)
                        }
                        Inbound::Packet(packet) => format!("{:?}", &packet[..]),
                    });
                }
            }
            assert_eq!(seen, ["t Some(107) 7", "[192, 0]"]);
        }
    }
}
