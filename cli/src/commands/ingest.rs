//! `weir ingest`: puts a file of frames (messages of merged readings) into a store (central's database).
//!
//! Frames use numeric ids in place of names. The list of names is the *catalogue*, which frames extend as they
//! go and identify by a number, its *generation*. Only the message that starts a catalogue has the name of its
//! stream. So the file is read twice: for the streams' names, and then to store.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use weir_cdm::frame::{self, Catalogue, Envelope, FrameError};
use weir_central::database::Location;
use weir_central::repository::parked;

use crate::importer::{ImportTarget, Importer, RunConflict, generation_of};
use crate::input::frame_file::for_each_frame;
use crate::output::{count, print};

const REMEDY: &str = "Frames cannot be split, but `weir simulate --db --on-overlap skip` stores the rest of the file that they were made from. If they are other readings, name their --gateway, or give --on-overlap keep.";

#[derive(clap::Args)]
pub struct Options {
    /// The file of frames, as `weir simulate --frames` writes it
    frames: PathBuf,
    /// Write to this store (an SQLite file or a postgres:// URL), creating it if need be
    #[arg(long, value_name = "FILE|URL")]
    db: Location,
    /// Store the frames under this gateway id [default: local]
    #[arg(long, value_name = "ID")]
    gateway: Option<String>,
    /// Choose what happens if the store already has readings of the same series and times
    #[arg(long, value_enum, default_value_t)]
    on_overlap: OnOverlap,
    /// Store the frames under this stream, if neither the file nor the store has the frame that names it
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum OnOverlap {
    /// Store nothing, and say which readings overlap
    #[default]
    Refuse,
    /// Store every frame, so that queries count both the old readings and the new
    Keep,
}

/// Returns whether a frame is coded against the one before it, and cannot be read on its own.
fn is_following(frame: &[u8]) -> bool {
    frame::chain_link(frame).is_some_and(|link| !link.is_first)
}

/// Returns the stream's name for each generation whose catalogue starts in the file.
fn find_streams(path: &Path) -> Result<HashMap<u32, String>> {
    let mut streams = HashMap::new();
    for_each_frame(path, "Reading", |bytes| {
        if is_following(bytes) {
            return Ok(());
        }
        let envelope = frame::open(bytes)?;
        let mut catalogue = Catalogue::default();
        let generation = generation_of(&envelope);
        let read = match envelope {
            _ if streams.contains_key(&generation) => Ok(()),
            Envelope::Frame { .. } => frame::visit(bytes, &mut catalogue, drop).map(drop),
            Envelope::Catalogue { additions, .. } => catalogue.extend(&additions).map(drop),
            // A tombstone only reports lost frames, and holds no names.
            Envelope::Tombstone(_) => Ok(()),
        };
        streams.extend(catalogue.stream().map(|stream| (generation, stream.to_owned())));
        match read {
            // This frame continues a catalogue that began earlier, so it does not have the stream's name.
            Err(FrameError::MissingCatalogue { .. }) => Ok(()),
            read => Ok(read?),
        }
    })?;
    Ok(streams)
}

pub fn run(options: &Options) -> Result<()> {
    let streams = find_streams(&options.frames)?;
    let store = crate::store::open(&options.db)?;
    // The store sets a frame aside ("parks" it) until the catalogue entries that it needs have come.
    let parked_before = parked::count(&store)?;
    let target = ImportTarget {
        gateway: options.gateway.as_deref(),
        keeps_overlap: options.on_overlap == OnOverlap::Keep,
        remedy: REMEDY,
    };
    let mut frames_read = 0;
    let mut first_unreadable = None;
    let imported = Importer::run(&store, target, |importer| {
        for_each_frame(&options.frames, "Storing", |bytes| {
            frames_read += 1;
            if is_following(bytes) {
                if !importer.add_following(bytes)? {
                    first_unreadable.get_or_insert(frames_read);
                }
                return Ok(());
            }
            let generation = generation_of(&frame::open(bytes)?);
            let stored = if streams.contains_key(&generation) {
                None
            } else {
                weir_central::repository::catalogues::stream_of(importer.tx, importer.gateway, generation)?
            };
            let stream = streams.get(&generation).or(stored.as_ref()).or(options.stream.as_ref());
            importer.add(stream.context("neither the file nor the store has the start of its catalogue; ingest the first frames first, or name its --stream")?, bytes)
        })
    });
    if let Some(conflict) = imported.as_ref().err().and_then(|error| error.downcast_ref::<RunConflict>()) {
        bail!(conflict.explain(&store, target.gateway_id())?);
    }
    let ((), counts) = imported?;
    counts.note_deleted(
        "To store them anew, run `weir simulate --db --on-overlap skip --restore-deleted` on the file that they were made from.",
    );
    if let Some(first) = first_unreadable {
        bail!(
            "{} frames are stored, but {} cannot be read, as frame {first} is damaged or does not follow the last one that was ingested; ingest each frame once and in order, or all from the start, or make frames that stand alone with `weir simulate --frame-version 1`",
            count(counts.stored),
            count(counts.unreadable)
        );
    }
    let waiting = parked::count(&store)?.saturating_sub(parked_before);
    ensure!(
        waiting == 0,
        "{} frames are stored, but {} wait for catalogue entries that the file lacks; ingest the frames before them",
        count(counts.stored),
        count(waiting)
    );
    counts.suggest_compaction();
    print(format!("{} frames stored, {} known already", count(counts.stored), count(counts.known)))
}
