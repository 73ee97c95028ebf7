//! One admitted client, from its CONNACK to its last packet.

use std::io;
use std::time::Duration;

use rumqttd::protocol::{
    DisconnectReasonCode, Filter, Packet, PingResp, PubAck, PubAckReason, PubComp, PubCompReason, PubRec,
    PubRecReason, QoS, SubAck, Subscribe, SubscribeReasonCode, UnsubAck, UnsubAckReason, valid_filter,
};
use tokio::time::{sleep, sleep_until};

use super::Shared;
use super::codec::Version;
use super::greeting::Greeting;
use super::router::inside;
use super::sessions::Session;
use super::subscriber::Subscriber;
use crate::Publication;
use crate::wire::{Inbound, PUBLISH, Receipt, Wire, malformed, publish_head};

const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Stands in for a keep-alive of 0, which turns the check off.
const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 86_400);

pub fn is_topic(topic: &str) -> bool {
    !topic.is_empty() && !topic.contains(['+', '#', '\0'])
}

pub struct Client<'a> {
    wire: Wire,
    greeting: Greeting,
    session: Session,
    shared: &'a Shared,
    subscriber: Option<Subscriber>,
    /// Read, and not yet taken by the host.
    messages: Vec<Publication>,
    receipts: Vec<Receipt>,
}

enum Flow {
    Continue,
    Stop,
}

impl<'a> Client<'a> {
    pub(super) fn new(wire: Wire, greeting: Greeting, session: Session, shared: &'a Shared) -> Self {
        Self { wire, greeting, session, shared, subscriber: None, messages: Vec::new(), receipts: Vec::new() }
    }

    pub async fn run(mut self) -> Session {
        if let Err(error) = self.serve().await {
            match error.kind() {
                io::ErrorKind::InvalidData | io::ErrorKind::PermissionDenied => {
                    tracing::warn!("closed {}: {error}", self.greeting.peer)
                }
                _ => tracing::debug!("lost {}: {error}", self.greeting.peer),
            }
            // What came before the fault is as good as any other message.
            let _ = self.offer();
        }
        if let Some(will) = self.greeting.will.take() {
            let will = [will];
            self.shared.host.deliver(&will);
            self.shared.router.publish(&will);
        }
        self.wire.close().await;
        self.session
    }

