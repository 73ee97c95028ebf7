//! Checks and stores a webhook, and builds the request for one of its calls.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::Value;
use ureq::http::{HeaderName, HeaderValue, Uri};
use weir_cdm::topic::check_name;

use super::formats::Notification;
use super::template;
use crate::api::{AlarmEvent, WebhookRequest};
use crate::database::Transaction;
use crate::model::{BadRequest, WebhookFormat, WebhookSettings, bad_request};
use crate::repository::{alarm_rules, continuous, webhooks};

const MAX_TEMPLATE_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 32;
const JSON: &str = "application/json";
const CONTENT_TYPE: &str = "content-type";
/// PagerDuty wants its key in the body. It is given as this header, so that it comes from a file like other secrets.
const ROUTING_KEY: &str = "x-routing-key";
/// Central sets these itself.
const RESERVED_HEADERS: [&str; 5] =
    ["host", "content-length", "transfer-encoding", "connection", "idempotency-key"];

/// An HTTP POST.
pub(crate) struct Post {
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// Adds a webhook, or replaces the settings of the one with this name. `sample` is for trying out a template.
pub(crate) fn register(
    tx: &Transaction<'_>,
    name: &str,
    request: WebhookRequest,
    sample: &AlarmEvent,
) -> Result<()> {
    let WebhookRequest { url, format, template, headers, ca } = request;
    check_name("a webhook's name", name).map_err(BadRequest)?;
    let is_http = |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    if !url.parse().is_ok_and(is_http) {
        bad_request!("a webhook's URL begins with http:// or https://");
    }
    let format =
        format.unwrap_or(if template.is_some() { WebhookFormat::Template } else { WebhookFormat::Json });
    if (format == WebhookFormat::Template) != template.is_some() {
        bad_request!("a webhook has either a format or a template");
    }
    if template.as_ref().is_some_and(|template| !(1..=MAX_TEMPLATE_BYTES).contains(&template.len())) {
        bad_request!("a template has 1 to {MAX_TEMPLATE_BYTES} bytes");
    }
    if let Some(ca) = &ca {
        let is_certificate = |block: &pem::Pem| block.tag() == "CERTIFICATE";
        if !pem::parse_many(ca).is_ok_and(|blocks| blocks.iter().any(is_certificate))
            || !url.starts_with("https://")
        {
            bad_request!("a certificate authority is given in PEM, and for a URL that begins with https://");
        }
    }
    let mut settings = WebhookSettings { format, template, headers: check_headers(headers)?, ca };
    let is_plain_text = |template: &String| {
        !template.replace(char::is_whitespace, "").contains("\":") && !template.trim_start().starts_with('[')
    };
    if settings.template.as_ref().is_some_and(is_plain_text) {
        settings.headers.entry(CONTENT_TYPE.into()).or_insert_with(|| "text/plain; charset=utf-8".into());
    }
    prepare(&url, &settings, &serde_json::to_string(sample)?).map_err(BadRequest)?;
    webhooks::add(tx, name, &url)?;
    webhooks::set_settings(tx, name, &settings)
}

/// Returns the headers by their names in lower case. No error quotes a value, which may be a secret.
fn check_headers(headers: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    if headers.len() > MAX_HEADERS {
        bad_request!("a webhook may have {MAX_HEADERS} headers");
    }
    let mut checked = BTreeMap::new();
    for (name, value) in headers {
        let Ok(name) = HeaderName::try_from(name) else {
            bad_request!("a header's name has only letters, digits and hyphens")
        };
        if RESERVED_HEADERS.contains(&name.as_str()) {
            bad_request!("central sets the header {name} itself");
        }
        if !value.is_ascii() || HeaderValue::try_from(&value).is_err() {
            bad_request!("the value of the header {name} must be printable ASCII");
        }
        checked.insert(name.as_str().into(), value);
    }
    Ok(checked)
}

/// Removes a webhook and its waiting calls, unless a continuous query or an alarm rule still uses it.
pub(crate) fn remove(tx: &Transaction<'_>, name: &str) -> Result<()> {
    if let Some(user) =
        continuous::all(tx)?.iter().find(|query| query.definition.webhook.as_deref() == Some(name))
    {
        bad_request!("the continuous query {} calls it; drop that first", user.name);
    }
    if let Some(user) =
        alarm_rules::all(tx)?.iter().find(|named| named.rule.webhooks.iter().any(|own| own == name))
    {
        bad_request!("the alarm {} calls it; drop that first", user.name);
    }
    if !webhooks::remove(tx, name)? {
        bad_request!("there is no webhook {name:?}");
    }
    Ok(())
}

/// Returns the request that tells a webhook of an alarm or a result, which `body` has in Weir's own JSON.
pub(crate) fn prepare(url: &str, settings: &WebhookSettings, body: &str) -> Result<Post, String> {
    let (mut url, mut headers) = (url.to_owned(), settings.headers.clone());
    let content_type = headers.entry(CONTENT_TYPE.into()).or_insert_with(|| JSON.into()).clone();
    if settings.format == WebhookFormat::Json {
        return Ok(Post { url, headers, body: body.into() });
    }
    let source: Value = serde_json::from_str(body).map_err(|error| error.to_string())?;
    let (notification, uri) = (Notification::new(&source), url.parse::<Uri>().unwrap_or_default());
    let body = match settings.format {
        WebhookFormat::Slack => notification.slack().to_string(),
        WebhookFormat::Teams => notification.teams().to_string(),
        WebhookFormat::Pagerduty => {
            let in_url = uri
                .query()
                .into_iter()
                .flat_map(|query| query.split('&'))
                .find_map(|pair| pair.strip_prefix("routing_key="));
            notification
                .pagerduty(headers.get(ROUTING_KEY).map(String::as_str).or(in_url).unwrap_or_default())
                .to_string()
        }
        WebhookFormat::Alertmanager => {
            if uri.path_and_query().is_none_or(|path| path == "/") {
                url = format!("{}/api/v2/alerts", url.trim_end_matches('/'));
            }
            notification.alertmanager().to_string()
        }
        WebhookFormat::Json | WebhookFormat::Template => {
            let mut values = source.clone();
            values["summary"] = notification.summary.into();
            template::render(settings.template.as_deref().unwrap_or_default(), &content_type, &values)?
        }
    };
    Ok(Post { url, headers, body })
}
