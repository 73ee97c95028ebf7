/** Writes an answer as CSV, in the form that central gives it. Asking central would run the query again. */

import { type Answer, type Cell, isBounds } from "../answer";

/**
 * Puts an apostrophe before text that a spreadsheet would run as a formula. In many locales a spreadsheet splits
 * at semicolons, and so sees cells and rows begin inside a field.
 */
function escapeFormulas(text: string): string {
  const parts = text.split(/(?<=[;\t\n\r])/).map((part) => (/^[\s"]*[=+\-@]/.test(part) ? `'${part}` : part));
  return (/^[\t\r]/.test(text) ? "'" : "") + parts.join("");
}

/** Returns a cell's estimate, lower bound and upper bound. */
function fieldsOf(cell: Cell): string[] {
  if (cell === null) return ["", "", ""];
  if (isBounds(cell)) return [cell.value, cell.low ?? "", cell.high ?? ""];
  const text = escapeFormulas(typeof cell === "object" ? `one of ${cell.one_of.join(" | ")}` : String(cell));
  return [text, text, text];
}

function line(fields: string[]): string {
  const quoted = fields.map((field) => (/[",\r\n]/.test(field) ? `"${field.replaceAll('"', '""')}"` : field));
  // A blank line would be skipped, so a row of one empty field is written with quotes.
  return `${quoted.join(",") || '""'}\n`;
}

export function csvOf(answer: Pick<Answer, "columns" | "rows" | "possible" | "filled">): string {
  const { columns, rows } = answer;
  const possible = new Set(answer.possible);
  const filled = new Set(answer.filled);
  const widths = columns.map((_name, index) => (rows.some((row) => isBounds(row[index])) ? 3 : 1));

  const header = columns.flatMap((name, index) =>
    ["", "_low", "_high"].slice(0, widths[index]).map((suffix) => escapeFormulas(name) + suffix),
  );
  if (possible.size > 0) header.push("certain");
  if (filled.size > 0) header.push("filled");

  const records = rows.map((row, rowIndex) => {
    const fields = row.flatMap((cell, index) => fieldsOf(cell).slice(0, widths[index]));
    if (possible.size > 0) fields.push(String(!possible.has(rowIndex)));
    if (filled.size > 0) fields.push(String(filled.has(rowIndex)));
    return fields;
  });
  return [header, ...records].map(line).join("");
}
