//! Shows the notes and units in a decoder's output, in a form that tests can compare.

use weir_relay::Decoded;

/// Returns each note as its cause, its field and its detail.
pub fn notes(decoded: &Decoded) -> Vec<String> {
    let notes = decoded.notes().map(|note| format!("{} {}: {}", note.cause.name(), note.field, note.detail));
    notes.collect()
}

/// Returns `name=unit` for each field that has a unit.
pub fn units(decoded: &Decoded) -> Vec<String> {
    let units = decoded.rows().flat_map(|row| {
        let fields = row.fields().enumerate();
        fields.filter_map(move |(index, (name, _))| Some(format!("{name}={}", row.unit(index)?)))
    });
    units.collect()
}
