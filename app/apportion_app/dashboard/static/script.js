// Every page works without this file. It only adds what needs a script.
"use strict";

function offerPrinting(button) {
  button.hidden = false;
  button.addEventListener("click", () => print());
}

document.querySelectorAll("[data-print]").forEach(offerPrinting);
