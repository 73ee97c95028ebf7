//! Reads a file of frames, as `weir simulate --frames` writes it: a CBOR sequence with one item per frame.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use weir_cdm::frame::MAX_FRAME_BYTES;

use crate::output;

/// A reader that keeps a copy of everything that is read through it.
struct Tee<R> {
    source: R,
    copy: Vec<u8>,
}

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.source.read(buffer)?;
        self.copy.extend(&buffer[..read]);
        Ok(read)
    }
}

/// Passes the bytes of each frame to `visit`, under a progress bar with this `label`. Any error names the
/// frame and its offset in the file.
pub fn for_each_frame(
    path: &Path,
    label: &'static str,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let file = super::open(path)?;
    let mut reader = BufReader::new(output::progress(label, file.metadata()?.len()).wrap_read(file));
    let mut number = 0;
    let mut offset = 0;
    while !reader.fill_buf()?.is_empty() {
        number += 1;
        // Frames have no length prefix, so the only way to find the end of one is to parse it.
        let mut tee = Tee { source: reader.by_ref().take(MAX_FRAME_BYTES as u64), copy: Vec::new() };
        let item = ciborium::from_reader::<serde::de::IgnoredAny, _>(&mut tee);
        let item = item.map_err(|_| anyhow!("it is damaged, cut short or not CBOR; copy the file again, or make it with `weir simulate --frames`"));
        item.and_then(|_| visit(&tee.copy))
            .with_context(|| format!("in {}, frame {number} at byte {offset}", path.display()))?;
        offset += tee.copy.len();
    }
    ensure!(number > 0, "{} is empty; `weir simulate --frames` writes frames", path.display());
    Ok(())
}
