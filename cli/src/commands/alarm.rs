//! `weir alarm`: adds and drops alarm rules, and acknowledges and mutes alarms. `weir alarms` lists those that are raised.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ureq::http::Method;
use weir_cdm::decimal::Decimal;
use weir_cdm::units::Span;
use weir_central::api::{
    AcknowledgeRequest, AlarmEvent, AlarmKind, AlarmRule, AlarmRuleStatus, GatewayState, MuteRequest,
};

use crate::client::central::{CentralClient, CentralOptions, NamedResource};
use crate::client::orders::pause_before_poll;
use crate::output::{Format, escape_controls, print};

const WHAT_HEADING: &str = "What to watch";
const CONDITION_HEADING: &str = "With --when";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add an alarm, or replace the one with this name
    ///
    /// Gateways watch a condition on readings, and report each change at once. Central watches
    /// silence, budgets, modules and ids. An alarm also reaches gateways that join later.
    #[command(verbatim_doc_comment)]
    Add(Box<AddOptions>),
    /// List the alarms' rules, and where each is in force
    List {
        /// Print the result in this format
        #[arg(long, value_enum, default_value_t)]
        format: Format,
        #[command(flatten)]
        central: CentralOptions,
    },
    /// Remove an alarm's rule
    #[command(alias = "remove")]
    Drop(NamedResource),
    /// Say that somebody is dealing with a raised alarm
    #[command(alias = "acknowledge")]
    Ack {
        /// The alarm's name, or the id of one raised alarm
        alarm: String,
        /// Keep this note with the acknowledgement
        #[arg(long, default_value = "", hide_default_value = true)]
        note: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// Keep alarms from their webhooks for a time. One that is still raised at its end is sent then
    Mute {
        /// The alarm's name [default: every alarm]
        alarm: Option<String>,
        /// How long the mute lasts
        #[arg(long = "for", value_name = "TIME")]
        duration: Span,
        #[command(flatten)]
        scope: Scope,
    },
    /// End a mute early
    Unmute {
        /// The name that the mute was given for, if any
        alarm: Option<String>,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(clap::Args)]
pub struct Scope {
    /// Only at these gateways: ids or labels as KEY=VALUE, separated by commas [default: all]
    #[arg(long, value_name = "TARGET", value_delimiter = ',')]
    to: Vec<String>,
    #[command(flatten)]
    central: CentralOptions,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct AddOptions {
    /// The alarm's name. Central publishes it on results/NAME
    name: String,
    /// Watch this stream
    #[arg(long, help_heading = WHAT_HEADING)]
    stream: Option<String>,
    /// Raise the alarm for a device while this holds, as in "flow < 5 AND state = 'running'"
    #[arg(long, value_name = "CONDITION", group = "what", requires = "stream", allow_hyphen_values = true, help_heading = WHAT_HEADING)]
    when: Option<String>,
    /// Raise it when a gateway is overdue for this long. With --stream, when that or one of its devices is
    #[arg(long, value_name = "TIME", group = "what", help_heading = WHAT_HEADING)]
    silent: Option<Span>,
    /// Raise it when this share of a budget is spent, such as 90%
    #[arg(long, value_name = "PERCENT", group = "what", value_parser = parse_percent, help_heading = WHAT_HEADING)]
    budget: Option<u32>,
    /// Raise it when a gateway's relay module is refused or fails
    #[arg(long, group = "what", help_heading = WHAT_HEADING)]
    module_failed: bool,
    /// Raise it when two gateways have the same id
    #[arg(long, group = "what", help_heading = WHAT_HEADING)]
    duplicate_id: bool,
    /// Raise it only once the condition has held for this long
    #[arg(long = "for", value_name = "TIME", help_heading = CONDITION_HEADING)]
    duration: Option<Span>,
    /// Clear it only when a reading is this far back from its limit [default: the measure's tolerance]
    #[arg(long, value_name = "X", help_heading = CONDITION_HEADING)]
    hysteresis: Option<Decimal>,
    /// Keep it raised for at least this long [default: 1m]
    #[arg(long, value_name = "TIME", help_heading = CONDITION_HEADING)]
    hold: Option<Span>,
    /// Take a reading for late if it is older than this when it reaches the gateway [default: 15m]
    #[arg(long, value_name = "TIME", help_heading = CONDITION_HEADING)]
    late_after: Option<Span>,
    /// Send late alarms, such as those of a backfill, to the webhooks too
    #[arg(long, help_heading = CONDITION_HEADING)]
    send_late: bool,
    /// Send the alarm to this webhook. It may be given several times
    #[arg(long, value_name = "NAME")]
    webhook: Vec<String>,
    /// Wait this long for online gateways to confirm. The others get the alarm when they connect
    #[arg(long, default_value = "2m")]
    wait: Span,
    #[command(flatten)]
    scope: Scope,
}

fn parse_percent(text: &str) -> Result<u32, &'static str> {
    text.trim_end_matches('%').trim().parse().map_err(|_| "write a whole percentage, such as 90%")
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Add(options) => add(*options),
        Command::List { format, central } => {
            let statuses = rules(&central.connect()?)?;
            match format {
                Format::Json => print(serde_json::to_string(&statuses)?),
                Format::Table => statuses.iter().try_for_each(print_rule),
            }
        }
        Command::Drop(named) => named.delete("alarm-rules"),
        Command::Ack { alarm, note, scope: Scope { to, central } } => {
            let events: Vec<AlarmEvent> =
                central.connect()?.post(&["acknowledgements"], &AcknowledgeRequest { alarm, to, note })?;
            events
                .iter()
                .try_for_each(|event| print(format!("Acknowledged: {}", escape_controls(&event.summary))))
        }
        Command::Mute { alarm, duration, scope: Scope { to, central } } => {
            let subject = alarm.clone().unwrap_or_else(|| "Every alarm".into());
            let place = if to.is_empty() { String::new() } else { format!(" at {}", to.join(", ")) };
            central.connect()?.post_only(&["mutes"], &MuteRequest { alarm, to, duration: Some(duration) })?;
            print(format!("{subject} is muted{place} for {duration}."))
        }
        Command::Unmute { alarm, scope: Scope { to, central } } => {
            central.connect()?.post_only(&["mutes"], &MuteRequest { alarm, to, duration: None })?;
            print("The mute has ended.")
        }
    }
}

