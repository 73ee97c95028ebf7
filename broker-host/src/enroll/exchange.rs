//! Sends a box's application to central, and waits for the answer.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use weir_cdm::control::enrollment::{Admission, Answer, Invitation};
use weir_cdm::control::{self, ack_topic, status_topic};
use weir_cdm::time::rfc3339;
use weir_mqtt::Publication;
use weir_mqtt::link::{Dialer, Link, Received};

use super::credentials::Credentials;

/// How long each attempt waits for the answer.
const WAITS: [Duration; 3] = [Duration::from_secs(5), Duration::from_secs(10), Duration::from_secs(20)];

pub(super) async fn apply(
    invitation: &Invitation,
    credentials: &Credentials,
    has_state: bool,
) -> Result<Admission> {
    let mut link = connect(invitation, credentials).await?;
    let application = control::encode(&credentials.application(invitation, has_state));
    let message = Publication::new(status_topic(&invitation.channel), application);
    for wait in WAITS {
        link.publish(&message);
        if let Ok(answer) = tokio::time::timeout(wait, next_answer(&mut link)).await {
            let answer = answer.context("the connection to central broke; run the same line again")?;
            link.close().await;
            return answer.map_err(|cause| anyhow!("central refuses the invitation: {cause}"));
        }
    }
    bail!(
        "central does not answer; check that it runs, and that a broker of your own has the rules of `weir gateway acl`, \
         and run the same line again"
    )
}

/// Connects to the first of the invitation's URLs that answers.
async fn connect(invitation: &Invitation, credentials: &Credentials) -> Result<Link> {
    let tls = Credentials::invitation_tls(invitation);
    let mut failures = Vec::new();
    for url in &invitation.urls {
        let client_id = invitation.channel.replace('%', "weir-");
        let mut dialer = Dialer::new(
            url.parse().map_err(anyhow::Error::msg)?,
            client_id,
            tls.as_ref(),
            &credentials.draft,
        )?;
        dialer.filters = vec![ack_topic(&invitation.channel)];
        match dialer.connect().await {
            Ok(link) => return Ok(link),
            Err(error) => failures.push(format!("{url}: {error}")),
        }
    }
    // This box's clock may be unset, so the expiry only explains a failure.
    if weir_service::now() >= invitation.expires {
        bail!(
            "the invitation expired at {}; `weir gateway invite` makes another",
            rfc3339(invitation.expires)
        );
    }
    bail!("cannot connect to central, or it has withdrawn the invitation: {}", failures.join("; "))
}

async fn next_answer(link: &mut Link) -> io::Result<Answer> {
    loop {
        for (message, _) in link.receive().await?.into_iter().filter_map(Received::into_message) {
            if let Ok(answer) = control::decode(&message.payload) {
                return Ok(answer);
            }
        }
    }
}
