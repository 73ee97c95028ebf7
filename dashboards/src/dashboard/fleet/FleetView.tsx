/** The Fleet view: headline figures, a table of all gateways, and the details of the selected one. */

import { useState } from "preact/hooks";

import type { Gateway } from "../../shared/apiTypes";
import { SECOND, ago, bytes, count, plural } from "../../shared/format";
import { type ViewProps, moduleOf, total } from "../../shared/status";
import { dateTime } from "../../shared/time";
import { Badge, Card, Empty, Notice, Stat } from "../../shared/ui";
import { useZone } from "../../shared/zone";
import { LaggingBadge, PolicyVersion, RolloutBadge, StateBadge, rolloutOf } from "../badges";
import { BudgetMeter } from "../BudgetMeter";
import { tightest } from "../budgets";
import { useNow } from "../hooks";
import { href } from "../location";
import { useController } from "../steering";
import { type Column, Table } from "../Table";
import { Alarms } from "./Alarms";
import { GatewayDetail } from "./GatewayDetail";
import { conditionNames, uncounted, urgency } from "./health";
import { savingOf, savingText } from "./saving";

const backlogOf = (gateways: Gateway[]) => total(gateways, (stream) => stream.backlog_frames);
const backlogBytesOf = (gateways: Gateway[]) => total(gateways, (stream) => stream.backlog_bytes);
const countedOf = (gateways: Gateway[]) => total(gateways, ({ ledger }) => ledger.counted);

function LastContact({ last_contact }: Gateway) {
  const now = useNow(SECOND);
  const zone = useZone();
  const time = Date.parse(last_contact ?? "");
  return last_contact === null ? <>never</> : <span title={dateTime(time, zone)}>{ago(time, now)}</span>;
}

function Policies({ streams }: Gateway) {
  const active = streams.filter((stream) => stream.active);
  return (
    <>
      {active.map((stream) => (
        <div key={stream.name}>
          {active.length > 1 && <span class="muted">{stream.name} </span>}
          <PolicyVersion stream={stream} />
        </div>
      ))}
    </>
  );
}

function Spending(gateway: Gateway) {
  const budget = tightest(gateway);
  return budget ? (
    <BudgetMeter label={`Budget of ${gateway.id}`} budget={budget} />
  ) : (
    <span class="muted">No budget</span>
  );
}

function SavingStat({ gateways }: { gateways: Gateway[] }) {
  const saving = savingOf(gateways.flatMap(({ streams }) => streams));
  if (!saving) return <Stat label="Saving" value="–" note="Nothing to compare yet" />;
  const note = `${bytes(saving.billed)} billed, against ${bytes(saving.raw)} for raw MQTT, before keep-alives`;
  return saving.raw > saving.billed ? (
    <Stat label="Saving" value={savingText(saving)} note={note} />
  ) : (
    <Stat label="Saving" value="None" note={note} tone="warn" />
  );
}

/** An offline gateway goes on making frames, of which central hears nothing. */
function backlogText(gateway: Gateway): string {
  if (gateway.state === "offline") return "unknown";
  const frames = backlogOf([gateway]);
  return frames > 0 ? `${plural(frames, "frame")}, ${bytes(backlogBytesOf([gateway]))}` : "none";
}

function BacklogStat({ gateways }: { gateways: Gateway[] }) {
  const frames = plural(backlogOf(gateways), "frame");
  const offline = gateways.filter(({ state }) => state === "offline").length;
  return offline === 0 ? (
    <Stat label="Backlog" value={frames} note={`${bytes(backlogBytesOf(gateways))} at last report`} />
  ) : (
    <Stat
      label="Backlog"
      value="Unknown"
      note={`${frames} at last report, and ${plural(offline, "gateway")} offline`}
    />
  );
}

