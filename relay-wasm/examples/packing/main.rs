//! A developer's tool for the packed encoding of frames. It measures the encoding's size and speed, and
//! trains the weights that it predicts with. A data set is a file `NAME.csv` with its policy `NAME.toml`.
//!
//! ```text
//! packing measure FOLDER [LAG [TOML]]    prints the frames' bytes in each form, and speed, with messages
//!                                        LAG seconds late and TOML added to each policy
//! packing generate FOLDER SEED           writes simulated data sets
//! packing train VERSION OUT FOLDER...    writes weights for cdm/src/frame/packed: prior.bin for version 1,
//!                                        and chain_prior.bin for the chains of version 2
//! packing validate VERSION FOLDER...     packs each set of the first folder with weights trained without it
//! ```

mod generate;
mod run;
mod train;

use std::error::Error;
use std::path::Path;

use run::DataSet;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn measure(folder: &str, lag_seconds: i64, settings: &str) -> Outcome {
    let columns = ["frames", "items", "version 1", "alone", "chained"].map(|name| format!("{name:>10}"));
    println!("{:24}{}   ns a reading: push, cut, decode, chain, decode chained", "", columns.concat());
    for data in DataSet::load_all(folder)? {
        let run = data.run(settings, lag_seconds)?;
        let counts = [run.frames.len(), run.items, run.version_1_bytes, run.alone_bytes, run.chained_bytes]
            .map(|count| format!("{count:10}"));
        let times = [run.push_time, run.cut_time, run.decode_time, run.chain_time, run.unchain_time]
            .map(|spent| format!("{:6}", spent.as_nanos() / u128::from(run.readings.max(1))));
        println!("{:24}{}   {}", data.name, counts.concat(), times.concat());
    }
    Ok(())
}

fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["measure", folder] => measure(folder, 0, ""),
        ["measure", folder, lag, settings @ ..] => measure(folder, lag.parse()?, &settings.join("\n")),
        ["generate", folder, seed] => generate::write_all(Path::new(folder), seed.parse()?),
        ["train", version, out, folders @ ..] => train::write_prior(version.parse()?, out, folders),
        ["validate", version, folders @ ..] => train::validate(version.parse()?, folders),
        _ => {
            Err("give measure, generate, train or validate, as the head of this example's main.rs shows"
                .into())
        }
    }
}
