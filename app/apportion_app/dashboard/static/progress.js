// Keeps the progress of a job or a study true, and says so when it cannot.
"use strict";

const PAUSE_MS = 1000;
const PATIENCE_MS = 10_000;

function showProgress(html) {
  for (const fresh of new DOMParser().parseFromString(html, "text/html").querySelectorAll("[data-live]")) {
    const shown = document.querySelector(`[data-live="${fresh.dataset.live}"]`);
    // A screen reader would read out the same words again.
    if (shown.innerHTML !== fresh.innerHTML) shown.innerHTML = fresh.innerHTML;
  }
}

async function followProgress(panel) {
  const trouble = element("p", { className: "notice bad", role: "alert" });
  let heard = new Date();
  for (;;) {
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
    if (document.hidden) continue;
    const patience = AbortSignal.timeout(PATIENCE_MS);
    const { html, fault } = await fetchFragment(panel.dataset.progress, patience, "This page keeps trying.");
    if (html === "") return location.reload();
    if (fault) {
      const said = element("p", {}, ...fault, ` What it shows is from ${heard.toLocaleTimeString()}.`);
      if (said.textContent !== trouble.textContent) trouble.replaceChildren(...said.childNodes);
      if (!trouble.isConnected) panel.before(trouble);
    } else {
      heard = new Date();
      trouble.remove();
      showProgress(html);
    }
  }
}

document.querySelectorAll("[data-progress]").forEach(followProgress);
