/** Shows an answer as a table or chart, with its notices and any readings that it may lack. */

import type { ComponentChildren as Children } from "preact";

import { download } from "../../shared/download";
import { plural } from "../../shared/format";
import { missingStatusOf } from "../../shared/status";
import { Badge, Card, Choice, Notice } from "../../shared/ui";
import { useZone } from "../../shared/zone";
import type { Answer } from "../answer";
import { useAction } from "../hooks";
import { change } from "../location";
import { MissingList } from "../MissingList";
import { bucketsOf, zoneMismatch } from "../results/buckets";
import { csvOf } from "../results/csv";
import { ResultChart } from "../results/ResultChart";
import { ResultTable } from "../results/ResultTable";

interface AnswerCardProps {
  answer: Answer;
  sql: string;
  chart: boolean;
  /** Shown above the rows. */
  children?: Children;
}

export function AnswerCard({ answer, sql, chart, children }: AnswerCardProps) {
  const zone = useZone();
  const action = useAction(String(chart));
  const saveCsv = () => download("weir.csv", new Blob([csvOf(answer)], { type: "text/csv" }));
  const copyLink = async () => {
    if (!isSecureContext)
      throw new Error("Without HTTPS the browser allows no copying. The address bar has the link.");
    await navigator.clipboard.writeText(location.href);
    return "The link is copied. It restores this query and view.";
  };
  const { rows, complete, missing = [], notices = [] } = answer;
  const buckets = bucketsOf(answer, sql);
  const zoneNotice = buckets && zoneMismatch(buckets, zone, Date.now());
  const remarks = zoneNotice === undefined ? notices : [...notices, zoneNotice];
  const statuses = new Set(missing.map(missingStatusOf));
  const actions = (
    <>
      <span class="muted small">{plural(rows.length, "row")}</span>
      <Badge tone={complete ? "good" : "info"}>{complete ? "Complete" : "Readings outstanding"}</Badge>
      {statuses.has("lost") && <Badge tone="bad">Readings lost</Badge>}
      {statuses.has("thinned") && <Badge tone="warn">Readings thinned</Badge>}
      {statuses.has("unobserved") && <Badge tone="warn">Readings may have been missed</Badge>}
      <Choice
        label="Show as"
        options={[
          ["table", "Table"],
          ["chart", "Chart"],
        ]}
        value={chart ? "chart" : "table"}
        onChange={(show) => change({ show })}
      />
      <button onClick={saveCsv}>Download CSV</button>
      <button onClick={() => action.run(copyLink)}>Copy link</button>
    </>
  );
  return (
    <Card title="Answer" actions={actions} flush>
      {(children || action.outcome || remarks.length > 0) && (
        <div class="stack">
          {children}
          {action.outcome}
          {remarks.map((notice) => (
            <Notice tone="info">{notice}</Notice>
          ))}
        </div>
      )}
      {chart ? <ResultChart answer={answer} sql={sql} /> : <ResultTable answer={answer} step={50} />}
      {missing.length > 0 && (
        <details class="more">
          <summary class="muted small">What the answer may lack</summary>
          <MissingList missing={missing} />
        </details>
      )}
    </Card>
  );
}
