/** Decides what each column of an answer is to a chart: the time, a key that names a group, or a value. */

import { type Answer, type Cell, intervalOf, timeOf } from "../answer";
import { isInexact } from "./cells";

/** Each is a column's index, or a list of them. */
export interface Roles {
  time: number | undefined;
  keys: number[];
  values: number[];
}

/** `isBucketed` says that the rows are known to be groups in time buckets. */
export function rolesOf({ columns, rows }: Pick<Answer, "columns" | "rows">, isBucketed: boolean): Roles {
  const all = [...columns.keys()];
  const having = (fits: (cell: Cell | undefined) => unknown) =>
    all.filter((index) => rows.some((row) => fits(row[index])));
  const distinct = (indices: number[]) =>
    new Set(rows.map((row) => JSON.stringify(indices.map((index) => row[index])))).size;

  const numbers = having(intervalOf);
  const times = having((cell) => !Number.isNaN(timeOf(cell)));
  const keys = all.filter((index) => !numbers.includes(index) && !times.includes(index));

  // Flags and numeric codes are numbers too. One is a key if it is exact and no aggregate, and groups need it.
  const inexact = having((cell) => isInexact(cell ?? null));
  const beyondFlags = having((cell) => ![0, 1].includes(intervalOf(cell)?.value ?? 0));
  const flagsFirst = (a: number, b: number) =>
    Number(beyondFlags.includes(a)) - Number(beyondFlags.includes(b)) || distinct([a]) - distinct([b]);
  const candidates = numbers
    .filter((index) => !inexact.includes(index) && !columns[index]?.includes("("))
    .toSorted(flagsFirst);
  for (const index of columns.includes("last_time") ? [] : candidates) {
    const isLastValue = numbers.every((other) => other === index || keys.includes(other));
    const separatesRows = distinct([...times, ...keys, index]) > distinct([...times, ...keys]);
    const isFlag = isBucketed && !beyondFlags.includes(index) && distinct([index]) > 1;
    if (!isLastValue && (separatesRows || isFlag)) keys.push(index);
  }
  return {
    time: times[0],
    keys: keys.toSorted((a, b) => a - b),
    values: numbers.filter((index) => !keys.includes(index)),
  };
}
