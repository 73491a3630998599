// The prompt's parts: their values, moving among them, and colouring them anew.
"use strict";

class Parts {
  constructor(pane) {
    this.pane = pane;
    this.scroller = pane.querySelector(".scroller");
    this.readout = pane.querySelector("#readout");
    this.zoom = pane.querySelector("#zoom");
    this.marks = [...pane.querySelectorAll("mark")];
    this.invitation = this.readout.textContent;
    this.words = "";
    const painted = pane.querySelectorAll("[data-part], [data-document]");
    this.first = new Map([...painted].map((one) => [one, [one.className, one.title, one.textContent]]));

    // The parts are one stop for Tab, however many there are. Arrow keys move among them.
    for (const mark of this.marks) mark.tabIndex = -1;
    this.stopAt(this.marks.find((mark) => !mark.closest("details:not([open])")) ?? this.marks[0]);
    this.readout.parentElement.hidden = false;
    const onMark = (type, act) =>
      pane.addEventListener(type, (event) => event.target.matches("mark") && act(event.target, event));
    onMark("mouseover", (mark) => this.readOut(mark));
    onMark("mouseout", () => this.readOut(this.chosen));
    onMark("focusin", (mark) => this.choose(mark));
    onMark("click", (mark) => this.play(mark));
    onMark("keydown", (mark, event) => this.move(mark, event));
    const zoomed = pane.querySelector(".within");
    if (zoomed) this.centre(zoomed);
  }

  stopAt(mark) {
    if (this.stop) this.stop.tabIndex = -1;
    this.stop = mark;
    mark.tabIndex = 0;
  }

  choose(mark) {
    this.chosen = mark;
    if (mark) this.stopAt(mark);
    this.readOut(mark);
    if (!this.zoom) return;
    const part = mark?.dataset.part;
    this.zoom.hidden = !part;
    this.zoom.elements.choice.value = this.words && "forWords" in this.zoom.dataset ? `${part}:${this.words}` : part;
  }

  readOut(mark) {
    for (const lit of this.pane.querySelectorAll(".lit")) lit.classList.remove("lit");
    if (!mark) return this.readout.replaceChildren(this.invitation);
    for (const lit of [mark, ...this.marksOf(mark.dataset.part)]) lit.classList.add("lit");
    this.readout.replaceChildren(element("bdi", {}, mark.textContent), mark.title);
  }

  marksOf(number) {
    return [...this.pane.querySelectorAll(`[data-part="${number}"]`)];
  }

  move(mark, event) {
    if (event.altKey || event.metaKey) return;
    if (event.key === "Enter") return this.play(mark);
    const at = this.marks.indexOf(mark);
    const right = mark.matches(":dir(rtl)") ? -1 : 1;
    const moves = { ArrowRight: at + right, ArrowLeft: at - right, Home: 0, End: this.marks.length - 1 };
    const next = this.marks[moves[event.key]];
    if (event.key in moves) event.preventDefault();
    if (next) this.unfold(next).focus();
  }

  play(mark) {
    if (!mark.dataset.seconds) return;
    const [start, end] = mark.dataset.seconds.split(" ");
    const audio = mark.closest(".shown-medium").querySelector("audio");
    // A browser plays just the stretch that a fragment names.
    audio.src = `${audio.src.split("#")[0]}#t=${start},${end}`;
    audio.autoplay = true;
  }

  unfold(mark) {
    for (let fold = mark; (fold = fold.parentElement.closest("details")); ) fold.open = true;
    return mark;
  }

  centre(target) {
    const [box, frame] = [target, this.scroller].map((one) => one.getBoundingClientRect());
    this.scroller.scrollTop += box.top - frame.top - Math.max((frame.height - box.height) / 2, 0);
  }

  reveal(target) {
    this.centre(this.unfold(target));
    target.scrollIntoView({ block: "nearest" });
  }

  // `paint` is that of the answer's `words`, or null for the colours that the page came with.
  colour(paint, words) {
    this.words = words;
    this.pane.classList.toggle("for-words", Boolean(paint));
    for (const [one, [classes, title, text]] of this.first) {
      if (one.dataset.part) {
        const own = paint && (paint.parts[one.dataset.part] ?? ["level0", "It does little for these words."]);
        [one.className, one.title] = own ?? [classes, title];
      } else {
        const own = paint?.totals[one.dataset.document];
        [one.className, one.textContent] = own ? [`total ${own[0]}`, own[1]] : [classes, text];
      }
    }
    const sources = (paint?.sources ?? []).flatMap((number) => this.marksOf(number));
    for (const fold of this.pane.querySelectorAll(".document")) fold.open = false;
    for (const mark of sources) this.unfold(mark).classList.add("cites");
    this.choose(sources[0]);
    const target = sources[0] ?? (paint?.support === "question" && this.pane.querySelector(".question"));
    if (target) this.reveal(target);
    else this.scroller.scrollTop = 0;
  }
}

const parts = document.querySelector("#readout") && new Parts(document.querySelector("#transcript"));
