//! The task that compacts readings in the background. Every central on a store runs it, and they share the work.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use weir_service::now;

use super::partitions::PartitionDropper;
use super::readers::ReaderPool;
use super::writer::Writer;
use crate::repository::readings::compaction;

/// Days fall due by the clock alone, so the task looks for them this often.
const PASS_INTERVAL: Duration = Duration::from_secs(30);

/// Makes a pass after each [`PASS_INTERVAL`]. Never returns.
pub async fn run(writer: Writer, readers: ReaderPool, partitions: PartitionDropper) {
    loop {
        sleep(PASS_INTERVAL).await;
        match compact_what_is_due(&writer, &readers).await {
            Ok(()) => partitions.drop_if_due().await,
            Err(error) => tracing::error!("compaction is held up: {error:#}"),
        }
    }
}

/// Each step is a job of its own for the writer, which stores any waiting frames in between.
async fn compact_what_is_due(writer: &Writer, readers: &ReaderPool) -> Result<()> {
    let mut is_due = readers.read(|store| compaction::is_due(store, now())).await?;
    while is_due {
        is_due = writer.run(|hub| hub.store().write_for([], |tx| compaction::run_step(tx, now()))).await?;
    }
    Ok(())
}
