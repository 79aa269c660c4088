// The team's pages and signing in: the browser's time zone, single-use forms, and a button that copies a secret.
"use strict";

for (const field of document.querySelectorAll("[name=timezone]")) {
  field.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
}

// A second tap would drop the reply that has the session's cookie, and find the invitation used up.
for (const form of document.querySelectorAll("form[data-once]")) {
  let sentAt = -Infinity;
  form.addEventListener("submit", (event) => {
    if (event.timeStamp - sentAt < 15_000) event.preventDefault();
    else sentAt = event.timeStamp;
  });
}

const copyButton = document.getElementById("copy");
if (copyButton) {
  copyButton.hidden = false;
  copyButton.addEventListener("click", () => {
    document.getElementById("secret").select();
    // navigator.clipboard is missing on plain http, which is how a phone reaches `loopplan dev`.
    if (document.execCommand("copy")) copyButton.textContent = copyButton.dataset.done;
  });
}
