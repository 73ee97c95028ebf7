//! The task that applies the config's `[retention]` section, which saves space by replacing old readings with
//! totals (count, sum, minimum and maximum) over ever longer times.
//!
//! It works in short transactions, so that new readings are stored in between. Where several centrals share a
//! store, only their leader does this.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;
use weir_service::now;

use super::partitions::PartitionDropper;
use super::writer::Writer;
use crate::database::Transaction;
use crate::model::Retention;
use crate::repository;

/// Readings come of age by the clock alone, so retention looks for them this often.
const PASS_INTERVAL: Duration = Duration::from_secs(60);
const PAUSE_BETWEEN_COMMITS: Duration = Duration::from_millis(10);
/// A transaction begins no further step after this long.
const TIME_PER_COMMIT: Duration = Duration::from_millis(50);

/// Makes a pass at once, and another after each [`PASS_INTERVAL`]. Never returns.
pub async fn run(writer: Writer, retention: Retention, partitions: PartitionDropper) {
    let mut has_aged = false;
    loop {
        let token = writer.wait_for_lead().await;
        match writer.write_as_leader(token, move |tx| run_steps(tx, &retention)).await {
            Ok(Progress::Unfinished) => {
                has_aged = true;
                sleep(PAUSE_BETWEEN_COMMITS).await;
            }
            Ok(progress) => {
                if std::mem::take(&mut has_aged) || progress == Progress::Finished {
                    partitions.drop_now().await;
                }
                sleep(PASS_INTERVAL).await;
            }
            Err(error) => {
                tracing::error!("retention is held up: {error:#}");
                sleep(PASS_INTERVAL).await;
            }
        }
    }
}

#[derive(PartialEq)]
enum Progress {
    NothingDue,
    Unfinished,
    Finished,
}

/// Does one transaction's worth of work.
fn run_steps(tx: &Transaction<'_>, retention: &Retention) -> Result<Progress> {
    let began = Instant::now();
    let mut progress = Progress::NothingDue;
    while repository::retention::run_step(tx, retention, now())? {
        if began.elapsed() >= TIME_PER_COMMIT {
            return Ok(Progress::Unfinished);
        }
        progress = Progress::Finished;
    }
    Ok(progress)
}
