//! A developer's tool for the packed encoding of frames. It measures the encoding's size and speed, and
//! trains the weights that it predicts with. A data set is a file `NAME.csv` with its policy `NAME.toml`.
//!
//! ```text
//! packing measure FOLDER [LAG [TOML]]    prints bytes (25 more for each frame's MQTT header) and speed,
//!                                        with messages LAG seconds late and TOML added to each policy
//! packing generate FOLDER SEED           writes simulated data sets
//! packing train OUT FOLDER...            writes weights for cdm/src/frame/packed/prior.bin
//! packing validate FOLDER...             packs each set of the first folder with weights trained without it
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
        let [push, cut, decode] = [run.push_time, run.cut_time, run.decode_time]
            .map(|spent| spent.as_nanos() / u128::from(run.readings.max(1)));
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
