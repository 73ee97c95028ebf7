//! Protects an HTTP port from cross-site requests and DNS rebinding, by which a foreign web page could use
//! the port through its visitor's browser.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};

/// Refuses a request whose `Origin` is another site. With `loopback_only`, also refuses one whose `Host` is
/// not a name of the loopback interface. The error is the message for the client.
pub fn check(headers: &HeaderMap, loopback_only: bool) -> Result<(), String> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let host = text(header::HOST).unwrap_or_default();
    if loopback_only && !host.parse().is_ok_and(|host| is_loopback(&host)) {
        return Err(format!(
            "the host {host:?} is refused: without tokens, only localhost and loopback addresses are served"
        ));
    }
    match text(header::ORIGIN) {
        Some(origin)
            if origin.split_once("://").is_none_or(|(_, site)| !site.eq_ignore_ascii_case(&host)) =>
        {
            Err(format!("requests from the web page at {origin:?} are refused"))
        }
        _ => Ok(()),
    }
}

fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(host: &str, origin: Option<&str>) -> bool {
        let mut headers = HeaderMap::new();
        headers.insert(header::HOST, host.parse().unwrap());
        headers.extend(origin.map(|origin| (header::ORIGIN, origin.parse().unwrap())));
        check(&headers, true).is_ok()
    }

    #[test]
    fn only_this_machine_and_this_site_get_in() {
        assert!(allowed("127.0.0.1:8080", None));
        assert!(allowed("[::1]:8080", None));
        assert!(allowed("localhost:8080", Some("http://localhost:8080")));
        assert!(!allowed("rebound.example:8080", None));
        assert!(!allowed("127.0.0.1.example", None));
        assert!(!allowed("localhost:8080", Some("http://localhost:3000")));
        assert!(!allowed("localhost:8080", Some("null")));
    }
}
