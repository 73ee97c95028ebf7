/** Says why a policy did not run, with a button for each way to read an ambiguous file. */

import { Notice } from "../shared/ui";
import { type Remedy, splitRemedies } from "./remedies";

interface Props {
  error: string;
  hasOlderFigures: boolean;
  onRemedy: (remedy: Remedy) => void;
}

export function Failure({ error, hasOlderFigures, onRemedy }: Props) {
  const { problem, remedies } = splitRemedies(error);
  return (
    <div class="failure">
      <Notice tone="bad">
        {problem}
        {hasOlderFigures && "\nThe figures are still those of the last policy that ran."}
        {remedies.map((remedy) => (
          <div key={remedy.toml} class="row remedy">
            <button onClick={() => onRemedy(remedy)}>{remedy.meaning}</button>
            <code class="muted">{remedy.toml}</code>
          </div>
        ))}
      </Notice>
    </div>
  );
}
