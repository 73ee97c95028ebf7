//! Finds the one unit in which a column is read, if its cells have units, as in `850 W` and `1.2 kW`.

use crate::quantity::{power_of_ten_between, split_unit};

/// The most spellings and prefixes of a column's unit that are remembered.
const MAX_VARIANTS: usize = 16;

/// The unit of a column's numbers.
pub struct ColumnUnit {
    pub name: String,
    /// The unit with each prefix that the sample has.
    pub variants: Vec<String>,
    /// Whether the policy or the header gives the unit.
    is_stated: bool,
}

impl ColumnUnit {
    /// Returns the unit of a column with these cells. `stated` has the policy's unit and then the header's, if any.
    /// Where most numbers are bare, they are in the last of those, and any cell with a unit is converted to it.
    pub fn find<'a>(cells: impl Iterator<Item = &'a str> + Clone, stated: &[&str]) -> Option<Self> {
        Self::of_cells(cells, stated)
            .or_else(|| Some(Self { name: (*stated.last()?).into(), variants: Vec::new(), is_stated: true }))
    }

    /// Returns the unit of these cells, or `None` unless the first of them or half of them have one. It is the first
    /// of `stated` that they convert to, or else the cells' own unit with no prefix or with the smallest.
    fn of_cells<'a>(cells: impl Iterator<Item = &'a str> + Clone, stated: &[&str]) -> Option<Self> {
        let unit_of = |cell: &'a str| {
            let (number, unit) = split_unit(cell)?;
            // A single letter that touches the number is more often part of a label, as in `2B`.
            let is_letter = unit.len() == 1 && unit.starts_with(|c: char| c.is_ascii_alphabetic());
            let is_label = is_letter && cell.len() == number.len() + 1 && !["W", "V"].contains(&unit);
            (!is_label || stated.contains(&unit)).then_some(unit)
        };
        let first = cells.clone().find_map(unit_of)?;
        let units = cells.clone().filter_map(unit_of);
        let powers = units.filter_map(|unit| Some((unit, power_of_ten_between(unit, first)?)));
        if cells.clone().next().and_then(unit_of).is_none() && powers.clone().count() * 2 < cells.count() {
            return None;
        }
        let mut variants: Vec<(&str, i32)> = Vec::new();
        for (unit, power) in powers {
            if variants.len() < MAX_VARIANTS && variants.iter().all(|known| known.1 != power) {
                variants.push((unit, power));
            }
        }
        variants.sort_by_key(|&(unit, power)| (unit.chars().count(), power));
        let stated = stated.iter().copied().find(|unit| power_of_ten_between(first, unit).is_some());
        Some(Self {
            name: stated.unwrap_or(variants[0].0).into(),
            variants: variants.iter().map(|variant| variant.0.into()).collect(),
            is_stated: stated.is_some(),
        })
    }

    /// Returns a cell's number, and the power of ten that converts it to this unit. Returns `None` if the cell has
    /// no unit or another one.
    pub fn split<'a>(&self, cell: &'a str) -> Option<(&'a str, i32)> {
        let (number, unit) = split_unit(cell)?;
        Some((number, power_of_ten_between(unit, &self.name)?))
    }

    /// Returns whether a number with no unit could be in any of several.
    pub fn is_needed_in_each_cell(&self) -> bool {
        self.variants.len() > 1 && !self.is_stated
    }
}
