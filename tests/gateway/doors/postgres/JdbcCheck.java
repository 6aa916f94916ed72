import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** Uses the door as a JDBC application would, and prints what it saw as "label=value" lines. */
public class JdbcCheck {
    static void show(String label, Object value) {
        System.out.println(label + "=" + value);
    }

    static List<String> read(ResultSet rows, String... columns) throws SQLException {
        List<String> seen = new ArrayList<>();
        while (rows.next()) {
            StringJoiner row = new StringJoiner(" ");
            for (String column : columns) row.add(String.valueOf(rows.getObject(column)));
            seen.add(row.toString());
        }
        return seen;
    }

    public static void main(String[] args) throws Exception {
        try (Connection db = DriverManager.getConnection(args[0], args[1], System.getenv("PGPASSWORD"))) {
            show("valid", db.isValid(20) + " " + db.getSchema() + " " + db.getTransactionIsolation());
            metadata(db.getMetaData());
            prepared(db);
            paged(db);
            try {
                db.createStatement().executeQuery("SELECT * FROM nowhere");
            } catch (SQLException error) {
                show("error", error.getSQLState());
            }
        }
    }

    static void metadata(DatabaseMetaData meta) throws SQLException {
        show("tables", read(meta.getTables(null, "public", "%", new String[] {"TABLE"}), "TABLE_NAME"));
        show("columns", read(meta.getColumns(null, null, "offers", "%"), "COLUMN_NAME", "TYPE_NAME"));
        show("price", read(meta.getColumns(null, null, "offers", "price"), "COLUMN_SIZE", "DECIMAL_DIGITS"));
        show("schemas", read(meta.getSchemas(), "TABLE_SCHEM"));
        show("catalogs", read(meta.getCatalogs(), "TABLE_CAT"));
        show("types", read(meta.getTypeInfo(), "TYPE_NAME").contains("int8"));
        show("name length", meta.getMaxColumnNameLength());
        show("keywords", meta.getSQLKeywords().contains("limit"));
        meta.getTablePrivileges(null, "public", "%").close();
        meta.getColumnPrivileges(null, "public", "visits", "%").close();
        for (ResultSet none : List.of(
                meta.getPrimaryKeys(null, "public", "visits"),
                meta.getImportedKeys(null, "public", "visits"),
                meta.getExportedKeys(null, "public", "visits"),
                meta.getIndexInfo(null, "public", "visits", false, true),
                meta.getBestRowIdentifier(null, "public", "visits", 0, true),
                meta.getProcedures(null, "public", "%"),
                meta.getFunctions(null, "public", "%"),
                meta.getUDTs(null, "public", "%", null))) {
            if (none.next()) throw new AssertionError("The dataset has no keys, indexes or functions.");
        }
    }

    static void prepared(Connection db) throws SQLException {
        db.createStatement().execute("SET hushql.epsilon = 0.5");
        PreparedStatement count = db.prepareStatement("SELECT COUNT(*) AS n FROM visits WHERE minutes >= ?");
        show("described", count.getMetaData().getColumnTypeName(1) + " " + count.getParameterMetaData().getParameterTypeName(1));
        // From its fifth use, the driver names the statement, asks for binary values and stops describing.
        for (int least = 0; least < 7; least++) {
            count.setInt(1, least);
            show("count " + least, read(count.executeQuery(), "n").size());
        }
        show("warning", count.getWarnings().getMessage());

        PreparedStatement offer = db.prepareStatement(
                "SELECT * FROM offers WHERE day = ? AND \"at\" = ? AND price > ? AND name = ? AND ?");
        for (int use = 0; use < 7; use++) {
            offer.setDate(1, java.sql.Date.valueOf("2024-02-29"));
            offer.setTimestamp(2, Timestamp.valueOf("2024-02-29 12:00:00"));
            offer.setBigDecimal(3, new BigDecimal("2.49"));
            offer.setString(4, "b'c");
            offer.setBoolean(5, true);
            show("offer " + use, read(offer.executeQuery(), "name", "day", "at", "price"));
        }
        ResultSetMetaData columns = offer.executeQuery().getMetaData();
        show("scale", columns.getScale(4) + " " + columns.isNullable(4) + " " + columns.getColumnTypeName(4));
    }

    static void paged(Connection db) throws SQLException {
        db.setAutoCommit(false);
        db.setReadOnly(true);
        Statement statement = db.createStatement();
        statement.execute("SET LOCAL hushql.fresh = on");
        statement.execute("SET LOCAL hushql.epsilon = 2");
        statement.setFetchSize(1);
        String sql = "SELECT minutes > 3 AS long, COUNT(*) FROM visits GROUP BY 1 ORDER BY 1";
        show("paged", read(statement.executeQuery(sql), "long").subList(0, 2));
        db.rollback();
    }
}
