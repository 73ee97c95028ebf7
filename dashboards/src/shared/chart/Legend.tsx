/** The key to a chart's colours and patterns. */

import type { Shade } from "./model";

interface Key {
  label: string;
  colour: string;
  pattern?: Shade["pattern"];
}

export function Swatch({ colour, pattern }: Omit<Key, "label">) {
  return <i class={`swatch ${pattern ?? ""}`} style={{ color: `var(${colour})` }} />;
}

/** Shows a legend, whose entries may be layers or shades. */
export function Legend({ entries }: { entries: readonly Key[] }) {
  return (
    <ul class="legend" aria-label="Legend">
      {entries.map((entry) => (
        <li key={entry.label}>
          <Swatch {...entry} /> {entry.label}
        </li>
      ))}
    </ul>
  );
}
