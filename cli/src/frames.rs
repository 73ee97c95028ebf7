//! Files of frames: `weir ingest` and `weir inspect`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;
use weir_cdm::frame::{self, Catalogue, Envelope, Frame, FrameError, MAX_FRAME_BYTES};
use weir_cdm::topic::check_name;
use weir_central::api::GatewayState;
use weir_central::ingest::{Ingest, Outcome};
use weir_central::store::{Location, Store, Tables};

use crate::input;
use crate::output::{self, count, print};

/// Frames do not name their gateway: on a live link the topic does.
pub const FILE_GATEWAY: &str = "local";

#[derive(clap::Args)]
pub struct IngestOptions {
    /// A CBOR sequence, as `weir simulate --frames` writes
    frames: PathBuf,
    /// The store, which is made if it is not there
    #[arg(long, value_name = "FILE|URL")]
    db: Location,
    /// The gateway's id in the store
    #[arg(long, value_name = "ID", default_value = FILE_GATEWAY)]
    gateway: String,
    /// The stream, for a file that lacks the start of its catalogue
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
}

#[derive(clap::Args)]
pub struct InspectOptions {
    /// A CBOR sequence, as `weir simulate --frames` writes
    frames: PathBuf,
}

/// Puts frames into a store in one transaction.
pub struct Importer<'a> {
    tables: &'a Tables,
    gateway: &'a str,
    ingest: Ingest,
    tally: Tally,
}

#[derive(Default)]
pub struct Tally {
    stored: u64,
    known: u64,
}

impl Importer<'_> {
    pub fn run<T>(
        store: &Store,
        gateway: &str,
        import: impl FnOnce(&mut Importer<'_>) -> Result<T>,
    ) -> Result<(T, Tally)> {
        check_name("a gateway's id", gateway).map_err(|error| anyhow!(error))?;
        store.write_for([gateway], |tables| {
            tables.add_gateway(gateway, GatewayState::Imported)?;
            let mut importer =
                Importer { tables, gateway, ingest: Ingest::default(), tally: Tally::default() };
            Ok((import(&mut importer)?, importer.tally))
        })
    }

    pub fn add(&mut self, stream: &str, frame: &[u8]) -> Result<()> {
        const TWICE: &str = "the store has these readings already, merged under another policy; use another --db or --gateway";
        let outcomes = self.ingest.accept(self.tables, self.gateway, stream, frame, weir_service::now());
        for outcome in outcomes.map_err(|error| {
            if matches!(error.downcast_ref(), Some(FrameError::CatalogueConflict)) {
                anyhow!(TWICE)
            } else {
                error
            }
        })? {
            match outcome {
                Outcome::Stored(_) | Outcome::Refined(_) | Outcome::Lost(_) => self.tally.stored += 1,
                Outcome::Known(_) => self.tally.known += 1,
                Outcome::Overlaps(_) => bail!(TWICE),
                Outcome::NeedsCatalogue(..) | Outcome::NeedsSlice => {}
            }
        }
        Ok(())
    }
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

/// The run or catalogue generation by which a message is tied to its stream.
fn tie(envelope: &Envelope) -> u32 {
    match envelope {
        Envelope::Frame { generation, .. } | Envelope::Catalogue { generation, .. } => *generation,
        Envelope::Tombstone(tombstone) => tombstone.slice.run,
    }
}

pub fn ingest(options: &IngestOptions) -> Result<()> {
    let mut streams = HashMap::new();
    each_frame(&options.frames, "Reading", |bytes| {
        let (envelope, mut catalogue) = (frame::open(bytes)?, Catalogue::default());
        let generation = tie(&envelope);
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
    let ((), tally) = Importer::run(&store, &options.gateway, |importer| {
        each_frame(&options.frames, "Storing", |bytes| {
            let generation = tie(&frame::open(bytes)?);
            let stored = if streams.contains_key(&generation) {
                None
            } else {
                importer.tables.stream_of(importer.gateway, generation)?
            };
            let stream = streams.get(&generation).or(stored.as_ref()).or(options.stream.as_ref());
            importer.add(stream.context("neither the file nor the store has the start of its catalogue; ingest the first frames first, or name its --stream")?, bytes)
        })
    })?;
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
