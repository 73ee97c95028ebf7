//! `weir inspect`: prints each frame of a file as a line of JSON.
//!
//! A frame is a gateway's message of merged readings, with numeric ids in place of names. The names are in a
//! *catalogue*, which is identified by a number, its *generation*. The file may also hold catalogue entries on
//! their own, and *tombstones*, which stand in for frames that were lost. Frames of version 2 are *chained*: each
//! is coded against those before it, so they can be read only in the order in which they were sent.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use weir_cdm::frame::{Message, Reader};

use crate::input::frame_file::for_each_frame;
use crate::output::print;

#[derive(clap::Args)]
pub struct Options {
    /// The file of frames, as `weir simulate --frames` writes it
    frames: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let mut reader = Reader::default();
    for_each_frame(&options.frames, "Reading", |bytes| {
        print(match reader.read(bytes)? {
            Message::Frame(timed) => {
                let catalogue = reader.catalogue_mut(timed.frame.header.generation);
                serde_json::to_string(&timed.frame.readable(catalogue))?
            }
            Message::Catalogue { generation, additions } => {
                json!({"generation": generation, "catalogue": additions}).to_string()
            }
            Message::Tombstone(tombstone) => json!({"tombstone": tombstone}).to_string(),
        })
    })
}
