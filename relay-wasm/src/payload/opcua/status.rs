//! Reads OPC UA's status codes, which JSON spells as a number, a symbol, or an object with either or both. The top
//! two of a code's 32 bits say whether it is good, uncertain or bad.

use std::fmt;

use weir_cdm::decimal::Rounding;

use crate::payload::document::Node;

const FIRST_UNCERTAIN_CODE: u32 = 0x4000_0000;
const FIRST_BAD_CODE: u32 = 0x8000_0000;

/// A status. With neither a code nor a symbol it is good.
#[derive(Clone, Copy)]
pub struct Status<'a> {
    code: Option<u32>,
    symbol: Option<&'a str>,
}

impl<'a> Status<'a> {
    /// Reads a value that is known to be a status.
    pub fn read(node: Node<'a>) -> Self {
        let parts = || std::iter::once(node).chain(node.children());
        let symbol = parts().filter(|&part| code(part).is_none()).find_map(Node::spelling);
        Self { code: parts().find_map(code), symbol }
    }

    /// Returns the status that an object stands for, or `None` if it may be a structure that happens to have the
    /// members `Code` and `Symbol`.
    pub fn recognise(node: Node<'a>) -> Option<Self> {
        if !node.is_object() || !node.children().all(|member| matches!(member.key(), "Code" | "Symbol")) {
            return None;
        }
        Some(Self::read(node)).filter(|status| status.is_unmistakable())
    }

    /// Returns the status in a DataValue's or a message's member for it.
    pub fn of(owner: Node<'a>) -> Option<Self> {
        owner.get("Status").or(owner.get("StatusCode")).map(Self::read)
    }

    /// Returns whether the status is bad, which an uncertain one is not.
    pub fn is_bad(self) -> bool {
        self.code.is_some_and(|code| code >= FIRST_BAD_CODE)
            || self.symbol.is_some_and(|symbol| symbol.starts_with("Bad"))
    }

    /// Returns whether the code or symbol is one that only a status is likely to have. Standard codes have an
    /// empty top byte apart from their severity, which a small negative number does not.
    pub fn is_unmistakable(self) -> bool {
        let Some(symbol) = self.symbol else {
            return self
                .code
                .is_some_and(|code| [FIRST_UNCERTAIN_CODE, FIRST_BAD_CODE].contains(&(code & 0xfe00_0000)));
        };
        let rest = ["Good", "Uncertain", "Bad"].iter().find_map(|severity| symbol.strip_prefix(severity));
        rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_lowercase()))
    }
}

impl fmt::Display for Status<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code, self.symbol) {
            (Some(code), Some(symbol)) => write!(out, "status 0x{code:08X} {symbol:.80}"),
            (Some(code), None) => write!(out, "status 0x{code:08X}"),
            (None, symbol) => write!(out, "status {:.80}", symbol.unwrap_or("Good")),
        }
    }
}

/// Returns the status of a data set message if it is bad, in which case it applies to every field.
pub fn bad_of_message(message: Node<'_>) -> Option<Status<'_>> {
    let mut status = Status::of(message)?;
    // The binary encoding has only the upper 16 bits here, and open62541 writes those in JSON too.
    status.code = status.code.map(|code| if (0x8000..=0xffff).contains(&code) { code << 16 } else { code });
    Some(status).filter(|status| status.is_bad())
}

/// Reads a code, which may be in quotes, in hexadecimal, or negative as a signed integer of 32 bits.
fn code(node: Node<'_>) -> Option<u32> {
    if let Some(digits) = node.spelling()?.strip_prefix("0x") {
        return u32::from_str_radix(digits, 16).ok();
    }
    let number = node.number()?.to_units(0, Rounding::Down);
    let signed = number.and_then(|number| i32::try_from(number).ok()).map(i32::cast_unsigned);
    // A number that no status can have is taken for a bad one.
    Some(signed.or_else(|| u32::try_from(number?).ok()).unwrap_or(u32::MAX))
}
