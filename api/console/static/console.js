// What every page has: times in the reader's zone, and regions that follow the server without a reload.
"use strict";

// The page's language as the reader's region writes it, if the browser names one.
const spoken = document.documentElement.lang;
const language = navigator.languages.find((tag) => tag.startsWith(spoken)) ?? spoken;
const main = document.querySelector("main");

const relative = new Intl.RelativeTimeFormat(language, { numeric: "auto" });
const withZone = {
  ...{ year: "numeric", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" },
  ...{ hourCycle: "h23", timeZoneName: "short" },
};
const styles = {
  clock: new Intl.DateTimeFormat(language, { timeStyle: "medium", hourCycle: "h23" }),
  minute: new Intl.DateTimeFormat(language, { timeStyle: "short", hourCycle: "h23" }),
  day: new Intl.DateTimeFormat(language, { dateStyle: "medium" }),
  dayAndTime: new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" }),
  exact: new Intl.DateTimeFormat(language, { ...withZone, second: "2-digit" }),
  exactMinute: new Intl.DateTimeFormat(language, withZone),
  full: new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "long" }),
};

// Yesterday is the day before today in the reader's calendar, and not any time between 24 and 48 hours ago.
const midnight = (moment) => new Date(moment).setHours(0, 0, 0, 0);

function ago(moment) {
  const seconds = (Date.now() - moment) / 1000;
  if (seconds > 7 * 86400) return styles.day.format(moment);
  if (seconds >= 86400) return relative.format(Math.round((midnight(moment) - midnight(Date.now())) / 86400e3), "day");
  const found = [["hour", 3600], ["minute", 60]].find(([, size]) => seconds >= size);
  return found ? relative.format(-Math.floor(seconds / found[1]), found[0]) : relative.format(0, "second");
}

function written(moment, style) {
  if (style === "ago") return ago(moment);
  if (style === "exact") return styles[moment.getSeconds() ? "exact" : "exactMinute"].format(moment);
  return styles[midnight(moment) === midnight(Date.now()) ? style : "dayAndTime"].format(moment);
}

function showTimes() {
  for (const time of document.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const text = written(moment, time.dataset.style);
    if (time.textContent !== text) time.textContent = text;
    time.title ||= styles.full.format(moment);
  }
}

// Each region as the server last sent it. One that has not changed is left alone, with whatever was typed into it.
const regionsOf = (page) => [...page.querySelectorAll("[data-region]")].map((region) => [region.id, region.outerHTML]);
let served = new Map(regionsOf(document));

function swapRegions(page) {
  for (const fresh of page.querySelectorAll("[data-region]")) {
    const old = document.getElementById(fresh.id);
    if (!old || served.get(fresh.id) === fresh.outerHTML) continue;
    served.set(fresh.id, fresh.outerHTML);
    const focused = old.contains(document.activeElement) && document.activeElement.getAttribute("href");
    const scrolled = old.querySelector(".timeline")?.scrollTop;
    // The element itself stays, so that a screen reader hears of the change.
    old.toggleAttribute("hidden", fresh.hasAttribute("hidden"));
    old.replaceChildren(...fresh.childNodes);
    if (focused) old.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
    if (scrolled) old.querySelector(".timeline")?.scrollTo(0, scrolled);
    if ("announce" in old.dataset) scrollTo(0, 0);
    if (old.id === "graph") showWhereTheRunIs(old.parentElement, false);
  }
  main.dataset.live = page.querySelector("main").dataset.live;
  main.dataset.pause = page.querySelector("main").dataset.pause;
  showTimes();
  document.dispatchEvent(new Event("regions-swapped"));
}

// Shows the reply to a form as if it had been loaded.
function replacePage(page) {
  const regions = new Map(regionsOf(page));
  document.getElementById("nav")?.replaceChildren(...(page.getElementById("nav")?.childNodes ?? []));
  Object.assign(main.dataset, page.querySelector("main").dataset);
  main.replaceChildren(...page.querySelector("main").childNodes);
  served = regions;
  scrollTo(0, 0);
  begin();
}

// With this header, a refusal comes as JSON in the reader's language, and not as a page or a redirect.
const fromScript = { "X-Requested-With": "fetch" };
const pageIn = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
const signInAddress = () => `/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`;

const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
let following = new AbortController();

// The server holds each request until there is news.
async function follow(pause) {
  following.abort();
  const { signal } = (following = new AbortController());
  const [offline, stopped] = [".offline", ".stopped"].map((name) => main.querySelector(name));
  for (; main.dataset.live; pause = main.dataset.pause) {
    await sleep(Number(pause));
    // A browser has six connections to a host, which tabs in the background must not use up.
    if (signal.aborted || document.hidden) return;
    try {
      const response = await fetch(main.dataset.live, { signal, headers: fromScript });
      if ([401, 403, 404].includes(response.status)) {
        // Asking again cannot help until something else has happened, so the next try is when the tab is shown again.
        const { message } = await response.json();
        stopped.querySelector("span").textContent = response.status === 401 ? stopped.dataset.ended : message;
        Object.assign(stopped.querySelector("a"), { href: signInAddress(), hidden: response.status !== 401 });
        [offline.hidden, stopped.hidden] = [true, false];
        return;
      }
      if (!response.ok) throw new Error(response.statusText);
      swapRegions(await pageIn(response));
      offline.hidden = stopped.hidden = true;
    } catch {
      if (signal.aborted) return;
      offline.hidden = false;
      await sleep(3000);
    }
  }
}

let shownNode;

// After the first time, the view moves only when the run has moved on to a node that is out of sight.
function showWhereTheRunIs(canvas, isFirst = true) {
  const states = [".is-waiting", ".is-failed", ".is-completed", ".entry"];
  const found = states.map((state) => [...canvas.querySelectorAll(`[data-node]${state}`)].at(-1)).find(Boolean);
  if (!isFirst && found.dataset.node === shownNode) return;
  shownNode = found.dataset.node;
  const [node, view] = [found, canvas].map((element) => element.getBoundingClientRect());
  const below = node.bottom > view.bottom || node.top < view.top ? node.top - view.top - view.height / 2 : 0;
  const isAside = isFirst || node.left < view.left || node.right > view.right;
  canvas.scrollBy(isAside ? node.left + node.width / 2 - view.left - view.width / 2 : 0, below);
}

// A link back to a list leads to the filters and the page that the reader left in this tab.
function rememberFilters() {
  for (const zone of document.querySelectorAll(".filters [name=zone]")) zone.value = styles.day.resolvedOptions().timeZone;
  try {
    if (document.querySelector("[data-remember]")) sessionStorage.setItem(`list ${location.pathname}`, location.search);
    for (const link of document.querySelectorAll("a.back")) link.search ||= sessionStorage.getItem(`list ${link.pathname}`) ?? "";
  } catch {
    // The browser allows no storage, so the link leads to the whole list.
  }
}

function begin() {
  showTimes();
  rememberFilters();
  document.querySelectorAll(".canvas").forEach((canvas) => showWhereTheRunIs(canvas));
  document.querySelector(".status [role=alert], [aria-invalid]")?.focus();
  follow(main.dataset.pause);
}

// Reloading a refused form would send it again, and be refused again, so a reload opens the form's own page.
const formPage = document.querySelector("[data-reload]");
if (formPage) history.replaceState(null, "", formPage.href);
document.addEventListener("regions-swapped", rememberFilters);
addEventListener("pageshow", rememberFilters);
setInterval(showTimes, 30_000);
document.addEventListener("visibilitychange", () => follow(0));
begin();
