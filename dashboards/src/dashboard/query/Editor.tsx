/** The component for the SQL editor. It loads codemirror.ts when it is first shown. */

import type { EditorView } from "@codemirror/view";
import { useLayoutEffect, useRef } from "preact/hooks";

import { Loaded, useLoad } from "../hooks";
import type * as CodeMirror from "./codemirror";

export function Editor(props: CodeMirror.EditorProps) {
  const library = useLoad("editor", () => import("./codemirror"));
  return <Loaded from={library}>{(loaded) => <Mounted {...props} library={loaded} />}</Loaded>;
}

function Mounted({ library, ...props }: CodeMirror.EditorProps & { library: typeof CodeMirror }) {
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | undefined>(undefined);
  const latest = useRef(props);
  latest.current = props;
  useLayoutEffect(() => {
    if (host.current) view.current = library.mount(host.current, latest);
    return () => view.current?.destroy();
  }, [library]);
  useLayoutEffect(() => {
    if (view.current) library.setText(view.current, props.sql);
  }, [library, props.sql]);
  return <div class="editor" ref={host} />;
}