fn rules(central: &CentralClient) -> Result<Vec<AlarmRuleStatus>> {
    central.json(Method::GET, &["alarm-rules"], &[])
}

/// Prints central's warnings about the rule of an alarm query, if that has one.
pub fn warn_of_unknown_names(query: &NamedResource) -> Result<()> {
    // A central of the first release has no rules.
    let own = rules(&query.central.connect()?)
        .unwrap_or_default()
        .into_iter()
        .filter(|status| status.name == query.name);
    own.flat_map(|status| status.warnings)
        .for_each(|warning| eprintln!("warning: {}", escape_controls(&warning)));
    Ok(())
}

fn add(options: AddOptions) -> Result<()> {
    let AddOptions {
        name,
        stream,
        when,
        silent,
        budget,
        module_failed,
        duplicate_id,
        duration,
        hysteresis,
        hold,
        late_after,
        send_late,
        webhook,
        wait,
        scope,
    } = options;
    let rule = AlarmRule {
        stream,
        when,
        duration,
        hysteresis,
        hold,
        late_after,
        send_late,
        silent,
        budget_percent: budget,
        module_failed,
        duplicate_id,
        to: scope.to,
        webhooks: webhook,
    };
    let central = scope.central.connect()?;
    central.text(Method::PUT, &["alarm-rules", &name], &serde_json::to_vec(&rule)?)?;
    let began = Instant::now();
    let status = loop {
        let status = rules(&central)?
            .into_iter()
            .find(|status| status.name == name)
            .context("the alarm has been dropped meanwhile")?;
        let is_awaited = |id: &String, state| status.pending.contains(id) && state == GatewayState::Online;
        if began.elapsed() >= wait.duration()
            || !central.fleet()?.gateways.iter().any(|gateway| is_awaited(&gateway.id, gateway.state))
        {
            break status;
        }
        pause_before_poll(began);
    };
    print_rule(&status)?;
    ensure!(status.refusals.is_empty(), "the alarm is added, but some gateways do not watch it");
    Ok(())
}

fn print_rule(status: &AlarmRuleStatus) -> Result<()> {
    let AlarmRuleStatus { name, rule, built_in, gateways, pending, refusals, warnings } = status;
    let receivers = if rule.webhooks.is_empty() { "no webhook".into() } else { rule.webhooks.join(", ") };
    let targets = if rule.to.is_empty() { String::new() } else { format!(", at {}", rule.to.join(", ")) };
    let origin = if *built_in { " (built in)" } else { "" };
    let mut lines = vec![format!("{name}{origin}: {}{targets}; calls {receivers}", describe_rule(rule))];
    lines.push(format!(
        "  in force for {} gateway{}",
        gateways.len(),
        if gateways.len() == 1 { "" } else { "s" }
    ));
    lines.extend((!pending.is_empty()).then(|| format!("  not yet confirmed by {}", pending.join(", "))));
    lines.extend(refusals.iter().map(|(gateway, cause)| format!("  refused by {gateway}: {cause}")));
    lines.extend(warnings.iter().map(|warning| format!("  warning: {warning}")));
    lines.iter().try_for_each(|line| print(escape_controls(line)))
}

fn describe_rule(rule: &AlarmRule) -> String {
    let stream = rule.stream.as_deref();
    match rule.kind() {
        AlarmKind::Reading => {
            let duration = rule.duration.map(|duration| format!(" for {duration}")).unwrap_or_default();
            format!(
                "{} has {}{duration}",
                stream.unwrap_or_default(),
                rule.when.as_deref().unwrap_or_default()
            )
        }
        AlarmKind::Silence => {
            let subject =
                stream.map_or("a gateway".into(), |stream| format!("{stream} or one of its devices"));
            format!("{subject} is overdue for {}", rule.silent.unwrap_or_default())
        }
        AlarmKind::Budget => format!("{}% of a budget is spent", rule.budget_percent.unwrap_or_default()),
        AlarmKind::Module => "a module has failed".into(),
        AlarmKind::DuplicateId => "two gateways have the same id".into(),
    }
}
