// Choosing a claim, or selecting words of the answer, colours the prompt for it.
"use strict";

const SETTLING_MS = 120;

function offerClaims(pane) {
  const showing = document.querySelector("#showing");
  const whole = [...showing.childNodes];

  function show(radio) {
    radio.checked = true;
    const claim = radio.closest(".claim");
    const paint = JSON.parse(radio.dataset.paint ?? "null");
    const said = element("q", {}, element("bdi", {}, claim.querySelector(".text").textContent));
    const remark = claim.querySelector(".remark")?.cloneNode(true) ?? "";
    showing.replaceChildren(...(paint ? [remark, element("span", {}, "Coloured for ", said)] : whole));
    parts.colour(paint, radio.value);
  }
  pane.addEventListener("change", ({ target }) => show(target));
  pane.addEventListener("click", (event) => {
    const link = event.target.closest(".source a, #unsourced a");
    if (!link) return;
    event.preventDefault();
    if (link.closest("#unsourced")) {
      const radio = pane.querySelector(`${link.hash} input`);
      radio.focus();
      return radio.click();
    }
    show(link.closest(".claim").querySelector("input"));
    const mark = document.querySelector(link.hash);
    parts.reveal(mark);
    mark.focus({ preventScroll: true });
  });
  offerSelection(pane, show);
  offerWordKeys(pane);
}

function offerSelection(pane, show) {
  const place = pane.querySelector("#selection");
  const invitation = place.firstElementChild;
  let asked, request, timer, dragging;
  place.hidden = false;

  async function lookUp() {
    const words = dragging ? null : selectedOffsets(pane);
    if (!words || words === asked) return;
    asked = words;
    request?.abort();
    const { signal } = (request = new AbortController());
    place.ariaBusy = "true";
    const { html, fault } = await fetchFragment(`${pane.dataset.sources}?${words}`, signal);
    if (signal.aborted) return;
    place.ariaBusy = null;
    if (fault) {
      asked = null;
      place.replaceChildren(element("p", { className: "notice bad" }, ...fault));
    } else {
      place.innerHTML = html;
      getSelection().focusNode?.parentElement.scrollIntoView({ block: "nearest" });
      show(place.querySelector("input"));
    }
  }
  function soon() {
    clearTimeout(timer);
    timer = setTimeout(lookUp, SETTLING_MS);
  }
  document.addEventListener("selectionchange", soon);
  pane.addEventListener("mousedown", () => (dragging = true));
  for (const type of ["mouseup", "dragend"]) {
    document.addEventListener(type, () => {
      dragging = false;
      lookUp();
    });
  }
  pane.addEventListener("change", ({ target }) => {
    if (place.contains(target)) return;
    request?.abort();
    getSelection().removeAllRanges();
    asked = place.ariaBusy = null;
    place.replaceChildren(invitation);
  });
}

// As a query. The server counts code points, and a browser UTF-16 units.
function selectedOffsets(pane) {
  if (getSelection().isCollapsed) return null;
  const range = getSelection().getRangeAt(0);
  if (!pane.contains(range.startContainer)) return null;
  const stretches = [...pane.querySelectorAll("[data-start]")].flatMap((run) => {
    const text = run.firstChild;
    if (!range.intersectsNode(text) || run.closest("details:not([open])")) return [];
    const [start, end] = [Number(run.dataset.start), Number(run.dataset.end)];
    const at = (units) => start + [...text.data.slice(0, units)].length;
    const from = text === range.startContainer ? Math.min(at(range.startOffset), end) : start;
    const to = text === range.endContainer ? Math.min(at(range.endOffset), end) : end;
    return from < to ? [from, to] : [];
  });
  return stretches.length ? `start=${Math.min(...stretches)}&end=${Math.max(...stretches)}` : null;
}

// Only a mouse can select text that cannot be edited, so Left and Right do it in the claim that has the focus.
function offerWordKeys(pane) {
  const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });
  let anchor, reach;
  pane.addEventListener("focusin", () => (anchor = reach = undefined));
  pane.addEventListener("keydown", (event) => {
    const said = event.target.closest(".said");
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!said || !step || event.altKey || event.metaKey) return;
    event.preventDefault();
    const words = [...said.querySelectorAll("[data-start]")].flatMap(({ firstChild: text }) =>
      [...segmenter.segment(text.data)]
        .filter((one) => one.isWordLike)
        .map((one) => ({ text, start: one.index, end: one.index + one.segment.length })),
    );
    if (!words.length) return;
    const forward = words[0].text.parentElement.matches(":dir(rtl)") ? -step : step;
    reach = Math.min(Math.max((reach ?? (forward > 0 ? -1 : words.length)) + forward, 0), words.length - 1);
    anchor = event.shiftKey ? (anchor ?? reach) : reach;
    const [first, last] = [words[Math.min(anchor, reach)], words[Math.max(anchor, reach)]];
    getSelection().setBaseAndExtent(first.text, first.start, last.text, last.end);
  });
}

document.querySelectorAll(".interactive [data-sources]").forEach(offerClaims);
