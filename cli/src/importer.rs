//! Puts a file's frames (messages of merged readings) into a store (central's database), for `weir simulate
//! --db`, `weir ingest` and `weir tune`.
//!
//! A *run* is the messages that a gateway receives for one stream between a start and a stop, and each frame
//! covers one *slice*, a range of them. A real gateway numbers a run at random, but a simulated one derives the
//! number from a hash of the file's messages. So a file that is imported again has the same run number, and
//! central's ingest code, which the frames go through, recognises its slices.
//!
//! That does not catch two different files that share readings. The importer therefore also compares the new
//! readings with the stored ones by series (one measure of one device) and time, and refuses a file that would
//! make queries count a reading twice.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use anyhow::{Result, anyhow, bail};
use weir_analysis::FILE_GATEWAY;
use weir_cdm::frame::{self, ChainError, Envelope, FrameError, Slice};
use weir_cdm::policy::Policy;
use weir_cdm::topic::check_name;
use weir_central::database::{Store, Transaction};
use weir_central::features::ingest::{Ingest, Intake, Outcome};
use weir_central::model::{GatewayState, StoredDeletion};
use weir_central::repository::{deletion, gateways, overlap, sources};
use weir_gateway::stream::PolicyText;

use crate::output::{count, escape_controls};

const MAX_OVERLAPS_LISTED: usize = 5;
/// An import of this many frames is worth compacting.
const LARGE_IMPORT_FRAMES: u64 = 5_000;

/// Where a file's readings go, and what happens if the store has some of them.
#[derive(Clone, Copy, Default)]
pub struct ImportTarget<'a> {
    /// The gateway to store the frames under, which frames do not name themselves. `None` stores them under
    /// [`FILE_GATEWAY`]. They may then be from any gateway, so they are compared with the readings of all.
    pub gateway: Option<&'a str>,
    /// Whether readings that overlap stored ones are stored anyway, with a note to the user.
    pub keeps_overlap: bool,
    /// The advice that ends the error message if the file is refused.
    pub remedy: &'a str,
}

impl<'a> ImportTarget<'a> {
    pub fn gateway_id(&self) -> &'a str {
        self.gateway.unwrap_or(FILE_GATEWAY)
    }
}

/// The slices that were new to the store, by stream and run number.
type AddedSlices = BTreeMap<(String, u32), Vec<Slice>>;

/// Puts frames into a store in one transaction.
pub struct Importer<'a> {
    pub tx: &'a Transaction<'a>,
    pub gateway: &'a str,
    intake: Intake<'a>,
    counts: FrameCounts,
    /// Only these are checked for overlaps.
    added: AddedSlices,
    /// The stream of the last frame, unless that could not be read.
    last_stream: Option<String>,
    /// By stream, the gateway's deletions, once a known frame has needed them.
    deletions: BTreeMap<String, Vec<StoredDeletion>>,
}

/// How many frames changed the store, and how many it had already.
#[derive(Default)]
pub struct FrameCounts {
    pub stored: u64,
    pub known: u64,
    /// Those of the known frames that `weir delete` has taken readings from.
    pub deleted: u64,
    /// Chained frames that could not be read, because one before them is missing or damaged.
    pub unreadable: u64,
}

impl FrameCounts {
    /// Tells the user if frames have changed nothing although their readings are no longer in the store.
    pub fn note_deleted(&self, remedy: &str) {
        if self.deleted > 0 {
            eprintln!(
                "note: `weir delete` has removed readings of {} of these frames, and a frame that comes again does not bring them back. {remedy}",
                count(self.deleted)
            );
        }
    }

    /// Tells the user of `weir compact` if the import was large.
    pub fn suggest_compaction(&self) {
        if self.stored >= LARGE_IMPORT_FRAMES {
            eprintln!(
                "note: `weir compact` compresses the store and speeds up its queries; a central does that by itself"
            );
        }
    }
}

/// The error for a run number that the store already has with other contents. That can happen when a file is
/// imported again under another policy: its messages give the same run number, but other frames.
#[derive(Debug)]
pub struct RunConflict {
    stream: String,
    run: u32,
}

