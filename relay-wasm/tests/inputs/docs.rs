//! Runs the examples in the pages on inputs. Their code blocks come in pairs: a policy, and then a sample of
//! input in which the lines that begin with `=> ` are the expected rows.

use weir_cdm::policy::Policy;
use weir_relay::Decoder;
use weir_relay::payload::BuiltIn;

use crate::{NOW, full_rows, read_file, send};

#[test]
fn each_policy_reads_its_sample_as_shown() {
    check_page(include_str!("../../../docs/inputs.md"));
    check_page(include_str!("../../../docs/ecosystems.md"));
    check_page(include_str!("../../../docs/industrial.md"));
    check_page(include_str!("../../../docs/files.md"));
}

fn check_page(page: &str) {
    let blocks: Vec<_> =
        page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect();
    assert!(blocks.len() >= 2);
    for pair in blocks.chunks(2) {
        let [("toml", text), (language, sample)] = pair else { panic!("a policy needs a sample: {pair:?}") };
        let policy = Policy::from_toml(text).unwrap();
        let expected: Vec<_> = sample.lines().filter_map(|line| line.strip_prefix("=> ")).collect();
        let input: Vec<_> = sample.lines().filter(|line| !line.starts_with("=> ")).collect();
        let actual = match *language {
            "csv" => read_file(&policy, input.join("\n")).unwrap().0,
            _ => decode_all(&policy, &input),
        };
        assert!(!expected.is_empty());
        assert_eq!(actual, expected, "{text}");
    }
}

/// Decodes lines of `TOPIC PAYLOAD`, where a binary payload is written as `hex:DIGITS`, and returns the rows.
fn decode_all(policy: &Policy, messages: &[&str]) -> Vec<String> {
    let mut decoder = BuiltIn::open(policy, &[]).unwrap();
    let rows = messages.iter().flat_map(|line| {
        let (topic, payload) = line.split_once(' ').unwrap();
        let payload =
            payload.strip_prefix("hex:").map_or(payload.into(), |digits| hex::decode(digits).unwrap());
        assert!(policy.topic.matches(topic), "{topic}");
        let (outcome, out) = send(&mut decoder, topic, payload, NOW);
        outcome.unwrap();
        full_rows(&out)
    });
    rows.collect()
}
