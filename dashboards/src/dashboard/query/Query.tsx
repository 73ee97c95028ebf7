/** The Query view: an SQL editor, a form that builds SQL, the answer, and the saved queries. */

import { useEffect, useState } from "preact/hooks";

import type { Catalogue } from "../../shared/apiTypes";
import type { ViewProps } from "../../shared/status";
import { Card, Empty } from "../../shared/ui";
import { useCatalogue } from "../catalogue";
import { Loaded } from "../hooks";
import { change } from "../location";
import { firstChoices, sqlOf } from "./build";
import { Builder } from "./Builder";
import { Editor } from "./Editor";
import { Result } from "./Result";
import { Saved } from "./Saved";

export function Query(props: ViewProps) {
  return (
    <Loaded from={useCatalogue(props.fleet)}>
      {(catalogue) => <Workbench {...props} catalogue={catalogue} />}
    </Loaded>
  );
}

function Workbench({ catalogue, params, admin }: ViewProps & { catalogue: Catalogue }) {
  const { streams } = catalogue;
  const asked = params.get("sql");
  const first = streams[0];
  const [sql, setSql] = useState(asked ?? (first ? sqlOf(firstChoices(first), first) : ""));
  const [runs, setRuns] = useState(0);
  useEffect(() => {
    if (asked !== null) setSql(asked);
  }, [asked]);
  const run = (text: string) => {
    if (text === asked) setRuns(runs + 1);
    else if (text.trim() !== "") change({ sql: text });
  };
  const chart = params.get("show") === "chart";

  return (
    <div class="sided wide">
      <div class="stack unstacking">
        <Card
          title="Query"
          flush
          actions={
            <>
              <span class="muted small keys">Ctrl+Space completes · Ctrl+Enter runs</span>
              <button class="primary" disabled={sql.trim() === ""} onClick={() => run(sql)}>
                Run
              </button>
            </>
          }
        >
          <Editor sql={sql} catalogue={catalogue} onChange={setSql} onRun={run} />
        </Card>
        {asked === null ? (
          <div class="card">
            <Empty title="Run a query to see its answer">
              Every number comes with an interval that holds the true answer.
            </Empty>
          </div>
        ) : (
          <Result key={`${runs} ${asked}`} sql={asked} chart={chart} />
        )}
        <div class="last">
          <Saved sql={sql} chart={chart} admin={admin} />
        </div>
      </div>
      <aside>{first && <Builder streams={streams} first={first} onSql={setSql} />}</aside>
    </div>
  );
}
