//! A temporary folder in which a test runs `weir` and `weir-gateway`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::Value;
use weir_testkit::{await_port, compiled_modules, eventually, free_port, module, postgres, proxy, until};

use super::process::Process;

pub const WEIR: &str = env!("CARGO_BIN_EXE_weir");

/// A folder with config files for one central and one gateway.
pub struct Site {
    folder: tempfile::TempDir,
    pub http: u16,
    pub broker: u16,
    pub local: u16,
    pub gateway_http: u16,
    /// Central's store, as `--db` takes it.
    pub db: String,
    /// The command that runs another gateway than this build's, if it has any words.
    pub other_gateway: Vec<String>,
}

impl Site {
    /// `policy` becomes the gateway's one stream, and the file `policy.toml`.
    pub fn new(policy: &str) -> Self {
        let site = Self {
            folder: tempfile::tempdir().unwrap(),
            http: free_port(),
            broker: free_port(),
            local: free_port(),
            gateway_http: free_port(),
            db: if postgres::is_chosen() {
                postgres::Server::shared().database()
            } else {
                "central/weir.db".into()
            },
            other_gateway: Vec::new(),
        };
        let Self { http, broker, local, gateway_http, db, .. } = &site;
        let store = if postgres::is_chosen() { format!("store = '{db}'\n") } else { String::new() };
        site.write("policy.toml", policy);
        site.write(
            "central.toml",
            format!(
                "{store}data_dir = 'central'\nhttp = '127.0.0.1:{http}'\n[broker]\nlisten = '127.0.0.1:{broker}'\n"
            ),
        );
        site.write(
            "gateway.toml",
            format!(
                "id = 'site-1'\ndata_dir = 'gateway'\nhttp = '127.0.0.1:{gateway_http}'\n[local]\nlisten = '127.0.0.1:{local}'\n\
                 [uplink]\nurl = 'mqtt://127.0.0.1:{broker}'\nmax_backoff = '300ms'\n[[stream]]\n{}",
                policy.replace("[tolerance]", "[stream.tolerance]")
            ),
        );
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{from}");
        self.write(name, self.read(name).replacen(from, to, 1));
    }

    /// Has the gateway trust a new key in `weir-deploy.key`, with `more` in its `[module]` table, and copies these
    /// modules beside that.
    pub fn trust(&self, more: &str, modules: &[&str]) {
        self.edit("gateway.toml", "[[stream]]", &format!("{}{more}\n[[stream]]", self.weir("keygen")));
        for name in modules {
            fs::copy(module(name), self.path(&format!("{name}.wasm"))).unwrap();
        }
    }

    /// Sends the gateway's uplink through a proxy.
    pub fn interpose(&self) -> proxy::Proxy {
        let proxy = proxy::Proxy::start(self.broker);
        self.edit("gateway.toml", &format!(":{}'", self.broker), &format!(":{}'", proxy.port));
        proxy
    }

