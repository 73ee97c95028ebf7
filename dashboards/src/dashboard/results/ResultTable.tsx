/** Shows an answer as a table, with the interval of each value that is not exact. */

import { Badge, Empty } from "../../shared/ui";
import { useZone } from "../../shared/zone";
import { type Answer, type Cell, intervalOf, isBounds } from "../answer";
import { type Column, Table } from "../Table";
import { caveatsOf } from "./caveats";
import { boundsText, estimateText, isInexact } from "./cells";

export function CellView({ cell = null }: { cell: Cell | undefined }) {
  const zone = useZone();
  return (
    <span class="cell" title={isBounds(cell) ? cell.value : undefined}>
      <span>{estimateText(cell, zone)}</span>{" "}
      {isInexact(cell) && <span class="muted small">{boundsText(cell, zone)}</span>}
    </span>
  );
}

export function ResultTable({ answer, step, folding }: { answer: Answer; step?: number; folding?: boolean }) {
  if (answer.rows.length === 0) return <Empty title="No rows">No readings match.</Empty>;
  const columns = answer.columns.map((title, index): Column<Cell[]> => ({
    title,
    numeric: answer.rows.some((row) => intervalOf(row[index])),
    cell: (row) => <CellView cell={row[index]} />,
  }));
  const caveats = caveatsOf(answer);
  if (caveats.size > 0) {
    const unmarked = answer.possible ? "certain" : "measured";
    columns.push({
      title: "Row",
      cell: (_row, index) =>
        caveats.get(index)?.map((caveat) => (
          <>
            <Badge tone="warn">{caveat}</Badge>{" "}
          </>
        )) ?? unmarked,
    });
  }
  return <Table label="Answer" columns={columns} rows={answer.rows} step={step} folding={folding} />;
}
