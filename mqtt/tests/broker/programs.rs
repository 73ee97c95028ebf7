//! Starts brokers that we did not write.

use std::any::Any;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::{Embedded, until};

/// A broker's process, which ends when this is dropped.
pub struct Program {
    pub address: SocketAddr,
    child: Child,
    _folder: TempDir,
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

fn run(name: &str, config: &str, address: SocketAddr) -> Program {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("broker.conf"), config).unwrap();
    let installed = Path::new("/usr/sbin").join(name);
    let mut command = Command::new(if installed.exists() { &installed } else { Path::new(name) });
    command.args(["-c", "broker.conf"]).current_dir(folder.path()).stderr(Stdio::null());
    let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
    let program = Program { address, child, _folder: folder };
    until("the broker listens", || TcpStream::connect(address).is_ok());
    program
}

pub fn mosquitto(settings: &str) -> Program {
    let address = free_address();
    run("mosquitto", &format!("listener {} 127.0.0.1\n{settings}\n", address.port()), address)
}

pub fn nats() -> Program {
    let address = free_address();
    let config = format!(
        "server_name: one\nlisten: {}\njetstream {{ store_dir: nats }}\nmqtt {{ listen: {address} }}\n",
        free_address()
    );
    run("nats-server", &config, address)
}

/// Starts the broker that `WEIR_TEST_BROKER` names. Returns its address, and what keeps it running.
pub fn start() -> (SocketAddr, Box<dyn Any>) {
    match std::env::var("WEIR_TEST_BROKER").as_deref() {
        Ok("embedded") | Err(_) => {
            let embedded = Embedded::start(100);
            (embedded.address, Box::new(embedded))
        }
        Ok("mosquitto") => {
            let program = mosquitto("allow_anonymous true");
            (program.address, Box::new(program))
        }
        Ok(other) => panic!("WEIR_TEST_BROKER is embedded or mosquitto, not {other}"),
    }
}
