import type { ComponentChildren as Children } from "preact";
import { useState } from "preact/hooks";

import { count } from "../shared/format";

export interface Column<T> {
  title: string;
  cell: (row: T, index: number) => Children;
  numeric?: boolean;
  /** It takes a whole line when the table folds. */
  broad?: boolean;
}

interface TableProps<T> {
  label: string;
  columns: readonly Column<T>[];
  rows: readonly T[];
  /** How many rows to show at first, and to add on request. */
  step?: number;
  /** On a phone each row becomes a block, so that nothing has to be scrolled to. */
  folding?: boolean;
  isCurrent?: (row: T) => boolean;
}

export function Table<T>({ label, columns, rows, step = 100, folding, isCurrent }: TableProps<T>) {
  const [most, setMost] = useState(step);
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
            {rows.slice(0, most).map((row, index) => (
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
      {rows.length > most && (
        <p class="row more muted">
          {count(most)} of {count(rows.length)} shown
          <button onClick={() => setMost(most * 2)}>Show more</button>
        </p>
      )}
    </div>
  );
}
