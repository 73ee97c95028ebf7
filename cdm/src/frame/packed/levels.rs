//! One reading's level on its block's grid.

use super::forecast::{Forecast, Mark};
use super::items::RowNotes;
use super::numbers::{bits, class};
use super::predictor::{Advice, Channel, Coder, Field, key};

/// After this many readings in one level, forecasts say little, and are left out for speed.
const SETTLED: u32 = 6;

impl<C: Channel> Coder<C> {
    /// Whether a reading leaves the level of the one before.
    pub fn change(
        &mut self,
        forecast: &mut Forecast,
        notes: RowNotes,
        stamps: u32,
        source: Option<u64>,
    ) -> bool {
        let run = if forecast.run < 4 { forecast.run } else { (bits(forecast.run) + 1).min(9) };
        let neighbours = key([(notes.cuts & 1).into(), notes.cuts.count_ones().min(3), stamps]);
        let contexts = [
            key([run, bits(forecast.last_run).min(6), forecast.returned.into()]),
            key([forecast.busyness(), run.min(4)]),
            key([neighbours, forecast.size.min(3)]),
            key([forecast.size, forecast.activity, run.min(2)]),
            key([forecast.urgency(), run.min(3)]),
            key([forecast.pull_size(), run.min(5), (notes.cuts & 1).into()]),
            key([forecast.edge(), forecast.size.min(4), forecast.overlap, forecast.last_move()]),
        ];
        let here = key([forecast.id, forecast.level as u32]);
        let question = Field::Change.ask(
            0,
            contexts,
            [
                key([forecast.id, run.min(3)]),
                here,
                key([forecast.measure, (notes.cuts & 3).into(), forecast.pull_size().min(1)]),
            ],
        );
        let changed = source.map(|level| level != forecast.level);
        if forecast.run > SETTLED {
            return self.decide(&question, 0, changed);
        }
        forecast.aim();
        let advice = Advice {
            logits: forecast.leaving(),
            context: key([run.min(3), forecast.maturity()]),
            trust: &mut forecast.trust[0],
        };
        self.decide_with(&question, 1, advice, changed)
    }

    /// A level other than the last: which way, whether it is one of the next few, and then by halves.
    pub fn level(&mut self, forecast: &mut Forecast, source: Option<u64>) -> u64 {
        forecast.aim();
        let (started, [mut low, mut high]) = (forecast.run > 0, forecast.ends());
        let upward = !started || self.is_upward(forecast, source);
        if started {
            let [below, above] = forecast.sides();
            (low, high) = if upward { (above, high) } else { (low, below) };
        }
        // Overlapping bands are left by several levels at once.
        let singles = if started && forecast.is_narrow() { forecast.overlap + 2 } else { 0 };
        let mut step = 0;
        while high.at - low.at > 1 && !forecast.is_flat(&low, &high) {
            let (split, node) = match (step < singles, upward) {
                (true, true) => (low.at + 1, step),
                (true, false) => (high.at - 1, step),
                (false, _) => (low.at + (high.at - low.at) / 2, 5 + u32::from(started)),
            };
            let middle = forecast.mark(split);
            let is_far = source.map(|level| (level >= split) == upward);
            let is_far = self.is_far(forecast, [&low, &middle, &high], upward, node, is_far);
            (low, high) = if is_far == upward { (middle, high) } else { (low, middle) };
            step += 1;
        }
        let rest = source.map(|level| (level - low.at).into());
        low.at + self.uniform((high.at - low.at).into(), rest) as u64
    }

    fn is_upward(&mut self, forecast: &mut Forecast, source: Option<u64>) -> bool {
        let ([bottom, top], [below, above]) = (forecast.ends(), forecast.sides());
        if below.at == bottom.at || above.at == top.at {
            return below.at == bottom.at;
        }
        let leans = forecast.pulls.map(|pull| class((2.0 * pull) as i32, 1));
        let contexts = [
            key([forecast.last_move(), bits(forecast.run).min(4)]),
            key([forecast.trend(), forecast.busyness() / 2]),
            key([forecast.unseen(), forecast.size.min(4)]),
            key([leans[0], forecast.pull_size()]),
        ];
        let learned = [
            key([forecast.id, forecast.last_move()]),
            key([forecast.measure, leans[0]]),
            key([forecast.measure, leans[1]]),
        ];
        let advice = Advice {
            logits: Forecast::odds((&above, &top), (&bottom, &below)),
            context: key([forecast.maturity(), forecast.run.min(3)]),
            trust: &mut forecast.trust[1],
        };
        let upward = source.map(|level| level >= above.at);
        self.decide_with(&Field::Level.ask(0, contexts, learned), 0, advice, upward)
    }

    /// Whether the level is in the part beyond the middle mark, seen from the last level.
    fn is_far(
        &mut self,
        forecast: &mut Forecast,
        [low, middle, high]: [&Mark; 3],
        upward: bool,
        node: u32,
        source: Option<bool>,
    ) -> bool {
        let (near, far) =
            if upward { ((low, middle), (middle, high)) } else { ((middle, high), (low, middle)) };
        let holds_before =
            |(low, high): (&Mark, &Mark)| u32::from((low.at..high.at).contains(&forecast.before));
        let way_back = holds_before(near) + 2 * holds_before(far);
        let contexts = [
            key([way_back, forecast.last_move().abs_diff(3), bits(forecast.run).min(3)]),
            key([forecast.overlap, bits(high.at - low.at).min(4)]),
            key([forecast.last_move(), upward.into(), forecast.overlap.min(1)]),
            key([forecast.busyness() / 2, bits(forecast.run).min(4)]),
        ];
        let learned =
            [key([forecast.measure, way_back]), key([forecast.id, middle.at as u32, upward.into()])];
        let advice = Advice {
            logits: Forecast::odds(far, near),
            context: key([node, forecast.maturity()]),
            trust: &mut forecast.trust[1],
        };
        self.decide_with(&Field::Level.ask(1, contexts, learned), node, advice, source)
    }
}
