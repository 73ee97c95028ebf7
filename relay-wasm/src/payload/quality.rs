//! Judges the quality that a JSON or CBOR row states for its values, under the policy keys `quality_field` and
//! `good_quality`. The values of a row whose quality is not good do not become readings.

use weir_cdm::cause::Cause;
use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{DecimalMark, Literal, Policy};

use super::document::Node;
use super::sink::Sink;
use super::text::{self, Raw};

/// The good quality of OPC DA, which Kepware and Ignition also use.
pub const OPC_DA_GOOD: i128 = 192;
/// An OPC UA status code from this value up is Uncertain or Bad.
pub const OPC_UA_FIRST_NOT_GOOD: i128 = 0x4000_0000;

/// The qualities that a policy takes for good.
pub struct QualityRule {
    /// `None` if the policy lists none, so that the usual ones apply.
    good: Option<Vec<Literal>>,
}

/// What a row's quality says about its values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quality<'a> {
    /// The quality is good, or the row states none. OPC UA omits a good status.
    Good,
    /// The row states this other quality.
    NotGood(&'a str),
}

impl<'a> Quality<'a> {
    /// Returns the quality of a row that states both this and `other`. It is good only if both are.
    pub fn and(self, other: Self) -> Self {
        if self == Self::Good { other } else { self }
    }

    /// Returns what to give the sink for one of the row's values.
    pub fn apply(self, raw: Raw<'a>) -> Raw<'a> {
        match self {
            Self::Good => raw,
            Self::NotGood(stated) => Raw::LeftOut(Cause::BadQuality, stated),
        }
    }
}

impl QualityRule {
    pub fn new(policy: &Policy) -> Self {
        Self { good: policy.good_qualities().map(<[_]>::to_vec) }
    }

    /// Judges the value at one of the policy's `quality_field` paths.
    pub fn judge<'a>(&self, stated: Node<'a>, sink: &mut Sink<'_>) -> Quality<'a> {
        if self.is_good(stated) {
            return Quality::Good;
        }
        if self.good.is_none() && stated.number().is_some_and(Decimal::is_zero) {
            sink.advise_once("a quality of 0 is taken for bad, as in OPC DA, and its values are left out; set good_quality = 0 if it means good, as in OPC UA, or else good_quality = 192");
        }
        let shown = status_member(stated, "Symbol").or(status_member(stated, "Code")).unwrap_or(stated);
        Quality::NotGood(shown.spelling().unwrap_or_default())
    }

    fn is_good(&self, node: Node<'_>) -> bool {
        if node.is_object() {
            return is_good_status_object(node);
        }
        let stated = interpreted(node.raw());
        match (&self.good, stated) {
            (_, Raw::Absent) => true,
            (Some(good), _) => good.iter().any(|literal| matches(literal, stated)),
            (None, Raw::Flag(flag)) => flag,
            (None, Raw::Number(code)) => code == Decimal::new(OPC_DA_GOOD, 0),
            (None, Raw::Text(word)) => is_good_word(word),
            (None, _) => false,
        }
    }
}

/// Returns whether an object is OPC UA's form of a good status. It has a `Code`, a `Symbol`, both or nothing.
fn is_good_status_object(status: Node<'_>) -> bool {
    match (status_member(status, "Code"), status_member(status, "Symbol")) {
        (Some(code), _) => code
            .number()
            .is_some_and(|code| (Decimal::ZERO..Decimal::new(OPC_UA_FIRST_NOT_GOOD, 0)).contains(&code)),
        (None, Some(symbol)) => symbol.spelling().is_some_and(is_good_word),
        (None, None) => status.children().next().is_none(),
    }
}

fn status_member<'a>(status: Node<'a>, key: &str) -> Option<Node<'a>> {
    status.children().find(|member| member.key().eq_ignore_ascii_case(key))
}

/// Returns whether the text is `good` in any letter case, or one of its variants such as `GoodLocalOverride`.
pub fn is_good_word(text: &str) -> bool {
    text.trim().split_at_checked("good".len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case("good") && !rest.starts_with(char::is_lowercase)
    })
}

fn matches(good: &Literal, stated: Raw<'_>) -> bool {
    match (good, stated) {
        (Literal::Text(good), Raw::Text(word)) if good.eq_ignore_ascii_case("good") => is_good_word(word),
        (Literal::Text(good), Raw::Text(word)) => good.eq_ignore_ascii_case(word.trim()),
        (Literal::Text(good), _) => interpreted(Raw::Text(good)) == stated,
        (Literal::Number(good), _) => Raw::Number(*good) == stated,
        (Literal::Flag(good), _) => Raw::Flag(*good) == stated,
    }
}

fn interpreted(raw: Raw<'_>) -> Raw<'_> {
    match raw {
        Raw::Text(text) => text::interpret(text, DecimalMark::Point),
        _ => raw,
    }
}
