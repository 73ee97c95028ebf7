//! Numbers that are written with a unit, such as `18.4 ℃` or `850W`, and the SI prefixes of units.

/// The most characters in a unit.
const MAX_UNIT_CHARS: usize = 12;

/// The SI prefixes, each with its power of ten. `u` is how ASCII writes micro.
const PREFIXES: [(char, i32); 11] = [
    ('n', -9),
    ('µ', -6),
    ('μ', -6),
    ('u', -6),
    ('m', -3),
    ('c', -2),
    ('h', 2),
    ('k', 3),
    ('M', 6),
    ('G', 9),
    ('T', 12),
];

/// The usual spellings of each unit, and the prefixes that it takes. A unit takes only prefixes that are in use
/// with it, so that `min` is not a milli-inch, and `nm` may still be a nautical mile.
const UNITS: [(&[&str], &str); 32] = [
    (&["W", "w"], "µmkMGT"),
    (&["Wh", "wh", "WH"], "mkMGT"),
    (&["V", "v"], "µmkM"),
    (&["A"], "nµmk"),
    (&["Ah"], "mk"),
    (&["VA", "va"], "kM"),
    (&["VAh"], "kM"),
    (&["var", "VAr", "VAR", "Var"], "kM"),
    (&["varh", "VArh", "VARh"], "kM"),
    (&["J"], "mkMG"),
    (&["Hz", "hz", "HZ"], "mkMG"),
    (&["\u{3a9}", "\u{2126}", "ohm", "Ohm"], "mkM"),
    (&["S"], "µm"),
    (&["Pa", "pa"], "hkM"),
    (&["bar", "Bar"], "m"),
    (&["N"], "mkM"),
    (&["m"], "µmck"),
    (&["g"], "nµmk"),
    (&["l", "L", "ℓ"], "µmchk"),
    (&["s", "sec"], "nµm"),
    (&["B"], "kMGT"),
    (&["bit", "b"], "kMGT"),
    (&["bps"], "kMGT"),
    (&["lx", "lux", "Lux"], "k"),
    (&["Sv"], "nµm"),
    (&["°C", "℃", "ºC", "° C", "degC", "deg C", "C", "Cel"], ""),
    (&["°F", "℉", "ºF", "° F", "degF", "deg F", "F"], ""),
    (&["%", "％"], ""),
    (&["%RH", "%rh", "%rH", "% RH"], ""),
    (&["m³", "m3", "m^3"], ""),
    (&["m²", "m2", "m^2"], ""),
    (&["h", "hr"], ""),
];

/// Further units that may touch their number. They take no prefix, and have one spelling.
const OTHER_UNITS: [&str; 16] = [
    "K", "min", "mi", "ft", "mph", "kn", "lb", "psi", "ppm", "ppb", "rpm", "dB", "dBm", "dBA", "mmHg", "inHg",
];

/// A unit of [`UNITS`] with its prefix.
#[derive(Clone, Copy)]
struct PrefixedUnit {
    index: usize,
    power_of_ten: i32,
}

/// Splits text such as `1,2 kW` into the number's text and the unit. The number may have either decimal mark, and
/// is for the caller to parse. Letters that touch the number have to be a known unit, unlike those of `3rd`.
pub(crate) fn split_unit(text: &str) -> Option<(&str, &str)> {
    let text = text.trim();
    let (number, rest) = text.split_at(number_length(text)?);
    let unit = rest.trim_start();
    if unit.chars().count() > MAX_UNIT_CHARS {
        return None;
    }
    let is_known = is_known_unit(unit);
    let stands_apart = unit.len() < rest.len() && unit.starts_with(char::is_alphabetic);
    let is_word = !unit.contains(|c: char| c.is_whitespace() || ":,;=".contains(c))
        && !["am", "pm", "a.m.", "p.m."].iter().any(|half_day| half_day.eq_ignore_ascii_case(unit));
    (is_known || (is_word && (stands_apart || unit.starts_with(['%', '‰', '°'])))).then_some((number, unit))
}

/// Returns whether the text is a listed unit, or one divided by others as in `l/min`.
pub(crate) fn is_known_unit(text: &str) -> bool {
    text.split('/').all(|part| prefixed_unit(part).is_some() || OTHER_UNITS.contains(&part))
}

/// Returns the power of ten by which a number in the unit `from` is multiplied to be in the unit `to`, such as 3
/// from `kW` to `W`. Returns `None` if the units differ in more than their prefix and spelling.
pub(crate) fn power_of_ten_between(from: &str, to: &str) -> Option<i32> {
    let between = |from: &str, to: &str| {
        if from == to {
            return Some(0);
        }
        let (from, to) = (prefixed_unit(from)?, prefixed_unit(to)?);
        (from.index == to.index).then_some(from.power_of_ten - to.power_of_ten)
    };
    let (from, to) = (from.trim(), to.trim());
    match (from.split_once('/'), to.split_once('/')) {
        (Some(from), Some(to)) => Some(between(from.0, to.0)? - between(from.1, to.1)?),
        _ => between(from, to),
    }
}

