/** A form in which the user picks aggregates, conditions and groups. build.ts turns the choices into SQL. */

import type { ComponentChildren as Children } from "preact";

import type { StreamTable } from "../../shared/apiTypes";
import { Card, Select } from "../../shared/ui";
import { AGGREGATES, COMPARISONS, type Choices, firstChoices } from "./build";

const LOOKBACKS = [
  ["", "All time"] as const,
  ...["15 minutes", "1 hour", "6 hours", "1 day", "7 days", "30 days"].map(
    (last) => [last, `Last ${last}`] as const,
  ),
];
const BUCKETS = [["", "None"] as const, "1 minute", "5 minutes", "15 minutes", "1 hour", "1 day", "1 month"];

interface ListProps<T> {
  title: string;
  noun: string;
  entries: T[];
  fresh: T;
  onChange: (entries: T[]) => void;
  children: (entry: T, update: (changes: Partial<T>) => void) => Children;
}

function List<T>({ title, noun, entries, fresh, onChange, children }: ListProps<T>) {
  return (
    <fieldset class="entries">
      <legend>{title}</legend>
      {entries.map((entry, index) => (
        <div class="entry">
          {children(entry, (changes) => onChange(entries.with(index, { ...entry, ...changes })))}
          <button
            class="quiet"
            aria-label={`Remove this ${noun}`}
            onClick={() => onChange(entries.toSpliced(index, 1))}
          >
            ×
          </button>
        </div>
      ))}
      <button class="quiet add" onClick={() => onChange([...entries, fresh])}>
        + Add a {noun}
      </button>
    </fieldset>
  );
}

interface BuilderProps {
  streams: StreamTable[];
  /** The stream that `choices` names. */
  stream: StreamTable;
  choices: Choices;
  /** Whether the editor holds the SQL that these choices write. */
  matchesEditor: boolean;
  onChange: (choices: Choices) => void;
}

export function Builder({ streams, stream, choices, matchesEditor, onChange }: BuilderProps) {
  const choose = (changes: Partial<Choices>) => onChange({ ...choices, ...changes });
  const measures = [...new Set(stream.measures.map((measure) => measure.name))];
  const dimensions = ["gateway", ...stream.dimensions];
  const { groups } = choices;

  return (
    <Card title="Builder">
      <Select
        label="Stream"
        options={streams.map((each) => each.name)}
        value={stream.name}
        onChange={(next) => onChange(firstChoices(streams.find(({ name }) => name === next) ?? stream))}
      />
      <List
        title="Show"
        noun="value"
        entries={choices.outputs}
        fresh={{ aggregate: "max" as const, measure: measures[0] ?? "" }}
        onChange={(outputs) => choose({ outputs })}
      >
        {(output, update) => (
          <>
            <Select
              label="Aggregate"
              options={AGGREGATES}
              value={output.aggregate}
              onChange={(aggregate) => update({ aggregate })}
            />
            <Select
              label="Measure"
              options={measures}
              value={output.measure}
              onChange={(measure) => update({ measure })}
            />
          </>
        )}
      </List>
      <List
        title="Where"
        noun="condition"
        entries={choices.conditions}
        fresh={{ column: measures[0] ?? "gateway", comparison: ">" as const, value: "" }}
        onChange={(conditions) => choose({ conditions })}
      >
        {(condition, update) => (
          <>
            <Select
              label="Column"
              options={[...dimensions, ...measures]}
              value={condition.column}
              onChange={(column) => update({ column })}
            />
            <Select
              label="Comparison"
              options={COMPARISONS}
              value={condition.comparison}
              onChange={(comparison) => update({ comparison })}
            />
            <input
              aria-label="Compared with"
              value={condition.value}
              onInput={(event) => update({ value: event.currentTarget.value })}
            />
          </>
        )}
      </List>
      <fieldset class="entries">
        <legend>For each</legend>
        <div class="row chips">
          {dimensions.map((dimension) => (
            <button
              key={dimension}
              aria-pressed={groups.includes(dimension)}
              onClick={() =>
                choose({
                  groups: dimensions.filter((each) => groups.includes(each) !== (each === dimension)),
                })
              }
            >
              {dimension}
            </button>
          ))}
        </div>
      </fieldset>
      <div class="pair">
        <Select label="Time" options={LOOKBACKS} value={choices.last} onChange={(last) => choose({ last })} />
        <Select
          label="Buckets"
          options={BUCKETS}
          value={choices.bucket}
          onChange={(bucket) => choose({ bucket })}
        />
      </div>
      {!matchesEditor && <p class="muted small">The editor holds other SQL, which a change here replaces.</p>}
    </Card>
  );
}
