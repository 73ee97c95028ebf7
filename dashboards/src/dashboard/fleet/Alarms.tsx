/** Lists the alarms that gateways and central have raised. It shows nothing for a fleet that has never had one. */

import { useState } from "preact/hooks";

import { request } from "../../shared/api";
import type * as Api from "../../shared/apiTypes";
import { SECOND, count } from "../../shared/format";
import { Badge, Card, Choice, Notice } from "../../shared/ui";
import { Time } from "../../shared/zone";
import { type KeepingDigits, parseKeepingDigits } from "../answer";
import { useLoad, useNow } from "../hooks";
import { href } from "../location";
import { type Column, Table } from "../Table";

type Alarm = KeepingDigits<Api.Alarm>;
type Lists = KeepingDigits<Api.Alarms>;

function Source({ kind, gateway, stream, dimensions, measure, values }: Alarm) {
  const place = [stream, ...Object.values(dimensions)].join(" ");
  // Only an alarm on one measure has a series to show.
  if (kind !== "reading" || values) return <>{stream ? `${place} at ${gateway}` : gateway}</>;
  return (
    <a href={href("explore", { stream, gateway, dimensions: JSON.stringify(dimensions), measure })}>
      {place} at {gateway}
    </a>
  );
}

const COLUMNS: Column<Alarm>[] = [
  {
    title: "Alarm",
    broad: true,
    cell: ({ alarm, raised, suppressed }) => (
      <>
        {alarm} <Badge tone={raised ? "bad" : "good"}>{raised ? "raised" : "cleared"}</Badge>
        {suppressed > 0 && (
          <span class="muted small"> after {count(suppressed)} held back by the rate limit</span>
        )}
      </>
    ),
  },
  { title: "Device", broad: true, cell: (alarm) => <Source {...alarm} /> },
  {
    title: "Condition",
    broad: true,
    cell: ({ measure, limit, values }) => (values ? measure : `${measure} ${limit}`),
  },
  { title: "Reading", numeric: true, cell: ({ value }) => value },
  { title: "Time", cell: ({ time }) => <Time at={time} /> },
];

export function Alarms() {
  const [shown, setShown] = useState<"raised" | "latest">("raised");
  const { value: lists, error } = useLoad(
    "alarms",
    async (signal) => parseKeepingDigits(await (await request("alarms", { signal })).text()) as Lists,
    useNow(2 * SECOND),
  );
  const failure = error !== undefined && <Notice tone="bad">The alarms cannot be read: {error}</Notice>;
  if (!lists || lists.raised.length + lists.latest.length === 0) return <>{failure}</>;
  const options = [
    ["raised", `Raised now (${count(lists.raised.length)})`],
    ["latest", "Latest"],
  ] as const;
  return (
    <Card
      title="Alarms"
      flush
      actions={<Choice label="Alarms to show" options={options} value={shown} onChange={setShown} />}
    >
      {failure && <div class="stack">{failure}</div>}
      {lists[shown].length === 0 ? (
        <p class="stack muted">No alarm is raised.</p>
      ) : (
        <Table key={shown} label="Alarm events" columns={COLUMNS} rows={lists[shown]} step={5} folding />
      )}
    </Card>
  );
}
