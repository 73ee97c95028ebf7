//! `string_agg`, which joins texts in their sorted order. If it is in doubt how often a text occurs, the result is one
//! of several texts. If those are too many or too long, it is unknown.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Accumulator;
use super::portion::{Observation, Volume};
use crate::expr::{MAX_OUTCOMES, MAX_TEXT_BYTES, combinations};
use crate::plan::Joining;
use crate::value::{Value, ValueSet};

pub struct JoinedText {
    joining: Joining,
    /// How often each text occurs.
    counts: BTreeMap<Rc<str>, Volume>,
    any_sure: bool,
}

impl JoinedText {
    pub fn new(joining: Joining) -> Self {
        Self { joining, counts: BTreeMap::new(), any_sure: false }
    }
}

impl Accumulator for JoinedText {
    fn observe(&mut self, observation: &Observation) -> usize {
        let ValueSet::Text(words) = &observation.value.known else { return 0 };
        self.any_sure |= observation.volume.sure > 0;
        let mut grown = 0;
        for word in words.iter() {
            *self.counts.entry(word.clone()).or_insert_with(|| {
                grown += size_of::<(Rc<str>, Volume)>() + word.len();
                Volume::default()
            }) += observation.volume.shared_among(words.len());
        }
        grown
    }

    fn finish(&mut self) -> Value {
        let Joining { separator, distinct, descending } = &self.joining;
        let limit = if *distinct { 1 } else { MAX_TEXT_BYTES as i128 + 1 };
        let (mut outcomes, mut longest) = (1_usize, 0_usize);
        // For each text, the numbers of times that it may occur.
        let mut choices = Vec::new();
        for (word, volume) in &self.counts {
            let [fewest, most] = [volume.sure, volume.most()].map(|count| count.min(limit) as usize);
            outcomes = outcomes.saturating_mul(most - fewest + 1);
            longest = longest.saturating_add(most.saturating_mul((word.len() + separator.len()).max(1)));
            if outcomes > MAX_OUTCOMES || outcomes.saturating_mul(longest) > MAX_TEXT_BYTES {
                return Value::ANY;
            }
            choices.push((fewest..=most).map(|count| (&**word, count)).collect::<Vec<_>>());
        }
        if *descending {
            choices.reverse();
        }
        let texts = combinations(choices).filter_map(|counts| {
            let words: Vec<_> =
                counts.into_iter().flat_map(|(word, count)| std::iter::repeat_n(word, count)).collect();
            (!words.is_empty()).then(|| words.join(separator.as_str()).into())
        });
        Value::one_of(texts.collect()).or_null(!self.any_sure)
    }
}
