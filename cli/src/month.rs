//! What the monthly figures of `weir simulate`, `weir init` and `weir tune tolerance` assume: the options that
//! describe the gateway's uplink, and the sentences that state the assumptions in a report.
//!
//! A file's cost is scaled to a month of billed bytes. Those include *keep-alives*, the pings that hold a
//! silent connection open. A gateway with a *budget*, a limit on bytes, may ping less often than it is
//! configured to.

use weir_analysis::cost::MonthBasis;
use weir_analysis::links::Links;
use weir_cdm::billing::{Link, Transport};
use weir_cdm::time::{self, DAY, HOUR, MINUTE, SECOND};
use weir_cdm::units::{Budget, Span};
use weir_gateway::budget::BudgetAllocator;

use crate::output::figure;

/// The limits of a gateway's `uplink.keep_alive`.
const MIN_KEEP_ALIVE: Span = Span::from_nanos(5 * SECOND);
const MAX_KEEP_ALIVE: Span = Span::from_nanos(18 * HOUR);
/// The limits of its `uplink.send_every`.
const MIN_SEND_EVERY: Span = Span::from_nanos(SECOND);
const MAX_SEND_EVERY: Span = Span::from_nanos(DAY);

#[derive(clap::Args)]
pub struct LinkOptions {
    /// Assume this link to central (the gateway's uplink.transport setting)
    #[arg(long, value_name = "mqtt|udp", default_value_t)]
    pub transport: Transport,
    /// Assume that the gateway pings central this often when it is silent (its uplink.keep_alive setting)
    /// [default: 15m over MQTT, 1h over UDP]
    #[arg(long, value_name = "TIME", value_parser = between(MIN_KEEP_ALIVE, MAX_KEEP_ALIVE))]
    pub keep_alive: Option<Span>,
    /// Assume that frames wait and go together this often (the gateway's uplink.send_every setting)
    #[arg(long, value_name = "TIME", value_parser = between(MIN_SEND_EVERY, MAX_SEND_EVERY))]
    pub send_every: Option<Span>,
}

impl LinkOptions {
    /// Returns the links of a gateway with these settings and this budget.
    pub fn links(&self, budget: Option<Budget>) -> Links {
        let [mqtt, udp] = Transport::ALL.map(|transport| self.link(transport, budget));
        Links { transport: self.transport, mqtt, udp, budget }
    }

    /// A budget spaces the pings out if it cannot pay for them.
    fn link(&self, transport: Transport, budget: Option<Budget>) -> Link {
        let mut link = Link::new(transport);
        let mut allocator = BudgetAllocator::default();
        allocator.set_own(budget, 0);
        let wanted = self.keep_alive.map_or(link.keep_alive, Span::duration);
        let spaced = time::to_nanos(allocator.affordable_interval(transport.ping(), wanted));
        link.keep_alive = time::from_nanos(time::floor(spaced, SECOND).min(MAX_KEEP_ALIVE.nanos()));
        link.send_every = self.send_every.map(Span::duration);
        link
    }
}

/// Returns a parser for a length of time within these limits.
fn between(min: Span, max: Span) -> impl Fn(&str) -> Result<Span, String> + Clone {
    move |text| {
        let span = text.parse::<Span>().map_err(|error| error.to_string())?;
        if !(min..=max).contains(&span) {
            return Err(format!("it must be from {min} to {max}"));
        }
        Ok(span)
    }
}

pub fn describe_basis(basis: &MonthBasis) -> String {
    describe_basis_of("the file", basis)
}

/// `source` says what the figures were worked out from.
pub fn describe_basis_of(source: &str, basis: &MonthBasis) -> String {
    let left_out = if basis.left_out_seconds > 0.0 {
        format!(", without its break of {}", duration(basis.left_out_seconds))
    } else {
        String::new()
    };
    let headers = match basis.transport {
        Transport::Mqtt => "TLS, TCP/IP",
        Transport::Udp => "encryption, UDP/IP",
    };
    let waiting =
        basis.send_every.map(|every| format!(" Frames go together every {every}.")).unwrap_or_default();
    format!(
        "A month is 30 days like the {} that {source} covers{left_out}.\nIt is billed with acknowledgements, {headers}, reports and a keep-alive of {}.{waiting}\n",
        duration(basis.covered_seconds),
        basis.keep_alive
    )
}

/// Returns three digits of a length of time, in the longest unit of which it has at least two.
pub fn duration(seconds: f64) -> String {
    let units = [(DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes")];
    let nanos = seconds * SECOND as f64;
    let (unit, name) =
        units.into_iter().find(|(unit, _)| nanos >= 2.0 * *unit as f64).unwrap_or((SECOND, "s"));
    format!("{} {name}", figure(nanos / unit as f64))
}
