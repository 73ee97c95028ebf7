//! Stores checkpoints, each of which is the module, policy and carried state that a slice starts from.
//!
//! A carried state may be far larger than a frame, and little of it changes from one cut to the next.
//! So a stream's checkpoints form chains: the first of a chain is compressed by itself, and each later
//! one with the one before it as zstd's prefix, which leaves only the difference.
//!
//! In the schema, the table of checkpoints and the columns that refer to it are named `recipe`.
//!
//! The *module* is the WebAssembly code that merges a *slice*, the messages between two *cuts*, into a frame;
//! the *policy* is its settings, and the *carried state* is what it remembers between slices.

use std::collections::HashMap;
use std::io::{Read, Write};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use weir_cdm::control::Digest;

/// Bounds the work of reading a checkpoint.
const MAX_CHAIN_LENGTH: usize = 256;
/// A chain is kept whole while any of it is needed, so it ends at this many times the size of its first link.
const MAX_CHAIN_GROWTH: usize = 8;
/// Takes the place of a state that cannot be read. No module accepts it.
const DAMAGED_STATE: &[u8] = b"damaged";
const COMPRESSION_LEVEL: i32 = 3;
/// The sizes of window that zstd takes, as powers of two. Its decoder refuses more by default.
const WINDOW_LOGS: std::ops::RangeInclusive<u32> = 10..=27;

/// What a slice starts from. With the slice's messages and a catalogue generation, it determines the frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub(crate) module: Digest,
    /// The policy's text.
    pub(crate) policy: String,
    /// What the module carried over from the slice before. The gateway does not interpret it.
    pub state: Vec<u8>,
    /// `None` if the policy names no decoder.
    pub(crate) decoder: Option<DecoderCheckpoint>,
}

/// What a slice's decoder starts from. A decoder is a module that reads the payloads for the one that merges them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DecoderCheckpoint {
    /// `None` if the gateway has no module of that name to run, so that the slice's messages are rejected.
    pub module: Option<Digest>,
    #[serde(with = "serde_bytes")]
    pub state: Vec<u8>,
}

impl Checkpoint {
    /// Returns whether this stands for a checkpoint that could not be read.
    pub(crate) fn is_damaged(&self) -> bool {
        self.state == DAMAGED_STATE
    }
}

/// A stored checkpoint, decompressed.
struct Unpacked {
    id: i64,
    module: Digest,
    /// The policy and the decoder's checkpoint as CBOR, and then the state.
    content: Vec<u8>,
    /// The stored size of each checkpoint in the chain, up to this one. It is empty for a checkpoint that
    /// was stored under schema version 1, which had no chains.
    chain: Vec<usize>,
}

/// A cache of each stream's latest checkpoint, so that a commit need not read its chain.
#[derive(Default)]
pub(super) struct LatestCheckpoints(HashMap<String, Unpacked>);

impl LatestCheckpoints {
    /// Makes a checkpoint the stream's latest, and returns its id. Writes nothing if it is that already.
    pub fn store(&mut self, database: &Connection, stream: &str, checkpoint: &Checkpoint) -> Result<i64> {
        let content = join(&checkpoint.policy, checkpoint.decoder.as_ref(), &checkpoint.state)?;
        let previous = match (self.0.remove(stream), latest_id(database, stream)?) {
            // The cache is stale if the transaction that filled it was rolled back.
            (Some(cached), Some(id)) if cached.id == id => Some(cached),
            (_, Some(id)) => unpack(database, id)?,
            (_, None) => None,
        };
        let latest = match previous {
            Some(previous) if previous.module == checkpoint.module && previous.content == content => previous,
            previous => {
                let parent = previous.filter(Unpacked::can_extend_chain);
                insert(database, stream, checkpoint, content, parent)?
            }
        };
        let id = latest.id;
        self.0.insert(stream.into(), latest);
        Ok(id)
    }
}

impl Unpacked {
    fn can_extend_chain(&self) -> bool {
        (1..MAX_CHAIN_LENGTH).contains(&self.chain.len())
            && self.chain.iter().sum::<usize>() < MAX_CHAIN_GROWTH * self.chain[0]
    }
}

pub(super) fn latest_id(database: &Connection, stream: &str) -> Result<Option<i64>> {
    let mut latest = database.prepare_cached("SELECT recipe FROM stream WHERE name = ?")?;
    Ok(latest.query_row([stream], |row| row.get(0)).optional()?)
}