    async fn serve(&mut self) -> io::Result<()> {
        if self.session.subscribed {
            self.subscriber().await?;
        }
        let keep_alive = self.greeting.keep_alive;
        let patience = if keep_alive.is_zero() { FOR_EVER } else { keep_alive * 3 / 2 };
        loop {
            self.wire.splitter.max_packet = self.shared.settings().max_packet;
            while let Some(inbound) = self.wire.splitter.next()? {
                if let Flow::Stop = self.handle(inbound).await? {
                    return Ok(());
                }
            }
            self.deliver().await?;
            let (deadline, has_room) = (self.wire.last_read + patience, !self.wire.is_backed_up());
            let subscriber = self.subscriber.as_mut().filter(|_| has_room);
            let forwarded = async {
                match subscriber {
                    Some(subscriber) => subscriber.next().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                () = self.session.close.notified() => return Ok(()),
                notification = forwarded => {
                    if let (Some(notification), Some(subscriber)) = (notification?, &mut self.subscriber) {
                        subscriber.pass_on(notification, self.greeting.version, &mut self.wire.outgoing)?;
                    }
                }
                read = self.wire.exchange(true) => read?,
                () = sleep(LONGEST_PAUSE), if !has_room => {}
                () = sleep_until(deadline) => {}
            }
            if self.wire.last_read.elapsed() >= patience {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "its keep-alive ran out"));
            }
        }
    }

    async fn handle(&mut self, inbound: Inbound) -> io::Result<Flow> {
        let packet = match inbound {
            Inbound::Oversize(message, receipt) => return self.collect(message, receipt),
            Inbound::Packet(packet) => packet,
        };
        let receipt =
            (packet[0] >> 4 == PUBLISH).then(|| publish_head(&packet)).flatten().map(|(_, receipt)| receipt);
        let packet = self.greeting.version.read(packet)?;
        if let (Packet::Publish(publish, _), Some(receipt)) = (&packet, receipt) {
            let topic = str::from_utf8(&publish.topic).map_err(|_| malformed("a topic is not UTF-8"))?;
            return self.collect(
                Publication { retain: publish.retain, ..Publication::new(topic, publish.payload.clone()) },
                receipt,
            );
        }
        self.deliver().await?;
        match packet {
            Packet::PingReq(_) => self.send(Packet::PingResp(PingResp))?,
            Packet::PubAck(ack, _) => {
                self.subscriber.iter_mut().for_each(|subscriber| subscriber.acknowledge(ack.pkid))
            }
            Packet::PubRel(release, _) => {
                self.session.unreleased.remove(&release.pkid);
                self.send(Packet::PubComp(
                    PubComp { pkid: release.pkid, reason: PubCompReason::Success },
                    None,
                ))?;
            }
            Packet::Subscribe(request, _) => self.subscribe(request).await?,
            Packet::Unsubscribe(request, _) => {
                self.subscriber.iter_mut().for_each(|subscriber| subscriber.unsubscribe(&request.filters));
                let reasons = vec![UnsubAckReason::Success; request.filters.len()];
                self.send(Packet::UnsubAck(UnsubAck { pkid: request.pkid, reasons }, None))?;
            }
            Packet::Disconnect(farewell, _) => {
                if farewell.reason_code != DisconnectReasonCode::DisconnectWithWillMessage {
                    self.greeting.will = None;
                }
                return Ok(Flow::Stop);
            }
            _ => return Err(malformed("a packet came out of turn")),
        }
        Ok(Flow::Continue)
    }

    fn collect(&mut self, message: Publication, receipt: Receipt) -> io::Result<Flow> {
        if !is_topic(&message.topic) || receipt.qos > 2 {
            return Err(malformed(format!("{:?} is not a topic to publish on", message.topic)));
        }
        if !self.greeting.access.may_publish(&message.topic) {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!("it may not publish on {:?}", message.topic),
            ));
        }
        if receipt.qos == 2 && self.session.unreleased.contains(&receipt.id) {
            self.acknowledge(receipt, false)?;
        } else if receipt.qos != 2 || !self.receipts.contains(&receipt) {
            self.messages.push(message);
            self.receipts.push(receipt);
        }
        Ok(Flow::Continue)
    }

    /// Waits until the host has taken everything that was read.
    async fn deliver(&mut self) -> io::Result<()> {
        let mut pause = Duration::from_millis(1);
        loop {
            self.offer()?;
            if self.messages.is_empty() {
                return Ok(());
            }
            let _ = tokio::time::timeout(pause, self.wire.flush()).await;
            tokio::select! {
                () = sleep(pause) => pause = (pause * 2).min(LONGEST_PAUSE),
                () = self.session.close.notified() => {
                    // The client sends these again, as they were not acknowledged.
                    self.messages.clear();
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
            }
            // The silence is ours, not the client's.
            self.wire.last_read = tokio::time::Instant::now();
        }
    }

    fn offer(&mut self) -> io::Result<()> {
        if self.messages.is_empty() {
            return Ok(());
        }
        let taken = self.shared.host.deliver(&self.messages);
        self.shared.router.publish(&self.messages[..taken]);
        let acknowledged = (0..taken).try_for_each(|index| {
            self.acknowledge(self.receipts[index], self.messages[index].oversize.is_some())
        });
        self.messages.drain(..taken);
        self.receipts.drain(..taken);
        acknowledged
    }

    fn acknowledge(&mut self, Receipt { qos, id: pkid }: Receipt, oversize: bool) -> io::Result<()> {
        // Only MQTT 5 can tell a client that its message was refused.
        let refused = oversize && self.greeting.version == Version::V5;
        match (qos, refused) {
            (0, _) => Ok(()),
            (1, false) => self.send(Packet::PubAck(PubAck { pkid, reason: PubAckReason::Success }, None)),
            (1, true) => {
                self.send(Packet::PubAck(PubAck { pkid, reason: PubAckReason::QuotaExceeded }, None))
            }
            (_, true) => {
                self.send(Packet::PubRec(PubRec { pkid, reason: PubRecReason::QuotaExceeded }, None))
            }
            (_, false) => {
                self.session.unreleased.insert(pkid);
                self.send(Packet::PubRec(PubRec { pkid, reason: PubRecReason::Success }, None))
            }
        }
    }

    async fn subscribe(&mut self, request: Subscribe) -> io::Result<()> {
        let (mut granted, mut return_codes) = (Vec::new(), Vec::new());
        for filter in request.filters {
            let path = inside(&filter.path);
            let refusal = if filter.path.starts_with("$share") {
                Some("the embedded broker has no shared subscriptions")
            } else if !valid_filter(&filter.path) {
                Some("it is not a valid filter")
            } else if !self.greeting.access.may_subscribe(&filter.path) {
                Some("it is not this client's to read")
            } else {
                (!self.shared.router.admit_filter(&path))
                    .then_some("there are too many distinct filters for max_connections")
            };
            if let Some(refusal) = refusal {
                tracing::warn!("refused {} the filter {:?}: {refusal}", self.greeting.peer, filter.path);
                return_codes.push(SubscribeReasonCode::Failure);
            } else {
                let qos = if filter.qos == QoS::AtMostOnce { QoS::AtMostOnce } else { QoS::AtLeastOnce };
                return_codes.push(SubscribeReasonCode::Success(qos));
                granted.push(Filter { path, qos, ..filter });
            }
        }
        let answer = SubAck { pkid: request.pkid, return_codes };
        if granted.is_empty() {
            return self.send(Packet::SubAck(answer, None));
        }
        self.subscriber().await?.subscribe(granted, answer);
        Ok(())
    }

    async fn subscriber(&mut self) -> io::Result<&mut Subscriber> {
        let subscriber = match self.subscriber.take() {
            Some(subscriber) => subscriber,
            None => Subscriber::connect(&self.shared.router, &mut self.session).await?,
        };
        Ok(self.subscriber.insert(subscriber))
    }

    fn send(&mut self, packet: Packet) -> io::Result<()> {
        self.greeting.version.write(packet, &mut self.wire.outgoing)
    }
}
