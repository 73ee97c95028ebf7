/** The SQL editor. It is most of the dashboard's size, so it is loaded when it is first shown. */

import { autocompletion } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { SQLDialect } from "@codemirror/lang-sql";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { Annotation } from "@codemirror/state";
import { EditorView, keymap, placeholder } from "@codemirror/view";
import { tags } from "@lezer/highlight";

import type { Catalogue } from "../../shared/apiTypes";
import { KEYWORDS, complete } from "./completion";

export interface EditorProps {
  sql: string;
  catalogue: Catalogue;
  onChange: (sql: string) => void;
  onRun: (sql: string) => void;
}

const dialect = SQLDialect.define({ keywords: KEYWORDS.join(" ").toLowerCase(), types: "timestamp" });

const colours = HighlightStyle.define([
  { tag: [tags.keyword, tags.typeName], color: "var(--series-2)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: [tags.number, tags.bool, tags.null], color: "var(--warn)" },
  { tag: tags.comment, color: "var(--muted)" },
]);

const theme = EditorView.theme({
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { font: "inherit", maxHeight: "50vh" },
  "&.cm-editor .cm-content": { minHeight: "124px", padding: "12px 0", caretColor: "var(--text)" },
  ".cm-line": { padding: "0 var(--gap)" },
  ".cm-tooltip": { background: "var(--surface)", border: "1px solid var(--line-strong)" },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li": { padding: "3px 10px" },
  ".cm-tooltip-autocomplete ul li[aria-selected]": { background: "var(--accent)", color: "var(--on-accent)" },
  ".cm-completionDetail": { fontStyle: "normal", opacity: "0.75" },
});

/**
 * Copies the browser's selection into the editor, which otherwise learns of it a moment late. Only Chrome
 * reports a selection for a shadow root.
 */
function syncSelection(view: EditorView): void {
  const made = (view.root as Partial<Pick<Document, "getSelection">>).getSelection?.();
  if (!view.state.selection.main.empty || !made?.anchorNode || !made.focusNode || made.type !== "Range")
    return;
  const anchor = view.posAtDOM(made.anchorNode, made.anchorOffset);
  view.dispatch({ selection: { anchor, head: view.posAtDOM(made.focusNode, made.focusOffset) } });
}

/** Replaces the selection with typed text. Chrome would do it with an inline style, which the security policy forbids. */
function typeOverSelection({ inputType, data }: InputEvent, view: EditorView): boolean {
  if (inputType !== "insertText" || data === null) return false;
  syncSelection(view);
  if (view.state.selection.main.empty) return false;
  view.dispatch(view.state.replaceSelection(data), { userEvent: "input.type" });
  return true;
}

/** Marks a change that the page has made, which is not reported as the user's. */
const given = Annotation.define<true>();

export function setText(view: EditorView, text: string): void {
  const { doc } = view.state;
  if (doc.toString() === text) return;
  view.dispatch({ changes: { from: 0, to: doc.length, insert: text }, annotations: given.of(true) });
}

export function mount(host: HTMLElement, latest: { current: EditorProps }): EditorView {
  // In a shadow root CodeMirror styles itself without the inline <style> that our security policy forbids.
  const root = host.attachShadow({ mode: "open" });
  const run = (view: EditorView) => {
    latest.current.onRun(view.state.doc.toString());
    return true;
  };
  return new EditorView({
    root,
    parent: root,
    doc: latest.current.sql,
    extensions: [
      keymap.of([{ key: "Mod-Enter", run }, ...defaultKeymap, ...historyKeymap]),
      history(),
      dialect.language,
      syntaxHighlighting(colours),
      theme,
      placeholder("SHOW TABLES"),
      autocompletion({ icons: false, override: [(context) => complete(context, latest.current.catalogue)] }),
      EditorView.domEventHandlers({ beforeinput: typeOverSelection }),
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": "SQL" }),
      EditorView.updateListener.of((update) => {
        const isGiven = update.transactions.some((transaction) => transaction.annotation(given));
        if (update.docChanged && !isGiven) latest.current.onChange(update.state.doc.toString());
      }),
    ],
  });
}
