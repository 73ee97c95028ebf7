//! What each holder of a credential may do at central's broker, whether that is the embedded one or Mosquitto.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::Result;
use weir_cdm::control;
use weir_cdm::time::Time;
use weir_mqtt::broker::Access;

use super::credentials::{CENTRAL_NAME, invitation_user};
use crate::config::{COMMANDS_TOPIC, Config, Sink};
use crate::database::Reader;
use crate::model::Holder;
use crate::repository::{credentials, invitations, sites, subscribers};

/// Returns a holder's rights at the embedded broker. `takes_commands` is `broker.commands`.
pub(crate) fn of_holder(holder: Holder, takes_commands: bool) -> Access {
    match holder {
        Holder::Gateway(gateway) => of_gateway(&gateway),
        Holder::Subscriber(subscriber) => Access::Subscriber {
            owner: subscriber.common_name,
            filters: subscriber.filters,
            requests: takes_commands.then(|| COMMANDS_TOPIC.into()),
        },
        Holder::Invitation(channel) => {
            let (publish, subscribe) = (control::status_topic(&channel), control::ack_topic(&channel));
            Access::Within { owner: channel, publish: vec![publish], subscribe: vec![subscribe] }
        }
    }
}

/// A gateway may publish as itself, and read its own control topics.
pub(crate) fn of_gateway(gateway: &str) -> Access {
    let publish = vec![format!("cdm/{gateway}"), control::status_topic(gateway)];
    Access::Within { owner: gateway.into(), publish, subscribe: vec![control::control_topic(gateway)] }
}

/// Returns the name in the certificate of a sink without a `url`. No gateway can have it, because of the slash.
pub(crate) fn sink_user(sink: &Sink) -> String {
    format!("sink/{}", sink.name)
}

/// Returns the rights of central, sinks, gateways, invitations and subscribers as an ACL file for Mosquitto, where a certificate's
/// name is its user name.
pub fn mosquitto_acl(db: &Reader, config: &Config, now: Time) -> Result<String> {
    let mut acl = format!(
        "# Written by `weir gateway acl`. Write it again after inviting, adding or revoking a gateway or a subscriber,\n# and after changing the sinks without a url.\n\nuser {CENTRAL_NAME}\n"
    );
    acl.push_str("topic read cdm/#\ntopic read status/#\ntopic write control/#\ntopic readwrite results/#\ntopic readwrite centrals/#\n");
    if config.broker.commands {
        writeln!(acl, "topic read {COMMANDS_TOPIC}")?;
    }
    let mut subscribers = subscribers::all(db)?;
    subscribers.retain(|subscriber| !subscriber.revoked);
    // A continuous query may publish its results on any topic that a subscriber reads.
    let central_filters: BTreeSet<_> =
        subscribers.iter().flat_map(|subscriber| &subscriber.filters).collect();
    for filter in central_filters {
        writeln!(acl, "topic write {filter}")?;
    }
    // A sink stops at the first topic that it may not publish on, and its topics depend on what gateways send.
    for sink in config.sinks.iter().filter(|sink| sink.url.is_none()) {
        writeln!(acl, "\nuser {}\ntopic write #", sink_user(sink))?;
    }
    for own in credentials::all(db)?.chunk_by(|a, b| a.holder == b.holder) {
        let Holder::Gateway(gateway) = &own[0].holder else { continue };
        let revoked = own.iter().filter(|credential| credential.revoked).count();
        match sites::profile(db, gateway)?.broker_user {
            _ if revoked == own.len() => {}
            Some(user) => acl += &gateway_rules(&user, gateway),
            None if revoked == 0 => acl += &gateway_rules(gateway, gateway),
            None => tracing::warn!(
                "{gateway} is left out: Mosquitto cannot tell its revoked certificate from its new one, so use `weir gateway invite`, or give the gateway a new id"
            ),
        }
    }
    for invitation in invitations::all(db)?
        .iter()
        .filter(|invitation| invitation.used.is_none() && now < invitation.expires)
    {
        let (channel, gateway) = (&invitation.channel, &invitation.gateway);
        let [publish, subscribe] = [control::status_topic(channel), control::ack_topic(channel)];
        writeln!(acl, "\nuser {}\ntopic write {publish}\ntopic read {subscribe}", invitation_user(channel))?;
        // No certificate has this name until the box has enrolled, so it can start at once.
        acl += &gateway_rules(invitation.broker_user.as_ref().unwrap_or(gateway), gateway);
    }
    for subscriber in &subscribers {
        writeln!(acl, "\nuser {}", subscriber.common_name)?;
        for filter in &subscriber.filters {
            writeln!(acl, "topic read {filter}")?;
        }
        if config.broker.commands {
            writeln!(acl, "topic write {COMMANDS_TOPIC}")?;
        }
    }
    Ok(acl)
}

fn gateway_rules(user: &str, gateway: &str) -> String {
    format!(
        "\nuser {user}\ntopic write cdm/{gateway}/+\ntopic write status/{gateway}\ntopic read control/{gateway}/#\n"
    )
}
