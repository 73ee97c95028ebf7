//! Tests the tolerances and counters that a survey suggests.

use fastrand::Rng;

use crate::survey::Surveyed;

/// Returns noise with a standard deviation of 1 that is close to normal.
fn noise(random: &mut Rng) -> f64 {
    (0..12).map(|_| random.f64()).sum::<f64>() - 6.0
}

/// Surveys 300 readings of one field.
fn field(name: &str, mut value: impl FnMut(f64) -> f64) -> Surveyed {
    let mut payload = |step: i64| format!(r#"{{"{name}":{}}}"#, (value(step as f64) * 1e3).round() / 1e3);
    Surveyed::of((0..300).map(|step| ("t".to_owned(), payload(step), step)))
}

fn tolerance(survey: &Surveyed, topic: &str, measure: &str) -> f64 {
    survey.policy(topic).tolerance_in_force(measure).absolute.to_f64()
}

#[test]
fn a_tolerance_is_above_the_noise_and_well_below_the_signal() {
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let deviation = 0.02 + random.f64();
        let signals: [fn(f64) -> f64; 5] = [
            |_| 100.0,
            |step| 100.0 + step,
            |step| 100.0 + 50.0 * (step / 30.0).sin(),
            |step| if step % 60.0 < 30.0 { 100.0 } else { 400.0 },
            |step| if step % 97.0 == 50.0 { -127.0 } else { 100.0 },
        ];
        for (index, signal) in signals.into_iter().enumerate() {
            let survey = field("level", |step| signal(step) + deviation * noise(&mut random));
            let ratio = tolerance(&survey, "t", "level") / deviation;
            let is_counter = survey.text.contains("counters.level");
            assert!((2.0..8.0).contains(&ratio) || (index == 1 && is_counter), "{seed} {index}: {ratio}");
        }
    }
}

#[test]
fn idle_time_coarse_digits_and_smooth_signals_do_not_mislead() {
    let mut random = Rng::with_seed(1);
    let idle = field("flow", |step| if step < 200.0 { 0.0 } else { 50.0 + 0.3 * noise(&mut random) });
    assert!((0.6..=2.0).contains(&tolerance(&idle, "t", "flow")));
    let coarse = field("temp", |step| if step % 20.0 < 4.0 { 21.4 } else { 21.5 });
    assert_eq!(tolerance(&coarse, "t", "temp"), 0.05);
    let smooth = field("level", |step| 100.0 + 10.0 * (step / 2.0).sin());
    assert!((0.1..=0.5).contains(&tolerance(&smooth, "t", "level")));
}

#[test]
fn ids_flags_codes_and_setpoints_get_no_tolerance() {
    let mut random = Rng::with_seed(2);
    for (name, values) in [
        ("device_id", &[1_001.0, 1_002.0, 1_003.0][..]),
        ("running", &[0.0, 1.0]),
        ("errorCode", &[400.0, 401.0, 404.0]),
        ("position", &[1.0, 2.0, 3.0, 4.0]),
        ("reply", &[200.0, 404.0, 500.0]),
    ] {
        let survey = field(name, |_| values[random.usize(..values.len())]);
        assert!(survey.policy("t").tolerance.is_empty(), "{}", survey.text);
    }
    assert!(field("target", |step| if step < 100.0 { 20.0 } else { 21.5 }).policy("t").tolerance.is_empty());
}

#[test]
fn a_counter_is_offered_ready_to_switch_on() {
    for (name, reset_at) in [("litres", 1_000.0), ("ENERGY.Total", 200.0)] {
        let survey = field(name, |step| 1.5 * (step % reset_at));
        assert!(survey.policy("t").tolerance.is_empty() && survey.policy("t").counters.is_empty());
        assert!(survey.edited(&["counters."], "\0").policy("t").counters.get(name).is_some());
    }
    let mut random = Rng::with_seed(3);
    assert!(!field("power", |_| 50.0 + noise(&mut random)).text.contains("counters"));
}

#[test]
fn a_field_with_several_quantities_never_gets_the_largest_ones_tolerance() {
    type Shape = fn(&str, f64) -> (String, String);
    let shapes: [(Shape, [&str; 2]); 6] = [
        (|name, value| ("t".into(), format!(r#"{{"type":"{name}","value":{value:.3}}}"#)), ["ph", "power"]),
        (|name, value| (format!("t/{name}"), format!("{value:.3}")), ["ph", "power"]),
        (|name, value| (format!("t/{name}/d1"), format!(r#"{{"v":{value:.3},"ok":true}}"#)), ["ph", "power"]),
        (
            |name, value| ("t".into(), format!(r#"{{"unit":"u{name}","value":{value:.3}}}"#)),
            ["uph", "upower"],
        ),
        (|name, value| (format!("t/ch{}", name.len()), format!("{value:.3}")), ["value", "value"]),
        (|name, value| ("t".into(), format!(r#"{{"id":{},"x":{value:.3}}}"#, name.len())), ["x", "x"]),
    ];
    for (shape, [small, large]) in shapes {
        let mut random = Rng::with_seed(4);
        let messages = (0..400).map(|step| {
            let (name, size) = [("ph", 7.0), ("power", 40_000.0)][step as usize % 2];
            let (topic, payload) = shape(name, size * (1.0 + 0.003 * noise(&mut random)));
            (topic, payload, step)
        });
        let survey = Surveyed::of(messages);
        let topic = shape("ph", 0.0).0;
        assert!((0.04..=0.2).contains(&tolerance(&survey, &topic, small)), "{}", survey.text);
        assert!(small == large || tolerance(&survey, &topic, large) >= 200.0, "{}", survey.text);
    }
}
