/** Completes the words that Weir's SQL has, and the names in the catalogue. */

import type { Completion, CompletionContext, CompletionResult } from "@codemirror/autocomplete";

import type { Catalogue } from "../../shared/apiTypes";
import { identifier } from "../../shared/sql";

export const KEYWORDS =
  `SELECT,DISTINCT,FROM,WHERE,GROUP BY,HAVING,ORDER BY,DESC,LIMIT,OFFSET,JOIN,ON,USING,AS,AND,OR,NOT,IN,BETWEEN,\
LIKE,ILIKE,IS NULL,IS NOT NULL,CASE,WHEN,THEN,ELSE,END,FILTER,WITHIN GROUP,INTERVAL,SHOW TABLES,DESCRIBE,EXPLAIN`.split(
    ",",
  );

const FUNCTIONS = Object.entries({
  "(x)": "count sum avg min max median stddev stddev_pop variance var_pop first last abs sqrt",
  "(x, fraction)": "percentile",
  "(counter)": "increase falls resets",
  "(x [, hold])": "time_weighted_avg",
  "(x, value [, hold])": "time_in_state",
  "(width, time [, zone])": "time_bucket",
  "(unit, time [, zone])": "date_trunc",
  "(x [, places])": "round",
  "(x, y, …)": "coalesce",
  "()": "now",
}).flatMap(([detail, names]) =>
  names.split(" ").map((label): Completion => ({ label, detail, apply: `${label}(` })),
);

function named(name: string, detail: string): Completion {
  return { label: name, apply: identifier(name), detail, boost: 10 };
}

export function complete(
  context: CompletionContext,
  { streams, static_tables }: Catalogue,
): CompletionResult | null {
  const word = context.matchBefore(/[\p{L}\p{N}_]*/u);
  if (!word) return null;
  const before = context.state.sliceDoc(0, word.from);
  const isInQuotes = /['"]/.test(before.replace(/'[^']*'|"[^"]*"/g, ""));
  const wantsTable = /\b(from|join|describe)\s+$/i.test(before);
  if (isInQuotes || /^\d/.test(word.text) || (word.text === "" && !context.explicit && !wantsTable))
    return null;

  const tables = [
    ...streams.map(({ name, dimensions, measures }) => ({
      name,
      kind: "stream",
      columns: [
        named("time", "time"),
        ...["gateway", ...dimensions].map((dimension) => named(dimension, "dimension")),
        ...measures.map((measure) =>
          named(measure.name, measure.unit ?? (measure.text ? "state" : "measure")),
        ),
      ],
    })),
    ...static_tables.map(({ name, columns }) => ({
      name,
      kind: "table",
      columns: columns.map((column) => named(column, name)),
    })),
  ];
  if (wantsTable) return { from: word.from, options: tables.map(({ name, kind }) => named(name, kind)) };
  const text = context.state.doc.toString();
  const used = tables.filter(({ name }) => text.includes(name));
  const columns = (used.length > 0 ? used : tables).flatMap((table) => table.columns);
  return { from: word.from, options: [...columns, ...FUNCTIONS, ...KEYWORDS.map((label) => ({ label }))] };
}
