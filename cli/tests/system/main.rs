//! Weir with programs that we did not write: Mosquitto, NATS, PostgreSQL, InfluxDB, VictoriaMetrics, Alertmanager, psql, the
//! JDBC driver, and Python's cbor2, paho-mqtt, pysparkplug, psycopg and pandas. A test fails if its
//! program is missing.

mod bridges;
mod centrals;
mod certificates;
mod clients;
mod databases;
mod datagrams;
mod decoder_projects;
mod failover;
mod fleet;
mod limits;
mod manual;
mod mosquitto;
mod paging;
mod partitions;
mod replicas;
mod sinks;
mod sql_clients;
mod stores;
mod subscribers;
#[path = "../support/mod.rs"]
mod support;
