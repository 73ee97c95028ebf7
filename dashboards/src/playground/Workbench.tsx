/** The playground for one open file. It holds the requested policy, runs it in the relay, and shows the latest result. */

import { useCallback, useEffect, useState } from "preact/hooks";

import { bytes, count, plural } from "../shared/format";
import { Badge, Empty, Notice, Select } from "../shared/ui";
import { Failure } from "./Failure";
import { PayloadTester } from "./PayloadTester";
import { PolicyEditor } from "./PolicyEditor";
import { Results } from "./Results";
import { type Source, type PolicyRequest, firstRequest, suggestions } from "./opening";
import type { Changes, Report } from "./relay/module";
import { type Remedy, withRemedy } from "./remedies";
import { useLatest } from "./useLatest";

export function Workbench({ source, given }: { source: Source; given?: { policy: string } }) {
  const { file, relay } = source;
  const [streams, setStreams] = useState<string[]>([]);
  const [stream, setStream] = useState("0");
  const [requested, setRequested] = useState<PolicyRequest>();

  useEffect(() => {
    let current = true;
    const begin = async () => {
      if (given) return { policy: given.policy, changes: {} };
      const found = await suggestions(source);
      setStreams(found);
      return firstRequest(relay, found[Number(stream)] ?? "");
    };
    void begin().then((first) => current && setRequested(first));
    return () => (current = false);
  }, [source, relay, given, stream]);

  const run = useLatest(
    useCallback(
      async () => requested && relay.call("run", requested.policy, requested.changes),
      [relay, requested],
    ),
  );
  const outcome = run.value;
  const busy = run.busy || !requested;
  // A policy that fails stays in the editor to be corrected. Moving a slider returns to the last policy that ran.
  const typedAndFailed = run.error !== undefined && Object.keys(requested?.changes ?? {}).length === 0;
  const change = (more: Changes) =>
    setRequested((before) => {
      const { policy, changes } =
        before && !typedAndFailed ? before : { policy: outcome?.policy ?? "", changes: {} };
      return {
        policy,
        changes: { ...changes, ...more, tolerance: { ...changes.tolerance, ...more.tolerance } },
      };
    });
  const settle = (remedy: Remedy) =>
    void firstRequest(relay, withRemedy(requested?.policy ?? "", remedy)).then(setRequested);

  return (
    <div class="stack workbench" aria-busy={busy}>
      <div class="row">
        <strong class="file-name">{file.name}</strong>
        {source.isSample && <Badge>simulated sample</Badge>}
        <span class="muted">{outcome ? contents(outcome.report) : bytes(file.size)}</span>
        {streams.length > 1 && !given && (
          <Select
            label="Stream"
            options={streams.map(
              (policy, index) => [String(index), /^topic = (.*)$/m.exec(policy)?.[1] ?? ""] as const,
            )}
            value={stream}
            onChange={setStream}
          />
        )}
      </div>
      {run.error && <Failure error={run.error} hasOlderFigures={outcome !== undefined} onRemedy={settle} />}
      {outcome && <Remarks report={outcome.report} />}
      {outcome && (
        <Results relay={relay} report={outcome.report} changes={requested?.changes ?? {}} onChange={change} />
      )}
      {!outcome && !run.error && (
        <div class="card opening">
          <Empty title={`Reading ${file.name}…`} />
        </div>
      )}
      {requested && (outcome ?? run.error) && (
        <div class="halves">
          <PolicyEditor
            source={source}
            text={outcome && !typedAndFailed ? outcome.policy : requested.policy}
            outcome={run.error === undefined ? outcome : undefined}
            busy={busy}
            onEdit={(policy) => setRequested({ policy, changes: {} })}
          />
          {outcome && <PayloadTester relay={relay} outcome={outcome} />}
        </div>
      )}
    </div>
  );
}

function contents({ measures, messages, devices }: Report): string {
  const readings = measures.reduce((sum, measure) => sum + measure.readings, 0);
  return `${plural(readings, "reading")} in ${plural(messages, "message")} from ${plural(devices.length, "device")}`;
}

/** Lists what was assumed about the file, and whatever in it was not counted. */
function Remarks({ report: { ledger, notes } }: { report: Report }) {
  const uncounted = Object.entries(ledger)
    .filter(([cause, amount]) => cause !== "counted" && amount > 0)
    .map(([cause, amount]) => `${cause.replace("_", " ")}: ${count(amount)}`);
  const lines = uncounted.length > 0 ? [...notes, `in the ledger, ${uncounted.join(", ")}`] : notes;
  return lines.length > 0 && <Notice tone="warn">{lines.map((line) => `Note: ${line}`).join("\n")}</Notice>;
}
