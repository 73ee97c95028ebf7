/** Lists the demands of queries and budgets that the controller cannot all meet, each with a remedy. */

import type { Conflict } from "../../shared/apiTypes";
import { count } from "../../shared/format";
import { Badge, Card } from "../../shared/ui";
import { Sentence } from "../../shared/zone";
import { type Column, Table } from "../Table";

const MAX_NAMES = 5;

function names(all: readonly string[]) {
  const more = all.length > MAX_NAMES ? ` and ${count(all.length - MAX_NAMES)} more` : "";
  return (
    <span class="names" title={all.join(", ")}>
      {all.length === 0 ? "–" : all.slice(0, MAX_NAMES).join(", ") + more}
    </span>
  );
}

const COLUMNS: Column<Conflict>[] = [
  { title: "Queries", cell: ({ queries }) => names(queries) },
  { title: "Gateways", cell: ({ gateways }) => names(gateways) },
  { title: "Cause", broad: true, cell: ({ cause }) => <Sentence text={cause} /> },
  { title: "Remedy", broad: true, cell: ({ remedy }) => <Sentence text={remedy} /> },
];

export function Conflicts({ conflicts }: { conflicts: readonly Conflict[] }) {
  return (
    <Card
      title="Conflicts"
      flush
      actions={conflicts.length > 0 && <Badge tone="warn">{count(conflicts.length)} unresolved</Badge>}
    >
      {conflicts.length === 0 ? (
        <p class="stack muted">None. What queries and budgets ask for can all be met.</p>
      ) : (
        <Table label="Demands that cannot all be met" columns={COLUMNS} rows={conflicts} step={10} folding />
      )}
    </Card>
  );
}
