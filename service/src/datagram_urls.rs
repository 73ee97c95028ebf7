//! Parses and prints the addresses at which gateways reach central over UDP.

use std::fmt;

use weir_mqtt::{BrokerUrl, BrokerUrls};

const MAX_URLS: usize = 64;

/// `udp://HOST[:PORT]`. The port is 8883 unless it is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DatagramUrl {
    pub host: String,
    pub port: u16,
}

impl DatagramUrl {
    fn parse(text: &str) -> Result<Self, String> {
        let authority = text.trim().strip_prefix("udp://");
        let url = authority.and_then(|authority| format!("mqtts://{authority}").parse::<BrokerUrl>().ok());
        url.map(|url| Self::from(&url)).ok_or_else(|| "write central's address as udp://HOST:PORT".into())
    }
}

impl From<&BrokerUrl> for DatagramUrl {
    fn from(url: &BrokerUrl) -> Self {
        Self { host: url.host.clone(), port: url.port }
    }
}

impl fmt::Display for DatagramUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(out, "udp://[{host}]:{port}")
        } else {
            write!(out, "udp://{host}:{port}")
        }
    }
}

/// One URL or, for several centrals, a list. It is never empty.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "UrlSetting")]
pub struct DatagramUrls(Vec<DatagramUrl>);

/// The two forms that a config file may use for [`DatagramUrls`].
#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "write \"udp://HOST:PORT\" in quotes, or a list of such URLs")]
enum UrlSetting {
    One(String),
    Several(Vec<String>),
}

impl DatagramUrls {
    pub fn iter(&self) -> impl Iterator<Item = &DatagramUrl> {
        self.0.iter()
    }
}

impl From<DatagramUrl> for DatagramUrls {
    fn from(url: DatagramUrl) -> Self {
        Self(vec![url])
    }
}

impl From<&BrokerUrls> for DatagramUrls {
    fn from(urls: &BrokerUrls) -> Self {
        Self(urls.iter().map(DatagramUrl::from).collect())
    }
}

impl TryFrom<UrlSetting> for DatagramUrls {
    type Error = String;

    fn try_from(written: UrlSetting) -> Result<Self, String> {
        let texts = match written {
            UrlSetting::One(text) => vec![text],
            UrlSetting::Several(texts) => texts,
        };
        if !(1..=MAX_URLS).contains(&texts.len()) {
            return Err(format!("list from 1 to {MAX_URLS} addresses of central"));
        }
        texts.iter().map(|text| DatagramUrl::parse(text)).collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_take_a_default_port_and_ipv6_and_no_other_scheme() {
        let printed = |text| DatagramUrl::parse(text).map(|url| url.to_string());
        assert_eq!(printed("udp://example.org").unwrap(), "udp://example.org:8883");
        assert_eq!(printed("udp://[::1]:7").unwrap(), "udp://[::1]:7");
        assert!(["mqtt://a:1", "a:1", "udp://", "udp://a:b"].into_iter().all(|text| printed(text).is_err()));
        assert!(DatagramUrls::try_from(UrlSetting::Several(Vec::new())).is_err());
    }
}
