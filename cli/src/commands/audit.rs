//! `weir audit` lists the changes that admins have made. Commands that work directly on a store record theirs here too.

use anyhow::Result;
use weir_central::api::AuditEntry;
use weir_central::database::Store;
use weir_central::model::AuditRecord;

use crate::client::central::{CentralOptions, user_name};
use crate::output::{Format, escape_controls, print};

/// Details are cut to this length, unless the format is JSON.
const MAX_SHOWN_CHARACTERS: usize = 200;

#[derive(clap::Args)]
pub struct Options {
    /// Show this many of the latest entries
    #[arg(long, default_value_t = 100)]
    limit: u32,
    /// Show only entries with a lower id than this
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let before = options.before.map(|id| format!("&before={id}")).unwrap_or_default();
    let entries: Vec<AuditEntry> =
        options.central.connect()?.query(&["audit"], &format!("limit={}{before}", options.limit))?;
    if options.format == Format::Json {
        return print(serde_json::to_string(&entries)?);
    }
    for AuditEntry { id, time, via, user, action, details, outcome } in entries.into_iter().rev() {
        let details: String = details.unwrap_or_default().chars().take(MAX_SHOWN_CHARACTERS).collect();
        let [user, outcome] = [user, outcome].map(|known| known.unwrap_or_else(|| "unknown".into()));
        print(escape_controls(
            format!("{id} {time} {user} ({via}) {action}: {outcome} {details}").trim_end(),
        ))?;
    }
    Ok(())
}

/// Records a change that this process has made directly in the store.
pub fn record_local(store: &Store, action: String) -> Result<()> {
    let (time, via, outcome) = (weir_service::now(), "local".into(), Some("done".into()));
    let record = AuditRecord { time, via, user: user_name(), action, details: None, outcome };
    store.write(|tx| weir_central::repository::audit::add(tx, &record).map(drop))
}
