// The In use view, which charts the predictions that other programs have requested.

import { requestJson } from "./api.js";
import { byId, counted, element, formatNumber, formatPercent } from "./dom.js";
import { model, onStatus } from "./model.js";
import { currentView, onNavigation } from "./navigation.js";

const HOUR = 3600;
const MIN_HOURS_SHOWN = 12;
const MAX_HOURLY_COLUMNS = 48;
const MIN_AXIS_TOP = 0.2;

async function showUsage() {
  if (currentView() !== "usage") return;
  const usage = await requestJson("page/usage").catch(() => null);
  if (!usage) return;
  const photos = usage.hours.reduce((sum, hour) => sum + hour.photos, 0);
  const unknown = usage.hours.reduce((sum, hour) => sum + hour.unknown, 0);
  const summary = photos
    ? `In the last 30 days the model classified ${counted(photos, "photo")}, ` +
      `of which ${formatPercent(unknown / photos)} were unknown.`
    : "No program has called /api/predict in the last 30 days. Its predictions are counted here.";
  const advice = model.collects
    ? "Doubtful and unknown photos wait under Photos."
    : "Start the server with --collect to review the doubtful and unknown photos.";
  byId("usage-summary").textContent = `${summary} ${advice}`;
  byId("usage-charts").hidden = !photos;
  if (!photos) return;
  showUnknownShares(periodsOf(usage.hours));
  showClassCounts(usage.classes);
}

/** Add up the counts per hour, or per day if there are many hours. Periods without photos are included. */
function periodsOf(hours) {
  const last = hours.at(-1).start;
  const first = Math.min(hours[0].start, last - (MIN_HOURS_SHOWN - 1) * HOUR);
  const isDaily = last - first >= MAX_HOURLY_COLUMNS * HOUR;
  const format = isDaily ? { month: "short", day: "numeric" } : { month: "short", day: "numeric", hour: "numeric" };
  const hoursByStart = new Map(hours.map((hour) => [hour.start, hour]));
  const periods = [];
  for (let start = first; start <= last; start += HOUR) {
    const name = new Date(1000 * start).toLocaleString(undefined, format);
    if (periods.at(-1)?.name !== name) periods.push({ name, photos: 0, unknown: 0 });
    periods.at(-1).photos += hoursByStart.get(start)?.photos ?? 0;
    periods.at(-1).unknown += hoursByStart.get(start)?.unknown ?? 0;
  }
  return periods;
}

function showUnknownShares(periods) {
  const shareOf = ({ photos, unknown }) => (photos ? unknown / photos : 0);
  const largestShare = Math.max(...periods.map(shareOf));
  const axisTop = Math.max(MIN_AXIS_TOP, Math.ceil(10 * largestShare) / 10);
  const columns = periods.map((period) => {
    const { name, photos } = period;
    const value = photos ? `${formatPercent(shareOf(period))} of ${counted(photos, "photo")}` : "no photos";
    const title = `${name}: ${value}`;
    const column = element("li", { title }, element("span", { class: "unseen" }, title));
    if (photos) column.append(bar(shareOf(period) / axisTop));
    return column;
  });
  byId("shares").replaceChildren(...columns);
  byId("shares-top").textContent = formatPercent(axisTop);
  const labelled = [periods[0], periods[Math.floor(periods.length / 2)], periods.at(-1)];
  byId("shares-span").replaceChildren(...[...new Set(labelled)].map(({ name }) => element("span", {}, name)));
}

function showClassCounts(classes) {
  const largest = Math.max(...classes.map((row) => row.photos));
  const items = classes.map(({ name, photos }) =>
    element("li", {}, element("span", {}, name), bar(photos / largest), formatNumber(photos)),
  );
  byId("by-class").replaceChildren(...items);
}

function bar(share) {
  const span = element("span", { class: "bar" });
  span.style.setProperty("--share", share);
  return span;
}

onStatus(showUsage);
onNavigation(showUsage);
