//! An MQTT client for a broker on loopback.

use std::path::Path;
use std::sync::mpsc;
use std::time::Instant;

use serde_json::Value;
use weir_mqtt::Publication;
use weir_mqtt::link::{Dialer, Received};

use crate::waiting::block_on;

/// Returns the settings for a connection under a random client id.
pub fn dialer(port: u16) -> Dialer {
    Dialer::new(
        format!("mqtt://127.0.0.1:{port}").parse().unwrap(),
        format!("test-{}", fastrand::u64(..)),
        None,
        Path::new(""),
    )
    .unwrap()
}

/// Publishes the messages, and returns when the broker has confirmed them all.
pub fn publish(port: u16, messages: &[Publication]) {
    block_on(async {
        let mut link = dialer(port).connect().await.unwrap();
        for message in messages {
            link.publish_confirmed(message);
        }
        let mut confirmed = 0;
        while confirmed < messages.len() {
            confirmed += link
                .receive()
                .await
                .unwrap()
                .iter()
                .filter(|news| matches!(news, Received::Confirmed(_)))
                .count();
        }
        link.close().await;
    });
}

/// Returns a channel of the JSON messages that match `filter`, each with the time of its arrival.
pub fn subscribe(port: u16, filter: &str) -> mpsc::Receiver<(Instant, Value)> {
    let (mut dialer, (sender, messages), (ready, subscribed)) =
        (dialer(port), mpsc::channel(), mpsc::channel());
    dialer.filters = vec![filter.into()];
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut link = dialer.connect().await.unwrap();
            ready.send(()).unwrap();
            while let Ok(received) = link.receive().await {
                for (message, _) in received.into_iter().filter_map(Received::into_message) {
                    let _ = sender.send((Instant::now(), serde_json::from_slice(&message.payload).unwrap()));
                }
            }
        })
    });
    subscribed.recv().unwrap();
    messages
}
