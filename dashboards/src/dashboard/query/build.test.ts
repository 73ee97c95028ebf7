/** Tests the SQL that the query builder writes. */

import { expect, test } from "vitest";

import { type Choices, sqlOf } from "./build";

test("names and values cannot change the SQL around them", () => {
  const stream = {
    name: "Tank",
    dimensions: ["order"],
    measures: [{ name: 'a"b', text: false, unit: null }],
  };
  const choices: Choices = {
    stream: "Tank",
    outputs: [{ aggregate: "max", measure: 'a"b' }],
    conditions: [
      { column: "order", comparison: "=", value: "007" },
      { column: 'a"b', comparison: ">", value: "1.5" },
      { column: 'a"b', comparison: "<", value: "1' OR true" },
    ],
    groups: ["order"],
    bucket: "",
    last: "",
  };
  expect(sqlOf(choices, stream, "UTC").replace(/\s+/g, " ")).toBe(
    `SELECT "order", max("a""b") FROM "Tank" WHERE "order" = '007' AND "a""b" > 1.5 AND "a""b" < '1'' OR true' GROUP BY "order"`,
  );
});
