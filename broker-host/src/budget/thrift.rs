//! The finest frame that an allowance buys: coarser items first, then totals only, then longer periods.

use weir_cdm::decimal::Decimal;
use weir_cdm::policy::{Policy, Steering};
use weir_cdm::time::Time;
use weir_cdm::units::Span;

/// In tenths.
const COARSENESS: [i128; 12] = [15, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640];

/// A cut whose frame is too large as the policy makes it.
#[derive(Clone, Copy, Debug)]
pub struct Occasion {
    pub period: i64,
    pub watermark: Time,
    /// It ends a period, and may be put off.
    pub periodic: bool,
    /// The times of the slice's first and last reading.
    pub times: (Time, Time),
    pub allowance: u64,
}

/// One stream's memory of its last choices.
#[derive(Debug, Default)]
pub struct Thrift {
    /// Where on the ladder the search begins.
    guess: usize,
    /// The watermark of the first cut that the open slice was put off at.
    put_off: Option<Time>,
}

impl Thrift {
    /// A slice that was put off is tried again only where a longer period ends.
    pub fn is_due(&self, watermark: Time, period: i64) -> bool {
        let Some(since) = self.put_off.filter(|since| *since < watermark) else { return true };
        let periods = (watermark - since) / period + 1;
        watermark.rem_euclid(period << periods.ilog2()) == 0
    }

    pub fn handle_cut(&mut self) {
        self.put_off = None;
    }

    /// `make` gives the cost of the slice's frame under some steering, and the frame, if it can.
    /// Gives nothing if the cut should be put off, or if no frame could be made.
    pub fn choose<T, E>(
        &mut self,
        occasion: Occasion,
        mut make: impl FnMut(&Steering) -> Result<Option<(u64, T)>, E>,
    ) -> Result<Option<T>, E> {
        let ladder = ladder(occasion);
        // Rungs below `dear` are known to cost too much, and those from `cheap` on to fit.
        let (mut dear, mut cheap) = (0, ladder.len());
        let (mut fitting, mut cheapest) = (None, None::<(u64, T)>);
        let (mut rung, mut stride) = (self.guess.min(cheap - 1), 1);
        while dear < cheap {
            match make(&ladder[rung])? {
                Some((cost, frame)) if cost <= occasion.allowance => {
                    (cheap, fitting) = (rung, Some(frame));
                    rung = rung.saturating_sub(stride).max(dear.midpoint(cheap).saturating_sub(1));
                }
                made => {
                    cheapest = cheapest.into_iter().chain(made).min_by_key(|(cost, _)| *cost);
                    dear = rung + 1;
                    rung = (rung + stride).min(dear.midpoint(cheap));
                }
            }
            (rung, stride) = (rung.clamp(dear, cheap.max(dear + 1) - 1), 2 * stride);
        }
        self.guess = cheap;
        let since = self.put_off.unwrap_or(occasion.watermark);
        let may_wait = occasion.periodic
            && (0..Policy::LONGEST_PERIOD.nanos() / 4).contains(&occasion.watermark.saturating_sub(since));
        if fitting.is_none() && may_wait && cheapest.is_some() {
            self.put_off = Some(since);
            return Ok(None);
        }
        self.put_off = None;
        Ok(fitting.or(cheapest.map(|(_, frame)| frame)))
    }

    pub fn is_putting_off(&self) -> bool {
        self.put_off.is_some()
    }
}

/// From finest to coarsest. Periods double, so that each holds whole shorter ones.
fn ladder(Occasion { period, watermark, periodic, times: (first, last), .. }: Occasion) -> Vec<Steering> {
    let coarser = COARSENESS
        .map(|tenths| Steering { coarseness: Some(Decimal::new(tenths, -1)), ..Steering::default() });
    let totals = Steering { totals_only: true, ..Steering::default() };
    let longer =
        std::iter::successors(Some(2 * period), |length| length.checked_mul(2)).take_while(|&length| {
            length <= Policy::LONGEST_PERIOD.nanos()
                && first.div_euclid(length / 2) != last.div_euclid(length / 2)
                && (!periodic || watermark.rem_euclid(length) == 0)
        });
    let longer = longer.map(|length| Steering { period: Some(Span::from_nanos(length)), ..totals.clone() });
    coarser.into_iter().chain([totals.clone()]).chain(longer).collect()
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::MINUTE;

    use super::*;

    fn cost(steering: &Steering) -> u64 {
        match (steering.coarseness, steering.period) {
            (Some(factor), _) => 200 + (6_400.0 / factor.to_f64()) as u64,
            (None, period) => (200 * MINUTE / period.map_or(MINUTE, Span::nanos)) as u64,
        }
    }

    #[test]
    fn the_finest_rung_that_fits_is_found_from_any_start() {
        for (guess, allowance) in
            (0..20).flat_map(|guess| (0..5_000).step_by(23).map(move |bytes| (guess, bytes)))
        {
            let occasion = Occasion {
                period: MINUTE,
                watermark: 8 * MINUTE,
                periodic: true,
                times: (0, 7 * MINUTE),
                allowance,
            };
            let mut thrift = Thrift { guess, put_off: None };
            let chosen =
                thrift.choose(occasion, |rung| Ok::<_, ()>(Some((cost(rung), rung.clone())))).unwrap();
            assert_eq!(chosen, ladder(occasion).into_iter().find(|rung| cost(rung) <= allowance));
            assert_eq!(thrift.is_putting_off(), allowance < 25);
        }
    }

    #[test]
    fn a_cut_that_cannot_wait_takes_the_cheapest() {
        let occasion =
            Occasion { period: MINUTE, watermark: 0, periodic: false, times: (0, 3 * MINUTE), allowance: 0 };
        let chosen = Thrift::default().choose(occasion, |rung| Ok::<_, ()>(Some((cost(rung), cost(rung)))));
        assert_eq!(chosen, Ok(Some(50)));
    }
}
