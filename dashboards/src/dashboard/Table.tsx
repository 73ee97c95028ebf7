/** A table that shows its first rows, and more on request. */

import type { ComponentChildren as Children } from "preact";
import { useState } from "preact/hooks";

import { count } from "../shared/format";

export interface Column<T> {
  title: string;
  cell: (row: T, index: number) => Children;
  numeric?: boolean;
  /** Whether the cell takes a whole line when the table folds. */
  broad?: boolean;
}

interface TableProps<T> {
  label: string;
  columns: readonly Column<T>[];
  rows: readonly T[];
  /** How many rows to show at first. Each request for more doubles the number. */
  step?: number;
  /** Whether each row becomes a block on a phone, so that no sideways scrolling is needed. */
  folding?: boolean;
  isCurrent?: (row: T) => boolean;
}

export function Table<T>({ label, columns, rows, step = 100, folding, isCurrent }: TableProps<T>) {
  const [shownRows, setShownRows] = useState(step);
  return (
    <div>
      <div class="scroll" tabIndex={0} role="group" aria-label={label}>
        <table class={folding ? "folding" : undefined}>
          <thead>
            <tr>
              {columns.map(({ title, numeric }) => (
                <th scope="col" class={numeric ? "number" : undefined}>
                  {title}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.slice(0, shownRows).map((row, index) => (
              <tr aria-current={isCurrent?.(row)}>
                {columns.map(({ title, numeric, broad, cell }) => (
                  <td class={numeric ? "number" : broad ? "broad" : undefined} data-title={title}>
                    {cell(row, index)}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      {rows.length > shownRows && (
        <p class="row more muted">
          {count(shownRows)} of {count(rows.length)} shown
          <button onClick={() => setShownRows(shownRows * 2)}>Show more</button>
        </p>
      )}
    </div>
  );
}
