//! An HTTP server as the target of a sink. Messages are POSTed many at a time, and count as delivered with a 2xx.
//!
//! A server answers 400 to one bad message, and also to every message if the sink has the wrong URL or format. To pass
//! over those would lose all readings, so a 400 blames a message only once the server has taken another.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::sync::oneshot;
use ureq::Agent;
use ureq::http::{HeaderValue, StatusCode, Uri, header};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, parse_pem};
use weir_mqtt::Secret;

use crate::config::Sink;
use crate::features::sinks::{Message, Refusal};
use crate::model::SinkFormat;
use crate::runtime::http_client::{new_agent, root_certificates};

/// A request has at most this many bytes of messages, unless a single one is larger.
const MAX_REQUEST_BYTES: usize = 512 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of an answer is read, and how much of it is quoted in an error.
const MAX_ANSWER_BYTES: u64 = 16 << 10;
const MAX_QUOTED_CHARS: usize = 300;
/// What InfluxDB says when it has understood a request, and has dropped some of its lines for their content.
const PARTIAL_WRITE: &str = "partial write";
/// A delivery fails once a server that has taken nothing has refused this many messages.
const MAX_DOUBTFUL_REFUSALS: usize = 100;

pub struct HttpTarget {
    agent: Agent,
    uri: Uri,
    format: SinkFormat,
    authorization: Option<HeaderValue>,
    /// What an error must not quote.
    secrets: Vec<String>,
    /// It is lowered when the server finds a request too large.
    max_request_bytes: usize,
    /// Whether the server has taken a request since the last delivery that failed.
    is_known_to_work: bool,
}

impl HttpTarget {
    pub fn new(sink: &Sink, uri: Uri, login: Option<(String, Secret)>, folder: &Path) -> Result<Self> {
        let token = sink.token.as_ref().map(|source| source.read(folder)).transpose()?;
        let mut secrets = Vec::from_iter(uri.query().map(String::from));
        let parameters = uri
            .query()
            .into_iter()
            .flat_map(|query| query.split('&'))
            .filter_map(|pair| pair.split_once('='));
        secrets.extend(
            parameters
                .filter(|(name, _)| !["db", "rp", "org", "bucket", "precision"].contains(name))
                .map(|(_, value)| value.into()),
        );
        let credentials = match (token, login) {
            (Some(token), _) => Some((
                if sink.format == SinkFormat::Influx { "Token" } else { "Bearer" },
                token.expose().to_owned(),
            )),
            (None, Some((user, password))) => {
                secrets.push(password.expose().into());
                Some(("Basic", BASE64_STANDARD.encode(format!("{user}:{}", password.expose()))))
            }
            (None, None) => None,
        };
        let mut authorization = None;
        if let Some((scheme, text)) = credentials {
            let value = HeaderValue::from_str(&format!("{scheme} {text}"));
            authorization = Some(
                value
                    .ok()
                    .context("token holds a line end or another control character; keep it to one line")?,
            );
            secrets.push(text);
        }
        secrets.retain(|secret| !secret.is_empty());
        Ok(Self {
            agent: agent_for(sink, folder)?,
            uri,
            format: sink.format,
            authorization,
            secrets,
            max_request_bytes: MAX_REQUEST_BYTES,
            is_known_to_work: false,
        })
    }

    pub async fn deliver(&mut self, messages: &[Message]) -> Result<Vec<Refusal>> {
        let outcome = self.post_in_parts(messages).await;
        self.is_known_to_work &= outcome.is_ok();
        outcome
    }

