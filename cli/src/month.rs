//! What the monthly figures of `weir simulate`, `weir init` and `weir tune tolerance` assume: the option that
//! sets the keep-alive, and the sentences that state the assumptions in a report.
//!
//! A file's cost is scaled to a month of billed bytes. Those include *keep-alives*, the pings that hold a
//! silent connection open. A gateway with a *budget*, a limit on bytes, may ping less often than it is
//! configured to.

use weir_analysis::cost::MonthBasis;
use weir_cdm::billing;
use weir_analysis::estimate::DEFAULT_KEEP_ALIVE;
use weir_cdm::time::{self, DAY, HOUR, MINUTE, SECOND};
use weir_cdm::units::{Budget, Span};
use weir_gateway::budget::BudgetAllocator;

use crate::output::figure;

/// The limits of a gateway's `uplink.keep_alive`.
const MIN_KEEP_ALIVE: Span = Span::from_nanos(5 * SECOND);
const MAX_KEEP_ALIVE: Span = Span::from_nanos(18 * HOUR);

#[derive(clap::Args)]
pub struct LinkOptions {
    /// Assume that the gateway pings central this often when it is silent (its uplink.keep_alive setting)
    #[arg(
        long,
        value_name = "TIME",
        default_value_t = Span::from_nanos(DEFAULT_KEEP_ALIVE),
        value_parser = parse_keep_alive
    )]
    keep_alive: Span,
}

impl LinkOptions {
    /// Returns the keep-alive that the user gave, unless it is a gateway's default.
    pub fn unusual_keep_alive(&self) -> Option<Span> {
        Some(self.keep_alive).filter(|keep_alive| keep_alive.nanos() != DEFAULT_KEEP_ALIVE)
    }

    /// Returns how often a gateway pings. A budget spaces the pings out if it cannot pay for them.
    pub fn keep_alive(&self, budget: Option<Budget>) -> Span {
        let mut allocator = BudgetAllocator::default();
        allocator.set_own(budget, 0);
        let spaced =
            time::to_nanos(allocator.affordable_interval(billing::ping(), self.keep_alive.duration()));
        Span::from_nanos(time::floor(spaced, SECOND).min(MAX_KEEP_ALIVE.nanos()))
    }
}

fn parse_keep_alive(text: &str) -> Result<Span, String> {
    let span = text.parse::<Span>().map_err(|error| error.to_string())?;
    if !(MIN_KEEP_ALIVE..=MAX_KEEP_ALIVE).contains(&span) {
        return Err("it must be from 5s to 18h".into());
    }
    Ok(span)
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
    format!(
        "A month is 30 days like the {} that {source} covers{left_out}.\nIt is billed with acknowledgements, TLS, TCP/IP, reports and a keep-alive of {}.\n",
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
