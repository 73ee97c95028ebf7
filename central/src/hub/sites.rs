//! The hub's part in running sites: changes that concern many gateways, and the messages that come from no gateway.

use std::sync::Arc;

use anyhow::Result;
use weir_cdm::control::enrollment::CHANNEL_PREFIX;
use weir_cdm::control::{decode, encode, status_topic};
use weir_cdm::time::Time;
use weir_mqtt::Publication;

use super::Hub;
use crate::api::RequestStatus;
use crate::config::COMMANDS_TOPIC;
use crate::database::Transaction;
use crate::features::sender::Sender;
use crate::features::sites::{self, CommandTopic, Registrar};

impl Hub {
    /// Has the hub admit boxes that enrol, and take commands over MQTT if there is a `command_topic`.
    pub fn serve_sites(&mut self, registrar: Arc<Registrar>, command_topic: Option<CommandTopic>) {
        self.registrar = Some(registrar);
        self.command_topic = command_topic;
    }

    /// As [`Hub::write`], for a change to gateways, their labels, assignments or alarm rules. Each gateway whose plan
    /// changes is told at once if it is online.
    pub fn change_fleet<T>(
        &mut self,
        now: Time,
        change: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.write_and_reconcile(now, |tx| Ok((change(tx)?, sites::refresh_all(tx, now)?)))?;
        self.effects.changes.credentials_revoked = true;
        Ok(outcome)
    }

    /// As [`Hub::order`], for a change that stores a request for each of several gateways.
    pub fn order_each(
        &mut self,
        now: Time,
        change: impl FnOnce(&Transaction<'_>) -> Result<Vec<RequestStatus>>,
    ) -> Result<Vec<RequestStatus>> {
        self.write_and_reconcile(now, |tx| {
            let requests = change(tx)?;
            let gateways = requests.iter().map(|request| request.gateway.clone()).collect();
            Ok((requests, gateways))
        })
    }

    /// Returns whether a message is a box's application, or a command.
    pub(super) fn is_site_message(&self, message: &Publication) -> bool {
        let channel = Sender::of(message).gateway;
        (self.command_topic.is_some() && message.topic == COMMANDS_TOPIC)
            || (self.registrar.is_some()
                && channel.starts_with(CHANNEL_PREFIX)
                && message.topic == status_topic(channel))
    }

    /// Handles this central's share of those messages, each in a transaction of its own.
    pub(super) fn handle_site_messages(&mut self, messages: &[Publication], now: Time) {
        for message in messages {
            if !self.is_site_message(message) || !self.membership.accepts(message) {
                continue;
            }
            if message.topic == COMMANDS_TOPIC {
                if let Err(error) = self.take_command(message, now) {
                    tracing::warn!(
                        "a command on {COMMANDS_TOPIC} is refused: {}",
                        format!("{error:#}").escape_debug()
                    );
                    self.effects.outgoing.push(CommandTopic::refusal(message, &format!("{error:#}")));
                }
            } else if let Err(error) = self.admit(message, now) {
                tracing::warn!("cannot enrol a gateway: {error:#}");
            }
        }
    }

    fn take_command(&mut self, message: &Publication, now: Time) -> Result<()> {
        let Some(topic) = self.command_topic.clone() else { return Ok(()) };
        for status in self.order_each(now, |tx| topic.take(tx, message, now))? {
            self.effects.outgoing.push(CommandTopic::result(&status)?);
        }
        self.effects.changes.ingested = true;
        Ok(())
    }

    fn admit(&mut self, message: &Publication, now: Time) -> Result<()> {
        let Some(registrar) = self.registrar.clone() else { return Ok(()) };
        let (channel, application) = (Sender::of(message).gateway, decode(&message.payload)?);
        // The gateway's first report brings its plan up to date.
        let answer = self.write(|tx| registrar.admit(tx, channel, &application, now))?;
        self.effects.changes.credentials_revoked |= answer.is_ok();
        self.effects.send_answer(channel, encode(&answer));
        Ok(())
    }
}