function ConflictNotice() {
  const conflicts = useController(10 * SECOND).value?.conflicts.length ?? 0;
  return conflicts === 0 ? null : (
    <Notice tone="warn">
      The controller cannot meet all that is asked of it.{" "}
      <a href={href("control", { tab: "controller" })}>See {plural(conflicts, "conflict")}</a>
    </Notice>
  );
}

const COLUMNS: Column<Gateway>[] = [
  { title: "Gateway", cell: ({ id }) => <a href={href("fleet", { gateway: id })}>{id}</a> },
  {
    title: "State",
    cell: (gateway) => (
      <>
        <StateBadge {...gateway} /> <LaggingBadge {...gateway} />
        {conditionNames(gateway).map((name) => (
          <>
            {" "}
            <Badge tone="warn">{name}</Badge>
          </>
        ))}
      </>
    ),
  },
  { title: "Last contact", cell: (gateway) => <LastContact {...gateway} /> },
  { title: "Messages", numeric: true, cell: (gateway) => count(countedOf([gateway])) },
  {
    title: "Not counted",
    numeric: true,
    cell: (gateway) => (
      <span class={uncounted([gateway]) > 0 ? "toned warn" : ""}>{count(uncounted([gateway]))}</span>
    ),
  },
  { title: "Backlog", numeric: true, cell: backlogText },
  { title: "Saving", numeric: true, cell: ({ streams }) => savingText(savingOf(streams)) },
  { title: "Budget", cell: (gateway) => <Spending {...gateway} /> },
  {
    title: "Module",
    broad: true,
    cell: (gateway) => (
      <>
        {moduleOf(gateway)} {rolloutOf(gateway) !== "running" && <RolloutBadge gateway={gateway} />}
      </>
    ),
  },
  { title: "Policy", broad: true, cell: (gateway) => <Policies {...gateway} /> },
];

export function FleetView({ fleet: { gateways }, params }: ViewProps) {
  const [search, setSearch] = useState("");
  if (gateways.length === 0) {
    return (
      <div class="card">
        <Empty title="No gateway has connected yet">
          <code>weir init --from mqtt://HOST:1883</code> writes a <code>gateway.toml</code>. Start{" "}
          <code>weir-gateway</code> with it, and it shows here.
        </Empty>
      </div>
    );
  }
  const rows = gateways
    .filter(({ id }) => id.toLowerCase().includes(search.toLowerCase()))
    .sort((a, b) => urgency(b) - urgency(a));
  const chosen = gateways.find(({ id }) => id === params.get("gateway")) ?? rows[0];
  const online = gateways.filter(({ state }) => state === "online").length;
  const troubled = gateways.filter((gateway) => urgency(gateway) > 0).length;
  const missed = uncounted(gateways);

  return (
    <>
      <h1 class="unseen">Fleet</h1>
      <div class="stats">
        <Stat
          label="Gateways online"
          value={`${count(online)} of ${count(gateways.filter(({ state }) => state !== "revoked").length)}`}
          note={troubled > 0 ? `${count(troubled)} to look at` : "None in trouble"}
          tone={troubled > 0 ? "warn" : undefined}
        />
        <Stat
          label="Messages counted"
          value={count(countedOf(gateways))}
          note={missed > 0 ? `${count(missed)} not counted` : "None rejected or lost"}
        />
        <SavingStat gateways={gateways} />
        <BacklogStat gateways={gateways} />
      </div>
      <ConflictNotice />
      <Alarms />
      <Card
        title="Gateways"
        flush
        actions={
          <input
            type="search"
            aria-label="Find a gateway"
            placeholder="Find a gateway"
            value={search}
            onInput={(event) => setSearch(event.currentTarget.value)}
          />
        }
      >
        {rows.length === 0 ? (
          <Empty title="No gateway matches" />
        ) : (
          <Table
            label="All gateways"
            columns={COLUMNS}
            rows={rows}
            step={10}
            folding
            isCurrent={(gateway) => gateway === chosen}
          />
        )}
      </Card>
      {chosen && <GatewayDetail key={chosen.id} gateway={chosen} />}
    </>
  );
}
