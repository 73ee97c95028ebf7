//! `weir gateway logs` and `topics`, which ask a gateway itself and so cost bytes on its link.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use ureq::http::Method;
use weir_cdm::units::{Size, Span};
use weir_central::api::{RequestState, RequestStatus, UntakenTopic};
use weir_relay::suggest::Survey;

use crate::client::central::CentralOptions;
use crate::client::requests::await_requests;
use crate::output::{Format, count, describe, escape_controls, print, refuse_to_overwrite};

/// A sample is cut to this length for display.
const MAX_SHOWN_CHARACTERS: usize = 200;

#[derive(clap::Args)]
pub struct Options {
    /// The id of the gateway
    id: String,
    /// Wait this long for the answer
    #[arg(long, default_value = "30s")]
    wait: Span,
    /// Print the result in this format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    central: CentralOptions,
}

#[derive(clap::Args)]
pub struct TopicsOptions {
    #[command(flatten)]
    question: Options,
    /// Write each suggested policy into this folder, ready for `weir stream add`
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// Asks the gateway, says what that has cost, and returns the answer.
fn ask(Options { id, wait, central, .. }: &Options, question: &str) -> Result<RequestStatus> {
    let central = central.connect()?;
    let mut requests = [central.json(Method::POST, &["gateways", id, question], &[])?];
    await_requests(&central, &mut requests, wait.duration())?;
    let [request] = requests;
    match request.state {
        RequestState::Answered => {}
        RequestState::Pending => {
            bail!("{id} has not answered within {wait}; `weir status` shows whether it is online")
        }
        _ => bail!("{id} gives no answer: {}", escape_controls(request.cause.as_deref().unwrap_or_default())),
    }
    eprintln!("This cost about {} on the gateway's link.", Size(request.billed_bytes.unwrap_or_default()));
    Ok(request)
}

pub fn logs(options: &Options) -> Result<()> {
    let answer = ask(options, "logs")?;
    if options.format == Format::Json {
        return print(serde_json::to_string(&answer)?);
    }
    let lines = answer.lines.unwrap_or_default();
    if lines.is_empty() {
        return print(format!("{} has logged no warning since it started.", options.id));
    }
    lines.iter().try_for_each(|line| print(escape_controls(line)))
}

pub fn topics(TopicsOptions { question, out }: &TopicsOptions) -> Result<()> {
    let answer = ask(question, "topics")?;
    let topics = answer.topics.as_deref().unwrap_or_default();
    let mut survey = Survey::default();
    survey.add_site_name(&question.id);
    for UntakenTopic { topic, samples, .. } in topics {
        for sample in samples {
            survey.observe_at(topic, &sample.to_bytes()?, None);
        }
    }
    let streams = survey.suggest().streams;
    if let Some(folder) = out {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        for stream in &streams {
            let path = folder.join(format!("{}.toml", stream.name()));
            refuse_to_overwrite(&path)?;
            std::fs::write(&path, stream.policy_toml())
                .with_context(|| format!("cannot write {}", path.display()))?;
            eprintln!(
                "Wrote {0}. Check it, then run: weir stream add {0} --to {1}",
                path.display(),
                shlex::try_quote(&question.id)?
            );
        }
    }
    if question.format == Format::Json {
        return print(serde_json::to_string(&answer)?);
    }
    if topics.is_empty() {
        return print(
            "Since it started, the gateway has seen no topic under remote.streams that no stream takes.",
        );
    }
    topics.iter().try_for_each(print_topic)?;
    if answer.has_more {
        print("There are more topics. They show once streams take some of these.")?;
    }
    for stream in streams.iter().filter(|_| out.is_none()) {
        let policy: Vec<_> = stream.policy_toml().lines().map(escape_controls).collect();
        print(format!(
            "\n# A policy for `weir stream add`, from a few samples. --out writes it to a file.\n{}",
            policy.join("\n")
        ))?;
    }
    Ok(())
}

fn print_topic(UntakenTopic { topic, messages, samples }: &UntakenTopic) -> Result<()> {
    let latest = samples.last().map_or("too large for a sample".into(), describe::payload);
    let latest: String = latest.chars().take(MAX_SHOWN_CHARACTERS).collect();
    print(escape_controls(&format!("{topic}  ({} seen)  {latest}", count(*messages))))
}
