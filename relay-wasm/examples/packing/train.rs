//! Trains the packed encoding's weights, and cross-validates them by leaving out one data set at a time.

use std::collections::BTreeMap;
use std::str::FromStr;

use weir_cdm::frame::Trainer;

use crate::Outcome;
use crate::run::{DataSet, Run};

const ROUNDS: usize = 20;
/// A round trains on about this many readings of each set.
const SAMPLE_READINGS: u64 = 60_000;
/// The sample of a set is split into this many chains, which are no shorter than [`MIN_CHAIN_FRAMES`].
const CHAINS: usize = 3;
const MIN_CHAIN_FRAMES: usize = 20;
/// One in so many frames of the sample is also studied as the first of a chain.
const FRAMES_PER_FIRST: usize = 12;
/// How much evidence it takes to move a weight from zero.
const REGULARISATION: f32 = 16.0;
/// Policy settings that merge in other ways. They get a little weight, so that such frames also pack well.
const VARIANTS: [&str; 5] =
    ["detail = \"exact\"", "detail = \"raw\"", "detail = \"totals\"", "coarseness = 4", "max_gap = \"10s\""];
const VARIANT_SHARE: f32 = 0.03;

/// The frames of one data set under one policy.
struct TrainingSet {
    name: String,
    run: Run,
    /// Its weight in training, where a recorded set has 1.
    share: f32,
    /// Whether it was run with one of [`VARIANTS`].
    is_variant: bool,
}

/// Runs every data set. Those of the first folder count three times as much as the others, which are
/// meant to be simulated.
fn training_sets(folders: &[&str]) -> Outcome<Vec<TrainingSet>> {
    let mut training_sets = Vec::new();
    for (index, folder) in folders.iter().enumerate() {
        let share = if index == 0 { 1.0 } else { 1.0 / 3.0 };
        for data in DataSet::load_all(folder)? {
            training_sets.push(TrainingSet {
                name: data.name.clone(),
                run: data.run("", 0)?,
                share,
                is_variant: false,
            });
            if data.name == "quiet" {
                let run = data.run("heartbeat = \"1h\"", 0)?;
                training_sets.push(TrainingSet {
                    name: "quiet with a heartbeat".into(),
                    run,
                    share: share / 2.0,
                    is_variant: false,
                });
            }
            for settings in VARIANTS.iter().filter(|_| index == 0) {
                let mut run = data.run(settings, 0)?;
                run.frames.truncate(24);
                training_sets.push(TrainingSet {
                    name: data.name.clone(),
                    run,
                    share: VARIANT_SHARE,
                    is_variant: true,
                });
            }
        }
    }
    Ok(training_sets)
}

/// The form of frames that weights are trained for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    /// Frames of version 1, which each stand alone.
    One,
    /// Chains of version 2.
    Two,
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "1" => Ok(Self::One),
            "2" => Ok(Self::Two),
            _ => Err("the version is 1 or 2"),
        }
    }
}

impl TrainingSet {
    /// Has the trainer study a sample of the frames.
    fn teach(&self, trainer: &mut Trainer, version: Version) {
        let Self { run, share, is_variant, .. } = self;
        let stride = if *is_variant { 6 } else { run.readings.div_ceil(SAMPLE_READINGS) as usize };
        // A byte saved counts for more in a set that has few.
        let scarcity = if *is_variant { 1.0 } else { (30_000.0 / run.version_1_bytes as f32).min(2.0) };
        let importance = share * stride as f32 * scarcity;
        if version == Version::One {
            for timed in run.frames.iter().step_by(stride) {
                trainer.study(&timed.frame, &run.catalogue, importance);
            }
            return;
        }
        let length = run.frames.len().div_ceil(stride * CHAINS).max(MIN_CHAIN_FRAMES);
        let length = if *is_variant { run.frames.len().div_ceil(stride) } else { length };
        for chain in run.frames.chunks(length).step_by(stride) {
            trainer.study_chain(chain, &run.catalogue, importance);
        }
        // Some links keep no chains, so that every frame is a chain's first.
        for first in run.frames.chunks(1).skip(1).step_by(stride * FRAMES_PER_FIRST) {
            trainer.study_chain(first, &run.catalogue, importance);
        }
    }

    /// Returns the bytes of the set's frames as the trainer's weights would pack them, and their bits by field.
    fn cost(&self, trainer: &mut Trainer, version: Version) -> (f64, BTreeMap<String, f64>) {
        let Run { frames, catalogue, .. } = &self.run;
        let mut fields = BTreeMap::new();
        let mut sizes = Vec::new();
        if version == Version::Two {
            let (by_field, by_frame) = trainer.study_chain(frames, catalogue, 0.0);
            (fields, sizes) = (by_field.into_iter().collect(), by_frame);
        } else {
            for timed in frames {
                let by_field = trainer.study(&timed.frame, catalogue, 0.0);
                sizes.push(by_field.iter().map(|(_, bits)| bits).sum());
                by_field.into_iter().for_each(|(field, bits)| *fields.entry(field).or_default() += bits);
            }
        }
        (sizes.into_iter().map(|bits| message_bytes(bits, version)).sum(), fields)
    }

    /// Prints the set's bytes, and the bits of a frame by field.
    fn report(&self, trainer: &mut Trainer, version: Version) {
        let (bytes, fields) = self.cost(trainer, version);
        let frames = self.run.frames.len() as f64;
        let shown = fields.iter().filter(|(_, bits)| **bits >= frames / 4.0);
        let shown: Vec<_> = shown.map(|(field, bits)| format!("{field} {:.1}", bits / frames)).collect();
        println!("{:24}{bytes:10.0}   {}", self.name, shown.join(", "));
    }
}

/// Returns the mean size of a message whose fields take so many bits.
fn message_bytes(bits: f64, version: Version) -> f64 {
    const CHECKSUM_BYTES: f64 = 2.0;
    // The range coder leaves this much of its last byte unused on average.
    const UNUSED_BITS: f64 = 2.6;
    // The first byte gives the version, and in a chain also whether to answer.
    let form_bits = if version == Version::One { 3.0 } else { 3.4 };
    let content = (form_bits + bits + UNUSED_BITS) / 8.0 + CHECKSUM_BYTES;
    let cbor_head = [0.0, 23.5, 255.5, 65_535.5, 65_535.5].iter().filter(|&&limit| content > limit).count();
    content + cbor_head as f64
}

fn fit<'a>(version: Version, training_sets: impl Iterator<Item = &'a TrainingSet> + Clone) -> Trainer {
    let mut trainer = Trainer::default();
    for _ in 0..ROUNDS {
        training_sets.clone().for_each(|set| set.teach(&mut trainer, version));
        trainer.step(REGULARISATION);
    }
    trainer
}

/// Trains on all the sets, prints a report of each, and writes the weights to the file `out`.
pub fn write_prior(version: Version, out: &str, folders: &[&str]) -> Outcome {
    let training_sets = training_sets(folders)?;
    let mut trainer = fit(version, training_sets.iter());
    training_sets.iter().filter(|set| !set.is_variant).for_each(|set| set.report(&mut trainer, version));
    Ok(std::fs::write(out, trainer.prior())?)
}

/// Prints a report of each set of the first folder, under weights that were trained without it.
pub fn validate(version: Version, folders: &[&str]) -> Outcome {
    let training_sets = training_sets(folders)?;
    for held_out in training_sets.iter().filter(|set| set.share == 1.0) {
        let mut trainer = fit(version, training_sets.iter().filter(|set| set.name != held_out.name));
        held_out.report(&mut trainer, version);
    }
    Ok(())
}
