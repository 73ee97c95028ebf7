//! `weir gateway`: a gateway's life, from its invitation to its removal, and questions to it.
//!
//! `add`, `revoke` and `acl` work directly on central's data folder. The others use the HTTP API.

pub(super) mod credentials;
mod list;
mod profile;
mod questions;

use std::path::PathBuf;

use anyhow::Result;
use ureq::http::Method;

use crate::client::central::CentralOptions;
use crate::output::print;
use credentials::CentralFolder;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Invite boxes to become gateways, and print the line to run on each
    ///
    /// Each line has a token that works once, expires, and pins central's identity.
    /// If an id is in use, the box that enrols replaces the one that has it.
    #[command(verbatim_doc_comment)]
    Invite(profile::InviteOptions),
    /// List the gateways, one on each line
    List(list::Options),
    /// Set a gateway's labels, which every --to takes in place of an id
    Label(profile::LabelOptions),
    /// Give a gateway or one of its devices a name for display
    Name(profile::NameOptions),
    /// Fetch a gateway's latest warnings and errors, and say what that cost
    Logs(questions::Options),
    /// Fetch the topics that a gateway sees and no stream takes, and suggest policies for them
    Topics(questions::TopicsOptions),
    /// Show why a gateway has rejected its devices' messages, with samples
    Rejections(list::RejectionsOptions),
    /// Retire a gateway: shut it out, and take it off the status and the metrics. Its readings stay
    Remove {
        /// The id of the gateway
        id: String,
        #[command(flatten)]
        central: CentralOptions,
    },
    /// Issue a certificate and a datagram key for a gateway, and print a gateway.toml that uses them
    Add {
        /// The id of the gateway
        id: String,
        /// Write the credentials to this folder [default: ID-credentials]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Issue only a datagram key, for a gateway that has its config and its other credentials already
        #[arg(long)]
        datagram_only: bool,
        #[command(flatten)]
        central: CentralFolder,
    },
    /// Shut a gateway out permanently. Its data stays, and queries no longer expect more from it
    Revoke {
        /// The id of the gateway
        id: String,
        #[command(flatten)]
        central: CentralFolder,
    },
    /// Print an access control list that gives Mosquitto the rules for gateways and subscribers
    Acl(CentralFolder),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Invite(options) => profile::invite(options),
        Command::List(options) => list::run(&options),
        Command::Label(options) => profile::label(options),
        Command::Name(options) => profile::name(options),
        Command::Logs(options) => questions::logs(&options),
        Command::Topics(options) => questions::topics(&options),
        Command::Rejections(options) => list::rejections(&options),
        Command::Remove { id, central } => {
            central.connect()?.text(Method::DELETE, &["gateways", &id], &[])?;
            print(format!("{id} is removed. Its readings stay until `weir delete --gateway {id}`."))
        }
        Command::Add { id, out, datagram_only, central } => {
            let out = out.unwrap_or_else(|| format!("{id}-credentials").into());
            credentials::add(&id, &out, datagram_only, &central)
        }
        Command::Revoke { id, central } => credentials::revoke(&id, &central),
        Command::Acl(central) => credentials::print_acl(&central),
    }
}
