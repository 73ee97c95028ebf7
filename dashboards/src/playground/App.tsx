/** The playground's root. It tracks which data file is open, and lets the user choose or drop another. */

import { useCallback, useEffect, useRef, useState } from "preact/hooks";

import { messageOf } from "../shared/api";
import { Notice, TopBar } from "../shared/ui";
import { HAS_CENTRAL } from "./ApplyPolicy";
import { Workbench } from "./Workbench";
import { keep, kept } from "./kept";
import { MAX_POLICY_BYTES, type Source, isPolicy, sourceOf } from "./opening";
import { sample } from "./sample";

interface Opened {
  source: Source;
  /** A policy file's text. Each file that is opened is a new object. */
  given?: { policy: string };
  /** How many data files were opened before this one. */
  turn: number;
}

const sampleSource = () => sourceOf(new File([sample()], "pump.csv"), true);

function firstOpened(): Opened {
  const before = kept();
  return { source: before ? sourceOf(before.file) : sampleSource(), given: before?.given, turn: 0 };
}

/** Calls `onDrop` with dropped files, and returns whether files are being dragged over the page. */
function useDrop(onDrop: (files: File[]) => void): boolean {
  const [held, setHeld] = useState(false);
  useEffect(() => {
    const listen = (event: DragEvent) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      setHeld(event.type === "dragover" || (event.type === "dragleave" && event.relatedTarget !== null));
      if (event.type === "drop") onDrop([...event.dataTransfer.files]);
    };
    const done = new AbortController();
    for (const type of ["dragover", "dragleave", "drop"] as const) addEventListener(type, listen, done);
    return () => done.abort();
  }, [onDrop]);
  return held;
}

export function App() {
  const [{ source, given, turn }, setOpened] = useState(firstOpened);
  useEffect(() => keep(source.isSample ? undefined : { file: source.file, given }), [source, given]);
  const [refusal, setRefusal] = useState<string>();
  const picker = useRef<HTMLInputElement>(null);
  useEffect(() => () => source.relay.close(), [source]);

  const open = useCallback(
    (files: File[]) => {
      const read = async (): Promise<Opened> => {
        const policies = files.filter(isPolicy);
        const data = files.filter((file) => !isPolicy(file));
        if (policies.length > 1 || data.length > 1)
          throw new Error("Open one data file, one policy, or one of each.");
        if (policies[0] && policies[0].size > MAX_POLICY_BYTES)
          throw new Error(`${policies[0].name} is too large to be a policy.`);
        const text = policies[0] && new Uint8Array(await policies[0].arrayBuffer());
        // A policy that was opened over the sample is meant for the data that follows it.
        const waiting = source.isSample ? given : undefined;
        const policy = text ? { policy: await source.relay.call("policyText", text) } : waiting;
        return data[0]
          ? { source: sourceOf(data[0]), given: policy, turn: turn + 1 }
          : { source, given: policy, turn };
      };
      if (files.length === 0) return;
      setRefusal(undefined);
      read().then(setOpened, (error: unknown) => setRefusal(messageOf(error)));
    },
    [source, given, turn],
  );
  const held = useDrop(open);
  const backToSample = () => {
    setRefusal(undefined);
    setOpened({ source: sampleSource(), turn: turn + 1 });
  };

  return (
    <>
      <TopBar>{HAS_CENTRAL && <a href="./">Dashboard</a>}</TopBar>
      <main>
        <div class="row spread">
          <div class="lead">
            <h1>What would Weir do to your data?</h1>
            <p class="muted">
              This page runs the gateway's own relay. Drop in a CSV file or a capture: it never leaves your
              browser.
            </p>
          </div>
          <div class="row">
            {!source.isSample && <button onClick={backToSample}>Back to the sample</button>}
            <button class="primary" onClick={() => picker.current?.click()}>
              Open a file…
            </button>
            <input
              ref={picker}
              type="file"
              multiple
              hidden
              onChange={({ currentTarget: input }) => {
                open([...(input.files ?? [])]);
                input.value = "";
              }}
            />
          </div>
        </div>
        {refusal && <Notice tone="bad">{refusal}</Notice>}
        <Workbench key={turn} source={source} given={given} />
      </main>
      {held && <div class="drop">Drop a CSV file, a capture or a policy</div>}
    </>
  );
}