fn prefixed_unit(text: &str) -> Option<PrefixedUnit> {
    let find = |spelling: &str| UNITS.iter().position(|(spellings, _)| spellings.contains(&spelling));
    if let Some(index) = find(text) {
        return Some(PrefixedUnit { index, power_of_ten: 0 });
    }
    let mut chars = text.chars();
    let prefix = chars.next()?;
    let spelling = chars.as_str();
    let index = find(spelling)?;
    let (spellings, prefixes) = UNITS[index];
    let prefix = match prefix {
        // `KW` is a kilowatt, but `KB` may be 1,024 bytes.
        'K' if !["B", "bit"].contains(&spellings[0]) => 'k',
        // Whoever writes `mw` or `mwh` ignores letter case, and may mean milli or mega.
        'm' | 'M' if ["w", "wh", "v", "va", "hz", "pa"].contains(&spelling) => return None,
        other => other,
    };
    let power_of = |prefix: char| PREFIXES.iter().find(|known| known.0 == prefix).map(|known| known.1);
    let power_of_ten = power_of(prefix)?;
    let is_in_use = prefixes.chars().any(|allowed| power_of(allowed) == Some(power_of_ten));
    is_in_use.then_some(PrefixedUnit { index, power_of_ten })
}

/// Returns the length of the number at the start of the text, with its sign, marks and exponent.
fn number_length(text: &str) -> Option<usize> {
    let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
    let unsigned = text.strip_prefix(['-', '+', '−']).unwrap_or(text);
    let mut rest = &unsigned[digits(unsigned)..];
    let mut previous_mark = None;
    let mut previous_digits = 0;
    while let Some(mark) = rest.chars().next().filter(|&mark| ".,'’ \u{a0}\u{202f}".contains(mark)) {
        let after = &rest[mark.len_utf8()..];
        let count = digits(after);
        if count == 0 {
            break;
        }
        // Every mark but the last groups thousands, and so does one that is repeated or is no decimal mark.
        let groups_thousands = previous_mark == Some(mark) || !matches!(mark, '.' | ',');
        if (groups_thousands && count != 3) || (previous_mark.is_some() && previous_digits != 3) {
            return None;
        }
        previous_mark = Some(mark);
        previous_digits = count;
        rest = &after[count..];
    }
    if rest.len() == unsigned.len() {
        return None;
    }
    if let Some(exponent) = rest.strip_prefix(['e', 'E']) {
        let exponent = exponent.strip_prefix(['-', '+']).unwrap_or(exponent);
        if digits(exponent) > 0 {
            rest = &exponent[digits(exponent)..];
        }
    }
    Some(text.len() - rest.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_split_from_its_unit() {
        for (text, number, unit) in [
            ("18.4 ℃", "18.4", "℃"),
            ("850W", "850", "W"),
            (" 1,2 kW ", "1,2", "kW"),
            ("-1.234,5\u{a0}m³/h", "-1.234,5", "m³/h"),
            ("1 234 567 Wh", "1 234 567", "Wh"),
            ("1.5e3Pa", "1.5e3", "Pa"),
            (".5%", ".5", "%"),
            ("12 pallets", "12", "pallets"),
            ("-71dBm", "-71", "dBm"),
            ("21 ° C", "21", "° C"),
        ] {
            assert_eq!(split_unit(text), Some((number, unit)), "{text}");
        }
    }

    #[test]
    fn other_text_that_begins_with_a_digit_is_not_split() {
        for text in [
            "3rd",
            "12:30",
            "1.2.3",
            "1.2.3 V",
            "0x1F",
            "12",
            "1e5",
            "5 pm",
            "12 Main St",
            "1-2",
            "W",
            "-",
            "",
        ] {
            assert_eq!(split_unit(text), None, "{text}");
        }
    }

    #[test]
    fn only_prefixes_and_spellings_of_one_unit_convert() {
        for (from, to, power) in [
            ("℃", "°C", 0),
            ("pallets", "pallets", 0),
            ("kW", "W", 3),
            ("KWH", "Wh", 3),
            ("mW", "MW", -9),
            ("mm", "m", -3),
            ("hPa", "kPa", -1),
            ("uA", "mA", -3),
            ("ml/min", "L/min", -3),
            ("mg/m3", "µg/m³", 3),
            ("g/ml", "g/l", 3),
        ] {
            assert_eq!(power_of_ten_between(from, to), Some(power), "{from} to {to}");
            assert_eq!(power_of_ten_between(to, from), Some(-power), "{to} to {from}");
        }
        for (from, to) in [
            ("min", "in"),
            ("mi", "m"),
            ("Pa", "a"),
            ("ppm", "pm"),
            ("ppm", "m"),
            ("m", ""),
            ("ms", "mS"),
            ("mw", "W"),
            ("KB", "B"),
            ("kW", "kWh"),
            ("°C", "°F"),
            ("km²", "m²"),
            ("l/s", "l/min"),
        ] {
            assert_eq!(power_of_ten_between(from, to), None, "{from} to {to}");
        }
    }
}
