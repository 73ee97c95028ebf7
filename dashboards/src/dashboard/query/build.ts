/** Writes the SQL for what has been chosen in the builder. */

import type { StreamTable } from "../../shared/apiTypes";
import { identifier, literal } from "../../shared/sql";

export const AGGREGATES = ["avg", "min", "max", "sum", "count", "median", "stddev", "first", "last"] as const;
export const COMPARISONS = ["=", "<>", "<", "<=", ">", ">=", "LIKE"] as const;

export interface Output {
  aggregate: (typeof AGGREGATES)[number];
  measure: string;
}

export interface Condition {
  column: string;
  comparison: (typeof COMPARISONS)[number];
  value: string;
}

export interface Choices {
  stream: string;
  outputs: Output[];
  conditions: Condition[];
  groups: string[];
  /** `bucket` is the width of time buckets, and `last` how far back to read. Either is empty for none. */
  bucket: string;
  last: string;
}

export function firstChoices(stream: StreamTable): Choices {
  const outputs = stream.measures
    .filter(({ text }) => !text)
    .map(({ name }): Output => ({ aggregate: "avg", measure: name }));
  return {
    stream: stream.name,
    outputs: outputs.slice(0, 1),
    conditions: [],
    groups: ["gateway", ...stream.dimensions],
    bucket: "",
    last: "",
  };
}

function conditionSql({ column, comparison, value }: Condition, stream: StreamTable): string {
  const isNumber =
    comparison !== "LIKE" &&
    /^-?\d+(\.\d+)?$/.test(value.trim()) &&
    stream.measures.some(({ name, text }) => name === column && !text);
  return `${identifier(column)} ${comparison} ${isNumber ? value.trim() : literal(value)}`;
}

/** Buckets follow the clock of `zone`. */
export function sqlOf(
  { outputs, conditions, groups, bucket, last }: Choices,
  stream: StreamTable,
  zone: string,
): string {
  const zoneArgument = zone === "UTC" ? "" : `, ${literal(zone)}`;
  const keys = [
    ...(bucket ? [`time_bucket(${literal(bucket)}, time${zoneArgument})`] : []),
    ...groups.map(identifier),
  ];
  const values = outputs.map(({ aggregate, measure }) => `${aggregate}(${identifier(measure)})`);
  const filters = [
    ...(last ? [`time >= now() - INTERVAL ${literal(last)}`] : []),
    ...conditions.filter(({ value }) => value !== "").map((condition) => conditionSql(condition, stream)),
  ];
  return [
    `SELECT ${[...keys, ...(values.length > 0 ? values : ["count(*)"])].join(", ")}`,
    `FROM ${identifier(stream.name)}`,
    ...(filters.length > 0 ? [`WHERE ${filters.join("\n  AND ")}`] : []),
    ...(keys.length > 0 ? [`GROUP BY ${keys.join(", ")}`] : []),
  ].join("\n");
}
