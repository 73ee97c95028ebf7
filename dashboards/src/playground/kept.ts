/** Keeps the open file over a reload. It is kept in the tab's history entry, so it goes when the tab does. */

export interface Kept {
  file: File;
  /** A policy file that was opened with it. */
  given?: { policy: string };
}

export function keep(kept: Kept | undefined): void {
  history.replaceState(kept, "");
}

export function kept(): Kept | undefined {
  const state = history.state as Partial<Kept> | null | undefined;
  return state?.file instanceof File ? { file: state.file, given: state.given } : undefined;
}
