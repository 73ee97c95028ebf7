import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Timestamp;
import java.time.Instant;

/** Prints what the JDBC driver reads of the stream pump. The first word of a line says what it is. */
final class ReadWithJdbc {
    public static void main(String[] arguments) throws SQLException {
        try (Connection connection = DriverManager.getConnection(arguments[0])) {
            printMetadata(connection.getMetaData());
            printTotals(connection);
            printReadings(connection);
        }
    }

    private static void printMetadata(DatabaseMetaData metadata) throws SQLException {
        System.out.println("server " + metadata.getDatabaseProductName() + " " + metadata.getDatabaseMajorVersion());
        String[] types = {"TABLE"};
        printRows("table", metadata.getTables(null, null, "%", types), "TABLE_SCHEM", "TABLE_NAME", "TABLE_TYPE");
        printRows("column", metadata.getColumns(null, "public", "pump", "%"), "COLUMN_NAME", "TYPE_NAME");
        printRows("key", metadata.getPrimaryKeys(null, "public", "pump"), "COLUMN_NAME");
    }

    private static void printRows(String label, ResultSet rows, String... columns) throws SQLException {
        try (rows) {
            while (rows.next()) {
                StringBuilder line = new StringBuilder(label);
                for (String column : columns) {
                    line.append(' ').append(rows.getString(column));
                }
                System.out.println(line);
            }
        }
    }

    /** After five runs the driver names the statement on the server, and asks for results in binary. */
    private static void printTotals(Connection connection) throws SQLException {
        String sql = "SELECT count(*), min(time), max(flow) FROM pump WHERE device = ? AND time >= ?";
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int minute = 0; minute < 10; minute++) {
                Instant since = Instant.parse("2024-05-01T00:00:00Z").plusSeconds(60L * minute);
                statement.setString(1, "p1");
                statement.setTimestamp(2, Timestamp.from(since));
                try (ResultSet rows = statement.executeQuery()) {
                    rows.next();
                    System.out.println("totals " + rows.getLong(1) + " " + seconds(rows, 2) + " " + rows.getDouble(3));
                }
            }
        }
    }

    /** The driver heeds a fetch size only inside a transaction. */
    private static void printReadings(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        try (Statement statement = connection.createStatement()) {
            statement.setFetchSize(500);
            try (ResultSet rows = statement.executeQuery("SELECT time, device, flow FROM pump ORDER BY 1, 2")) {
                while (rows.next()) {
                    String device = rows.getString(2);
                    System.out.println("reading " + seconds(rows, 1) + " " + device + " " + rows.getDouble(3));
                }
            }
        }
        connection.commit();
    }

    private static long seconds(ResultSet rows, int column) throws SQLException {
        return rows.getTimestamp(column).toInstant().getEpochSecond();
    }
}
