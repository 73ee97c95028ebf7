//! The simulator of `weir demo`'s schools scenario: the CO2 and temperature of a school's classrooms through
//! lessons and breaks, and the scores of a quiz in each lesson. Nothing here is measured.

use serde_json::json;
use weir_cdm::time::{SECOND, Time};
use weir_mqtt::Publication;

use crate::demo::Simulator;

const ROOMS: usize = 4;
const LESSON_SECONDS: u64 = 45 * 60;
const BREAK_SECONDS: u64 = 10 * 60;
const READING_SECONDS: u64 = 5;
const FRESH_AIR_CO2_PPM: f64 = 420.0;

pub struct School {
    random: fastrand::Rng,
    /// The seconds since the simulation began.
    second: u64,
    rooms: Vec<Room>,
}

struct Room {
    pupils: u32,
    /// The share of the room's air that is replaced in a second, with the windows shut.
    ventilation: f64,
    co2: f64,
}

impl School {
    pub fn new(number: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let room = |_| Room {
            pupils: random.u32(16..=30),
            ventilation: (1.0 + 5.0 * random.f64()) / 3_600.0,
            co2: FRESH_AIR_CO2_PPM,
        };
        let rooms = (0..ROOMS).map(room).collect();
        Self { random, second: 0, rooms }
    }
}

impl Simulator for School {
    fn second(&mut self, time: Time) -> Vec<Publication> {
        let in_lesson = self.second % (LESSON_SECONDS + BREAK_SECONDS);
        let mut messages = Vec::new();
        for (index, room) in self.rooms.iter_mut().enumerate() {
            let (pupils, airing) = if in_lesson < LESSON_SECONDS { (room.pupils, 1.0) } else { (0, 4.0) };
            room.co2 +=
                0.028 * f64::from(pupils) - (room.co2 - FRESH_AIR_CO2_PPM) * room.ventilation * airing;
            if !self.second.is_multiple_of(READING_SECONDS) {
                continue;
            }
            let mut payload = json!({
                "time": time / SECOND,
                "pupils": pupils,
                "co2": room.co2 as i32 + self.random.i32(-10..=10),
                "temperature": (190.0 + room.co2 / 40.0 + self.random.f64()).round() / 10.0,
            });
            // In a lesson's last minutes, the pupils hand in their quizzes one after another.
            if (LESSON_SECONDS - u64::from(room.pupils) * READING_SECONDS..LESSON_SECONDS)
                .contains(&in_lesson)
            {
                payload["score"] = (5 * self.random.u32(8..=20)).into();
            }
            messages.push(Publication::new(format!("school/room-{}", index + 1), payload.to_string()));
        }
        self.second += 1;
        messages
    }
}
