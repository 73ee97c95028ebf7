//! `weir inspect`: prints each frame of a file as a line of JSON.
//!
//! A frame is a gateway's message of merged readings, with numeric ids in place of names. The names are in a
//! *catalogue*, which is identified by a number, its *generation*. The file may also hold catalogue entries on
//! their own, and *tombstones*, which stand in for frames that were lost.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use weir_cdm::frame::{self, Catalogue, Envelope, Frame};

use crate::input::frame_file::for_each_frame;
use crate::output::print;

#[derive(clap::Args)]
pub struct Options {
    /// The file of frames, as `weir simulate --frames` writes it
    frames: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    // Frames refer to series by number. The catalogue that names them grows from frame to frame, and each
    // generation has its own.
    let mut catalogues = HashMap::<u32, Catalogue>::new();
    for_each_frame(&options.frames, "Reading", |bytes| {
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
