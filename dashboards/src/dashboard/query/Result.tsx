/** Runs a query once, and shows its answer. */

import { Empty, Notice } from "../../shared/ui";
import { ask } from "../answer";
import { useLoad } from "../hooks";
import { change } from "../location";
import { AnswerCard } from "./AnswerCard";

export function Result({ sql, chart }: { sql: string; chart: boolean }) {
  const { value: answer, error } = useLoad(sql, (signal) => ask(sql, signal));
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
  return <AnswerCard answer={answer} sql={sql} chart={chart} />;
}
