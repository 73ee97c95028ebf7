//! Invites boxes, and admits them as gateways. [`weir_cdm::control::enrollment`] has the messages.
//!
//! An invitation works for one box's keys. If its id is in use, admitting the new box revokes the credentials of the old one.

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::{SecureRandom, SystemRandom};
use weir_cdm::control;
use weir_cdm::control::enrollment::{
    Admission, Answer, Application, CHANNEL_PREFIX, Invitation, Predecessor,
};
use weir_cdm::time::{DAY, SECOND, Time, rfc3339};
use weir_cdm::topic::check_filter;
use weir_datagram::PublicKey;
use weir_mqtt::tls::fingerprint;

use super::profiles::change_profile;
use crate::api::{InvitationRequest, IssuedInvitation, ProfileChange};
use crate::config::Config;
use crate::database::{Reader, Transaction};
use crate::features::credentials::{self as issuing, Authority};
use crate::model::{
    ALL_GATEWAYS, AuditRecord, BadRequest, GatewayRow, GatewayState, Profile, StoredInvitation, bad_request,
};
use crate::repository::{alarms, audit, credentials, gateways, invitations, sites, sources};

const DEFAULT_LIFETIME_NANOS: i64 = 7 * DAY;
const MAX_LIFETIME_NANOS: i64 = 366 * DAY;
const MAX_GATEWAYS_AT_ONCE: usize = 1_000;

/// What central needs in order to invite and admit boxes.
pub struct Registrar {
    /// `None` if central issues neither certificates nor datagram keys.
    authority: Option<Authority>,
    uses_certificates: bool,
    has_own_broker: bool,
    /// The URLs of the broker, or why central cannot invite.
    urls: Result<Vec<String>, String>,
    datagram_urls: Vec<String>,
}

impl Registrar {
    /// Opens the certificate authority, if the config has a use for one.
    pub fn new(config: &Config) -> Result<Self> {
        let broker = &config.broker;
        let has_authority = broker.certificates || config.datagram.is_some();
        let mut urls = config.public_urls().map_err(|error| error.to_string());
        if !broker.certificates
            && (broker.username.is_some() || urls.as_ref().is_ok_and(|urls| urls.first.tls))
        {
            urls = Err("the broker has accounts of its own, which central cannot issue; invitations need certificates = true under [broker]".into());
        }
        let datagram_urls = urls.as_ref().ok().and_then(|urls| config.public_datagram_urls(urls));
        Ok(Self {
            authority: has_authority.then(|| Authority::open(&config.data_dir())).transpose()?,
            uses_certificates: broker.certificates,
            has_own_broker: broker.listen.is_some(),
            datagram_urls: datagram_urls
                .iter()
                .flat_map(|urls| urls.iter())
                .map(ToString::to_string)
                .collect(),
            urls: urls.map(|urls| urls.iter().map(ToString::to_string).collect()),
        })
    }

    /// Makes an invitation for each id, in place of any earlier one. Call it through [`crate::hub::Hub::change_fleet`].
    pub fn invite(
        &self,
        tx: &Transaction<'_>,
        request: &InvitationRequest,
        now: Time,
    ) -> Result<Vec<IssuedInvitation>> {
        let lifetime = request.expires.map_or(DEFAULT_LIFETIME_NANOS, |expires| expires.nanos());
        if !(SECOND..=MAX_LIFETIME_NANOS).contains(&lifetime) {
            bad_request!("an invitation expires after 1s to 366d");
        }
        if !(1..=MAX_GATEWAYS_AT_ONCE).contains(&request.gateways.len()) {
            bad_request!("1 to {MAX_GATEWAYS_AT_ONCE} gateways can be invited at once");
        }
        let filters = request.remote_streams.iter().chain(&request.remote_commands);
        filters.map(String::as_str).try_for_each(check_filter).map_err(BadRequest)?;
        for (index, id) in request.gateways.iter().enumerate() {
            issuing::check_id(id).map_err(|error| BadRequest(error.to_string()))?;
            if id == ALL_GATEWAYS || id.contains(',') {
                bad_request!("--to could not name {id:?}: an id is not `{ALL_GATEWAYS}`, and has no comma");
            }
            if request.gateways[..index].contains(id) {
                bad_request!("{id} is named twice");
            }
        }
        invitations::remove_if(tx, |old| {
            old.expires.saturating_add(DAY) < now || request.gateways.contains(&old.gateway)
        })?;
        request
            .gateways
            .iter()
            .map(|id| self.invite_one(tx, id, request, now.saturating_add(lifetime)))
            .collect()
    }

