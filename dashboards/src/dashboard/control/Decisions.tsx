/** Shows the demands that the controller cannot meet, and the changes that it has made, with their reasons. */

import { json, route } from "../../shared/api";
import type { Decision } from "../../shared/apiTypes";
import { SECOND } from "../../shared/format";
import type { ViewProps } from "../../shared/status";
import { Card, Empty } from "../../shared/ui";
import { Sentence, Time } from "../../shared/zone";
import { Loaded, useLoad, useNow } from "../hooks";
import { change } from "../location";
import { useController } from "../steering";
import { type Column, Table } from "../Table";
import { Conflicts } from "./Conflicts";

const INTERVAL = 2 * SECOND;

const COLUMNS: Column<Decision>[] = [
  {
    title: "Time",
    broad: true,
    cell: ({ time }) => (
      <span class="unbroken">
        <Time at={time} />
      </span>
    ),
  },
  {
    title: "For",
    broad: true,
    cell: ({ gateway, stream }) => (
      <span class="breakable">{stream === null ? gateway : `${stream} at ${gateway}`}</span>
    ),
  },
  { title: "Change", broad: true, cell: ({ change }) => change },
  { title: "Reason", broad: true, cell: ({ reason }) => <Sentence text={reason} /> },
];

export function Decisions({ fleet: { gateways }, params }: ViewProps) {
  const gateway = params.get("of") ?? "";
  const picker = (
    <select
      aria-label="Decisions for"
      value={gateway}
      onChange={(event) => change({ of: event.currentTarget.value || undefined })}
    >
      <option value="">All gateways</option>
      {[...new Set([...gateways.map(({ id }) => id), gateway])].filter(Boolean).map((id) => (
        <option key={id} value={id}>
          {id}
        </option>
      ))}
    </select>
  );
  return (
    <Loaded from={useController(INTERVAL)}>
      {({ conflicts, decisions }) => (
        <>
          <Conflicts conflicts={conflicts} />
          <Card title="Decisions" actions={picker} flush>
            {gateway === "" ? <List decisions={decisions} /> : <OfGateway key={gateway} gateway={gateway} />}
          </Card>
        </>
      )}
    </Loaded>
  );
}

/** Loads one gateway's decisions separately, as the fleet's latest decisions may include none of them. */
function OfGateway({ gateway }: { gateway: string }) {
  const decisions = useLoad(
    gateway,
    (signal) => json<Decision[]>(route`gateways/${gateway}/decisions`, { signal }),
    useNow(INTERVAL),
  );
  return <Loaded from={decisions}>{(rows) => <List decisions={rows} />}</Loaded>;
}

function List({ decisions }: { decisions: readonly Decision[] }) {
  return decisions.length === 0 ? (
    <Empty title="The controller has changed nothing">
      It acts on budgets, and on continuous queries with a delay, a precision or an alarm.
    </Empty>
  ) : (
    <Table label="Latest decisions" columns={COLUMNS} rows={decisions} step={20} folding />
  );
}
