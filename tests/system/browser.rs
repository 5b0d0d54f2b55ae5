//! The HTML report in headless Chromium, served from the loopback interface.
//!
//! The report runs no script, so a page of the same origin frames it and measures it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{GPUACCT, Run, assert_has, items};

const PROBE: &str = r#"<!DOCTYPE html>
<link rel="icon" href="data:,">
<iframe src="/report" width="1000" height="800"></iframe>
<script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  const size = (element) => [element.getBoundingClientRect().width, element.getBoundingClientRect().height];
  document.body.textContent = "RESULT" + JSON.stringify({
    charts: all(".chart").map(size), lines: all(".chart .mean").map(size), heat: all(".heat").map(size),
    stroke: getComputedStyle(all(".chart .mean")[0]).stroke,
    background: getComputedStyle(page.body).backgroundColor,
    heading: page.querySelector("h1").innerText, scripts: page.scripts.length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    addresses: all("[src], [href]").map((element) => element.src ?? element.href),
  }).replaceAll("<", "\\u003c").replaceAll(">", "\\u003e") + "RESULT";
};
</script>"#;

/// The example log's report, under a name that would be markup.
fn report() -> String {
    let dir = tempfile::tempdir().unwrap();
    let (log, config) = (dir.path().join("<script>"), dir.path().join("gpuacct.toml"));
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/simulated-4gpu.csv"), &log).unwrap();
    std::fs::write(&config, "").unwrap();
    Command::new(GPUACCT).env("GPUACCT_CONFIG", config).args(["import", "--format", "html"]).arg(log).out()
}

fn answer(mut stream: TcpStream, pages: &HashMap<&str, String>, requests: &Mutex<Vec<String>>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    // Chromium also opens connections that it never uses.
    if let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) {
        requests.lock().unwrap().push(path.to_owned());
        let page = pages.get(path).map_or("", String::as_str);
        let headers =
            format!("Content-Type: text/html\r\nContent-Length: {}\r\nConnection: close", page.len());
        let _ = write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{page}");
    }
}

/// What the probe measured, and every further request that reached the server.
fn open(report: String, options: &[&str]) -> (Value, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let pages = Arc::new(HashMap::from([("/", PROBE.to_owned()), ("/report", report)]));
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (pages, seen) = (pages.clone(), seen.clone());
            std::thread::spawn(move || answer(stream, &pages, &seen));
        }
    });
    let profile = tempfile::tempdir().unwrap();
    let dom = Command::new("chromium")
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update", "--dump-dom"])
        .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args(options)
        .arg(format!("http://{address}/"))
        .out();
    let result = dom.split("RESULT").nth(1).unwrap_or_else(|| panic!("no result in {dom}"));
    let mut requests = requests.lock().unwrap().clone();
    requests.retain(|path| path != "/" && path != "/report");
    (serde_json::from_str(result).unwrap_or_else(|_| panic!("the probe failed: {dom}")), requests)
}

/// The report without its Content-Security-Policy, which would hide an attempt to fetch.
fn unguarded(report: &str) -> String {
    assert_has(report, "Content-Security-Policy");
    report.replace("Content-Security-Policy", "none")
}

#[test]
fn charts_have_a_real_size_and_a_name_stays_text() {
    let (page, _) = open(unguarded(&report()), &[]);
    for (what, count, least) in
        [("charts", 5, [300.0, 80.0]), ("lines", 5, [300.0, 0.0]), ("heat", 1, [700.0, 60.0])]
    {
        assert_eq!(items(&page[what]).len(), count, "{page}");
        for size in items(&page[what]) {
            assert!(
                size[0].as_f64() >= Some(least[0]) && size[1].as_f64() >= Some(least[1]),
                "{what} in {page}"
            );
        }
    }
    assert_eq!(page["overflows"], false);
    assert_has(page["heading"].as_str().unwrap(), "Log <script>");
    assert_eq!(page["scripts"], 0);
}

#[test]
fn the_page_follows_a_light_or_a_dark_scheme() {
    let [dark, light] =
        [0, 1].map(|scheme| open(report(), &[&format!("--blink-settings=preferredColorScheme={scheme}")]).0);
    assert_eq!([&light["background"], &light["stroke"]], ["rgb(255, 255, 255)", "rgb(31, 111, 208)"]);
    assert_eq!([&dark["background"], &dark["stroke"]], ["rgb(18, 22, 29)", "rgb(98, 168, 255)"]);
}

#[test]
fn the_page_asks_for_nothing_and_its_policy_would_refuse() {
    let report = report();
    let (page, requests) = open(unguarded(&report), &[]);
    assert_eq!((requests, &page["addresses"]), (vec![], &json!(["data:,"])));
    // The server hears only what is aimed at it, so no other host may be named.
    for reference in ["://", "url(", "@import"] {
        assert!(!report.contains(reference), "{reference}");
    }

    let with_image = report.replace("</body>", "<img src=\"/control\"/></body>");
    assert_eq!(open(unguarded(&with_image), &[]).1, ["/control"]);
    assert_eq!(open(with_image, &[]).1, [""; 0]);
}