    fn invite_one(
        &self,
        tx: &Transaction<'_>,
        id: &str,
        request: &InvitationRequest,
        expires: Time,
    ) -> Result<IssuedInvitation> {
        let urls = self.urls.clone().map_err(BadRequest)?;
        gateways::add(tx, id, GatewayState::Offline)?;
        let labels = request.labels.iter().map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        change_profile(tx, id, &ProfileChange { labels, ..ProfileChange::default() })?;
        let known = gateways::require(tx, id)?;
        let had_credentials = credentials::has_any(tx, id)?;

        let (secret, suffix) = (random_bytes::<16>()?, hex::encode(random_bytes::<6>()?));
        let channel = format!("{CHANNEL_PREFIX}{suffix}");
        let authority = self.authority.as_ref().filter(|_| self.uses_certificates);
        let tls = authority.map(|authority| authority.invitation_tls(&channel, expires)).transpose()?;
        let stored = StoredInvitation {
            channel: channel.clone(),
            gateway: id.into(),
            broker_user: had_credentials.then(|| format!("gateway/{suffix}")),
            secret_digest: fingerprint(&secret),
            expires,
            used: None,
        };
        invitations::add(tx, &stored, tls.as_ref().map(|tls| fingerprint(&tls.certificate)))?;
        let invitation =
            Invitation { gateway: id.into(), urls, channel, secret: secret.to_vec().into(), expires, tls };

        let mut command = vec![
            "weir-gateway".into(),
            "enroll".into(),
            URL_SAFE_NO_PAD.encode(control::encode(&invitation)),
        ];
        let old = known.link.clone().unwrap_or_default().remote;
        for (flag, given, old) in [
            ("--remote-streams", &request.remote_streams, old.streams),
            ("--remote-commands", &request.remote_commands, old.commands),
        ] {
            let filters = if given.is_empty() { &old } else { given };
            command.extend(filters.iter().map(|filter| format!("{flag}={filter}")));
        }
        let warnings = self.warnings(&known, had_credentials);
        Ok(IssuedInvitation { gateway: id.into(), command, expires: rfc3339(expires), warnings })
    }

    fn warnings(&self, gateway: &GatewayRow, had_credentials: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        if gateway.state != GatewayState::Revoked && (had_credentials || gateway.report.is_some()) {
            let fate = if self.uses_certificates {
                "the old one is then shut out"
            } else {
                "the old one has to be stopped"
            };
            warnings.push(format!(
                "{} is in use already; the box that enrols takes it over, and {fate}",
                gateway.id
            ));
        }
        if !self.uses_certificates {
            warnings
                .push("the broker uses no certificates, so the box cannot check central's identity".into());
        } else if !self.has_own_broker {
            warnings.push(
                "the broker needs the rules of `weir gateway acl` now, and again after the box has enrolled"
                    .into(),
            );
        }
        warnings
    }

