//! What a gateway and central tell each other of decoders and precompiled modules.
//!
//! A *decoder* is a small WebAssembly module that turns a payload into rows. Each has a name, and is deployed by itself.
//! The relay's own deployment is in [`Control::Deploy`](super::Control::Deploy) and the [`Report`](super::Report).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Digest, ModuleOffer, is_default};

/// Sets the module that a gateway has under a decoder's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DecoderOrder {
    /// The decoder's name.
    pub name: String,
    /// The version that the gateway reports once it has dealt with the deployment.
    pub version: u64,
    /// With `None`, the gateway goes back to the decoder in its watched file, or to none.
    pub module: Option<ModuleOffer>,
}

/// The part of a gateway's report that is about its modules.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModulesReport {
    /// The name of the precompiled code that the gateway loads. `None` if it compiles WebAssembly itself.
    #[serde(rename = "r", skip_serializing_if = "is_default")]
    pub runtime: Option<String>,
    /// The decoders, by name.
    #[serde(rename = "d", skip_serializing_if = "is_default")]
    pub decoders: BTreeMap<String, DecoderReport>,
}

/// The state of one decoder on a gateway.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DecoderReport {
    /// The version of its last deployment that was dealt with.
    #[serde(rename = "v", skip_serializing_if = "is_default")]
    pub deployment: u64,
    /// The newest module that has passed its trial. A stream that it has failed on runs the one before.
    #[serde(rename = "m", skip_serializing_if = "is_default")]
    pub module: Option<Digest>,
    /// Why the module last chosen is not running.
    #[serde(rename = "e", skip_serializing_if = "is_default")]
    pub error: Option<String>,
}
