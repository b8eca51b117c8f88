// The upload page. Text from a file is only ever set as text, and reports are shown in a frame
// that runs no script.

const $ = (id) => document.getElementById(id);
const SIMULATED =
  "This example is simulated from the model itself. It is no patient’s sample, and says nothing " +
  "of the model’s accuracy.";
const UNREACHABLE = "The server did not answer. Check that it is running, and try again.";
// Inside this page, a report needs no sheet of its own.
const EMBEDDED =
  "<style>@media screen { body { background: none } " +
  ".sheet { max-width: none; margin: 0; padding: 0; border: 0 } " +
  ".masthead, footer { display: none } }</style></head>";
const IDAT = /^(.*[_.\- ])(grn|red)\.idat(\.gz)?$/i;

let token = sessionStorage.getItem("token") ?? "";
let models = [];
let last = null; // repeats the last question, when the model or the genome changes
let lone = null; // an IDAT that waits for its other colour
let running = null;
let turn = 0; // only the latest question may show its answer
let answer = null;
let shown = 0;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function notice(id, texts) {
  $(id).replaceChildren(...texts.map((text) => element("p", {}, text)));
  $(id).hidden = !texts.length;
}

function save(name, text, type) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

// XMLHttpRequest, because fetch does not report an upload's progress.
function call(address, body) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(body ? "POST" : "GET", address);
    if (token) request.setRequestHeader("Authorization", `Bearer ${token}`);
    request.onerror = () => reject(new Error(UNREACHABLE));
    request.onabort = () => reject(new Error());
    request.onload = () => {
      if (request.status === 200) return resolve(request.responseText);
      if (request.status === 401) askForToken();
      reject(new Error(problem(request)));
    };
    if (body) {
      running = request;
      request.upload.onprogress = ({ loaded, total }) => progress("Sending…", loaded / total);
      request.upload.onload = () => progress("Reading and predicting…");
    }
    request.send(body);
  });
}

function problem(request) {
  if (request.status === 401) return "That is not this server’s token.";
  const ours = request.getResponseHeader("Content-Type") === "application/json";
  return ours
    ? JSON.parse(request.responseText).detail
    : `The request failed: ${request.status} ${request.statusText}`;
}

function progress(text, share) {
  $("progress").hidden = !text;
  $("status").textContent = text;
  if (share === undefined) $("bar").removeAttribute("value");
  else $("bar").value = share;
}

// An earlier patient's result must never stand beside a new question.
function clear() {
  turn += 1;
  running?.abort();
  answer = null;
  $("results").hidden = true;
  $("report").removeAttribute("srcdoc");
  $("rows").replaceChildren();
  notice("errors", []);
  notice("warnings", []);
  progress("");
}

async function predict(getFiles, notes = []) {
  clear();
  last = () => predict(getFiles, notes);
  const mine = turn;
  progress("Sending…");
  try {
    const files = await getFiles();
    if (mine !== turn) return;
    const text = await call("api/predict", form(files));
    if (mine === turn) showAnswer(JSON.parse(text), notes);
  } catch (error) {
    if (mine === turn) notice("errors", error.message.split("\n"));
  } finally {
    if (mine === turn) progress("");
  }
}

function form(files) {
  const most = Number($("form").dataset.mostBytes);
  if (files.reduce((size, file) => size + file.size, 0) > most) {
    const limit = (most / 1e6).toLocaleString("en");
    throw new Error(`The upload is over ${limit} MB, this server’s limit. Send less at a time.`);
  }
  const fields = new FormData();
  for (const file of files) fields.append("files", file);
  fields.append("model", $("model").value);
  fields.append("reports", "true");
  if ($("genome").value) fields.append("genome", $("genome").value);
  return fields;
}

function offer(files) {
  if (!files.length) return;
  const stem = (file) => file?.name.match(IDAT)?.[1];
  if (files.length === 1 && stem(files[0])) {
    const [file] = files;
    if (stem(lone) !== stem(file) || lone.name === file.name) {
      clear();
      [lone, last] = [file, null];
      const other = /grn/i.test(file.name.match(IDAT)[2]) ? "Red" : "Grn";
      const advice = `${file.name} is one colour of an array. Now add its ${other} file.`;
      return notice("warnings", [advice]);
    }
    files = [lone, file];
  }
  lone = null;
  predict(async () => files);
}

async function exampleFile() {
  const text = await call(`api/example?${new URLSearchParams({ model: $("model").value })}`);
  return new File([text], "simulated-example.tsv");
}

