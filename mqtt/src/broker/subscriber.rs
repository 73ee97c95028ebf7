//! A client's link to the router, made when it first subscribes.
//!
//! The router must never end a link of its own accord: it reuses the link's number, and panics
//! on later packets. So it gets only valid filters, QoS 1 at most, and acknowledgements in order.

use std::collections::VecDeque;
use std::io;

use bytes::{Buf, BytesMut};
use rumqttd::Notification;
use rumqttd::local::{LinkRx, LinkTx};
use rumqttd::protocol::{
    Disconnect, DisconnectReasonCode, Filter, Packet, PubAck, PubAckReason, SubAck, Subscribe, Unsubscribe,
};

use super::codec::Version;
use super::router::{PREFIX, Router, inside, send};
use super::sessions::Session;
use crate::wire::publish_head;

pub struct Subscriber {
    sender: LinkTx,
    receiver: LinkRx,
    /// Answers that wait until the router has made the subscriptions.
    answers: VecDeque<SubAck>,
    /// Messages sent at QoS 1, and whether the client has acknowledged each.
    in_flight: VecDeque<(u16, bool)>,
}

impl Subscriber {
    pub async fn connect(router: &Router, session: &mut Session) -> io::Result<Self> {
        let lasting = session.kept || session.resumed;
        if lasting && !session.subscribed {
            // The name's last user may have left subscriptions, which a clean link discards.
            drop(Self::new(router.connect(&session.router_name, true).await?));
        }
        session.subscribed = true;
        Ok(Self::new(router.connect(&session.router_name, !lasting).await?))
    }

    fn new((sender, receiver): (LinkTx, LinkRx)) -> Self {
        Self { sender, receiver, answers: VecDeque::new(), in_flight: VecDeque::new() }
    }

    pub fn subscribe(&mut self, filters: Vec<Filter>, answer: SubAck) {
        send(&mut self.sender, Packet::Subscribe(Subscribe { pkid: answer.pkid, filters }, None));
        self.answers.push_back(answer);
    }

    pub fn unsubscribe(&mut self, filters: &[String]) {
        let filters = filters.iter().map(|filter| inside(filter)).collect();
        send(&mut self.sender, Packet::Unsubscribe(Unsubscribe { pkid: 1, filters }, None));
    }

    pub fn acknowledge(&mut self, id: u16) {
        if let Some((_, acknowledged)) = self.in_flight.iter_mut().find(|entry| **entry == (id, false)) {
            *acknowledged = true;
        }
        while let Some((pkid, _)) = self.in_flight.pop_front_if(|(_, acknowledged)| *acknowledged) {
            send(&mut self.sender, Packet::PubAck(PubAck { pkid, reason: PubAckReason::Success }, None));
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> io::Result<Option<Notification>> {
        self.receiver.next().await.map_err(io::Error::other)
    }

    pub fn pass_on(
        &mut self,
        notification: Notification,
        version: Version,
        out: &mut BytesMut,
    ) -> io::Result<()> {
        if matches!(notification, Notification::Unschedule) {
            return self.receiver.ready().map_err(io::Error::other);
        }
        match Option::<Packet>::from(notification) {
            Some(Packet::Publish(mut publish, _)) => {
                publish.topic.advance(PREFIX);
                let start = out.len();
                version.write(Packet::Publish(publish, None), out)?;
                let receipt =
                    publish_head(&out[start..]).map(|(_, receipt)| receipt).filter(|receipt| receipt.qos > 0);
                self.in_flight.extend(receipt.map(|receipt| (receipt.id, false)));
                Ok(())
            }
            Some(Packet::SubAck(..)) => self
                .answers
                .pop_front()
                .map_or(Ok(()), |answer| version.write(Packet::SubAck(answer, None), out)),
            _ => Ok(()),
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        send(
            &mut self.sender,
            Packet::Disconnect(Disconnect { reason_code: DisconnectReasonCode::NormalDisconnection }, None),
        );
    }
}
