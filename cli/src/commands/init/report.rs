//! What `weir init` prints: the streams, the monthly bill with the limits of its sample, whether a budget is met,
//! and what the user should check.

use weir_analysis::bill::Bill;
use weir_analysis::estimate::{MONTH, megabytes};
use weir_cdm::time::SECOND;
use weir_cdm::units::Budget;
use weir_relay::suggest::Suggestion;

use super::sample::Sample;
use crate::month::{describe_basis_of, duration};
use crate::output::{self, count, escape_controls};

/// With fewer periods than this in the sample, a stream's first frame weighs heavily in its bill.
const MIN_PERIODS: f64 = 5.0;
const DAY_SECONDS: f64 = 86_400.0;
const LONGER_SAMPLE: &str = "Give a longer --duration, or a longer capture from `weir record`.";
const PERIOD_ADVICE: &str = "A stream's table appears at central when its first period ends, and answers lag by a period. A shorter period in the file gives sooner answers and a larger bill.";
/// Two bills are called about the same below this ratio, which would be shown as 1.0.
const MIN_TELLING_RATIO: f64 = 1.05;

pub fn text(suggestion: &Suggestion, sample: &Sample, bill: Option<&Bill>, budget: Option<Budget>) -> String {
    let mut paragraphs = vec![streams_table(suggestion, bill), PERIOD_ADVICE.to_owned()];
    match bill {
        Some(bill) => {
            paragraphs.push(describe_bill(bill, sample));
            paragraphs.extend(budget.map(|budget| describe_fit(bill, budget)));
        }
        None => paragraphs.push(format!(
            "There is no monthly bill{}, because the messages were all retained ones or have no times.",
            if budget.is_some() { " to compare with the budget" } else { "" }
        )),
    }
    paragraphs.push(format!(
        "Slow topics may have been missed: one that published nothing in the sample has no stream, and the gateway will not read it. {LONGER_SAMPLE}"
    ));
    let checks = suggestion.streams.iter().flat_map(|stream| {
        stream.checks().map(|check| format!("Check {}: {}", stream.name(), escape_controls(check)))
    });
    let left_out = suggestion.left_out.iter().map(|line| format!("Left out: {}", escape_controls(line)));
    paragraphs.push(checks.chain(left_out).collect::<Vec<_>>().join("\n"));
    paragraphs.iter().map(|paragraph| paragraph.trim_end()).collect::<Vec<_>>().join("\n\n")
}

fn streams_table(suggestion: &Suggestion, bill: Option<&Bill>) -> String {
    let mut rows: Vec<Vec<String>> = vec![
        ["stream", "topic", "period", "messages", "raw MB a month", "Weir MB a month"]
            .map(String::from)
            .into(),
    ];
    for stream in &suggestion.streams {
        let own = bill.and_then(|bill| bill.streams.iter().find(|own| own.name == stream.name()));
        let [raw, weir] =
            own.map_or(["-", "-"].map(String::from), |own| [own.raw, own.weir].map(in_megabytes));
        let period = stream.period().to_string();
        rows.push(vec![
            stream.name().into(),
            stream.topic().into(),
            period,
            count(stream.messages()),
            raw,
            weir,
        ]);
    }
    output::table(&rows)
}

fn describe_bill(bill: &Bill, sample: &Sample) -> String {
    let comparison = if bill.raw.max(bill.weir) < MIN_TELLING_RATIO * bill.raw.min(bill.weir) {
        "about the same".to_owned()
    } else if bill.weir <= bill.raw {
        format!("{:.1}x smaller", bill.raw / bill.weir)
    } else {
        format!("{:.1}x larger", bill.weir / bill.raw)
    };
    let mut text = format!(
        "The bill is {} MB a month as raw MQTT and {} MB with Weir, which is {comparison}.\n{}",
        in_megabytes(bill.raw),
        in_megabytes(bill.weir),
        describe_basis_of("the sample", &bill.basis)
    );
    if sample.untimed > 0 {
        text += &format!(
            "The capture begins with {} messages that have no time, which were not costed.\n",
            count(sample.untimed)
        );
    }
    if sample.is_cut_short {
        text += &format!("Only the first {} messages were costed.\n", count(sample.records.len() as u64));
    }
    let seconds = bill.basis.covered_seconds;
    let longest_period = bill.streams.iter().map(|stream| stream.period.nanos()).max().unwrap_or(0);
    if seconds < DAY_SECONDS {
        text += &format!(
            "These are rough figures: a sample of {} shows no daily cycle and few rare events.\n",
            duration(seconds)
        );
    }
    if seconds * (SECOND as f64) < MIN_PERIODS * longest_period as f64 {
        text += "It also holds few frames, and a stream's first frame carries its names, so Weir's figure is likely too high.\n";
    }
    text
}

fn describe_fit(bill: &Bill, budget: Budget) -> String {
    let allowed = budget.over(MONTH) as f64;
    let usage = format!(
        "the gateway would count {} MB against the {} MB that it gives in 30 days",
        in_megabytes(bill.weir),
        in_megabytes(allowed)
    );
    if bill.weir <= allowed {
        format!("The suggested settings fit the budget of {budget}: {usage}.")
    } else {
        format!(
            "The suggested settings do not fit the budget of {budget}: {usage}. To stay within it, the gateway will widen tolerances and lengthen periods. `weir tune tolerance --budget` finds settings that fit."
        )
    }
}

fn in_megabytes(bytes: f64) -> String {
    format!("{:.2}", megabytes(bytes))
}
