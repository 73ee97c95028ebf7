//! Trains the packed encoding's weights, and cross-validates them by leaving out one data set at a time.

use std::collections::BTreeMap;

use weir_cdm::frame::Trainer;

use crate::Outcome;
use crate::run::{DataSet, Run};

const ROUNDS: usize = 30;
/// A round trains on about this many readings of each set.
const SAMPLE_READINGS: u64 = 60_000;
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

fn fit<'a>(training_sets: impl Iterator<Item = &'a TrainingSet> + Clone) -> Trainer {
    let mut trainer = Trainer::default();
    for _ in 0..ROUNDS {
        for TrainingSet { run, share, is_variant, .. } in training_sets.clone() {
            // A byte saved counts for more in a set that has few.
            let stride = if *is_variant { 6 } else { run.readings.div_ceil(SAMPLE_READINGS) as usize };
            let importance = share
                * stride as f32
                * if *is_variant { 1.0 } else { (40_000.0 / run.bytes as f32).min(2.0) };
            for frame in run.frames.iter().step_by(stride) {
                trainer.study(frame, &run.catalogue, importance);
            }
        }
        trainer.step(REGULARISATION);
    }
    trainer
}

/// Prints a set's bytes as the trainer's weights would pack it, and the bits of a frame by field.
fn report(trainer: &mut Trainer, TrainingSet { name, run, .. }: &TrainingSet) {
    // Publishing, the CBOR head, the checksum and on average half a byte left unfilled.
    const OVERHEAD_BYTES: f64 = 25.0 + 2.0 + 2.0 + 0.5;
    let mut fields = BTreeMap::<_, f64>::new();
    let frames = run.frames.len() as f64;
    for (field, bits) in run.frames.iter().flat_map(|frame| trainer.study(frame, &run.catalogue, 0.0)) {
        *fields.entry(field).or_default() += bits;
    }
    let bytes = fields.values().sum::<f64>() / 8.0 + OVERHEAD_BYTES * frames;
    let shown = fields.iter().filter(|(_, bits)| **bits >= frames / 2.0);
    let shown: Vec<_> = shown.map(|(field, bits)| format!("{field} {:.0}", bits / frames)).collect();
    println!("{name:24}{bytes:10.0}   {}", shown.join(", "));
}

/// Trains on all the sets, prints a report of each, and writes the weights to the file `out`.
pub fn write_prior(out: &str, folders: &[&str]) -> Outcome {
    let training_sets = training_sets(folders)?;
    let mut trainer = fit(training_sets.iter());
    training_sets.iter().filter(|set| !set.is_variant).for_each(|set| report(&mut trainer, set));
    Ok(std::fs::write(out, trainer.prior())?)
}

/// Prints a report of each set of the first folder, under weights that were trained without it.
pub fn validate(folders: &[&str]) -> Outcome {
    let training_sets = training_sets(folders)?;
    for held_out in training_sets.iter().filter(|set| set.share == 1.0) {
        report(&mut fit(training_sets.iter().filter(|set| set.name != held_out.name)), held_out);
    }
    Ok(())
}