    /// Answers an application on a channel.
    pub(crate) fn admit(
        &self,
        tx: &Transaction<'_>,
        channel: &str,
        application: &Application,
        now: Time,
    ) -> Result<Answer> {
        let found = invitations::find(tx, channel)?;
        let Some(mut invitation) =
            found.filter(|found| found.secret_digest == fingerprint(&application.secret))
        else {
            return Ok(Err("it is unknown, or a later invitation has taken its place".into()));
        };
        let Ok(datagram_key) = application.datagram_key.parse::<PublicKey>() else {
            return Ok(Err("its datagram key is malformed".into()));
        };
        let id = invitation.gateway.clone();
        if now >= invitation.expires {
            return Ok(Err(format!(
                "it expired at {}; `weir gateway invite {id}` makes another",
                rfc3339(invitation.expires)
            )));
        }
        tx.lock_gateway(&id)?;
        let keys = [application.public_key.as_slice(), datagram_key.as_bytes()].concat();
        let admission = match invitation.used.clone() {
            // The answer was lost, or the box could not write its files.
            Some((used_keys, admission)) if used_keys == keys => admission,
            Some(_) => return Ok(Err(format!("it has been used; `weir gateway invite {id}` makes another"))),
            None => {
                let admission = self.take_in(tx, &invitation, application, now)?;
                invitation.used = Some((keys, admission.clone()));
                invitations::update(tx, &invitation)?;
                admission
            }
        };
        let datagram_key = issuing::key_fingerprint(&datagram_key);
        if self.authority.is_some() && !credentials::exists(tx, &datagram_key)? {
            credentials::add(tx, &id, &datagram_key)?;
        }
        Ok(Ok(admission))
    }

    /// Shuts out any earlier box, and issues the certificate of the new one.
    fn take_in(
        &self,
        tx: &Transaction<'_>,
        invitation: &StoredInvitation,
        application: &Application,
        now: Time,
    ) -> Result<Admission> {
        let id = &invitation.gateway;
        let known = gateways::require(tx, id)?;
        let mut admission = Admission {
            certificate: None,
            central_datagram_key: self
                .authority
                .as_ref()
                .map(|authority| authority.datagram_key().public_key().to_string()),
            datagram_urls: self.datagram_urls.clone(),
            predecessor: predecessor(tx, &known)?,
        };
        credentials::revoke_keys(tx, id)?;
        gateways::set_state(tx, id, GatewayState::Offline, now)?;
        if !application.has_state {
            // The new box knows nothing of these, so it would never clear them. It raises again those that still hold.
            alarms::retire_of_gateway(tx, id)?;
        }
        if let Some(authority) = self.authority.as_ref().filter(|_| self.uses_certificates) {
            let certificate =
                authority.certify(invitation.broker_user.as_ref().unwrap_or(id), &application.public_key)?;
            credentials::add(tx, id, &fingerprint(&certificate))?;
            admission.certificate = Some(certificate.into());
        }
        let broker_user = invitation.broker_user.clone();
        sites::set_profile(tx, id, &Profile { is_removed: false, broker_user, ..sites::profile(tx, id)? })?;
        // A removed gateway's plan is not kept up to date.
        super::plans::renew(tx, &gateways::require(tx, id)?, now)?;
        let details = admission.predecessor.is_some().then(|| "in place of an earlier box".into());
        let (via, action, outcome) = ("mqtt".into(), format!("enroll {id}"), Some("done".into()));
        audit::add(tx, &AuditRecord { time: now, via, user: None, action, details, outcome })?;
        Ok(admission)
    }
}

/// Returns what central knows of the config file and the spending of the box that has an id.
fn predecessor(db: &Reader, gateway: &GatewayRow) -> Result<Option<Predecessor>> {
    let Some(report) = &gateway.report else { return Ok(None) };
    let link = gateway.link.clone().unwrap_or_default();
    let mut own = sources::of_gateway(db, &gateway.id)?;
    own.retain(|source| {
        gateway.reports_stream(&source.stream) && !link.setup.streams.contains(&source.stream)
    });
    Ok(Some(Predecessor {
        streams: own.into_iter().filter_map(|source| source.running_policy).collect(),
        transport: link.transport,
        send_every: link.send_every,
        own_budget: report.own_budget,
        granted: report.granted,
    }))
}

fn random_bytes<const LENGTH: usize>() -> Result<[u8; LENGTH]> {
    let mut bytes = [0; LENGTH];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(bytes)
}
