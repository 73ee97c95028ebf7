//! `weir alarms`: lists the alarms that are raised now, and the latest times that any was raised or cleared.

use anyhow::Result;
use ureq::http::Method;
use weir_central::api::{AlarmEvent, Alarms, MuteStatus};

use crate::client::central::CentralOptions;
use crate::output::{Format, describe, print};

#[derive(clap::Args)]
pub struct Options {
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let alarms: Alarms = options.central.connect()?.json(Method::GET, &["alarms"], &[])?;
    if options.format == Format::Json {
        return print(serde_json::to_string(&alarms)?);
    }
    let lines = |events: &[AlarmEvent]| {
        events.iter().rev().map(|event| format!("\n  {}", describe::alarm_event(event))).collect::<String>()
    };
    let raised = if alarms.raised.is_empty() { "No alarm is raised." } else { "Raised now:" };
    let latest = if alarms.latest.is_empty() { "" } else { "\nLatest:" };
    print(format!("{raised}{}{latest}{}", lines(&alarms.raised), lines(&alarms.latest)))?;
    alarms.mutes.iter().try_for_each(|MuteStatus { alarm, target, until }| {
        print(format!("Muted until {until}: {} at {target}", alarm.as_deref().unwrap_or("every alarm")))
    })
}
