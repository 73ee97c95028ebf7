//! PostgreSQL with the raw readings, which gives the true answers.

use std::io::Write;

use postgres::types::Type;
use postgres::{Client, NoTls};
use weir_cdm::time::{Time, rfc3339};
use weir_testkit::postgres::Server;

use crate::readings::{SITES, Utility};
use crate::rows::Value;
use crate::support::stream::{MeasureKind, TestStream};

pub struct Oracle {
    client: Client,
    now: Time,
}

impl Oracle {
    pub fn new(utility: &Utility) -> Self {
        let mut client = Client::connect(&Server::shared().database(), NoTls).unwrap();
        utility.streams.iter().for_each(|stream| load_stream(&mut client, stream));
        load(&mut client, "sites", "site text, town text, max_flow numeric", SITES.map(|row| row.join(",")));
        client.batch_execute(include_str!("oracle.sql")).unwrap();
        Self { client, now: utility.now }
    }

    /// Returns the true rows. Panics if PostgreSQL refuses the statement, which is a fault of the test.
    pub fn answer(&mut self, sql: &str) -> Vec<Vec<Value>> {
        let sql = sql
            .replace("readings(pump)", "pump")
            .replace("readings(level)", "level")
            .replace("now()", &format!("TIMESTAMPTZ '{}'", rfc3339(self.now)));
        self.rows(&sql).unwrap_or_else(|error| panic!("PostgreSQL refuses {sql}: {error:?}"))
    }

    fn rows(&mut self, sql: &str) -> Result<Vec<Vec<Value>>, postgres::Error> {
        let statement = self.client.prepare(sql)?;
        let names: Vec<_> = (0..statement.columns().len()).map(|index| format!("c{index}")).collect();
        let converted = statement.columns().iter().zip(&names).map(|(column, name)| match *column.type_() {
            Type::TIMESTAMPTZ | Type::TIMESTAMP | Type::DATE | Type::TIME | Type::INTERVAL => {
                format!("extract(epoch FROM {name})::float8")
            }
            Type::BOOL | Type::TEXT | Type::VARCHAR => format!("{name}::text"),
            _ => format!("{name}::float8"),
        });
        let converted = converted.collect::<Vec<_>>().join(", ");
        let rows = self
            .client
            .query(&format!("SELECT {converted} FROM ({sql}) answer ({})", names.join(", ")), &[])?;
        let value = |row: &postgres::Row, index: usize| match *row.columns()[index].type_() {
            Type::TEXT => row.get::<_, Option<String>>(index).map_or(Value::Null, Value::Text),
            _ => row.get::<_, Option<f64>>(index).map_or(Value::Null, Value::Number),
        };
        Ok(rows.iter().map(|row| (0..row.len()).map(|index| value(row, index)).collect()).collect())
    }
}

fn load_stream(client: &mut Client, stream: &TestStream) {
    let measures = stream.measures.iter().map(|measure| {
        format!("{} {}", measure.name, if measure.kind == MeasureKind::State { "text" } else { "numeric" })
    });
    let columns = format!(
        "time timestamptz, gateway text, site text, device text, {}",
        measures.collect::<Vec<_>>().join(", ")
    );
    let lines = stream.rows.iter().map(|row| {
        let cells: Vec<_> = row.cells.iter().map(|cell| cell.as_deref().unwrap_or_default()).collect();
        format!("{},{},{},{}", rfc3339(row.time), row.gateway, row.device.replace('/', ","), cells.join(","))
    });
    load(client, &stream.name, &columns, lines);
}

/// Makes a table from lines of CSV.
fn load(client: &mut Client, table: &str, columns: &str, lines: impl IntoIterator<Item = String>) {
    client.batch_execute(&format!("CREATE TABLE {table} ({columns})")).unwrap();
    let mut copy = client.copy_in(&format!("COPY {table} FROM STDIN (FORMAT csv)")).unwrap();
    lines.into_iter().for_each(|line| writeln!(copy, "{line}").unwrap());
    copy.finish().unwrap();
}
