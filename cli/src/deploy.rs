//! `weir keygen`, `deploy`, `rollback` and `module`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ring::rand::SecureRandom;
use ring::signature::{Ed25519KeyPair, KeyPair};
use ureq::http::Method;
use weir_cdm::control::link::Condition;
use weir_cdm::control::signed_text;
use weir_cdm::units::{Size, Span};
use weir_central::api::{DeployRequest, GatewayStatus, Ordered, Uploaded};
use weir_central::credentials::write_private;
use weir_gateway::host;
use weir_mqtt::SecretSource;

use crate::client::Central;
use crate::input;
use crate::output::print;
use crate::policy::Targets;

const KEY_FILE: &str = "weir-deploy.key";
/// Begins a key file, with the format's version.
const KEY_LABEL: &str = "weir-ed25519-1:";

#[derive(clap::Args)]
pub struct KeygenOptions {
    /// Where to write the private key
    #[arg(long, value_name = "FILE", default_value = KEY_FILE)]
    out: PathBuf,
}

#[derive(clap::Args)]
pub struct Options {
    /// A component, or a module as `cargo build` makes it
    module: PathBuf,
    /// The private key from `weir keygen`
    #[arg(long, value_name = "FILE", env = "WEIR_DEPLOY_KEY_FILE", default_value = KEY_FILE)]
    key: PathBuf,
    /// Go on to the other gateways only when this many have run the module without fault
    #[arg(long, value_name = "N")]
    canary: Option<std::num::NonZeroUsize>,
    /// How long the canaries have to run it
    #[arg(long, default_value = "1m", requires = "canary")]
    soak: Span,
    #[command(flatten)]
    targets: Targets,
}

#[derive(clap::Args)]
pub struct RollbackOptions {
    #[command(flatten)]
    targets: Targets,
}

