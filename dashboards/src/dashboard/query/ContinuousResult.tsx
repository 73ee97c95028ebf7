/** Follows a continuous query, and shows central's result for its latest window. */

import { route } from "../../shared/api";
import type * as Api from "../../shared/apiTypes";
import { timeSpan } from "../../shared/time";
import { Card, Empty, Notice } from "../../shared/ui";
import { useZone } from "../../shared/zone";
import { type KeepingDigits, parseKeepingDigits } from "../answer";
import { useLive } from "../live";
import { href } from "../location";
import { AnswerCard } from "./AnswerCard";

type WindowResult = KeepingDigits<Api.Result>;

interface Props {
  query: Api.ContinuousStatus;
  chart: boolean;
}

/** Late readings make central send an old window again, which must not displace a later one. */
function keepLatest(data: string, before: WindowResult | undefined): WindowResult {
  const result = parseKeepingDigits(data) as WindowResult;
  return before && Date.parse(before.to) > Date.parse(result.to) ? before : result;
}

export function ContinuousResult({ query, chart }: Props) {
  if (!query.definition.alarm) return <LatestWindow query={query} chart={chart} />;
  return (
    <Card title="Answer">
      <Empty title={`“${query.name}” is an alarm`}>
        It has no windows. <a href={href("fleet")}>Fleet</a> shows when it is raised and cleared.
      </Empty>
    </Card>
  );
}

function LatestWindow({ query: { name, definition, error }, chart }: Props) {
  const zone = useZone();
  const { value: result, trouble } = useLive(route`queries/${name}/results`, keepLatest);
  return (
    <>
      {error !== null && <Notice tone="bad">Its last window could not be answered: {error}</Notice>}
      {trouble !== undefined && <Notice tone="bad">{trouble} Trying again…</Notice>}
      {result ? (
        <AnswerCard answer={result} sql={definition.sql} chart={chart}>
          <p>
            The result of “{name}” for {timeSpan(Date.parse(result.from), Date.parse(result.to), zone)}
            {result.revision > 0 && ", revised after more readings came"}. The next window will replace it.
          </p>
        </AnswerCard>
      ) : (
        <Card title="Answer">
          <Empty title={`“${name}” has no result yet`}>
            The first shows here when its window is complete.
          </Empty>
        </Card>
      )}
    </>
  );
}
