//! Files of frames: `weir ingest` and `weir inspect`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;
use weir_cdm::frame::{self, Catalogue, Envelope, Frame, FrameError, MAX_FRAME_BYTES};
use weir_central::store::{Location, Store};

use crate::import::{Importer, RunConflict, Target, run_of};
use crate::input;
use crate::output::{self, count, print};

const REMEDY: &str = "Frames cannot be split, but `weir simulate --db --on-overlap skip` stores the rest of the file that they were made from. If they are other readings, name their --gateway, or give --on-overlap keep.";

#[derive(clap::Args)]
pub struct IngestOptions {
    /// A CBOR sequence, as `weir simulate --frames` writes
    frames: PathBuf,
    /// The store, which is made if it is not there
    #[arg(long, value_name = "FILE|URL")]
    db: Location,
    /// The gateway's id in the store [default: local]
    #[arg(long, value_name = "ID")]
    gateway: Option<String>,
    /// What to do if the store has readings of the same series and times
    #[arg(long, value_enum, default_value_t)]
    on_overlap: OnOverlap,
    /// The stream, for a file that lacks the start of its catalogue
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum OnOverlap {
    /// Store nothing, and name the overlap
    #[default]
    Refuse,
    /// Store every frame, so that queries count both sides
    Keep,
}

#[derive(clap::Args)]
pub struct InspectOptions {
    /// A CBOR sequence, as `weir simulate --frames` writes
    frames: PathBuf,
}

/// Keeps a copy of what is read through it.
struct Tee<'a, R>(&'a mut R, Vec<u8>);

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.extend(&buffer[..read]);
        Ok(read)
    }
}

fn each_frame(path: &Path, doing: &'static str, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let file = input::open(path)?;
    let mut reader = BufReader::new(output::progress(doing, file.metadata()?.len()).wrap_read(file));
    let (mut number, mut offset) = (0, 0);
    while !reader.fill_buf()?.is_empty() {
        number += 1;
        let mut limited = reader.by_ref().take(MAX_FRAME_BYTES as u64);
        let mut tee = Tee(&mut limited, Vec::new());
        let item = ciborium::from_reader::<serde::de::IgnoredAny, _>(&mut tee);
        let item = item.map_err(|_| anyhow!("it is damaged, cut short or not CBOR; copy the file again, or make it with `weir simulate --frames`"));
        item.and_then(|_| visit(&tee.1))
            .with_context(|| format!("in {}, frame {number} at byte {offset}", path.display()))?;
        offset += tee.1.len();
    }
    ensure!(number > 0, "{} is empty; `weir simulate --frames` writes frames", path.display());
    Ok(())
}

pub fn ingest(options: &IngestOptions) -> Result<()> {
    let mut streams = HashMap::new();
    each_frame(&options.frames, "Reading", |bytes| {
        let (envelope, mut catalogue) = (frame::open(bytes)?, Catalogue::default());
        let generation = run_of(&envelope);
        let read = match envelope {
            _ if streams.contains_key(&generation) => Ok(()),
            Envelope::Frame { .. } => frame::visit(bytes, &mut catalogue, drop).map(drop),
            Envelope::Catalogue { additions, .. } => catalogue.extend(&additions).map(drop),
            Envelope::Tombstone(_) => Ok(()),
        };
        streams.extend(catalogue.stream().map(|stream| (generation, stream.to_owned())));
        match read {
            Err(FrameError::MissingCatalogue { .. }) => Ok(()),
            read => Ok(read?),
        }
    })?;
    let store = Store::open(&options.db)?;
    let parked = store.parked()?;
    let target = Target {
        gateway: options.gateway.as_deref(),
        keeps_overlap: options.on_overlap == OnOverlap::Keep,
        remedy: REMEDY,
    };
    let imported = Importer::run(&store, target, |importer| {
        each_frame(&options.frames, "Storing", |bytes| {
            let generation = run_of(&frame::open(bytes)?);
            let stored = if streams.contains_key(&generation) {
                None
            } else {
                importer.tables.stream_of(importer.gateway, generation)?
            };
            let stream = streams.get(&generation).or(stored.as_ref()).or(options.stream.as_ref());
            importer.add(stream.context("neither the file nor the store has the start of its catalogue; ingest the first frames first, or name its --stream")?, bytes)
        })
    });
    if let Some(conflict) = imported.as_ref().err().and_then(|error| error.downcast_ref::<RunConflict>()) {
        bail!(conflict.explain(&store, target.gateway_id())?);
    }
    let ((), tally) = imported?;
    let waiting = store.parked()?.saturating_sub(parked);
    ensure!(
        waiting == 0,
        "{} frames are stored, but {} wait for catalogue entries that the file lacks; ingest the frames before them",
        count(tally.stored),
        count(waiting)
    );
    print(format!("{} frames stored, {} known already", count(tally.stored), count(tally.known)))
}

pub fn inspect(options: &InspectOptions) -> Result<()> {
    let mut catalogues = HashMap::<u32, Catalogue>::new();
    each_frame(&options.frames, "Reading", |bytes| {
        print(match frame::open(bytes)? {
            Envelope::Frame { generation, .. } => {
                let catalogue = catalogues.entry(generation).or_default();
                let frame = Frame::decode(bytes, catalogue)?;
                serde_json::to_string(&frame.readable(catalogue))?
            }
            Envelope::Catalogue { generation, additions } => {
                catalogues.entry(generation).or_default().extend(&additions)?;
                json!({"generation": generation, "catalogue": additions}).to_string()
            }
            Envelope::Tombstone(tombstone) => json!({"tombstone": tombstone}).to_string(),
        })
    })
}
