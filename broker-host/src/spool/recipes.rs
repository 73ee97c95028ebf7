//! Storing what each slice was run with, in room that follows what has changed.
//!
//! A carried state may be far larger than a frame, and little of it changes from one cut to the next.
//! So a stream's recipes form chains: the first of a chain is compressed by itself, and each later
//! one with the one before it as zstd's prefix, which leaves only the difference.

use std::collections::HashMap;
use std::io::{Read, Write};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};
use weir_cdm::control::Digest;

/// Bounds the work of reading a recipe.
const MAX_CHAIN_LENGTH: usize = 256;
/// A chain is kept whole while any of it is needed, so its deltas may come to this many times its start.
const MAX_CHAIN_GROWTH: usize = 8;
const DAMAGED_STATE: &[u8] = b"damaged";
const COMPRESSION_LEVEL: i32 = 3;
/// The sizes of window that zstd takes, as powers of two. Its decoder refuses more by default.
const WINDOW_LOGS: std::ops::RangeInclusive<u32> = 10..=27;

/// With a slice and a generation, all that a frame is made from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recipe {
    pub module: Digest,
    pub policy: String,
    pub state: Vec<u8>,
}

impl Recipe {
    pub fn is_damaged(&self) -> bool {
        self.state == DAMAGED_STATE
    }
}

/// A recipe that has been read from the end of its chain.
struct Unpacked {
    id: i64,
    module: Digest,
    /// The policy's length in four bytes, the policy and the state.
    content: Vec<u8>,
    /// The stored size of each recipe in the chain, up to this one. A recipe of version 1 is in no chain.
    chain: Vec<usize>,
}

/// Each stream's latest recipe, so that a commit need not read its chain.
#[derive(Default)]
pub(super) struct Heads(HashMap<String, Unpacked>);

impl Heads {
    /// Makes a recipe the stream's latest, and returns its id.
    pub fn store(&mut self, database: &Connection, stream: &str, recipe: &Recipe) -> Result<i64> {
        let content = join(&recipe.policy, &recipe.state);
        let head = match (self.0.remove(stream), latest_id(database, stream)?) {
            // It differs if the transaction that stored it was rolled back.
            (Some(head), Some(latest)) if head.id == latest => Some(head),
            (_, Some(latest)) => unpack(database, latest)?,
            (_, None) => None,
        };
        let head = match head {
            Some(head) if head.module == recipe.module && head.content == content => head,
            head => insert(database, stream, recipe.module, content, head.filter(Unpacked::has_room))?,
        };
        let id = head.id;
        self.0.insert(stream.into(), head);
        Ok(id)
    }
}

impl Unpacked {
    fn has_room(&self) -> bool {
        (1..MAX_CHAIN_LENGTH).contains(&self.chain.len())
            && self.chain.iter().sum::<usize>() < MAX_CHAIN_GROWTH * self.chain[0]
    }
}

pub(super) fn latest_id(database: &Connection, stream: &str) -> Result<Option<i64>> {
    let mut latest = database.prepare_cached("SELECT recipe FROM stream WHERE name = ?")?;
    Ok(latest.query_row([stream], |row| row.get(0)).optional()?)
}

/// A damaged recipe comes with a state that no module takes, which a worker then rebuilds from the journal.
pub(super) fn read(database: &Connection, id: i64) -> Result<Recipe> {
    let recipe = unpack(database, id)?.and_then(|Unpacked { module, content, .. }| {
        let (length, rest) = content.split_first_chunk()?;
        let (policy, state) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(Recipe { module, policy: str::from_utf8(policy).ok()?.into(), state: state.into() })
    });
    Ok(recipe.unwrap_or_else(|| Recipe { state: DAMAGED_STATE.into(), ..Recipe::default() }))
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

fn join(policy: &str, state: &[u8]) -> Vec<u8> {
    [&(policy.len() as u32).to_le_bytes(), policy.as_bytes(), state].concat()
}

fn insert(
    database: &Connection,
    stream: &str,
    module: Digest,
    content: Vec<u8>,
    parent: Option<Unpacked>,
) -> Result<Unpacked> {
    let packed = compress(&content, parent.as_ref().map_or(&[], |parent| &parent.content))?;
    let id = database
        .prepare_cached("INSERT INTO recipe VALUES (NULL, ?, '', x'', ?, ?, ?)")?
        .insert(params![*module, stream, parent.as_ref().map(|parent| parent.id), packed])?;
    let mut chain = parent.map(|parent| parent.chain).unwrap_or_default();
    chain.push(packed.len());
    Ok(Unpacked { id, module, content, chain })
}

/// Returns `None` if the chain is damaged.
fn unpack(database: &Connection, id: i64) -> Result<Option<Unpacked>> {
    let sql = "WITH RECURSIVE chain (id) AS (SELECT ?1 UNION SELECT parent FROM recipe JOIN chain USING (id))
               SELECT module, policy, state, packed FROM chain JOIN recipe USING (id) ORDER BY id";
    let mut statement = database.prepare_cached(sql)?;
    let mut unpacked = Unpacked { id, module: Digest::default(), content: Vec::new(), chain: Vec::new() };
    for row in
        statement.query_map([id], |row| <([u8; 32], String, Vec<u8>, Option<Vec<u8>>)>::try_from(row))?
    {
        let (module, policy, state, packed) = row?;
        unpacked.module = Digest::new(module);
        let Some(packed) = packed else {
            return Ok(Some(Unpacked { content: join(&policy, &state), ..unpacked }));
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
