//! Retention, in virtual time.

use weir_cdm::time::{self, DAY, HOUR, MILLISECOND, MINUTE, SECOND, Time, rfc3339};
use weir_cdm::units::Span;
use weir_central::config::Retention;

use crate::world::{START, World, reading, totals_of};

fn between(from: Time, to: Time) -> String {
    format!(" WHERE time >= '{}' AND time < '{}'", rfc3339(from), rfc3339(to))
}

#[test]
fn whole_buckets_stay_exact_and_other_intervals_true_as_data_ages() {
    let (mut world, mut readings) = (World::started(5), Vec::new());
    let mut publish = |world: &mut World, time: Time| {
        let (time, value) = (time::floor(time, MILLISECOND), world.random.i64(-500..500));
        assert!(world.publish(&[reading(value.rem_euclid(2) as usize, time, value, "")]));
        readings.push((time, value));
    };
    for _ in 0..400 {
        (0..5).for_each(|second| {
            let time = world.now - second * SECOND;
            publish(&mut world, time);
        });
        world.advance(13 * MINUTE);
    }
    let age = |days| Some(Span::from_nanos(days * DAY));
    let retention = Retention { items: age(1), totals: age(2), hourly: age(3) };
    let age_all = |world: &mut World| {
        world.settle();
        while world.hub.store().write(|tables| tables.age_some(&retention, world.now)).unwrap() {}
    };
    age_all(&mut world);
    // Late readings join days that are merged already, and a resend changes nothing.
    publish(&mut world, START + HOUR);
    let frames: Vec<_> =
        world.sent.iter().filter(|message| message.topic.starts_with("cdm/")).cloned().collect();
    world.hub.handle_messages(&frames, world.now).unwrap();
    age_all(&mut world);

    let truth = |from, to| {
        totals_of(readings.iter().filter(|(time, _)| (from..to).contains(time)).map(|(_, value)| *value))
    };
    for (bucket, earliest) in
        [(DAY, START), (HOUR, world.now - 3 * DAY + DAY), (10 * SECOND, world.now - 2 * DAY + HOUR)]
    {
        for &(time, _) in readings.iter().filter(|(time, _)| *time >= earliest).step_by(17) {
            let from = time::floor(time, bucket);
            assert_eq!(world.totals(&between(from, from + bucket)), truth(from, from + bucket));
        }
    }
    let mut widest_by_day = [0; 4];
    for &(time, _) in readings.iter().step_by(7) {
        let (from, to) = (time - world.random.i64(0..3 * SECOND), time + world.random.i64(1..3 * SECOND));
        let answer =
            world.query(&format!("SELECT count(v), sum(v), min(v), max(v) FROM s{}", between(from, to)));
        let bounds: Vec<_> = answer["rows"][0]
            .as_array()
            .unwrap()
            .iter()
            .map(|cell| ["low", "high"].map(|end| cell[end].as_f64().unwrap()))
            .collect();
        for ([low, high], truth) in bounds.iter().zip(truth(from, to)) {
            assert!((*low..=*high).contains(&(truth as f64)), "{answer}");
        }
        let widest = &mut widest_by_day[((world.now - time) / DAY) as usize];
        *widest = (*widest).max((bounds[0][1] - bounds[0][0]) as i64);
    }
    assert!(
        widest_by_day[0] <= 3 && widest_by_day[1] <= 5 && widest_by_day[2] > 10 && widest_by_day[3] > 100,
        "{widest_by_day:?}"
    );
}
