//! Training the packed encoding's weights, and checking that they hold beyond their data.

use std::collections::BTreeMap;

use weir_cdm::frame::Trainer;

use crate::Outcome;
use crate::run::{DataSet, Run};

const ROUNDS: usize = 30;
/// A round studies about this many readings of each set.
const SAMPLE: u64 = 60_000;
/// How much evidence it takes to move a weight from zero.
const CAUTION: f32 = 16.0;
/// Other ways of merging, studied a little so that they do not come as a surprise.
const VARIANTS: [&str; 5] =
    ["detail = \"exact\"", "detail = \"raw\"", "detail = \"totals\"", "coarseness = 4", "max_gap = \"10s\""];
const VARIANT_SHARE: f32 = 0.03;

struct Lesson {
    name: String,
    run: Run,
    /// Of the whole set's importance.
    share: f32,
    is_variant: bool,
}

/// The sets of the first folder count three times as much as the others, which are meant to be simulated.
fn lessons(folders: &[&str]) -> Outcome<Vec<Lesson>> {
    let mut lessons = Vec::new();
    for (index, folder) in folders.iter().enumerate() {
        let share = if index == 0 { 1.0 } else { 1.0 / 3.0 };
        for data in DataSet::load_all(folder)? {
            lessons.push(Lesson { name: data.name.clone(), run: data.run("", 0)?, share, is_variant: false });
            if data.name == "quiet" {
                let run = data.run("heartbeat = \"1h\"", 0)?;
                lessons.push(Lesson {
                    name: "quiet with a heartbeat".into(),
                    run,
                    share: share / 2.0,
                    is_variant: false,
                });
            }
            for settings in VARIANTS.iter().filter(|_| index == 0) {
                let mut run = data.run(settings, 0)?;
                run.frames.truncate(24);
                lessons.push(Lesson { name: data.name.clone(), run, share: VARIANT_SHARE, is_variant: true });
            }
        }
    }
    Ok(lessons)
}

fn fit<'a>(lessons: impl Iterator<Item = &'a Lesson> + Clone) -> Trainer {
    let mut trainer = Trainer::default();
    for _ in 0..ROUNDS {
        for Lesson { run, share, is_variant, .. } in lessons.clone() {
            // A byte saved counts for more in a set that has few.
            let stride = if *is_variant { 6 } else { run.readings.div_ceil(SAMPLE) as usize };
            let importance = share
                * stride as f32
                * if *is_variant { 1.0 } else { (40_000.0 / run.bytes as f32).min(2.0) };
            for frame in run.frames.iter().step_by(stride) {
                trainer.study(frame, &run.catalogue, importance);
            }
        }
        trainer.step(CAUTION);
    }
    trainer
}

/// Prints a set's bytes as the trainer's weights would pack it, and the bits of a frame by field.
fn report(trainer: &mut Trainer, Lesson { name, run, .. }: &Lesson) {
    // Publishing, the CBOR head, the checksum and on average half a byte left unfilled.
    const OVERHEAD_BYTES: f64 = 25.0 + 2.0 + 2.0 + 0.5;
    let (mut fields, frames) = (BTreeMap::<_, f64>::new(), run.frames.len() as f64);
    for (field, bits) in run.frames.iter().flat_map(|frame| trainer.study(frame, &run.catalogue, 0.0)) {
        *fields.entry(field).or_default() += bits;
    }
    let bytes = fields.values().sum::<f64>() / 8.0 + OVERHEAD_BYTES * frames;
    let shown = fields.iter().filter(|(_, bits)| **bits >= frames / 2.0);
    let shown: Vec<_> = shown.map(|(field, bits)| format!("{field} {:.0}", bits / frames)).collect();
    println!("{name:24}{bytes:10.0}   {}", shown.join(", "));
}

pub fn write_prior(out: &str, folders: &[&str]) -> Outcome {
    let lessons = lessons(folders)?;
    let mut trainer = fit(lessons.iter());
    lessons.iter().filter(|lesson| !lesson.is_variant).for_each(|lesson| report(&mut trainer, lesson));
    Ok(std::fs::write(out, trainer.prior())?)
}

pub fn validate(folders: &[&str]) -> Outcome {
    let lessons = lessons(folders)?;
    for held_out in lessons.iter().filter(|lesson| lesson.share == 1.0) {
        report(&mut fit(lessons.iter().filter(|lesson| lesson.name != held_out.name)), held_out);
    }
    Ok(())
}
