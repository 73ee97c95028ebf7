//! A PostgreSQL server on loopback.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::{eventually, free_port, until};

pub const PASSWORD: &str = "hunter2-of-the-store";
/// The server refuses to run as root.
const NOBODY: u32 = 65_534;
/// A line crashes the server, and the next starts it again. The end of input comes however the tests end.
const KEEPER: &str = r#"
    while :; do "$@" >>log 2>&1 & read -r line; kill -QUIT $!; wait; read -r line || break; done
    rm -rf "$PWD"
"#;

/// Whether the tests that do not choose an engine are to use PostgreSQL.
pub fn is_chosen() -> bool {
    match std::env::var("WEIR_TEST_STORE").as_deref() {
        Ok("postgres") => true,
        Ok("sqlite") | Err(_) => false,
        Ok(other) => panic!("WEIR_TEST_STORE is postgres or sqlite, not {other}"),
    }
}

/// Debian keeps the server's programs off the path.
fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists());
    found.max().unwrap_or(name.into())
}

pub struct Server {
    keeper: Child,
    folder: PathBuf,
    pub port: u16,
}

impl Server {
    pub fn shared() -> &'static Self {
        static SERVER: OnceLock<Server> = OnceLock::new();
        SERVER.get_or_init(|| Self::start(&[]))
    }

    /// `files` go into its data folder, where `server.crt` and `server.key` turn TLS on.
    pub fn start(files: &[(&str, String)]) -> Self {
        let options = "-D data -U weir --pwfile password -A scram-sha-256 -E UTF8 --locale C --no-sync";
        Self::start_with("initdb", options, files)
    }

    /// Starts a streaming replica of this server. It is asynchronous until `synchronous_standby_names` says otherwise.
    pub fn start_standby(&self) -> Self {
        let options =
            format!("-D data -d {} --write-recovery-conf --checkpoint fast --no-sync", self.url("postgres"));
        Self::start_with("pg_basebackup", &options, &[])
    }

    /// Has the program `maker` fill the data folder, and starts a server on it.
    fn start_with(maker: &str, options: &str, files: &[(&str, String)]) -> Self {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
        let (folder, port) = (tempfile::tempdir().unwrap().keep(), free_port());
        let is_root = folder.metadata().unwrap().uid() == 0;
        let hand_over = |path: &Path| chown(path, is_root.then_some(NOBODY), None).unwrap();
        let command = |program: &Path| {
            let mut command = Command::new(program);
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(&folder).stdin(Stdio::piped());
            command
        };
        let write = |name: &str, content: &str| {
            std::fs::write(folder.join(name), content).unwrap();
            std::fs::set_permissions(folder.join(name), PermissionsExt::from_mode(0o600)).unwrap();
            hand_over(&folder.join(name));
        };
        hand_over(&folder);
        write("password", PASSWORD);
        let made = command(&program(maker)).args(options.split(' ')).output();
        let made = made.unwrap_or_else(|error| {
            panic!("PostgreSQL is needed for this test, and {maker} cannot be run: {error}")
        });
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        files.iter().for_each(|(name, content)| write(&format!("data/{name}"), content));
        // Without fsync it still survives its own crash, if not the machine's.
        let options = format!(
            "-D data -h 127.0.0.1 -p {port} --unix_socket_directories= --fsync=off --ssl={}",
            !files.is_empty()
        );
        let mut keeper = command(Path::new("sh"));
        keeper.args(["-c", KEEPER, "sh"]).arg(program("postgres")).args(options.split(' '));
        let server = Self {
            keeper: keeper.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
            folder,
            port,
        };
        server.await_start();
        server
    }

    /// The URL of a new database.
    pub fn database(&self) -> String {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("store{}", NEXT.fetch_add(1, Relaxed));
        sql(&self.url("postgres"), &format!("CREATE DATABASE {name}"));
        self.url(&name)
    }

    pub fn crash(&mut self) {
        self.toggle();
        until("PostgreSQL ends", || !self.folder.join("data/postmaster.pid").exists());
    }

    /// Ends all of the server's processes with SIGKILL.
    pub fn kill(&mut self) {
        let processes = "SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1);
                         SELECT pid FROM pg_stat_activity WHERE pid != pg_backend_pid()";
        let processes = self.sql(processes).join(" ");
        Command::new("sh").args(["-c", &format!("kill -KILL {processes}")]).output().unwrap();
        self.toggle();
    }

    pub fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), ["t"]);
    }

    /// Changes a setting of the whole server, and waits until new connections have it.
    pub fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.sql("SELECT pg_reload_conf()");
        until("the setting is in force", || self.sql(&format!("SHOW {name}")) == [value]);
    }

    /// Runs statements that concern the whole server, and returns what [`sql`] does.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<String> {
        sql(&self.url("postgres"), statements)
    }

    /// Returns the URL of the database that has the same name here as the one at `url` has on another server.
    pub fn same_database(&self, url: &str) -> String {
        self.url(url.rsplit('/').next().unwrap())
    }

    pub fn restart(&mut self) {
        self.toggle();
        self.await_start();
    }

    fn toggle(&mut self) {
        writeln!(self.keeper.stdin.as_mut().unwrap()).unwrap();
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://weir:{PASSWORD}@127.0.0.1:{}/{database}", self.port)
    }

    fn await_start(&self) {
        eventually("PostgreSQL starts", || Client::connect(&self.url("postgres"), NoTls).ok());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.keeper.wait();
    }
}

/// Each row as its cells' texts with a space between them.
#[track_caller]
pub fn sql(url: &str, statements: &str) -> Vec<String> {
    let answer = Client::connect(url, NoTls).unwrap().simple_query(statements).unwrap();
    let text = |message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|cell| row.get(cell).unwrap_or("null")).collect::<Vec<_>>().join(" "))
        }
        _ => None,
    };
    answer.into_iter().filter_map(text).collect()
}
