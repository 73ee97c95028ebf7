//! How far behind the watermark central is told that readings may be.

/// Each change costs a report, so the figure rises with room to spare and falls reluctantly.
#[derive(Debug, Default)]
pub struct Lateness {
    announced: i64,
    worst_of_slice: i64,
    calm_slices: u32,
}

impl Lateness {
    const CALM_SLICES_BEFORE_FALLING: u32 = 5;

    pub fn announced(&self) -> i64 {
        self.announced
    }

    pub fn observe(&mut self, lateness: i64) {
        self.worst_of_slice = self.worst_of_slice.max(lateness);
        if lateness > self.announced {
            self.announced = lateness.saturating_add(lateness / 4);
        }
    }

    pub fn end_slice(&mut self) {
        let calm = std::mem::take(&mut self.worst_of_slice) < self.announced / 2;
        self.calm_slices = if calm { self.calm_slices + 1 } else { 0 };
        if self.calm_slices >= Self::CALM_SLICES_BEFORE_FALLING {
            *self = Self::default();
        }
    }
}