function showAnswer(given, notes) {
  answer = given;
  const rows = answer.predictions;
  const called = rows.filter((row) => !row.reason).length;
  notice("errors", answer.errors);
  notice("warnings", [...notes, ...answer.warnings]);
  const summary = `${rows.length} samples, ${called} called`;
  $("summary").textContent = rows.length > 1 ? summary : "Result";
  $("rows").replaceChildren(...rows.map(tableRow));
  $("list").hidden = rows.length === 1;
  $("results").hidden = false;
  showReport(0);
  $("summary").focus({ preventScroll: true });
  const top = ["errors", "warnings", "results"].map($).find((part) => !part.hidden);
  $("report").addEventListener("load", () => top.scrollIntoView(), { once: true });
}

function tableRow(row, index) {
  // Rounded down, as in the report.
  const score = row.reason ? [] : [(Math.floor(100 * row.score + 1e-4) / 100).toFixed(2)];
  const verdict = row.reason
    ? element("span", { className: "tag doubt" }, "No call")
    : element("b", {}, row.call);
  const reason = row.reason ? [row.reason[0].toUpperCase() + row.reason.slice(1)] : [];
  return element(
    "tr",
    { onclick: () => showReport(index) },
    element("td", { className: "name" }, element("button", { className: "link" }, row.sample)),
    element("td", {}, verdict),
    element("td", { className: "number" }, ...score),
    element("td", {}, ...reason),
  );
}

function showReport(index) {
  shown = index;
  [...$("rows").children].forEach((row, at) => (row.ariaCurrent = at === index ? "true" : null));
  $("report").srcdoc = answer.reports[index].replace("</head>", EMBEDDED);
}

function fitReport() {
  const page = $("report").contentDocument?.documentElement;
  if (page) $("report").style.height = `${Math.ceil(page.getBoundingClientRect().height)}px`;
}

function describeModel() {
  const model = models[$("model").selectedIndex];
  $("about").textContent = `Knows ${model.labels.length} tissues: ${model.labels.join(", ")}.`;
}

function askForToken() {
  sessionStorage.removeItem("token");
  $("ready").hidden = true;
  $("login").hidden = false;
  $("token").select();
}

async function start() {
  if ("locked" in $("form").dataset && !token) return askForToken();
  try {
    models = JSON.parse(await call("api/models"));
  } catch (error) {
    return notice("errors", [error.message]);
  }
  if (token) sessionStorage.setItem("token", token);
  const options = models.map(({ name, assay, method }) => [`${name} (${assay}, ${method})`, name]);
  $("model").replaceChildren(...options.map((option) => new Option(...option)));
  describeModel();
  notice("errors", []);
  $("login").hidden = true;
  $("ready").hidden = false;
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  token = $("token").value.trim().replace(/[^ -~]/g, "?"); // a header holds only ASCII
  start();
};
$("model").onchange = () => {
  describeModel();
  last?.();
};
$("genome").onchange = () => last?.();
$("choose").onclick = () => $("files").click();
$("files").onchange = () => {
  offer([...$("files").files]);
  $("files").value = "";
};
$("example").onclick = () => predict(async () => [await exampleFile()], [SIMULATED]);
$("example-file").onclick = () =>
  exampleFile().then(
    (file) => save(file.name, file, "text/tab-separated-values"),
    (error) => notice("errors", [error.message]),
  );
$("cancel").onclick = () => {
  clear();
  last = null;
};
$("save-table").onclick = () => save("predictions.tsv", answer.tsv, "text/tab-separated-values");
$("save-report").onclick = () => {
  const name = answer.predictions[shown].sample.replace(/[^\p{L}\p{N}_-]+/gu, "_").slice(0, 100);
  save(`${name}.html`, answer.reports[shown], "text/html");
};
$("print").onclick = () => $("report").contentWindow.print();

// A file dropped anywhere is taken, or the browser would leave the page to show it.
function acceptDrops(target) {
  target.ondragover = (event) => {
    event.preventDefault();
    $("drop").classList.add("over");
  };
  target.ondragleave = () => $("drop").classList.remove("over");
  target.ondrop = (event) => {
    event.preventDefault();
    $("drop").classList.remove("over");
    if ($("ready").hidden) return;
    if ([...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory)) {
      clear();
      return notice("errors", ["That is a folder. Drop the files in it, or a zip of it."]);
    }
    offer([...event.dataTransfer.files]);
  };
}

acceptDrops(document);
$("report").onload = () => {
  const inside = $("report").contentDocument;
  acceptDrops(inside);
  new ResizeObserver(fitReport).observe(inside.documentElement);
  fitReport();
};
start();