impl Display for RunConflict {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "the store has these readings of {} already, merged under another policy", self.stream)
    }
}

impl std::error::Error for RunConflict {}

impl Importer<'_> {
    /// Stores everything that `import` adds, or nothing if there is an error, which may be a [`RunConflict`].
    pub fn run<T>(
        store: &Store,
        target: ImportTarget<'_>,
        import: impl FnOnce(&mut Importer<'_>) -> Result<T>,
    ) -> Result<(T, FrameCounts)> {
        let gateway = target.gateway_id();
        check_name("a gateway's id", gateway).map_err(|error| anyhow!(error))?;
        store.write_import(gateway, |tx| {
            gateways::add(tx, gateway, GatewayState::Imported)?;
            let (outcome, counts, added) = Ingest::default().write(tx, weir_service::now(), |intake| {
                let (counts, added, deletions) = Default::default();
                let mut importer =
                    Importer { tx, gateway, intake, counts, added, last_stream: None, deletions };
                let outcome = import(&mut importer)?;
                importer.intake.save_chains(gateway)?;
                Ok((outcome, importer.counts, importer.added))
            })?;
            check_overlaps(tx, &added, target)?;
            Ok((outcome, counts))
        })
    }

    /// Stores the policy. Sinks take their topics from it, and queries need it to interpret a counter that falls, so
    /// one with counters is never replaced by one without. The policy of a real gateway is left alone.
    pub fn set_policy(&self, text: &PolicyText) -> Result<()> {
        if gateways::require(self.tx, self.gateway)?.state != GatewayState::Imported {
            return Ok(());
        }
        // A source is the store's record of one stream at one gateway.
        let source = sources::find_or_add(self.tx, self.gateway, &text.policy.name)?;
        let stored = sources::running_policy(self.tx, source)?.and_then(|text| Policy::from_toml(&text).ok());
        let has_counters = |policy: &Policy| !policy.counters.is_empty();
        if has_counters(&text.policy) || !stored.as_ref().is_some_and(has_counters) {
            sources::set_running_policy(self.tx, source, &text.text)?;
        }
        Ok(())
    }

    /// Stores a frame from the middle of a chain, which names no stream and is told by the chain that it follows.
    /// If it follows none, it is counted as unreadable. Returns whether it could be read.
    pub fn add_following(&mut self, frame: &[u8]) -> Result<bool> {
        // The frames after an unreadable one are unreadable too, and one of many might match a chain by chance.
        if self.last_stream.is_none() && self.counts.unreadable > 0 {
            self.counts.unreadable += 1;
            return Ok(false);
        }
        let mut stream = self.intake.stream_followed_by(self.gateway, self.last_stream.as_deref(), frame);
        if stream.is_none() {
            stream = self.intake.resume_chain(self.gateway, frame)?;
        }
        if let Some(stream) = stream {
            return self.add(&stream, frame).map(|()| true);
        }
        if let Some(stream) = self.last_stream.take() {
            // The missing frames may come in another file.
            self.intake.save_chains(self.gateway)?;
            self.intake.drop_chain(self.gateway, &stream);
        }
        self.counts.unreadable += 1;
        Ok(false)
    }

    /// Stores one frame of `stream`. Fails with a [`RunConflict`] if it contradicts the stored frames of its run.
    pub fn add(&mut self, stream: &str, frame: &[u8]) -> Result<()> {
        let conflict = |run| RunConflict { stream: stream.into(), run };
        self.last_stream = Some(stream.into());
        let accepted = self.intake.accept(self.gateway, stream, frame);
        let outcomes = match accepted {
            Err(error) if matches!(error.downcast_ref(), Some(FrameError::CatalogueConflict)) => {
                bail!(conflict(generation_of(&frame::open(frame)?)))
            }
            outcomes => outcomes?,
        };
        for outcome in outcomes {
            match outcome {
                Outcome::Stored(slice) => {
                    self.added.entry((stream.into(), slice.run)).or_default().push(slice);
                    self.counts.stored += 1;
                }
                // The frame added detail to a stored slice, or reported a slice as lost. Either changes the
                // store, but brings no new readings that could overlap.
                Outcome::Refined(_) | Outcome::Lost(_) => self.counts.stored += 1,
                Outcome::Known(slice) => {
                    self.counts.known += 1;
                    self.counts.deleted += u64::from(self.is_deleted(stream, slice)?);
                }
                // The store has the same messages of this run, but divided into other slices.
                Outcome::Overlaps(slice) => bail!(conflict(slice.run)),
                // The frame builds on names, or on a slice, that the store lacks. The store sets such a frame
                // aside, and its outcome is counted if a later frame supplies what it needs.
                Outcome::NeedsCatalogue { .. } | Outcome::NeedsSlice => {}
                Outcome::BrokenChain {
                    cause: ChainError::Frame(FrameError::CatalogueConflict),
                    generation: Some(generation),
                } => bail!(conflict(generation)),
                Outcome::BrokenChain { cause, .. } => bail!(cause),
            }
        }
        Ok(())
    }

    fn is_deleted(&mut self, stream: &str, slice: Slice) -> Result<bool> {
        if !self.deletions.contains_key(stream) {
            self.deletions.insert(stream.into(), deletion::of_stream_at(self.tx, self.gateway, stream)?);
        }
        deletion::affects_slice(self.tx, &self.deletions[stream], slice)
    }
}

