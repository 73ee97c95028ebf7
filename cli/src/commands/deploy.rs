//! `weir deploy` and `weir rollback`: change, from central, the modules that gateways run.
//!
//! A module is a WebAssembly program: a gateway's *relay*, which merges messages, or one of its named *decoders*, which
//! read payloads for the relay. It is signed here and uploaded to central, which passes an *order* to run it on to each
//! gateway. For small gateways, which have no compiler, it is precompiled first. A module *traps* when it crashes on a
//! message.
//!
//! With `--canary`, a few gateways get the module first. If any of them fails with it, they are rolled back
//! and the rest never get it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ureq::http::Method;
use weir_cdm::control::link::Condition;
use weir_cdm::decoder::check_name;
use weir_cdm::units::{Size, Span};
use weir_central::api::{DeployRequest, GatewayStatus, Ordered, Uploaded};
use weir_engine::Target;
use weir_gateway::host::Kind;
use weir_gateway::simulation;

use crate::client::central::CentralClient;
use crate::client::orders::{Order, OrderOptions, OrderState, await_orders};
use crate::input::modules::{ModuleFile, decoder_name};
use crate::output::escape_controls;
use crate::signing::{DEFAULT_KEY_FILE, SigningKey};

#[derive(clap::Args)]
pub struct Options {
    /// The .wasm file of a decoder or a relay, as the compiler made it
    module: PathBuf,
    /// Deploy a decoder under this name [default: the file's name, with - for _]
    #[arg(long, value_name = "NAME", visible_alias = "name")]
    decoder: Option<String>,
    /// Sign the module with this private key from `weir keygen`
    #[arg(long, value_name = "FILE", env = "WEIR_DEPLOY_KEY_FILE", default_value = DEFAULT_KEY_FILE)]
    key: PathBuf,
    /// Deploy to this many gateways first, and go on to the rest only if the module runs there without a fault
    #[arg(long, value_name = "N")]
    canary: Option<std::num::NonZeroUsize>,
    /// Watch the first gateways for this long before going on
    #[arg(long, default_value = "1m", requires = "canary")]
    soak: Span,
    #[command(flatten)]
    order: OrderOptions,
}

#[derive(clap::Args)]
pub struct RollbackOptions {
    /// Roll back the decoder of this name rather than the relay
    #[arg(long, value_name = "NAME")]
    decoder: Option<String>,
    #[command(flatten)]
    order: OrderOptions,
}

pub fn run(options: &Options) -> Result<()> {
    let ModuleFile { component, module } = ModuleFile::read(&options.module, &simulation::host()?)?;
    let decoder = match (module.kind, &options.decoder) {
        (Kind::Relay, None) => None,
        (Kind::Relay, Some(_)) => {
            bail!("{} is a relay, and only a decoder has a name", options.module.display())
        }
        (Kind::Decoder, Some(name)) => {
            Some(check_name(name).map(|()| name.clone()).map_err(anyhow::Error::msg)?)
        }
        (Kind::Decoder, None) => {
            Some(decoder_name(&options.module).context("name the decoder with --decoder")?)
        }
    };
    let key = SigningKey::read(&options.key)?;
    let deployment = Deployment::new(&options.order, decoder)?;
    let gateways = deployment.central.resolve_gateways(&options.order.targets.to, |_| true)?;
    let requests = upload(&deployment.central, &gateways, &component, &key)?;
    let deploy = |gateways| deployment.send(gateways, "deploy", |gateway| &requests[gateway]);

    let canary_count = options.canary.map_or(0, usize::from).min(gateways.len());
    let (canaries, others) = gateways.split_at(canary_count);
    if !canaries.is_empty()
        && let Err(error) = deployment.watch_canaries(&deploy(canaries)?, options.soak)
    {
        deployment.roll_back(canaries).with_context(|| error.to_string())?;
        bail!("{error}\nThe canaries are rolled back, and no other gateway was sent the module.");
    }
    deployment.wait(deploy(others)?)
}

pub fn roll_back(RollbackOptions { decoder, order }: &RollbackOptions) -> Result<()> {
    let deployment = Deployment::new(order, decoder.clone())?;
    let has_it = |gateway: &GatewayStatus| {
        let deployed =
            gateway.decoders.iter().filter(|known| known.wanted_deployment.max(known.deployment) > 0);
        decoder.as_ref().is_none_or(|name| deployed.clone().any(|known| known.name == *name))
    };
    if let Some(name) = decoder {
        ensure!(
            deployment.central.fleet()?.gateways.iter().any(has_it),
            "no decoder {name:?} has been deployed; `weir status` lists each gateway's decoders"
        );
    }
    deployment.roll_back(&deployment.central.resolve_gateways(&order.targets.to, has_it)?)
}

