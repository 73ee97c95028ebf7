//! Gateways' catalogues, frames that wait for them, and the store's own ids for what they name.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use weir_cdm::frame::{self, Additions, Catalogue, Envelope, Slice};

use super::Tables;
use super::sql::params;

/// For each source. Beyond it a frame is not kept, and its gateway sends it again.
const MOST_PARKED_BYTES: u64 = 64 << 20;

impl Tables {
    /// Adds the stored entries that a catalogue lacks: another writer may have brought some.
    pub fn update_catalogue(&self, source: i64, generation: u32, catalogue: &mut Catalogue) -> Result<()> {
        for (part,) in self.all::<(Vec<u8>,)>(
            "SELECT additions FROM catalogue WHERE source = ? AND generation = ? AND first >= ? ORDER BY first",
            params![source, generation, catalogue.len()],
        )? {
            let Envelope::Catalogue { additions, .. } = frame::open(&part)? else {
                bail!("a stored catalogue holds something else")
            };
            catalogue.extend(&additions)?;
        }
        Ok(())
    }

    pub fn extend_catalogue(&self, source: i64, generation: u32, additions: &Additions) -> Result<()> {
        let values =
            params![source, generation, additions.first, frame::encode_catalogue(generation, additions)];
        self.run("INSERT INTO catalogue VALUES (?, ?, ?, ?)", values).map(drop)
    }

    /// The gateway's stream that has a catalogue generation, or else a run, of this number.
    pub fn stream_of(&self, gateway: &str, number: u32) -> Result<Option<String>> {
        let sql = "SELECT stream FROM source WHERE gateway = ?1
                   AND (EXISTS (SELECT 1 FROM catalogue WHERE source = source.id AND generation = ?2) OR EXISTS (SELECT 1 FROM run WHERE source = source.id AND run = ?2))";
        Ok(self.first(sql, params![gateway, number])?.map(|(stream,)| stream))
    }

    pub fn park(&self, source: i64, generation: u32, slice: Slice, frame: &[u8]) -> Result<()> {
        let sql = "INSERT INTO parked SELECT ?1, ?2, ?3, ?4, ?5
                   WHERE NOT EXISTS (SELECT 1 FROM parked WHERE source = ?1 AND start = ?4 AND frame = ?5)
                   AND (SELECT coalesce(sum(length(frame)), 0) FROM parked WHERE source = ?1) < ?6";
        self.run(sql, params![source, generation, slice.run, slice.start, frame, MOST_PARKED_BYTES]).map(drop)
    }

    /// Takes out the frames of a generation, or only those of one slice, oldest first.
    pub fn unpark(&self, source: i64, generation: u32, only: Option<Slice>) -> Result<Vec<Vec<u8>>> {
        let mut frames: Vec<(u64, Vec<u8>)> = match only {
            Some(slice) => self.all(
                "DELETE FROM parked WHERE source = ? AND start = ? AND run = ? RETURNING start, frame",
                params![source, slice.start, slice.run],
            )?,
            None => self.all(
                "DELETE FROM parked WHERE source = ? AND generation = ? RETURNING start, frame",
                params![source, generation],
            )?,
        };
        frames.sort();
        Ok(frames.into_iter().map(|(_, frame)| frame).collect())
    }

    pub fn parked(&self) -> Result<u64> {
        Ok(self.first("SELECT count(*) FROM parked", [])?.map_or(0, |(count,)| count))
    }

    pub fn add_dimension(&self, stream: &str, name: &str) -> Result<()> {
        self.run("INSERT INTO dimension (stream, name) VALUES (?, ?) ON CONFLICT DO NOTHING", [stream, name])
            .map(drop)
    }

    pub fn device_id(&self, source: i64, stream: &str, dimensions: &[(String, String)]) -> Result<i64> {
        dimensions.iter().try_for_each(|(name, _)| self.add_dimension(stream, name))?;
        let json = serde_json::to_string(&dimensions.iter().cloned().collect::<BTreeMap<_, _>>())?;
        let digest = ring::digest::digest(&ring::digest::SHA256, json.as_bytes());
        self.find_or_insert(
            "SELECT id FROM device WHERE source = ? AND dimensions = ? AND digest = ?",
            "INSERT INTO device (source, dimensions, digest) VALUES (?, ?, ?)",
            params![source, json, &digest.as_ref()[..16]],
        )
    }

    pub fn measure_id(&self, stream: &str, name: &str, text: bool, unit: Option<&str>) -> Result<i64> {
        let find = "SELECT id FROM measure WHERE stream = ? AND name = ? AND text = ?";
        let id = self.find_or_insert(
            find,
            "INSERT INTO measure (stream, name, text) VALUES (?, ?, ?)",
            params![stream, name, text],
        )?;
        self.run(
            "UPDATE measure SET unit = ?2 WHERE id = ?1 AND ?2 IS NOT NULL AND unit IS DISTINCT FROM ?2",
            params![id, unit],
        )?;
        Ok(id)
    }

    pub fn series_id(&self, device: i64, measure: i64) -> Result<i64> {
        self.find_or_insert(
            "SELECT id FROM series WHERE device = ? AND measure = ?",
            "INSERT INTO series (device, measure) VALUES (?, ?)",
            params![device, measure],
        )
    }
}
