// What the model has answered to other programs: the share of unknown photos over time, and the answers by class.

import { ask } from "./api.js";
import { byId, counted, element, percent } from "./dom.js";
import { model } from "./model.js";

const HOUR = 3600;
const MOST_HOURS = 48;

export async function showUsage() {
  const usage = await ask("page/usage").catch(() => null);
  if (!usage) return;
  const { hours, classes } = usage;
  const [photos, unknown] = ["photos", "unknown"].map((key) => hours.reduce((sum, each) => sum + each[key], 0));
  const review = model.collects ? "The doubtful and the unknown ones wait under Photos." : "Start the server with --collect to review the doubtful and the unknown ones here.";
  const lead = photos ? `In the last 30 days it answered for ${counted(photos, "photo")}, of which ${percent(unknown / photos)} were unknown.` : "No program has asked /api/predict yet. Its answers will be counted here.";
  byId("usage-summary").textContent = `${lead} ${review}`;
  byId("usage-charts").hidden = !photos;
  if (!photos) return;
  showShares(hours);
  const most = Math.max(...classes.map((each) => each.photos));
  byId("by-class").replaceChildren(...classes.map(({ name, photos: count }) => element("li", {}, element("span", {}, name), bar(count / most), count.toLocaleString("en"))));
}

/** Gives a column for each hour, or for each day once there are many. One without photos stays empty. */
function showShares(hours) {
  const byDay = hours.at(-1).start - hours[0].start >= MOST_HOURS * HOUR;
  const format = byDay ? { month: "short", day: "numeric" } : { weekday: "short", hour: "numeric" };
  const counts = new Map(hours.map((each) => [each.start, each]));
  const periods = new Map();
  for (let start = Math.min(hours[0].start, hours.at(-1).start - 11 * HOUR); start <= hours.at(-1).start; start += HOUR) {
    const name = new Date(1000 * start).toLocaleString(undefined, format);
    const [photos, unknown] = periods.get(name) ?? [0, 0];
    periods.set(name, [photos + (counts.get(start)?.photos ?? 0), unknown + (counts.get(start)?.unknown ?? 0)]);
  }
  const top = Math.max(0.2, Math.ceil(10 * Math.max(...[...periods.values()].map(([photos, unknown]) => unknown / (photos || 1)))) / 10);
  const columns = [...periods].map(([name, [photos, unknown]]) => {
    const text = photos ? `${name}: ${percent(unknown / photos)} of ${counted(photos, "photo")}` : `${name}: no photos`;
    return element("li", { title: text }, element("span", { class: "unseen" }, text), photos > 0 && bar(unknown / photos / top));
  });
  const names = [...periods.keys()];
  byId("shares").replaceChildren(...columns);
  byId("shares-top").textContent = percent(top);
  byId("shares-span").replaceChildren(element("span", {}, names[0]), element("span", {}, names.at(-1)));
}

function bar(share) {
  const made = element("span", { class: "bar" });
  made.style.setProperty("--share", share);
  return made;
}
