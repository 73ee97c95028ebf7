//! Measures the packed encoding on folders of `NAME.csv` and `NAME.toml`, and trains its weights.
//!
//! ```text
//! packing measure FOLDER [LAG [TOML]]    bytes with 25 more for each frame, and speed; LAG in seconds
//! packing generate FOLDER SEED           writes simulated data sets
//! packing train OUT FOLDER...            writes weights for cdm/src/frame/packed/prior.bin
//! packing validate FOLDER...             each set of the first folder, with weights trained without it
//! ```

mod generate;
mod run;
mod train;

use std::error::Error;
use std::path::Path;

use run::DataSet;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn measure(folder: &str, lag_seconds: i64, settings: &str) -> Outcome {
    println!("{:24}{:>8}{:>10}{:>10}   ns a reading: push, cut, decode", "", "frames", "bytes", "items");
    for data in DataSet::load_all(folder)? {
        let run = data.run(settings, lag_seconds)?;
        let [push, cut, decode] = run.spent.map(|spent| spent.as_nanos() / u128::from(run.readings.max(1)));
        println!(
            "{:24}{:8}{:10}{:10}   {push:5}{cut:5}{decode:5}",
            data.name,
            run.frames.len(),
            run.bytes,
            run.items
        );
    }
    Ok(())
}

fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["measure", folder] => measure(folder, 0, ""),
        ["measure", folder, lag, settings @ ..] => measure(folder, lag.parse()?, &settings.join("\n")),
        ["generate", folder, seed] => generate::write_all(Path::new(folder), seed.parse()?),
        ["train", out, folders @ ..] => train::write_prior(out, folders),
        ["validate", folders @ ..] => train::validate(folders),
        _ => {
            Err("give measure, generate, train or validate, as the head of this example's main.rs shows"
                .into())
        }
    }
}
