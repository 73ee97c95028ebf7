/** One gateway's details, with a card for each stream: its activity, and its ledger of what became of its messages. */

import { useLayoutEffect, useRef } from "preact/hooks";

import type { Gateway, StreamStatus } from "../../shared/apiTypes";
import { BandChart } from "../../shared/chart/BandChart";
import { type Layer, type Mark, type Range, seriesColour } from "../../shared/chart/model";
import { HOUR, MINUTE, bytes, count, plural } from "../../shared/format";
import { instant, literal, quoted } from "../../shared/sql";
import { moduleOf } from "../../shared/status";
import { Badge, Card, Empty, Notice } from "../../shared/ui";
import { Sentence, Time } from "../../shared/zone";
import { ask, intervalOf, timeOf } from "../answer";
import { LaggingBadge, OrdersBadge, PolicyVersion, StateBadge } from "../badges";
import { BudgetList } from "../BudgetMeter";
import { spentBudget } from "../budgets";
import { Loaded, useLoad } from "../hooks";
import { href } from "../location";
import { MissingList } from "../MissingList";
import { Steered } from "../Steered";
import { Table } from "../Table";
import { LOSSES } from "./health";
import { savingOf, savingText } from "./saving";

/** Each message is counted under one of these causes. The ledger's other counts are of rows and values. */
const CAUSES = ["counted", "duplicate", "empty", ...LOSSES];
/** A gateway with more streams than this shows no charts, which would each cost a query. */
const MAX_CHARTS = 12;

export function GatewayDetail({ gateway }: { gateway: Gateway }) {
  const heading = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (location.hash.includes("gateway=")) heading.current?.scrollIntoView({ block: "nearest" });
  }, []);
  const spent = spentBudget(gateway, Date.now());
  return (
    <>
      <div class="row heading" ref={heading}>
        <h2>{gateway.id}</h2>
        <StateBadge {...gateway} />
        <OrdersBadge {...gateway} />
        {gateway.software !== null && (
          <span class="muted small">
            Weir {gateway.software} · {bytes(gateway.link_bytes)} on its link from its start to its last
            report
          </span>
        )}
      </div>
      {gateway.conditions?.map(({ message }) => (
        <Notice tone="warn">
          <Sentence text={message} />
        </Notice>
      ))}
      {gateway.module_error !== null && (
        <Notice tone="bad">
          The gateway runs the module {moduleOf(gateway)}. The one last deployed was {gateway.module_error}
        </Notice>
      )}
      {spent && (
        <Notice tone="warn">
          Its budget is spent, so it hangs up until <Time at={spent.to} />, and its frames wait.
          {spent.kind !== "config" &&
            " It connects once a day, and only then learns of a change to the budget."}
        </Notice>
      )}
      {gateway.budgets.length > 0 && (
        <Card title="Budget" actions={<span class="muted small">As last reported</span>}>
          <BudgetList budgets={gateway.budgets} />
        </Card>
      )}
      {gateway.streams.map((stream) => (
        <StreamCard
          key={stream.name}
          gateway={gateway.id}
          stream={stream}
          charted={gateway.streams.length <= MAX_CHARTS}
        />
      ))}
    </>
  );
}

function StreamCard({
  gateway,
  stream,
  charted,
}: {
  gateway: string;
  stream: StreamStatus;
  charted: boolean;
}) {
  const saving = savingOf([stream]);
  const actions = (
    <>
      {!stream.active && <Badge>no longer configured</Badge>}
      <LaggingBadge streams={[stream]} />
      <span class="muted small">
        {plural(stream.frames, "frame")} · {bytes(stream.billed_bytes)} billed
        {saving && `, against ${bytes(saving.raw)} for raw MQTT · saving: ${savingText(saving)}`} · policy:{" "}
        <PolicyVersion stream={stream} />
      </span>
      <a class="button" href={href("explore", { stream: stream.name, gateway })}>
        Explore
      </a>
    </>
  );
  return (
    <Card title={`Stream ${stream.name}`} actions={actions} flush>
      <div class="stack">
        {stream.policy_error !== null && <Notice tone="bad">{stream.policy_error}</Notice>}
        {stream.lagging && (
          <Notice tone="warn">
            The gateway is under load. Readings wait in its journal, and will come late.
          </Notice>
        )}
        <Steered gateway={gateway} stream={stream} />
        <div class="sided wide">
          <figure class="panel">
            {charted && <Activity gateway={gateway} stream={stream} />}
            <MissingList missing={stream.missing} />
          </figure>
          <Ledger ledger={stream.ledger} />
        </div>
      </div>
      {stream.notices.length > 0 && (
        <Table
          label="Rejections and warnings"
          rows={stream.notices}
          step={5}
          folding
          columns={[
            { title: "Rejected or warned of", broad: true, cell: ({ time }) => <Time at={time} /> },
            { title: "Topic", broad: true, cell: ({ topic }) => <code class="topic">{topic}</code> },
            { title: "Cause", broad: true, cell: ({ cause }) => cause },
            {
              title: "Payload",
              broad: true,
              cell: ({ sample }) => (sample === null ? "–" : <code>{sample}</code>),
            },
          ]}
        />
      )}
    </Card>
  );
}

function Activity({ gateway, stream }: { gateway: string; stream: StreamStatus }) {
  const activity = useLoad(
    "activity",
    async (signal) => {
      const end = Math.floor(Date.now() / MINUTE) * MINUTE - MINUTE;
      const range: Range = [end - 2 * HOUR, end];
      const sql = `SELECT time_bucket('1m', time), count(*) FROM ${quoted(stream.name)}
        WHERE gateway = ${literal(gateway)} AND time >= ${instant(range[0])} AND time < ${instant(end)} GROUP BY 1`;
      const rows = stream.frames > 0 ? (await ask(sql, signal)).rows : [];
      const marks = rows.map(([minute, number]): Mark => {
        const from = timeOf(minute);
        const value = intervalOf(number)?.value ?? 0;
        return { from, to: from + MINUTE, value, low: 0, high: value, joined: false, text: count(value) };
      });
      const layer: Layer = { label: "Rows", colour: seriesColour(0), style: "boxes", marks };
      return { range, layers: marks.length > 0 ? [layer] : [] };
    },
    stream.frames,
  );
  return (
    <>
      <h3>Rows a minute</h3>
      <Loaded from={activity}>
        {(shown) =>
          shown.layers.length > 0 ? (
            <BandChart label="Rows a minute" {...shown} fromZero height={170} />
          ) : (
            <Empty title="Nothing to chart for the last two hours" />
          )
        }
      </Loaded>
    </>
  );
}

function Ledger({ ledger }: Pick<StreamStatus, "ledger">) {
  const others = Object.keys(ledger).filter((name) => !CAUSES.includes(name) && ledger[name] !== 0);
  return (
    <figure class="panel">
      <h3>Where every message went</h3>
      <dl class="ledger">
        {[...CAUSES, ...others].map((cause) => {
          const messages = ledger[cause] ?? 0;
          return (
            <div key={cause} class={messages === 0 ? "muted" : LOSSES.includes(cause) ? "toned warn" : ""}>
              <dt>{cause.replace("_", " ")}</dt>
              <dd>{count(messages)}</dd>
            </div>
          );
        })}
      </dl>
    </figure>
  );
}
