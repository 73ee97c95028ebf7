//! The folders of `examples/`, built in so that they run without a checkout. Each is set up by its own
//! scripts of `weir` commands, so none can use anything that a user cannot.

#[path = "../../../examples/cold-chain/simulator.rs"]
mod cold_chain;
#[path = "../../../examples/schools/simulator.rs"]
mod schools;
#[path = "../../../examples/traffic/simulator.rs"]
mod traffic;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use weir_cdm::time::{HOUR, MINUTE};

use super::Simulator;
use super::plant::Plant;
use crate::input;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Name {
    /// Two expressways, and the windows that three queries need
    Traffic,
    /// Medical containers on vans, and a webhook that is called on an excursion
    ColdChain,
    /// Schools that register, send classroom readings and get a public page
    Schools,
}

pub struct Scenario {
    /// Within the data folder.
    pub folder: &'static str,
    pub subject: &'static str,
    pub gateways: &'static [&'static str],
    pub history: i64,
    /// Given a gateway's index.
    pub simulator: fn(usize) -> Box<dyn Simulator>,
    /// The arguments of a `weir query` to try.
    pub query: &'static [&'static str],
    /// A page of central's to open.
    pub page: Option<&'static str>,
    files: &'static [(&'static str, &'static str)],
}

macro_rules! files {
    ($folder:literal: $($name:literal),*) => {
        files!(@ $folder: "README.md", "central.toml", "gateway.toml", "setup.sh", $($name),*)
    };
    (@ $folder:literal: $($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../examples/", $folder, "/", $name)))),*]
    };
}

pub const PLANT: Scenario = Scenario {
    folder: "",
    subject: "a SIMULATED plant, with two hours of history",
    gateways: &["site-1", "site-2"],
    history: 2 * HOUR,
    simulator: |index| Box::new(Plant::new(index as u64)),
    query: &[
        "SELECT gateway, device, count(flow), avg(flow), max(temperature) FROM pump GROUP BY gateway, device",
    ],
    page: None,
    files: &[],
};

impl Name {
    pub fn scenario(self) -> Scenario {
        match self {
            Self::Traffic => Scenario {
                folder: "traffic",
                subject: "two SIMULATED expressways, with three hours of history",
                gateways: &["xway-0", "xway-1"],
                history: 3 * HOUR,
                simulator: |index| Box::new(traffic::Expressway::new(index)),
                query: &["--follow", "speed"],
                page: None,
                files: files!("traffic": "cars.sql", "speed.sql", "toll.sql"),
            },
            Self::ColdChain => Scenario {
                folder: "cold-chain",
                subject: "two SIMULATED vans, with half an hour of history",
                gateways: &["van-1", "van-2"],
                history: 30 * MINUTE,
                simulator: |index| Box::new(cold_chain::Van::new(index)),
                query: &["--follow", "excursion"],
                page: None,
                files: files!("cold-chain": "limits.csv", "excursion.sql"),
            },
            Self::Schools => Scenario {
                folder: "schools",
                subject: "three SIMULATED schools, with an hour and a half of history",
                gateways: &["north", "river", "hill"],
                history: 90 * MINUTE,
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

    /// Files that are there already may have been edited, and stay.
    pub fn unpack(&self, folder: &Path) -> Result<()> {
        let mut absent = self.files.iter().filter(|(name, _)| !folder.join(name).exists());
        fs::create_dir_all(folder)
            .and_then(|()| absent.try_for_each(|(name, text)| fs::write(folder.join(name), text)))
            .with_context(|| format!("cannot write to {}", folder.display()))
    }

    /// The unpacked config file of this name, if the scenario has one.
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
