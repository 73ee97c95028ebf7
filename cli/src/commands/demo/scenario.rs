//! The demo's scenarios: the simulated plant, and the worked examples in `examples/`.
//!
//! The examples' files are built into the program, so that they run without a checkout. Each example is set up
//! by its own scripts of `weir` commands, so it cannot use anything that a user could not.

#[path = "../../../../examples/cold-chain/simulator.rs"]
mod cold_chain;
#[path = "../../../../examples/schools/simulator.rs"]
mod schools;
#[path = "../../../../examples/traffic/simulator.rs"]
mod traffic;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Simulator;
use super::plant::Plant;
use crate::input;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ScenarioName {
    /// Simulate two expressways, and find the windows that three queries need
    Traffic,
    /// Simulate medical containers on vans, and call a webhook when one leaves its temperature range
    ColdChain,
    /// Simulate schools that register their gateways, send classroom readings and get a public page
    Schools,
}

pub struct Scenario {
    /// The scenario's folder within the demo's data folder. It is empty for the plant.
    pub folder: &'static str,
    /// Completes the sentence "Weir is running on ...".
    pub subject: &'static str,
    pub gateways: &'static [&'static str],
    /// How much past data is sent before the live data begins.
    pub history: Duration,
    /// Returns the devices of the gateway with this index in `gateways`.
    pub simulator: fn(usize) -> Box<dyn Simulator>,
    /// The arguments of a `weir query` for the user to try.
    pub query: &'static [&'static str],
    /// The path of a page on central for the user to open.
    pub page: Option<&'static str>,
    /// The name and the text of each built-in file.
    files: &'static [(&'static str, &'static str)],
}

/// Includes the files that every example has, and the further ones named, from one example's folder.
macro_rules! files {
    ($folder:literal: $($name:literal),*) => {
        files!(@ $folder: "README.md", "central.toml", "gateway.toml", "setup.sh", $($name),*)
    };
    (@ $folder:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../../examples/", $folder, "/", $name)))),*]
    };
}

pub const PLANT: Scenario = Scenario {
    folder: "",
    subject: "a SIMULATED plant, with two hours of history",
    gateways: &["site-1", "site-2"],
    history: Duration::from_hours(2),
    simulator: |index| Box::new(Plant::new(index as u64)),
    query: &[
        "SELECT gateway, device, count(flow), avg(flow), max(temperature) FROM pump GROUP BY gateway, device",
    ],
    page: None,
    files: &[],
};

impl ScenarioName {
    pub fn scenario(self) -> Scenario {
        match self {
            Self::Traffic => Scenario {
                folder: "traffic",
                subject: "two SIMULATED expressways, with three hours of history",
                gateways: &["xway-0", "xway-1"],
                history: Duration::from_hours(3),
                simulator: |index| Box::new(traffic::Expressway::new(index)),
                query: &["--follow", "speed"],
                page: None,
                files: files!("traffic": "cars.sql", "speed.sql", "toll.sql"),
            },
            Self::ColdChain => Scenario {
                folder: "cold-chain",
                subject: "two SIMULATED vans, with half an hour of history",
                gateways: &["van-1", "van-2"],
                history: Duration::from_mins(30),
                simulator: |index| Box::new(cold_chain::Van::new(index)),
                query: &["--follow", "excursion"],
                page: None,
                files: files!("cold-chain": "limits.csv", "excursion.sql"),
            },
            Self::Schools => Scenario {
                folder: "schools",
                subject: "three SIMULATED schools, with an hour and a half of history",
                gateways: &["north", "river", "hill"],
                history: Duration::from_mins(90),
                simulator: |index| Box::new(schools::School::new(index)),
                query: &["--follow", "stuffy"],
                page: Some("/#/page?name=schools"),
                files: files!("schools": "register.sh", "schools.csv", "stuffy.sql", "page.sql"),
            },
        }
    }
}

impl Scenario {
    fn has(&self, name: &str) -> bool {
        self.files.iter().any(|file| file.0 == name)
    }

    /// Writes the scenario's files to `folder`. A file that is there already stays, as it may have been edited.
    pub fn unpack(&self, folder: &Path) -> Result<()> {
        let mut absent = self.files.iter().filter(|(name, _)| !folder.join(name).exists());
        fs::create_dir_all(folder)
            .and_then(|()| absent.try_for_each(|(name, text)| fs::write(folder.join(name), text)))
            .with_context(|| format!("cannot write to {}", folder.display()))
    }

    /// Reads the unpacked config file of this name. `None` if the scenario has no such file.
    pub fn config(&self, folder: &Path, name: &str) -> Result<Option<toml::Table>> {
        let path = folder.join(name);
        let read = || {
            let text = weir_cdm::settings::file_text(&input::read(&path)?);
            text.and_then(|text| weir_cdm::settings::parse(&text))
                .with_context(|| format!("in {}", path.display()))
        };
        self.has(name).then(read).transpose()
    }

    /// Runs the unpacked script of this name, if the scenario has one, and shows its `weir` commands.
    pub async fn run_script(&self, folder: &Path, name: &str, variables: &[(&str, String)]) -> Result<()> {
        // This defines `weir` as a function that echoes its first arguments and runs this very program. The echo
        // goes to a copy of stdout, so that it stays out of any output that the script redirects.
        const RUNNER: &str = r#"exec 3>&1; weir() { printf '\n$ weir %s %s %s ...\n' "$1" "$2" "$3" >&3; "$WEIR" "$@"; }; . "./$0""#;
        if !self.has(name) {
            return Ok(());
        }
        let mut command = Command::new("sh");
        command.args(["-ec", RUNNER, name]).current_dir(folder).stdin(Stdio::null());
        command
            .env("WEIR", std::env::current_exe()?)
            .env_remove("WEIR_TOKEN")
            .envs(variables.iter().cloned());
        let status = tokio::task::spawn_blocking(move || command.status()).await?.context("cannot run sh")?;
        ensure!(status.success(), "{} failed", folder.join(name).display());
        Ok(())
    }
}
