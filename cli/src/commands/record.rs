//! `weir record`: saves a broker's messages as a capture, which is one line of JSON for each message.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use weir_cdm::units::Span;
use weir_mqtt::Publication;
use weir_relay::files::capture::{Captured, write_line};

use crate::client::listener::ListenOptions;
use crate::output::{count, refuse_to_overwrite};

#[derive(clap::Args)]
pub struct Options {
    /// The capture file to write, which must not exist yet
    file: PathBuf,
    /// Stop after this long, such as 10m. Otherwise recording goes on until Ctrl-C
    #[arg(long)]
    duration: Option<Span>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    source: ListenOptions,
}

pub async fn run(options: Options) -> Result<()> {
    refuse_to_overwrite(&options.file)?;
    // The file is created once the broker has answered, so that a wrong address leaves nothing behind.
    let mut file = None;
    let write = |messages: Vec<Publication>, arrival| {
        let file = match &mut file {
            Some(file) => file,
            None => file.insert(BufWriter::new(
                File::create(&options.file)
                    .with_context(|| format!("cannot write {}", options.file.display()))?,
            )),
        };
        for Publication { topic, payload, retain, .. } in messages {
            let line =
                write_line(&Captured { topic, payload: payload.into(), arrival: Some(arrival), retain });
            writeln!(file, "{}", line.trim_end())?;
        }
        Ok(file.flush()?)
    };
    let seen = options.source.listen(options.duration, options.count.unwrap_or(u64::MAX), write).await?;
    eprintln!("{} messages are in {}.", count(seen), options.file.display());
    Ok(())
}
