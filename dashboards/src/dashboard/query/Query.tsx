/**
 * The Query view: an SQL editor, a form that builds SQL, the answer, and the saved queries. The URL describes the
 * answer on screen. The editor and the builder hold a draft, which reaches the URL when it is run.
 */

import { useState } from "preact/hooks";

import type { Catalogue } from "../../shared/apiTypes";
import type { ViewProps } from "../../shared/status";
import { Card, Empty, Notice } from "../../shared/ui";
import { useZone } from "../../shared/zone";
import { firstStream, useCatalogue } from "../catalogue";
import { Loaded } from "../hooks";
import { change } from "../location";
import { type Choices, firstChoices, sqlOf } from "./build";
import { Builder } from "./Builder";
import { ContinuousResult } from "./ContinuousResult";
import { Editor } from "./Editor";
import { choicesIn, paramsOf } from "./link";
import { Result } from "./Result";
import { Saved } from "./Saved";
import { useSaved } from "./savedQueries";

interface Draft {
  /** The answer that was on screen when the draft began. Opening another answer discards the draft. */
  over: string;
  choices?: Choices;
  /** Typed SQL. Without it, the editor shows what the builder writes. */
  typed?: string;
}

export function Query(props: ViewProps) {
  return (
    <Loaded from={useCatalogue(props.fleet)}>
      {(catalogue) => <Workbench {...props} catalogue={catalogue} />}
    </Loaded>
  );
}

function Workbench({ catalogue, fleet, params, admin }: ViewProps & { catalogue: Catalogue }) {
  const zone = useZone();
  const saved = useSaved();
  const asked = params.get("sql");
  const followed = params.get("continuous");
  const continuous = saved.value?.queries.find(({ name }) => name === followed);
  const answeredSql = followed === null ? (asked ?? undefined) : continuous?.definition.sql;
  const chart = params.get("show") === "chart";

  const over = JSON.stringify([asked, followed]);
  const [edited, setEdited] = useState<Draft>();
  if (edited && edited.over !== over) setEdited(undefined);
  const draft = edited?.over === over ? edited : { over, choices: choicesIn(params), typed: answeredSql };

  const { streams } = catalogue;
  const chosen = streams.find(({ name }) => name === draft.choices?.stream);
  const stream = chosen ?? firstStream(streams, fleet) ?? streams[0];
  const choices = chosen ? draft.choices : stream && firstChoices(stream);
  const built = stream && choices ? sqlOf(choices, stream, zone) : "";
  const sql = draft.typed ?? built;
  const isUnrun = answeredSql !== undefined && sql !== answeredSql;

  const [runs, setRuns] = useState(0);
  const run = (text: string) => {
    if (text === asked && followed === null) setRuns(runs + 1);
    else if (text.trim() !== "")
      change({ sql: text, continuous: undefined, ...paramsOf(text === built ? choices : undefined) });
  };
  const type = (text: string) => setEdited({ over, choices, typed: text });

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
          <Editor sql={sql} catalogue={catalogue} onChange={type} onRun={run} />
        </Card>
        {isUnrun && (
          <Notice tone="warn">
            The query above has not been run. The answer, its link and its CSV are of the one before.
          </Notice>
        )}
        {followed !== null ? (
          <Loaded from={saved}>
            {() =>
              continuous ? (
                <ContinuousResult
                  key={JSON.stringify([followed, continuous.definition])}
                  query={continuous}
                  chart={chart}
                />
              ) : (
                <Notice tone="bad">No continuous query is saved as “{followed}”.</Notice>
              )
            }
          </Loaded>
        ) : asked === null ? (
          <div class="card">
            <Empty title="Run a query to see its answer">
              Every number comes with an interval that holds the true answer.
            </Empty>
          </div>
        ) : (
          <Result key={`${runs} ${asked}`} sql={asked} chart={chart} />
        )}
        <div class="last">
          <Saved
            saved={saved}
            sql={followed === null && !isUnrun ? answeredSql : undefined}
            chart={chart}
            admin={admin}
          />
        </div>
      </div>
      <aside>
        {stream && choices && (
          <Builder
            streams={streams}
            stream={stream}
            choices={choices}
            matchesEditor={sql === built}
            onChange={(next) => setEdited({ over, choices: next })}
          />
        )}
      </aside>
    </div>
  );
}
