import { count } from "../../shared/format";
import { Card } from "../../shared/ui";
import type { Conflict } from "../steering";
import { type Column, Table } from "../Table";

const MOST_NAMES = 5;

function names(all: readonly string[]): string {
  const more = all.length > MOST_NAMES ? ` and ${count(all.length - MOST_NAMES)} more` : "";
  return all.length === 0 ? "–" : all.slice(0, MOST_NAMES).join(", ") + more;
}

const COLUMNS: Column<Conflict>[] = [
  { title: "Queries", cell: ({ queries }) => names(queries) },
  { title: "Gateways", cell: ({ gateways }) => <span title={gateways.join(", ")}>{names(gateways)}</span> },
  { title: "Cause", broad: true, cell: ({ cause }) => <span class="toned warn">{cause}</span> },
  { title: "Remedy", broad: true, cell: ({ remedy }) => remedy },
];

export function Conflicts({ conflicts }: { conflicts: readonly Conflict[] }) {
  return (
    <Card title="Conflicts" flush>
      {conflicts.length === 0 ? (
        <p class="stack muted">None. What queries and budgets ask for can all be met.</p>
      ) : (
        <Table label="Demands that cannot all be met" columns={COLUMNS} rows={conflicts} step={10} folding />
      )}
    </Card>
  );
}
