//! A session's keys, its packet numbers and its replay window.

use snow::StatelessTransportState;

use crate::traffic::Traffic;
use crate::wire::{HEADER_BYTES, TAG_BYTES, Transport, WireId};

/// A packet that is this far behind the newest is dropped, since it cannot be told from a replay.
pub const REPLAY_WINDOW: u64 = u128::BITS as u64;

/// Seals and opens a session's datagrams. It cannot be cloned or stored, and `seal` takes a new packet number as
/// the nonce each time, so no nonce is used twice.
pub struct Cipher {
    id: WireId,
    keys: StatelessTransportState,
    next_packet: u64,
    /// One more than the highest packet number received.
    received_end: u64,
    /// Bit `n` is set if the packet `n` before the newest has been received.
    received: u128,
}

/// The content of an authentic datagram that has not been received before.
pub struct Opened {
    pub content: Vec<u8>,
    /// Whether its packet number is the highest so far.
    pub is_newest: bool,
}

impl Cipher {
    pub fn new(id: WireId, keys: StatelessTransportState) -> Self {
        Self { id, keys, next_packet: 0, received_end: 0, received: 0 }
    }

    pub fn id(&self) -> WireId {
        self.id
    }

    pub fn next_packet(&self) -> u64 {
        self.next_packet
    }

    pub fn received_end(&self) -> u64 {
        self.received_end
    }

    /// Returns the datagram with this content.
    pub fn seal(&mut self, content: &[u8]) -> Vec<u8> {
        let packet = self.next_packet;
        self.next_packet += 1;
        let header = self.id.header(packet as u16);
        let mut datagram = header.to_vec();
        datagram.resize(HEADER_BYTES + content.len() + TAG_BYTES, 0);
        self.keys
            .write_message_with_additional_data(packet, &header, content, &mut datagram[HEADER_BYTES..])
            .expect("the buffer has room for the content and its tag");
        datagram
    }

    /// Decrypts a datagram. `None` if it is forged or replayed, which is counted and changes nothing else.
    pub fn open(&mut self, datagram: &Transport<'_>, traffic: &mut Traffic) -> Option<Opened> {
        let Some((packet, content)) = self.decrypt(datagram) else {
            traffic.forged += 1;
            return None;
        };
        let is_newest = packet >= self.received_end;
        if is_newest {
            let advance = packet + 1 - self.received_end;
            self.received = if advance < REPLAY_WINDOW { self.received << advance | 1 } else { 1 };
            self.received_end = packet + 1;
        } else {
            let age = self.received_end - 1 - packet;
            if age >= REPLAY_WINDOW || self.received >> age & 1 == 1 {
                traffic.replayed += 1;
                return None;
            }
            self.received |= 1 << age;
        }
        Some(Opened { content, is_newest })
    }

    /// Returns the content, and the packet number: the one with these low bits that is nearest to the next expected.
    fn decrypt(&self, datagram: &Transport<'_>) -> Option<(u64, Vec<u8>)> {
        let distance = datagram.packet.wrapping_sub(self.received_end as u16).cast_signed();
        let packet = self.received_end.checked_add_signed(distance.into())?;
        let header = datagram.id.header(datagram.packet);
        let mut content = vec![0; datagram.sealed.len()];
        let length = self
            .keys
            .read_message_with_additional_data(packet, &header, datagram.sealed, &mut content)
            .ok()?;
        content.truncate(length);
        Some((packet, content))
    }
}
