/** Runs a query and shows its answer as a table or chart, with its notices and any readings that it may lack. */

import { request } from "../../shared/api";
import type { QueryRequest } from "../../shared/apiTypes";
import { download } from "../../shared/download";
import { plural } from "../../shared/format";
import { missingStatusOf } from "../../shared/status";
import { Badge, Card, Choice, Empty, Notice } from "../../shared/ui";
import { ask } from "../answer";
import { useAction, useLoad } from "../hooks";
import { change } from "../location";
import { MissingList } from "../MissingList";
import { ResultChart } from "../results/ResultChart";
import { ResultTable } from "../results/ResultTable";

export function Result({ sql, chart }: { sql: string; chart: boolean }) {
  const { value: answer, error } = useLoad(sql, (signal) => ask(sql, signal));
  const action = useAction();
  if (error !== undefined) return <Notice tone="bad">{error}</Notice>;
  if (!answer) {
    return (
      <div class="card">
        <Empty title="Running…">
          <button onClick={() => change({ sql: undefined })}>Cancel</button>
        </Empty>
      </div>
    );
  }

  const saveCsv = async () => {
    const body: QueryRequest = { sql, format: "csv" };
    download("weir.csv", await (await request("query", { method: "POST", body })).blob());
    return null;
  };
  const copyLink = async () => {
    if (!isSecureContext)
      throw new Error("Without HTTPS the browser allows no copying. The address bar has the link.");
    await navigator.clipboard.writeText(location.href);
    return "The link is copied. It restores this query and view.";
  };
  const { rows, complete, missing = [], notices = [] } = answer;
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
      <button disabled={action.busy} onClick={() => action.run(saveCsv)}>
        Download CSV
      </button>
      <button onClick={() => action.run(copyLink)}>Copy link</button>
    </>
  );
  return (
    <Card title="Answer" actions={actions} flush>
      {(action.outcome || notices.length > 0) && (
        <div class="stack">
          {action.outcome}
          {notices.map((notice) => (
            <Notice tone="info">{notice}</Notice>
          ))}
        </div>
      )}
      {chart ? <ResultChart answer={answer} /> : <ResultTable answer={answer} step={50} />}
      {missing.length > 0 && (
        <details class="more">
          <summary class="muted small">What the answer may lack</summary>
          <MissingList missing={missing} />
        </details>
      )}
    </Card>
  );
}
