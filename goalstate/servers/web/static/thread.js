// Live updates and replay. The server draws the page; this only fetches it again and swaps parts.
const slider = document.querySelector("#slider");
const signal = document.querySelector("#signal");
let cursor = slider.dataset.cursor;
let feed = null;
let warning = null;
let drawing = false;
let stale = false;
let scrubbed = false;

// One request at a time, and always one after the latest change.
async function redraw() {
  stale = true;
  if (drawing) return;
  drawing = true;
  while (stale) {
    stale = false;
    try {
      const response = await fetch(location.href);
      if (response.status === 503) throw new Error("busy");
      // What was sound may now be damaged, or the login over: show the server's own page for that.
      if (!response.ok) return location.reload();
      swap(new DOMParser().parseFromString(await response.text(), "text/html"));
    } catch {
      stale = true;
      await new Promise((resume) => setTimeout(resume, 1000));
    }
  }
  drawing = false;
}

function swap(page) {
  const opened = [...document.querySelectorAll("details[open][id]")].map((each) => each.id);
  for (const id of opened) page.getElementById(id)?.setAttribute("open", "");
  for (const part of document.querySelectorAll("[data-swap]")) {
    part.replaceChildren(...page.getElementById(part.id).childNodes);
  }
  if (scrubbed) showLastEntry();
  if (stale) return; // the slider has moved on since this page was asked for
  scrubbed = false;
  const drawn = page.querySelector("#slider");
  slider.max = drawn.max;
  slider.value = drawn.value;
  slider.setAttribute("aria-valuetext", drawn.getAttribute("aria-valuetext"));
}

slider.addEventListener("input", () => {
  const address = new URL(location.href);
  address.hash = "";
  if (slider.value === slider.max) address.searchParams.delete("at");
  else address.searchParams.set("at", slider.value);
  history.replaceState(null, "", address);
  scrubbed = true;
  redraw();
});

function showLastEntry() {
  [...document.querySelectorAll(".entry")].pop().scrollIntoView({ block: "nearest" });
}

function follow() {
  feed?.close();
  // A browser keeps six connections to a server, so a tab that is out of sight gives its own up.
  if (document.hidden || !cursor) return;
  const address = new URL(slider.dataset.feed, location.href);
  address.searchParams.set("after", cursor);
  feed = new EventSource(address);
  feed.onopen = () => {
    clearTimeout(warning);
    warning = null;
    announce("good", "● Live");
  };
  // The feed cannot pass a damaged commit, of whichever thread. A new page starts beyond it.
  feed.addEventListener("failure", (message) => {
    if (JSON.parse(message.data).error.code === "damaged_log") location.reload();
  });
  feed.onmessage = (message) => {
    cursor = message.lastEventId;
    redraw();
  };
  feed.onerror = () => {
    // The server ends every stream after a while, so a short gap is no news.
    warning ??= setTimeout(announce, 1500, "wait", "○ Reconnecting");
    // The browser resumes a dropped stream itself, but gives up after an error status.
    if (feed.readyState === EventSource.CLOSED) setTimeout(follow, 3000);
  };
}

function announce(tone, text) {
  signal.className = `toned ${tone}`;
  if (signal.textContent !== text) signal.textContent = text;
}

document.addEventListener("visibilitychange", follow);
follow();
if (document.querySelector(".entry.current")) showLastEntry();
