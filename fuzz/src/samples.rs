//! Policies and what they read, from the relay's test cases and the examples in its docs.

use weir_cdm::policy::{PayloadFormat, Policy};
use weir_relay::files::capture;

pub const CASES: &str = include_str!("../../relay-wasm/tests/cases/payloads.jsonl");
const PAGES: [&str; 4] = [
    include_str!("../../docs/inputs.md"),
    include_str!("../../docs/ecosystems.md"),
    include_str!("../../docs/industrial.md"),
    include_str!("../../docs/files.md"),
];

/// Mapping keys and payloads that neither the cases nor the pages have.
const OTHERS: [(&str, &str); 22] = [
    ("dedupe = 'meta.seq'", r#"{"weir_id":"s:1","meta":{"seq":7},"v":1}"#),
    ("rows = '{pump}'", r#"{"ts":1773132000,"weir_id":"a:1","p.1":{"v":1},"p2":5}"#),
    ("dimensions = ['port']\ndefaults = { count = 0, port = 1 }", r#"{"v":1e-399,"port":2}"#),
    ("decimal_mark = ','", r#"{"a":"-0,5","b":"1.234,5","c":9.99e399,"d":"\ud83d\ude00"}"#),
    ("time_zone = 'Europe/Berlin'\ndedupe_by_time = true", r#"{"time":"2025-10-26 02:30:00.5","v":1}"#),
    ("time_unit = 'spreadsheet'\nearliest_time = 1678-01-01", r#"{"time":45322.5,"v":1}"#),
    ("time_format = '%d%m%y %H%M'\nmax_time_ahead = '36500d'", r#"{"time":"310124 1305","v":1}"#),
    (
        "exclude = 'E.raw*'\nstates = 'code'\nrename = { 'E.*' = 'e_*' }\nsentinels = { 'e_*' = [-999, 'ERR'] }",
        r#"{"E":{"V":230,"raw1":1,"I":"-999.0","F":" ERR"},"code":12}"#,
    ),
    (
        "format = 'senml'",
        r#"[{"bn":"m/","bv":0.1,"bs":100,"bt":1773132000},{"n":"w","v":0.2,"s":5,"t":-30}]"#,
    ),
    ("format = 'influx'", "# note\r\nm\\ 1,b=2,a=x\\,y f=-1e3,s=\"q\\\"\",off=F\nm a=1u,b=2i 1773131460000"),
    (
        "format = 'opcua'",
        r#"{"A":{"Type":11,"Body":1.5},"B":{"UaType":6,"Value":[1,2],"Status":{"Code":0}}}"#,
    ),
    ("format = 'cbor'", "hex:a301c48221196ab361624100617a00"),
    ("format = 'delimited'\ncolumns = ['a', 'b', 'c']", "a,b,c\r\n1,\"x,\"\"y\"\"\",nan,\n\n2 kW, on ,-1e3"),
    (
        "format = 'delimited'\ndelimiter = ' '\ncolumns = ['ts', 'n', 'v']\ndedupe = 'n'",
        " 1773132000\t7  \"p q\"",
    ),
    (
        "format = 'binary'\ndimensions = ['id']\noffset.'*' = '1e-30'\nfields = [\
         { name = 'ts', at = 0, type = 'u32le' }, { name = 'id', at = 4, type = 'i8' }, \
         { name = 'f', at = 5, type = 'f32be' }, { name = 'd', at = 1, type = 'f64le' }, \
         { name = 'n', at = 1, type = 'i64be' }, { name = 'b', at = 1, type = 'u64le', bit = 63 }]",
        "hex:e0d8af69073dcccccd",
    ),
    (
        "dimensions = ['id']\nsplit.a.columns = ['time', 'id', 'v']\n\
         split.b = { encoding = 'hex', fields = [{ name = 'w', at = 1, type = 'i16le' }] }",
        r#"{"a":"1773132000,p,1\n1773132001,q,2","b":"00ff7f","ts":[1773132000],"x":[3]}"#,
    ),
    ("rows = '{id}.{time}'", r#"{"a":{"1773132000":{"v":1},"2026-03-10T08:41:00Z":2}}"#),
    (
        "rows = '*.v'\ntime_field = 't'\ndimensions = ['id']\nextra_fields = ['w']\nquality_field = 'q'",
        r#"[{"id":["a","b"],"t":[1773132000,null],"v":[1,{"x":2}],"w":[3,4],"q":[192,0]},{"t":[],"v":[5]}]"#,
    ),
    ("rows = 'm.m'\nroot = ['r', '']", r#"{"m":"{\"ts\":1773132000,\"m\":\"[{\\\"v\\\":1}]\"}"}"#),
    (
        "units.a = 'W'\nscale.b = '1.5e-7'\noffset.b = -40",
        r#"{"a":"1.2 kW","b":"3 mV","c":"18.4 ℃","d":"ERR"}"#,
    ),
    ("format = 'verbatim'", "hex:efbbbf2031320a"),
    ("format = 'verbatim'\nrepeat_window = '1s'", ""),
];

pub struct Sample {
    pub policy: String,
    /// Topics and payloads.
    pub messages: Vec<(String, Vec<u8>)>,
}

impl Sample {
    /// The format in which its payloads are read.
    pub fn format(&self) -> PayloadFormat {
        let is_sparkplug = self.messages[0].0.starts_with("spBv1.0/");
        let by_topic = if is_sparkplug { PayloadFormat::Sparkplug } else { PayloadFormat::Json };
        Policy::from_toml(&self.policy).unwrap().payload_format().unwrap_or(by_topic)
    }

    /// Whether its payloads are JSON or bare values.
    pub fn is_json(&self) -> bool {
        self.format() == PayloadFormat::Json
    }

    /// Whether its payloads, or fields of them, are delimited text or binary records.
    pub fn has_records(&self) -> bool {
        matches!(self.format(), PayloadFormat::Delimited | PayloadFormat::Binary)
            || !Policy::from_toml(&self.policy).unwrap().split.0.is_empty()
    }

    /// Whether its policy follows paths to rows or times.
    pub fn has_row_paths(&self) -> bool {
        let policy = Policy::from_toml(&self.policy).unwrap();
        self.is_json() && (policy.rows.is_some() || policy.root.is_some() || policy.time_field.is_some())
    }
}

/// One sample for each policy, and Sparkplug's messages apart from others.
pub fn payloads() -> Vec<Sample> {
    let whole = |keys: &str| format!("name = 'fuzz'\ntopic = '#'\n{keys}");
    let cases = CASES.lines().map(|line| {
        let (case, sent): (serde_json::Value, _) =
            (serde_json::from_str(line).unwrap(), capture::parse_line(line).unwrap());
        let usual = if sent.topic.starts_with("spBv1.0/") { "rebirth_interval = '1s'" } else { "" };
        (whole(case["policy"].as_str().unwrap_or(usual)), sent.topic, sent.payload)
    });
    let others = OTHERS.map(|(keys, text)| (whole(keys), "t".into(), payload(text)));
    let documented = examples().filter(|example| example.1 != "csv").flat_map(|(policy, _, lines)| {
        let messages = lines.into_iter().map(|line| line.split_once(' ').unwrap());
        messages.map(move |(topic, text)| (policy.into(), topic.into(), payload(text)))
    });
    let mut samples = Vec::<Sample>::new();
    for (policy, topic, payload) in cases.chain(others).chain(documented) {
        match samples.iter_mut().find(|sample| sample.policy == policy) {
            Some(sample) => sample.messages.push((topic, payload)),
            None => samples.push(Sample { policy, messages: vec![(topic, payload)] }),
        }
    }
    samples
}

/// Policies, each with a CSV file.
pub fn tables() -> impl Iterator<Item = (String, String)> {
    examples()
        .filter(|example| example.1 == "csv")
        .map(|(policy, _, lines)| (policy.into(), lines.join("\n")))
}

/// Each example's policy, and the language and lines of its input.
fn examples() -> impl Iterator<Item = (&'static str, &'static str, Vec<&'static str>)> {
    let mut blocks = (PAGES.into_iter().flat_map(|page| page.split("```").skip(1).step_by(2)))
        .map(|block| block.split_once('\n').unwrap());
    std::iter::from_fn(move || {
        let ((_, policy), (language, text)) = (blocks.next()?, blocks.next()?);
        Some((policy, language, text.lines().filter(|line| !line.starts_with("=> ")).collect()))
    })
}

fn payload(text: &str) -> Vec<u8> {
    text.strip_prefix("hex:").map_or(text.into(), |digits| hex::decode(digits).unwrap())
}
