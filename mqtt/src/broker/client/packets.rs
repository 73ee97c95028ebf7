//! What the broker does with each packet from a client.

use std::io;
use std::time::Duration;

use rumqttd::protocol::{
    self, DisconnectReasonCode, Filter, Packet, PingResp, PubAck, PubAckReason, PubComp, PubCompReason,
    PubRec, PubRecReason, QoS, SubAck, Subscribe, SubscribeReasonCode, UnsubAck, UnsubAckReason, Unsubscribe,
    valid_filter,
};

use super::{Client, Ending};
use crate::broker::backlog::Acknowledgement;
use crate::broker::bridge::{self, CatchUp};
use crate::broker::router::is_topic;
use crate::wire::{Inbound, PUBLISH, ProtocolVersion, Receipt, malformed, publish_head};
use crate::{Publication, sink_mark};

impl Client<'_> {
    /// Returns the ending if this is the connection's last packet.
    pub(super) async fn handle(&mut self, inbound: Inbound) -> io::Result<Option<Ending>> {
        let bytes = match inbound {
            Inbound::Oversize(message, receipt) => {
                return self.handle_publish(message, receipt).map(|()| None);
            }
            Inbound::Packet(bytes) => bytes,
        };
        // The codecs keep a PUBLISH's QoS and id private.
        let receipt =
            (bytes[0] >> 4 == PUBLISH).then(|| publish_head(&bytes)).flatten().map(|head| head.receipt);
        let packet = self.request.version.read(bytes)?;
        if let (Packet::Publish(publish, properties), Some(receipt)) = (&packet, receipt) {
            let topic = str::from_utf8(&publish.topic).map_err(|_| malformed("a topic is not UTF-8"))?;
            let alias = properties.as_ref().and_then(|properties| properties.topic_alias);
            let topic = self.wire.splitter.aliases.resolve(topic.into(), alias)?;
            let is_from_sink = properties
                .as_ref()
                .is_some_and(|properties| sink_mark::is_among(&properties.user_properties));
            let message = Publication {
                retain: publish.retain,
                is_from_sink,
                ..Publication::new(topic, publish.payload.clone())
            };
            return self.handle_publish(message, receipt).map(|()| None);
        }
        // Earlier messages take effect first, unless the host holds them back.
        self.offer().await?;
        match packet {
            Packet::PingReq(_) => self.send(Packet::PingResp(PingResp))?,
            Packet::PubAck(ack, _) => self.shared.router().acknowledge(&self.claim.key, ack.pkid),
            Packet::PubRel(release, _) => {
                self.bridge.iter_mut().for_each(CatchUp::handle_in_flight);
                self.unreleased.remove(&release.pkid);
                self.send(Packet::PubComp(
                    PubComp { pkid: release.pkid, reason: PubCompReason::Success },
                    None,
                ))?;
            }
            Packet::PubComp(answer, _) if answer.pkid == bridge::PROBE_ID => {
                self.bridge.iter_mut().for_each(CatchUp::handle_answer);
            }
            Packet::Subscribe(request, _) => self.handle_subscribe(request).await?,
            Packet::Unsubscribe(request, _) => self.handle_unsubscribe(request)?,
            Packet::Disconnect(disconnect, properties) => {
                if disconnect.reason_code != DisconnectReasonCode::DisconnectWithWillMessage {
                    self.request.will = None;
                }
                // A client may change how long its session lasts, but not ask only now that it should last.
                if let Some(seconds) = properties.and_then(|asked| asked.session_expiry_interval)
                    && !self.request.session_expiry.is_zero()
                {
                    self.request.session_expiry = Duration::from_secs(seconds.into());
                }
                return Ok(Some(Ending::Disconnected));
            }
            _ => return Err(malformed("a packet came out of turn")),
        }
        Ok(None)
    }

    fn handle_publish(&mut self, mut message: Publication, Receipt { qos, id }: Receipt) -> io::Result<()> {
        let qos = protocol::qos(qos).ok_or_else(|| malformed("there is no QoS 3"))?;
        if !is_topic(&message.topic) {
            return Err(malformed(format!("{:?} is not a topic to publish on", message.topic)));
        }
        if !self.request.access.may_publish(&message.topic) {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!("it may not publish on {:?}", message.topic),
            ));
        }
        let is_on_will_topic =
            self.request.will.as_ref().is_some_and(|will| will.message.topic == message.topic);
        if self.bridge.is_none() && !is_on_will_topic && self.bridge_detector.handle_publish(&message) {
            self.bridge = Some(CatchUp::default());
        }
        if let Some(bridge) = &mut self.bridge {
            message.replay = message.retain && !bridge.is_over();
            if qos != QoS::AtMostOnce {
                bridge.handle_in_flight();
            }
        }
        if self.is_reset && qos != QoS::AtMostOnce {
            // It cannot be acknowledged, so the client will send it again.
            return Ok(());
        }
        if qos == QoS::ExactlyOnce && self.unreleased.contains(&id) {
            return self.acknowledge(Acknowledgement { qos, id, is_oversize: false });
        }
        if qos != QoS::ExactlyOnce || !self.backlog.has_id(id) {
            self.backlog.push(message, qos, id);
        }
        Ok(())
    }

    /// Offers the backlog to the host once, and acknowledges what it takes.
    pub(super) async fn offer(&mut self) -> io::Result<()> {
        if self.is_reset {
            return Ok(());
        }
        let taken = self.backlog.offer(self.shared, &self.claim.key).await;
        taken.into_iter().try_for_each(|acknowledgement| self.acknowledge(acknowledgement))
    }

    fn acknowledge(
        &mut self,
        Acknowledgement { qos, id: pkid, is_oversize }: Acknowledgement,
    ) -> io::Result<()> {
        // Only MQTT 5 can tell a client that its message was refused.
        let is_refused = is_oversize && self.request.version == ProtocolVersion::V5;
        let packet = match (qos, is_refused) {
            (QoS::ExactlyOnce, true) => {
                Packet::PubRec(PubRec { pkid, reason: PubRecReason::QuotaExceeded }, None)
            }
            (QoS::ExactlyOnce, false) => {
                self.unreleased.insert(pkid);
                Packet::PubRec(PubRec { pkid, reason: PubRecReason::Success }, None)
            }
            (_, true) => Packet::PubAck(PubAck { pkid, reason: PubAckReason::QuotaExceeded }, None),
            (_, false) => Packet::PubAck(PubAck { pkid, reason: PubAckReason::Success }, None),
        };
        self.send(packet)
    }

    async fn handle_subscribe(&mut self, packet: Subscribe) -> io::Result<()> {
        self.has_subscribed = true;
        let mut return_codes = Vec::new();
        for filter in packet.filters {
            let path = filter.path.clone();
            return_codes.push(match self.subscribe(filter) {
                Ok(qos) => SubscribeReasonCode::Success(qos),
                Err(reason) => {
                    tracing::warn!("refused {} the filter {path:?}: {reason}", self.request.peer);
                    SubscribeReasonCode::Failure
                }
            });
            // Each filter may search all retained messages, and other clients need the router too.
            tokio::task::yield_now().await;
        }
        self.send(Packet::SubAck(SubAck { pkid: packet.pkid, return_codes }, None))
    }

    /// Returns the QoS that is granted, or the reason for refusing.
    fn subscribe(&self, mut filter: Filter) -> Result<QoS, &'static str> {
        if filter.path.starts_with("$share") {
            return Err("the embedded broker has no shared subscriptions");
        }
        if !valid_filter(&filter.path) {
            return Err("it is not a valid filter");
        }
        if !self.request.access.may_subscribe(&filter.path) {
            return Err("it is not this client's to read");
        }
        if filter.qos == QoS::ExactlyOnce {
            filter.qos = QoS::AtLeastOnce;
        }
        // The flag is how a bridge asks for these two options in MQTT 3.1.1.
        if self.request.has_bridge_flag {
            filter.nolocal = true;
            filter.preserve_retain = true;
        }
        let qos = filter.qos;
        if self.shared.router().subscribe(&self.claim.key, filter) {
            Ok(qos)
        } else {
            Err("the client has too many filters")
        }
    }

    fn handle_unsubscribe(&mut self, packet: Unsubscribe) -> io::Result<()> {
        let mut reasons = Vec::new();
        for filter in &packet.filters {
            if self.shared.router().unsubscribe(&self.claim.key, filter) {
                reasons.push(UnsubAckReason::Success);
            } else {
                self.bridge_detector.handle_needless_unsubscribe(filter);
                reasons.push(UnsubAckReason::NoSubscriptionExisted);
            }
        }
        self.send(Packet::UnsubAck(UnsubAck { pkid: packet.pkid, reasons }, None))
    }
}