    /// A request that is refused for its content is sent again in halves, until only the bad messages are refused.
    async fn post_in_parts(&mut self, messages: &[Message]) -> Result<Vec<Refusal>> {
        // The causes of the refusals that may be no fault of their messages.
        let mut doubtful = Vec::new();
        let mut refusals = Vec::new();
        // The part to send next is the last.
        let mut parts = vec![messages];
        while let Some(part) = parts.pop() {
            if part.is_empty() {
                continue;
            }
            let (part, rest) = part.split_at(self.count_that_fit(part));
            parts.push(rest);
            let body = self.body(part);
            let body_bytes = body.len();
            let (status, answer) = self.post(body).await?;
            if status.is_success() {
                self.is_known_to_work = true;
                continue;
            }
            let cause = format!("the target answered {status}{}", self.quote(&answer));
            let blames_content = status == StatusCode::PAYLOAD_TOO_LARGE
                || self.format == SinkFormat::Influx && answer.contains(PARTIAL_WRITE);
            match part {
                _ if !matches!(status.as_u16(), 400 | 413 | 422) => bail!(cause),
                [only] => {
                    if !blames_content {
                        doubtful.push(cause.clone());
                    }
                    refusals.push(Refusal { readings: only.readings, cause });
                    if !self.is_known_to_work && doubtful.len() >= MAX_DOUBTFUL_REFUSALS {
                        break;
                    }
                }
                _ => {
                    // One oversized message says nothing of the size that suits the others.
                    let has_large_message = part.iter().any(|message| 2 * message.payload.len() > body_bytes);
                    if status == StatusCode::PAYLOAD_TOO_LARGE && !has_large_message {
                        self.max_request_bytes = body_bytes / 2;
                    }
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
            }
        }
        match doubtful.first() {
            Some(cause) if !self.is_known_to_work => {
                bail!("{cause}; it takes no message, so check url and format")
            }
            _ => Ok(refusals),
        }
    }

    /// Returns how many of the first messages fit in a request. The first always does.
    fn count_that_fit(&self, messages: &[Message]) -> usize {
        let mut bytes = 0;
        let fitting = messages.iter().take_while(|message| {
            bytes += message.payload.len() + 1;
            bytes <= self.max_request_bytes
        });
        fitting.count().max(1)
    }

    fn body(&self, messages: &[Message]) -> Vec<u8> {
        let payloads: Vec<&[u8]> = messages.iter().map(|message| &message.payload[..]).collect();
        match self.format {
            SinkFormat::Json => [b"[", &payloads.join(&b',')[..], b"]"].concat(),
            SinkFormat::Influx => [&payloads.join(&b'\n')[..], b"\n"].concat(),
        }
    }

    /// Returns the status and the start of the answer.
    async fn post(&self, body: Vec<u8>) -> Result<(StatusCode, String)> {
        let content_type = match self.format {
            SinkFormat::Json => "application/json",
            SinkFormat::Influx => "text/plain; charset=utf-8",
        };
        let mut request = self.agent.post(self.uri.clone()).content_type(content_type);
        if let Some(value) = &self.authorization {
            request = request.header(header::AUTHORIZATION, value.clone());
        }
        let (reply, outcome) = oneshot::channel();
        // The runtime would wait for one of its own threads, so a target that hangs would keep central from stopping.
        std::thread::Builder::new().name("sink".into()).spawn(move || {
            let _ = reply.send(request.send(&body[..]).map(|mut response| {
                let mut answer = Vec::new();
                // The status is all that counts, so an answer that breaks off is no failure.
                let _ = response.body_mut().as_reader().take(MAX_ANSWER_BYTES).read_to_end(&mut answer);
                (response.status(), String::from_utf8_lossy(&answer).into_owned())
            }));
        })?;
        outcome.await?.map_err(|error| anyhow!("cannot reach the target{}", self.quote(&error.to_string())))
    }

    /// Returns a colon and the start of a text, on one line and without secrets. An empty text stays empty.
    fn quote(&self, text: &str) -> String {
        let hidden =
            self.secrets.iter().fold(text.trim().to_owned(), |text, secret| text.replace(secret, "<secret>"));
        let line: String = hidden.replace(char::is_control, " ").chars().take(MAX_QUOTED_CHARS).collect();
        if line.is_empty() { line } else { format!(": {line}") }
    }
}

/// Returns a client with the certificates that the sink's `tls` names.
fn agent_for(sink: &Sink, folder: &Path) -> Result<Agent> {
    let read = |key: &str, path: &Path| {
        let path = folder.join(path);
        std::fs::read(&path).with_context(|| format!("cannot read tls.{key}, {}", path.display()))
    };
    let certificates = |key: &str, path: &Path| -> Result<Vec<Certificate<'static>>> {
        let pem = read(key, path)?;
        let found: Vec<_> = parse_pem(&pem)
            .filter_map(|item| {
                if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None }
            })
            .collect();
        if found.is_empty() {
            bail!("tls.{key} has no certificate; give a PEM file");
        }
        Ok(found)
    };
    let files = sink.tls.clone().unwrap_or_default();
    let roots = match &files.ca {
        Some(path) => certificates("ca", path)?.into(),
        None => root_certificates(),
    };
    let mut identity = None;
    if let Some((cert, key)) = files.cert.zip(files.key) {
        let key = PrivateKey::from_pem(&read("key", &key)?)
            .ok()
            .context("tls.key has no private key; give a PEM file")?;
        identity = Some(ClientCert::new_with_certs(&certificates("cert", &cert)?, key));
    }
    Ok(new_agent(REQUEST_TIMEOUT, roots, identity))
}
