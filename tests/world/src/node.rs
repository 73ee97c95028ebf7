//! One running gateway.

use std::sync::Arc;

use weir_cdm::control::site::Outcome;
use weir_cdm::time::Time;
use weir_gateway::stream::{Step, Worker};
use weir_gateway::uplink::Uplink;
use weir_gateway::{Gateway, Parts, Settings};
use weir_mqtt::Publication;

pub struct Node {
    pub gateway: Arc<Gateway>,
    workers: Vec<Worker>,
    pub uplink: Uplink,
    /// What its link has been billed since it started.
    pub(super) metered: u64,
}

impl Node {
    pub(super) fn start(parts: Parts, settings: &Settings, wall: Time) -> Self {
        let (gateway, workers) = Gateway::open(parts, settings, wall).unwrap();
        gateway.handle_listening(wall);
        Self { uplink: Uplink::new(gateway.clone()), gateway, workers, metered: 0 }
    }

    /// Does what the gateway's background threads would.
    pub(super) fn work(&mut self, wall: Time, is_stalled: bool) {
        self.gateway.meter(wall, self.metered, false).unwrap();
        self.gateway.intake().tick(wall);
        if !is_stalled {
            self.merge(wall).unwrap();
            if self.gateway.has_new_setup() {
                self.workers.extend(self.gateway.apply_setup(wall).unwrap());
            }
        }
        while self.gateway.run_background_job(|| wall).unwrap() {}
    }

    /// Does what the connection to the devices' broker would, and returns the commands that it has published.
    pub(super) fn publish_commands(&self, wall: Time) -> Vec<Publication> {
        let (ids, messages): (Vec<_>, _) = self.gateway.commands.take(wall).into_iter().unzip();
        ids.into_iter().for_each(|id| self.gateway.commands.finish(id, Outcome::Published));
        messages
    }

    /// Runs the workers until they have caught up.
    pub fn merge(&mut self, wall: Time) -> anyhow::Result<()> {
        for worker in &mut self.workers {
            while worker.step(wall)? == Step::Worked {}
        }
        Ok(())
    }
}