    pub fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = match program {
            "weir-gateway" if !self.other_gateway.is_empty() => {
                let mut command = Command::new(&self.other_gateway[0]);
                command.args(&self.other_gateway[1..]);
                command
            }
            "weir" | "weir-gateway" => Command::new(Path::new(WEIR).with_file_name(program)),
            _ => Command::new(program),
        };
        command.args(arguments).current_dir(self.folder.path()).stdin(Stdio::null());
        command
            .env("WEIR_URL", format!("http://127.0.0.1:{}", self.http))
            .env("XDG_CACHE_HOME", compiled_modules().join("../.."))
            .env_remove("WEIR_TOKEN");
        command
    }

    pub fn spawn(&self, program: &str, arguments: &[&str]) -> Process {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let log =
            self.path(&format!("{}-{}.log", program.rsplit('/').next().unwrap(), NEXT.fetch_add(1, Relaxed)));
        let file = File::create(&log).unwrap();
        let child = self.command(program, arguments).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Process {
            child: child.unwrap_or_else(|error| {
                panic!("{program} is needed for this test, and cannot be run: {error}")
            }),
            log,
        }
    }

    pub fn central(&self) -> Process {
        let process = self.spawn("weir", &["central", "--config", "central.toml"]);
        process.await_log("serving http");
        process
    }

    pub fn gateway(&self) -> Process {
        let cache = compiled_modules();
        if self.other_gateway.is_empty()
            && fs::create_dir_all(self.path("gateway")).is_ok()
            && fs::create_dir_all(&cache).is_ok()
        {
            let _ = std::os::unix::fs::symlink(cache, self.path("gateway/compiled"));
        }
        let process = self.spawn("weir-gateway", &["--config", "gateway.toml"]);
        until("the gateway starts", || {
            ["devices can publish", "subscribed to"].iter().any(|line| process.log().contains(line))
        });
        process
    }

    /// Runs a program, and returns its output, or its error output if it fails.
    pub fn attempt(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let output = self
            .command(program, arguments)
            .output()
            .unwrap_or_else(|error| panic!("{program} is needed for this test, and cannot be run: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        assert!(!text(&output.stderr).contains("panicked"), "{}", text(&output.stderr));
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// Runs `weir` with the words of `line`.
    #[track_caller]
    pub fn weir(&self, line: &str) -> String {
        self.attempt("weir", &line.split(' ').collect::<Vec<_>>()).unwrap()
    }

    /// Returns the error of a `weir` command that has to fail.
    #[track_caller]
    pub fn refusal(&self, line: &str) -> String {
        self.attempt("weir", &line.split(' ').collect::<Vec<_>>()).unwrap_err()
    }

    pub fn try_query(&self, sql: &str) -> Option<Value> {
        self.attempt("weir", &["query", "--format", "json", sql])
            .ok()
            .map(|text| serde_json::from_str(&text).unwrap())
    }

    /// Waits for the first cell of an answer to be exactly this.
    #[track_caller]
    pub fn await_value(&self, sql: &str, expected: impl Into<f64>) -> Value {
        let expected = Some(expected.into());
        let mut last = None;
        eventually(&format!("{sql} gives {expected:?}"), || {
            let answer = self.try_query(sql);
            if std::mem::replace(&mut last, answer.clone()) != answer {
                eprintln!("{}", answer.as_ref().unwrap_or_default());
            }
            answer.filter(|answer| {
                ["low", "high"].iter().all(|end| answer["rows"][0][0][end].as_f64() == expected)
            })
        })
    }

    #[track_caller]
    pub fn await_complete(&self, table: &str) {
        until("the answer is complete", || {
            self.try_query(&format!("SELECT count(*) FROM {table}"))
                .is_some_and(|answer| answer["complete"] == true)
        });
    }

    /// Returns the status of the first gateway.
    pub fn status(&self) -> Value {
        serde_json::from_str::<Value>(&self.weir("status --format json")).unwrap()["gateways"][0].clone()
    }

    pub fn ledger(&self, cause: &str) -> u64 {
        self.status()["streams"][0]["ledger"][cause].as_u64().unwrap_or(0)
    }

    #[track_caller]
    pub fn await_online(&self) {
        until("the gateway is online", || self.status()["state"] == "online");
    }

    pub fn replay(&self, file: &str, speed: &str) -> Process {
        self.spawn(
            "weir",
            &[
                "replay",
                file,
                "--policy",
                "policy.toml",
                "--speed",
                speed,
                "--to",
                &format!("mqtt://127.0.0.1:{}", self.local),
            ],
        )
    }

    /// Starts Mosquitto with its defaults, but for `settings`.
    pub fn mosquitto(&self, port: u16, settings: &str) -> Process {
        let name = format!("mosquitto-{port}.conf");
        self.write(
            &name,
            format!(
                "user {}\nlistener {port} 127.0.0.1\n{settings}\n",
                self.attempt("id", &["-un"]).unwrap().trim()
            ),
        );
        let program = ["/usr/sbin/mosquitto", "/usr/local/sbin/mosquitto"]
            .into_iter()
            .find(|path| Path::new(path).exists());
        let process = self.spawn(program.unwrap_or("mosquitto"), &["-c", &name]);
        await_port(port);
        process
    }

    /// Puts Mosquitto in the place of both embedded brokers.
    pub fn use_mosquitto(&self) -> [Process; 2] {
        for file in ["gateway.toml", "central.toml"] {
            self.edit(file, "listen = '", "url = 'mqtt://");
        }
        [self.local, self.broker].map(|port| self.mosquitto(port, "allow_anonymous true"))
    }
}
