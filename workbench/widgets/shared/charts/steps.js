// What makes the curves and the timeline beneath them line up.

export const STEP_MARGINS = { left: 70, right: 22 };

const BRANCH_SERIES = [8, 2, 3, 4, 5, 6, 7, 9]; // the first two are the session's own

export function stepAxis({ steps, window }) {
  const [low, high] = window ?? [0, Math.max(steps, 10)];
  return { low, high, label: "Step", integer: true, tight: Boolean(window) };
}

export const branchInk = ({ number }) => `series-${BRANCH_SERIES[number]}`;
