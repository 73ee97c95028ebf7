/** Tests how the buckets of an answer are recognised. */

import { expect, test } from "vitest";

import { bucketEnd, bucketsIn } from "./buckets";

test.each([
  ["time_bucket('2m', time)", "2026-01-01T00:00Z", "2026-01-01T00:02Z"],
  ["SELECT TIME_BUCKET(INTERVAL '6 hours', p.time) AS t", "2026-01-01T00:00Z", "2026-01-01T06:00Z"],
  ["date_trunc('month', time)", "2026-02-01T00:00Z", "2026-03-01T00:00Z"],
  ["time_bucket('1 day', time, 'America/New_York')", "2026-11-01T04:00Z", "2026-11-02T05:00Z"],
])("a bucket of %s lasts from %s to %s", (sql, start, end) => {
  const buckets = bucketsIn(sql);
  expect(buckets && bucketEnd(Date.parse(start), buckets)).toBe(Date.parse(end));
});

test.each([
  "time",
  "time_bucket('1h', time), time_bucket('1d', time)",
  "time_bucket('1 fortnight', time)",
  "time_bucket('1h', time, 'Nowhere')",
])("no width is guessed for %s", (sql) => {
  expect(bucketsIn(sql)).toBeUndefined();
});