/// Signs and uploads the module in each form that the gateways need, and returns the body of each gateway's order.
fn upload(
    central: &CentralClient,
    gateways: &[String],
    component: &[u8],
    key: &SigningKey,
) -> Result<BTreeMap<String, Vec<u8>>> {
    let fleet = central.fleet()?.gateways;
    let mut by_target = BTreeMap::<_, Vec<_>>::new();
    for id in gateways {
        let known = fleet.iter().find(|gateway| gateway.id == *id);
        if known.is_some_and(|gateway| gateway.software.is_none()) {
            eprintln!("note: {id} has never connected; if it is a small gateway, deploy again once it has");
        }
        let runtime = known.and_then(|gateway| gateway.runtime.as_ref());
        let target = runtime.map(|runtime| {
            Target::of_runtime(runtime).with_context(|| {
                format!(
                    "gateway {id} runs code for {}, which this `weir` cannot make; use the `weir` of the gateway's \
                     release. Nothing was deployed",
                    escape_controls(runtime)
                )
            })
        });
        by_target.entry(target.transpose()?).or_default().push(id.clone());
    }
    let mut requests = BTreeMap::new();
    for (target, gateways) in by_target {
        let (bytes, form) = match target {
            Some(target) => (key.precompile(component, target)?, format!(", compiled for {target},")),
            None => (component.to_vec(), String::new()),
        };
        let Uploaded { module, transfer_bytes } = central.json(Method::POST, &["modules"], &bytes)?;
        eprintln!(
            "Module {}{form} costs {} for each gateway that lacks it.",
            &module[..12],
            Size(transfer_bytes)
        );
        let request = serde_json::to_vec(&DeployRequest { module, signature: key.sign(&bytes) })?;
        requests.extend(gateways.into_iter().map(|gateway| (gateway, request.clone())));
    }
    Ok(requests)
}

/// The orders about one decoder, or about the relay.
struct Deployment {
    central: CentralClient,
    /// `None` stands for the relay.
    decoder: Option<String>,
    timeout: Duration,
}

impl Deployment {
    fn new(options: &OrderOptions, decoder: Option<String>) -> Result<Self> {
        Ok(Self { central: options.central.connect()?, decoder, timeout: options.wait.duration() })
    }

    /// Posts each gateway's `body` to its route for `action`, which is `deploy` or `rollback`.
    fn send<'a>(
        &self,
        gateways: &[String],
        action: &str,
        body: impl Fn(&str) -> &'a [u8],
    ) -> Result<Vec<Order>> {
        let mut orders = Vec::new();
        for gateway in gateways {
            let route = match &self.decoder {
                Some(name) => vec!["gateways", gateway, "decoders", name, action],
                None => vec!["gateways", gateway, action],
            };
            let sent = self.central.json(Method::POST, &route, body(gateway));
            let Ordered { version, .. } = match orders.len() {
                0 => sent?,
                count => sent.with_context(|| {
                    format!("the order went only to the {count} gateways before {gateway}")
                })?,
            };
            orders.push(Order { gateway: gateway.clone(), version });
        }
        Ok(orders)
    }

    fn roll_back(&self, gateways: &[String]) -> Result<()> {
        self.wait(self.send(gateways, "rollback", |_| &[])?)
    }

    fn wait(&self, orders: Vec<Order>) -> Result<()> {
        await_orders(&self.central, orders, self.timeout, |gateway, version| self.state(gateway, version))
            .map(drop)
    }

    /// Fails unless every canary runs the module without a fault, both at first and after `soak`.
    fn watch_canaries(&self, orders: &[Order], soak: Span) -> Result<()> {
        let state = |gateway: &GatewayStatus, version| self.canary_state(gateway, version);
        let check = || -> Result<()> {
            let late = await_orders(&self.central, orders.to_vec(), self.timeout, state)?;
            ensure!(late.is_empty(), "{} did not take the module up in time", late.join(", "));
            Ok(())
        };
        check()?;
        eprintln!("Watching the canaries for {soak}.");
        std::thread::sleep(soak.duration());
        check()
    }

    /// A gateway keeps a module that traps on a message now and then, but for a canary any trap is a failure.
    fn canary_state(&self, gateway: &GatewayStatus, version: u64) -> OrderState {
        let kind =
            if self.decoder.is_some() { Condition::DECODER_TRAPPED } else { Condition::MODULE_TRAPPED };
        let trap = gateway.conditions.iter().find(|condition| condition.kind == kind);
        match (self.state(gateway, version), trap) {
            (OrderState::Done(_), Some(trap)) => OrderState::Refused(trap.message.clone()),
            (state, _) => state,
        }
    }

    fn state(&self, gateway: &GatewayStatus, version: u64) -> OrderState {
        let short = |digest: &String| digest.get(..12).unwrap_or(digest).to_owned();
        let (reported, error, outcome) = match &self.decoder {
            Some(name) => {
                let Some(decoder) = gateway.decoders.iter().find(|decoder| decoder.name == *name) else {
                    return OrderState::Pending;
                };
                let outcome = match &decoder.module {
                    Some(digest) => format!("has module {} as decoder {name}", short(digest)),
                    None => format!("has no decoder {name}, so streams that name it wait for one"),
                };
                (decoder.deployment, &decoder.error, outcome)
            }
            None => {
                let active_stream = gateway.streams.iter().find(|stream| stream.active);
                let outcome = match active_stream.and_then(|stream| stream.module.as_ref()) {
                    Some(digest) => format!("runs module {}", short(digest)),
                    None => "runs the built-in module".into(),
                };
                (gateway.deployment, &gateway.module_error, outcome)
            }
        };
        match error {
            _ if reported < version => OrderState::Pending,
            _ if reported > version => {
                OrderState::Refused("a later deployment has taken this one's place".into())
            }
            Some(error) => OrderState::Refused(format!("the module was {error}")),
            None => OrderState::Done(outcome),
        }
    }
}
