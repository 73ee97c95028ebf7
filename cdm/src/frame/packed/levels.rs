//! Codes one reading's *level*. Readings are sent only to within a tolerance: their range is covered by a grid
//! of bands, and the level is the number of the reading's band.
//!
//! First comes whether the level changes; a *run* here is the readings since it last did. If it changes, the
//! direction and a search for the new level follow. Each decision mixes in the log odds of the
//! [`LevelPredictor`]. `source` is the value to write when encoding, and `None` when decoding.

use super::level_predictor::{CdfPoint, LevelPredictor};
use super::numbers::{bits, bucket};
use super::predictor::{Channel, Coder, Field, MixerInputs, hash};
use super::state::RowContext;

/// After more readings than this in one level, the level predictor adds little and is skipped for speed.
const MAX_PREDICTED_RUN: u32 = 6;
/// The node of the decisions about a first level that the series' last block predicts.
const RESUMED_NODE: u32 = 7;

impl<C: Channel> Coder<C> {
    /// Codes whether a reading leaves the level of the reading before. `stamps` counts how many of their
    /// two rows have a timestamp already.
    pub fn code_level_change(
        &mut self,
        predictor: &mut LevelPredictor,
        row: RowContext,
        stamps: u32,
        source: Option<u64>,
    ) -> bool {
        let run = if predictor.run < 4 { predictor.run } else { (bits(predictor.run) + 1).min(9) };
        let neighbours = hash([(row.cuts & 1).into(), row.cuts.count_ones().min(3), stamps]);
        let contexts = [
            hash([run, bits(predictor.last_run).min(6), predictor.returned.into()]),
            hash([predictor.change_rate(), run.min(4)]),
            hash([neighbours, predictor.size.min(3)]),
            hash([predictor.size, predictor.activity, run.min(2)]),
            hash([predictor.readings_per_distance(), run.min(3)]),
            hash([predictor.neighbour_move_size(), run.min(5), (row.cuts & 1).into()]),
            hash([predictor.edge(), predictor.size.min(4), predictor.overlap, predictor.last_move()]),
        ];
        let here = hash([predictor.id, predictor.level as u32]);
        let model = Field::Change.model(
            0,
            contexts,
            [
                hash([predictor.id, run.min(3)]),
                here,
                hash([predictor.measure, (row.cuts & 3).into(), predictor.neighbour_move_size().min(1)]),
            ],
        );
        let changed = source.map(|level| level != predictor.level);
        if predictor.run > MAX_PREDICTED_RUN {
            return self.code_bit(&model, 0, changed);
        }
        predictor.prepare();
        let inputs = MixerInputs {
            logits: predictor.log_odds_of_leaving(),
            context: hash([run.min(3), predictor.history_context()]),
            weights: &mut predictor.mixer_weights[0],
        };
        self.code_bit_mixing(&model, 1, inputs, changed)
    }

    /// Codes a first or changed level: its direction, then the nearest few levels in unary, then a
    /// bisection. Once the levels that remain are about equally likely, the rest is uniform.
    pub fn code_level(&mut self, predictor: &mut LevelPredictor, source: Option<u64>) -> u64 {
        predictor.prepare();
        let started = predictor.run > 0;
        let [mut low, mut high] = predictor.ends();
        let upward = !started || self.code_direction(predictor, source);
        if started {
            let [below, above] = predictor.sides();
            if upward {
                low = above;
            } else {
                high = below;
            }
        }
        // Overlapping bands are left by several levels at once.
        let unary_steps = if started && predictor.is_narrow() { predictor.overlap + 2 } else { 0 };
        let bisection_node = match (started, predictor.is_resumed) {
            (true, _) => 6,
            (false, true) => RESUMED_NODE,
            (false, false) => 5,
        };
        let mut step = 0;
        while high.at - low.at > 1 && !predictor.is_flat(&low, &high) {
            let (split, node) = match (step < unary_steps, upward) {
                (true, true) => (low.at + 1, step),
                (true, false) => (high.at - 1, step),
                (false, _) => (low.at + (high.at - low.at) / 2, bisection_node),
            };
            let middle = predictor.point(split);
            let is_far = source.map(|level| (level >= split) == upward);
            let is_far = self.code_is_far(predictor, [&low, &middle, &high], upward, node, is_far);
            if is_far == upward {
                low = middle;
            } else {
                high = middle;
            }
            step += 1;
        }
        let rest = source.map(|level| (level - low.at).into());
        low.at + self.uniform((high.at - low.at).into(), rest) as u64
    }

    /// Codes whether the level rises. At the bottom or top of the grid that takes no bits.
    fn code_direction(&mut self, predictor: &mut LevelPredictor, source: Option<u64>) -> bool {
        let [bottom, top] = predictor.ends();
        let [below, above] = predictor.sides();
        if below.at == bottom.at || above.at == top.at {
            return below.at == bottom.at;
        }
        let neighbour_directions =
            predictor.neighbour_moves.map(|moved_so_far| bucket((2.0 * moved_so_far) as i32, 1));
        let contexts = [
            hash([predictor.last_move(), bits(predictor.run).min(4)]),
            hash([predictor.trend(), predictor.change_rate() / 2]),
            hash([predictor.unseen_extremes(), predictor.size.min(4)]),
            hash([neighbour_directions[0], predictor.neighbour_move_size()]),
        ];
        let adaptive = [
            hash([predictor.id, predictor.last_move()]),
            hash([predictor.measure, neighbour_directions[0]]),
            hash([predictor.measure, neighbour_directions[1]]),
        ];
        let inputs = MixerInputs {
            logits: LevelPredictor::log_odds((&above, &top), (&bottom, &below)),
            context: hash([predictor.history_context(), predictor.run.min(3)]),
            weights: &mut predictor.mixer_weights[1],
        };
        let upward = source.map(|level| level >= above.at);
        self.code_bit_mixing(&Field::Level.model(0, contexts, adaptive), 0, inputs, upward)
    }

    /// Codes whether the new level lies beyond `middle`, seen from the last level.
    fn code_is_far(
        &mut self,
        predictor: &mut LevelPredictor,
        [low, middle, high]: [&CdfPoint; 3],
        upward: bool,
        node: u32,
        source: Option<bool>,
    ) -> bool {
        let (near, far) =
            if upward { ((low, middle), (middle, high)) } else { ((middle, high), (low, middle)) };
        let holds_before =
            |(low, high): (&CdfPoint, &CdfPoint)| u32::from((low.at..high.at).contains(&predictor.before));
        let previous_level_side = holds_before(near) + 2 * holds_before(far);
        let contexts = [
            hash([previous_level_side, predictor.last_move().abs_diff(3), bits(predictor.run).min(3)]),
            hash([predictor.overlap, bits(high.at - low.at).min(4)]),
            hash([predictor.last_move(), upward.into(), predictor.overlap.min(1)]),
            hash([predictor.change_rate() / 2, bits(predictor.run).min(4)]),
        ];
        let adaptive = [
            hash([predictor.measure, previous_level_side]),
            hash([predictor.id, middle.at as u32, upward.into()]),
        ];
        let inputs = MixerInputs {
            logits: LevelPredictor::log_odds(far, near),
            context: hash([node, predictor.history_context()]),
            weights: &mut predictor.mixer_weights[if node == RESUMED_NODE { 2 } else { 1 }],
        };
        self.code_bit_mixing(&Field::Level.model(1, contexts, adaptive), node, inputs, source)
    }
}
