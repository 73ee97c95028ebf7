//! Sets a site up for the datagram link.

use weir_testkit::http::metric;

use super::{DatagramProxy, Site};

impl Site {
    /// Makes central listen for datagrams on the port that has its broker's number.
    pub fn listen_for_datagrams(&self) {
        let settings = self.read("central.toml");
        self.write("central.toml", format!("datagram.listen = '127.0.0.1:{}'\n{settings}", self.broker));
    }

    /// Gives the gateway the config that `weir gateway add` prints, with the site's ports and stream, and with
    /// `transport = "udp"`.
    pub fn enrol_for_datagrams(&self) {
        let (printed, own) = (self.weir("gateway add site-1"), self.read("gateway.toml"));
        let head = printed[..printed.find("[[stream]]").unwrap()]
            .replace("\"gateway-data\"", "'gateway'")
            .replace(":1883\"", &format!(":{}\"", self.local))
            .replace("[uplink]\n", "[uplink]\ntransport = 'udp'\nmax_backoff = '300ms'\n");
        let stream = &own[own.find("[[stream]]").unwrap()..];
        self.write("gateway.toml", format!("http = '127.0.0.1:{}'\n{head}{stream}", self.gateway_http));
    }

    /// Sends the gateway's datagrams through a proxy. Nothing takes TCP on its port, so MQTT cannot step in.
    pub fn interpose_for_datagrams(&self) -> DatagramProxy {
        let proxy = DatagramProxy::start(self.broker);
        self.edit("gateway.toml", &format!(":{}\"", self.broker), &format!(":{}\"", proxy.port));
        proxy
    }

    /// Returns the metric of central that is named `weir_central_datagram_` and then `name`.
    pub fn datagram_metric(&self, name: &str) -> u64 {
        metric(self.http, &format!("weir_central_datagram_{name}"))
    }
}
