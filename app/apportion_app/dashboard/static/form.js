// Posts the form without leaving the page, so that no fault can lose what was entered.
"use strict";

const form = document.getElementById("trial");
const [fields, outcome, working, upload] = ["fields", "outcome", "working", "upload"].map((id) =>
  document.getElementById(id),
);
const [chooser, remover] = upload.querySelectorAll("input, button");
const idle = working.textContent;
let edits = 0;

// Resolves to whether the page is being left.
async function post(submitter, mayRepeat) {
  const [file] = chooser.files;
  const entries = new FormData(form, submitter);
  const editsAtStart = edits;
  entries.set("file", file?.name ?? "");
  if (file && !(await file.slice(0, 1).arrayBuffer().catch(() => null))) {
    return complain("The file has changed or moved since you chose it. Remove it, and choose it again.");
  }
  const body = new Blob([`${new URLSearchParams(entries)}\n`, file ?? ""], { type: "application/octet-stream" });
  let response, html;
  try {
    response = await fetch(form.action, { method: "POST", body });
    html = await response.text();
  } catch {
    return complain("The server cannot be reached. What you entered is still here, and it is safe to try again.");
  }
  if (response.status === 201) {
    location.assign(response.headers.get("Location"));
    return true;
  }
  if (!html.trimStart().startsWith('<input type="hidden" name="token"')) {
    return complain(`The server answered with the error ${response.status}. What you entered is still here.`);
  }
  outcome.innerHTML = html;
  // The answer has brought the token of the present sign-in.
  if (mayRepeat && (outcome.querySelector("#outdated") || edits !== editsAtStart)) return post(null, false);
  pointAtOutcome();
}

function pointAtOutcome() {
  const mistake = outcome.querySelector("#mistake");
  const field = mistake && form.elements[mistake.dataset.field];
  if (!field) {
    outcome.focus({ preventScroll: true });
    return outcome.scrollIntoView({ block: "nearest" });
  }
  field.setAttribute("aria-invalid", "true");
  field.setAttribute("aria-errormessage", "mistake");
  field.closest("details")?.setAttribute("open", "");
  field.closest(".field").append(mistake);
  field.focus();
  mistake.scrollIntoView({ block: "nearest" });
}

function complain(text) {
  const complaint = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert" });
  complaint.append(text);
  outcome.prepend(complaint);
  complaint.scrollIntoView({ block: "nearest" });
}

function showBusy(busy) {
  form.ariaBusy = busy ? "true" : null;
  working.textContent = busy ? "Reading and planning…" : idle;
}

function noteEdit() {
  edits += 1;
  remover.hidden = !chooser.files.length;
  outcome.querySelector("#preview")?.remove();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (form.ariaBusy) return;
  for (const old of form.querySelectorAll("[role=alert]")) old.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.removeAttribute("aria-invalid");
  showBusy(true);
  showBusy(await post(event.submitter, true));
});
fields.addEventListener("input", noteEdit);
remover.addEventListener("click", () => {
  chooser.value = "";
  chooser.focus();
  noteEdit();
});
// Also when the browser brings the page back as it was left.
addEventListener("pageshow", () => {
  showBusy(false);
  remover.hidden = !chooser.files.length;
});
upload.hidden = false;