/// Reads a checkpoint. A damaged one is returned with a state that no module accepts, which makes a
/// worker rebuild the state from the journal.
pub(super) fn read(database: &Connection, id: i64) -> Result<Checkpoint> {
    let checkpoint = unpack(database, id)?.and_then(|Unpacked { module, content, .. }| {
        let mut state = content.as_slice();
        let (policy, decoder) = ciborium::from_reader(&mut state).ok()?;
        Some(Checkpoint { module, policy, state: state.into(), decoder })
    });
    Ok(checkpoint.unwrap_or_else(|| Checkpoint { state: DAMAGED_STATE.into(), ..Checkpoint::default() }))
}

/// Removes the chains that neither a slice nor the stream's next cut needs.
pub(super) fn forget_unused(database: &Connection, stream: &str) -> Result<()> {
    let sql = "WITH needed (id) AS (SELECT recipe FROM slice WHERE stream = ?1 UNION ALL SELECT recipe FROM stream WHERE name = ?1)
               DELETE FROM recipe WHERE stream = ?1
               AND id < (SELECT max(id) FROM recipe WHERE stream = ?1 AND parent IS NULL AND id <= (SELECT min(id) FROM needed))";
    database.prepare_cached(sql)?.execute([stream])?;
    let of_version_1 = "DELETE FROM recipe WHERE stream IS NULL
                        AND id NOT IN (SELECT recipe FROM slice UNION SELECT recipe FROM stream)";
    database.prepare_cached(of_version_1)?.execute([])?;
    Ok(())
}

/// Returns the content of an [`Unpacked`].
fn join(policy: &str, decoder: Option<&DecoderCheckpoint>, state: &[u8]) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    ciborium::into_writer(&(policy, decoder), &mut content)?;
    content.extend(state);
    Ok(content)
}

/// Stores a checkpoint as a difference from `parent`, or else as the start of a chain. A trigger makes it
/// the stream's latest.
fn insert(
    database: &Connection,
    stream: &str,
    checkpoint: &Checkpoint,
    content: Vec<u8>,
    parent: Option<Unpacked>,
) -> Result<Unpacked> {
    let packed = compress(&content, parent.as_ref().map_or(&[], |parent| &parent.content))?;
    let module = checkpoint.module;
    let decoder = checkpoint.decoder.as_ref().and_then(|decoder| decoder.module.as_deref());
    let id = database
        .prepare_cached("INSERT INTO recipe VALUES (NULL, ?, '', x'', ?, ?, ?, ?)")?
        .insert(params![*module, stream, parent.as_ref().map(|parent| parent.id), packed, decoder])?;
    let mut chain = parent.map(|parent| parent.chain).unwrap_or_default();
    chain.push(packed.len());
    Ok(Unpacked { id, module, content, chain })
}

/// Decompresses a chain up to the checkpoint `id`. Returns `None` if the chain is damaged.
fn unpack(database: &Connection, id: i64) -> Result<Option<Unpacked>> {
    let sql = "WITH RECURSIVE chain (id) AS (SELECT ?1 UNION SELECT parent FROM recipe JOIN chain USING (id))
               SELECT module, policy, state, packed FROM chain JOIN recipe USING (id) ORDER BY id";
    let mut statement = database.prepare_cached(sql)?;
    let mut unpacked = Unpacked { id, module: Digest::default(), content: Vec::new(), chain: Vec::new() };
    let mut rows = statement.query([id])?;
    while let Some(row) = rows.next()? {
        unpacked.module = Digest::new(row.get("module")?);
        let Some(packed) = row.get::<_, Option<Vec<u8>>>("packed")? else {
            // Schema version 1 stored the policy and the state uncompressed.
            let policy: String = row.get("policy")?;
            let state: Vec<u8> = row.get("state")?;
            return Ok(Some(Unpacked { content: join(&policy, None, &state)?, ..unpacked }));
        };
        let Ok(content) = decompress(&packed, &unpacked.content) else { return Ok(None) };
        unpacked.content = content;
        unpacked.chain.push(packed.len());
    }
    Ok((!unpacked.chain.is_empty()).then_some(unpacked))
}

fn compress(content: &[u8], prefix: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), COMPRESSION_LEVEL, prefix)?;
    // The window has to reach from the content's end back to the same place in the prefix.
    let window_log = (prefix.len() + content.len()).next_power_of_two().ilog2();
    encoder.window_log(window_log.clamp(*WINDOW_LOGS.start(), *WINDOW_LOGS.end()))?;
    encoder.long_distance_matching(true)?;
    encoder.include_checksum(true)?;
    encoder.set_pledged_src_size(Some(content.len() as u64))?;
    encoder.write_all(content)?;
    encoder.finish()
}

fn decompress(packed: &[u8], prefix: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut content = Vec::new();
    zstd::Decoder::with_ref_prefix(packed, prefix)?.read_to_end(&mut content)?;
    Ok(content)
}