#[derive(clap::Subcommand)]
pub enum ModuleCommand {
    /// Make a component of what `cargo build` makes, for a gateway's `module.file`
    Pack {
        module: PathBuf,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Make a component and print its signature, for deploying from the dashboard
    Sign {
        module: PathBuf,
        /// The private key from `weir keygen`
        #[arg(long, value_name = "FILE", env = "WEIR_DEPLOY_KEY_FILE", default_value = KEY_FILE)]
        key: PathBuf,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Write out the built-in module
    BuiltIn {
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
}

pub fn module(command: ModuleCommand) -> Result<()> {
    let (bytes, out, key) = match command {
        ModuleCommand::Pack { module, out } => (input::module(&module)?, out, None),
        ModuleCommand::Sign { module, key, out } => (input::module(&module)?, out, Some(read_key(&key)?)),
        ModuleCommand::BuiltIn { out } => (host::BUILT_IN.to_vec(), out, None),
    };
    weir_gateway::simulation::compiler(Some(&bytes))?;
    std::fs::write(&out, &bytes).with_context(|| format!("cannot write {}", out.display()))?;
    print(key.map_or_else(|| hex::encode(host::digest(&bytes).as_slice()), |key| signature(&key, &bytes)))
}

fn signature(key: &Ed25519KeyPair, module: &[u8]) -> String {
    hex::encode(key.sign(&signed_text(&host::digest(module))))
}

pub fn keygen(options: &KeygenOptions) -> Result<()> {
    ensure!(
        !options.out.exists(),
        "{} exists, and gateways may trust it; name another file with --out",
        options.out.display()
    );
    let mut seed = [0; 32];
    ring::rand::SystemRandom::new()
        .fill(&mut seed)
        .map_err(|_| anyhow!("the system gives no random numbers"))?;
    write_private(&options.out, &format!("{KEY_LABEL}{}\n", hex::encode(seed)))?;
    eprintln!("The private key is in {}. Put this in each gateway.toml:\n", options.out.display());
    print(format!("[module]\ntrusted_keys = [\"{}\"]", hex::encode(read_key(&options.out)?.public_key())))
}

fn read_key(path: &Path) -> Result<Ed25519KeyPair> {
    let text = SecretSource::File { file: path.into() }
        .read(Path::new(""))
        .context("a module has to be signed; name a key from `weir keygen` with --key")?;
    let seed = text.expose().strip_prefix(KEY_LABEL).and_then(|seed| hex::decode(seed).ok());
    seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok())
        .with_context(|| format!("{} is not a key from `weir keygen`", path.display()))
}

pub fn run(options: &Options) -> Result<()> {
    let (bytes, key) = (input::module(&options.module)?, read_key(&options.key)?);
    ensure!(bytes.starts_with(b"\0asm"), "{} is not WebAssembly", options.module.display());
    let central = options.targets.central.connect()?;
    let gateways = central.targets(&options.targets.to, |_| true)?;
    let Uploaded { module, transfer_bytes } = central.json(Method::POST, &["modules"], &bytes)?;
    eprintln!("Module {} costs {} for each gateway that lacks it.", &module[..12], Size(transfer_bytes));
    let request = serde_json::to_vec(&DeployRequest { module, signature: signature(&key, &bytes) })?;
    let deploy = |gateways: &[String]| order(&central, gateways, "deploy", &request);
    let patience = options.targets.wait.duration();

    let (canaries, others) = gateways.split_at(options.canary.map_or(0, usize::from).min(gateways.len()));
    if !canaries.is_empty() {
        let orders = deploy(canaries)?;
        let watch = || -> Result<()> {
            let late = central.await_orders(orders.clone(), patience, canary_verdict)?;
            ensure!(late.is_empty(), "{} did not take the module up in time", late.join(", "));
            Ok(())
        };
        let soaked = watch().and_then(|()| {
            eprintln!("Watching the canaries for {}.", options.soak);
            std::thread::sleep(options.soak.duration());
            watch()
        });
        if let Err(error) = soaked {
            let rollbacks = order(&central, canaries, "rollback", &[])?;
            central.await_orders(rollbacks, patience, verdict).with_context(|| error.to_string())?;
            bail!("{error}\nThe canaries are rolled back, and no other gateway was sent the module.");
        }
    }
    central.await_orders(deploy(others)?, patience, verdict).map(drop)
}

pub fn roll_back(RollbackOptions { targets }: &RollbackOptions) -> Result<()> {
    let central = targets.central.connect()?;
    let gateways = central.targets(&targets.to, |_| true)?;
    central
        .await_orders(order(&central, &gateways, "rollback", &[])?, targets.wait.duration(), verdict)
        .map(drop)
}

fn order(central: &Central, gateways: &[String], verb: &str, body: &[u8]) -> Result<Vec<(String, Ordered)>> {
    gateways
        .iter()
        .map(|gateway| Ok((gateway.clone(), central.json(Method::POST, &["gateways", gateway, verb], body)?)))
        .collect()
}

/// A gateway keeps a module that fails on a message now and then, but a canary must not pass with one.
fn canary_verdict(gateway: &GatewayStatus, order: &Ordered) -> Option<Result<String, String>> {
    let trap = gateway.conditions.iter().find(|condition| condition.kind == Condition::MODULE_TRAPPED);
    Some(
        verdict(gateway, order)?
            .and_then(|success| trap.map_or(Ok(success), |trap| Err(trap.message.clone()))),
    )
}

fn verdict(gateway: &GatewayStatus, order: &Ordered) -> Option<Result<String, String>> {
    let module =
        gateway.streams.iter().find(|stream| stream.active).and_then(|stream| stream.module.as_ref());
    let running = module.map_or("the built-in module".into(), |digest| {
        format!("module {}", digest.get(..12).unwrap_or(digest))
    });
    match &gateway.module_error {
        _ if gateway.deployment < order.version => None,
        _ if gateway.deployment > order.version => {
            Some(Err("a later deployment has taken this one's place".into()))
        }
        Some(error) => Some(Err(format!("the module was {error}"))),
        None => Some(Ok(format!("runs {running}"))),
    }
}