/// Fails if the new slices overlap stored readings. A user who names the gateway has said which site
/// the file is from, so an overlap with another site's devices of the same names is only noted.
fn check_overlaps(tx: &Transaction<'_>, added: &AddedSlices, target: ImportTarget<'_>) -> Result<()> {
    let mut refused = Vec::new();
    let mut noted = Vec::new();
    for ((stream, _), slices) in added {
        for overlap in overlap::of_import(tx, target.gateway_id(), stream, slices)? {
            let is_other_site = target.gateway.is_some_and(|gateway| gateway != overlap.gateway);
            if target.keeps_overlap || is_other_site {
                noted.push(overlap);
            } else {
                refused.push(overlap);
            }
        }
    }
    if !refused.is_empty() {
        bail!(
            "nothing was stored, as the file overlaps readings in the store:{}\n{}",
            list(&refused),
            target.remedy
        );
    }
    if !noted.is_empty() {
        eprintln!("note: the file overlaps these stored readings, and queries count both:{}", list(&noted));
    }
    Ok(())
}

impl RunConflict {
    /// Returns the refusal, with the stored readings that it is about.
    pub fn explain(&self, store: &Store, gateway: &str) -> Result<String> {
        let overlaps = overlap::of_run(store, gateway, &self.stream, self.run)?;
        Ok(format!("nothing was stored, as {self}:{}\nUse another --db or --gateway.", list(&overlaps)))
    }
}

/// Returns a number that a message shares with others of its stream, since frames do not name their stream.
///
/// The number is the *generation*: the id of the catalogue, or list of names, that the message's numeric ids
/// refer to. A tombstone, which stands in for lost frames, refers to no catalogue. Its run number serves
/// instead, because a run's first catalogue takes that number as its generation.
pub fn generation_of(envelope: &Envelope) -> u32 {
    match envelope {
        Envelope::Frame { generation, .. } | Envelope::Catalogue { generation, .. } => *generation,
        Envelope::Tombstone(tombstone) => tombstone.slice.run,
    }
}

/// Returns the first few overlaps, each on a new line.
fn list(overlaps: &[impl Display]) -> String {
    let mut text = String::new();
    for overlap in overlaps.iter().take(MAX_OVERLAPS_LISTED) {
        text += "\n  ";
        text += &escape_controls(&overlap.to_string());
    }
    if overlaps.len() > MAX_OVERLAPS_LISTED {
        let _ = write!(text, "\n  and {} more", count((overlaps.len() - MAX_OVERLAPS_LISTED) as u64));
    }
    text
}
