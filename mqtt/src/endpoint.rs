//! Parses and prints the URLs of MQTT brokers.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

/// `mqtt://HOST[:PORT]` or `mqtts://HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct BrokerUrl {
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

impl BrokerUrl {
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }
}

impl FromStr for BrokerUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            return Err(
                "a broker's URL may not hold credentials; give the user name and password apart".into()
            );
        }
        let refusal =
            || format!("\"{text}\" is not a broker's URL; write mqtt://HOST:PORT or mqtts://HOST:PORT");
        let (scheme, authority) = text.trim().trim_end_matches('/').split_once("://").ok_or_else(refusal)?;
        let (tls, usual_port) = match scheme.to_lowercase().as_str() {
            "mqtt" | "tcp" => (false, 1883),
            "mqtts" | "ssl" => (true, 8883),
            _ => return Err(refusal()),
        };
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => (host, port.parse().map_err(|_| refusal())?),
            _ => (authority, usual_port),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        if host.is_empty() || host.contains(['/', ' ']) {
            return Err(refusal());
        }
        Ok(Self { host: host.into(), port, tls })
    }
}

impl TryFrom<String> for BrokerUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, tls } = self;
        let scheme = if *tls { "mqtts" } else { "mqtt" };
        if host.contains(':') {
            write!(out, "{scheme}://[{host}]:{port}")
        } else {
            write!(out, "{scheme}://{host}:{port}")
        }
    }
}

/// One URL or, for the nodes of one broker, a list.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "UrlSetting")]
pub struct BrokerUrls {
    pub first: BrokerUrl,
    others: Vec<BrokerUrl>,
}

/// The two forms that a config file may use for [`BrokerUrls`].
#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "write a broker's URL in quotes, or a list of them")]
enum UrlSetting {
    One(String),
    Several(Vec<String>),
}

impl BrokerUrls {
    pub fn iter(&self) -> impl Iterator<Item = &BrokerUrl> {
        std::iter::once(&self.first).chain(&self.others)
    }
}

impl From<BrokerUrl> for BrokerUrls {
    fn from(first: BrokerUrl) -> Self {
        Self { first, others: Vec::new() }
    }
}

impl TryFrom<UrlSetting> for BrokerUrls {
    type Error = String;

    fn try_from(written: UrlSetting) -> Result<Self, String> {
        const MAX_URLS: usize = 64;
        let texts = match written {
            UrlSetting::One(text) => vec![text],
            UrlSetting::Several(texts) => texts,
        };
        match &texts.iter().map(|text| text.parse()).collect::<Result<Vec<BrokerUrl>, _>>()?[..] {
            [first, others @ ..] if others.iter().any(|other| other.tls != first.tls) => {
                Err("a broker's URLs must be all mqtts:// or all mqtt://".into())
            }
            [first, others @ ..] if others.len() < MAX_URLS => {
                Ok(Self { first: first.clone(), others: others.into() })
            }
            _ => Err(format!("list from 1 to {MAX_URLS} URLs of the broker")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_not_empty_and_never_falls_back_to_plain_text() {
        let list = |texts: &[&str]| {
            BrokerUrls::try_from(UrlSetting::Several(texts.iter().map(|&text| text.into()).collect()))
        };
        assert_eq!(
            list(&["mqtt://a", "mqtt://b:2"]).unwrap().iter().map(|url| url.port).collect::<Vec<_>>(),
            [1883, 2]
        );
        assert!(list(&[]).is_err() && list(&["mqtts://a", "mqtt://b"]).is_err());
    }

    #[test]
    fn urls_take_default_ports_and_ipv6() {
        let printed = |text: &str| text.parse::<BrokerUrl>().map(|url| url.to_string());
        assert_eq!(printed("mqtts://example.org/").unwrap(), "mqtts://example.org:8883");
        assert_eq!(printed("mqtt://[::1]").unwrap(), "mqtt://[::1]:1883");
        assert_eq!(printed("tcp://[::1]:7").unwrap(), "mqtt://[::1]:7");
        assert!(printed("localhost:1883").is_err());
        assert!(!printed("mqtt://me:hunter2@host").unwrap_err().contains("hunter2"));
    }
}
