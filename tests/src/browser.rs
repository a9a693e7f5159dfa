//! Headless Chromium, driven through WebDriver.

use base64::prelude::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{Process, Run, eventually, free_port, http, scratch_dir, tools};

/// One window. It can reach only 127.0.0.1.
pub struct Browser {
    /// The URL of the WebDriver session.
    session: String,
    _driver: Process,
}

impl Browser {
    /// None, and the test is skipped, without Chromium and its driver.
    pub fn start() -> Option<Self> {
        if !tools::available(&["chromium", "chromedriver"]) {
            return None;
        }
        let (port, home) = (free_port(), scratch_dir("browser"));
        let driver = Run::tool("chromedriver", &[&format!("--port={port}")]);
        let mut driver = driver.env("HOME", &home).env("TMPDIR", &home).start();
        let url = format!("http://127.0.0.1:{port}");
        driver.wait_ready("chromedriver", || {
            http::get(&format!("{url}/status")).is_ok()
        });
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // With a pipe in place of a port, Chromium ends when its driver does.
            "--remote-debugging-pipe",
        ];
        args.extend(tools::is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "goog:chromeOptions": {"binary": tools::path("chromium"), "args": args},
            "goog:loggingPrefs": {"browser": "WARNING"},
        });
        let created = post(
            &format!("{url}/session"),
            &json!({"capabilities": {"alwaysMatch": wanted}}),
        );
        let id = created["sessionId"].as_str().expect("a session");
        let browser = Self {
            session: format!("{url}/session/{id}"),
            _driver: driver,
        };
        browser.resize(1280, 800);
        Some(browser)
    }

    /// Loads a page.
    #[track_caller]
    pub fn open(&self, url: &str) {
        self.command("url", json!({"url": url}));
    }

    /// The value of a JavaScript expression in the page.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.command(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// Waits until the visible text of the elements that match `selector` has `part`. Returns that text.
    #[track_caller]
    pub fn wait_text(&self, selector: &str, part: &str) -> String {
        let script = format!(
            "[...document.querySelectorAll({})].map(it => it.innerText).join('\\n')",
            json!(selector)
        );
        eventually(&format!("{selector} shows {part:?}"), || {
            let text = self.eval(&script).as_str().unwrap_or_default().to_owned();
            if text.contains(part) {
                Ok(text)
            } else {
                Err(text)
            }
        })
    }

    /// Presses each of `keys`. A tab and a newline stand for Tab and Enter.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let keys = keys.replace('\t', "\u{e004}").replace('\n', "\u{e007}");
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|type_| json!({"type": type_, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.command("actions", json!({"actions": [keyboard]}));
    }

    /// Presses Tab until the element with this text has the focus, and then Enter.
    #[track_caller]
    pub fn activate(&self, text: &str) {
        eventually(&format!("Tab reaches {text:?}"), || {
            self.press("\t");
            self.eval("document.activeElement.innerText") == text
        });
        self.press("\n");
    }

    /// Sets the size of the viewport.
    pub fn resize(&self, width: u32, height: u32) {
        let params =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.command(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    /// The warnings and errors in the console since the last call, such as what a Content-Security-Policy blocked.
    pub fn console(&self) -> Value {
        self.command("se/log", json!({"type": "browser"}))
    }

    /// Saves the whole page as `NAME.png` in the folder that `RELSYNC_SCREENSHOTS` names, if it is set.
    pub fn screenshot(&self, name: &str) {
        if let Some(dir) = std::env::var_os("RELSYNC_SCREENSHOTS") {
            let clip = self.eval(
                "{x: 0, y: 0, width: innerWidth, height: document.body.scrollHeight, scale: 1}",
            );
            let params = json!({"captureBeyondViewport": true, "clip": clip});
            let taken = self.command(
                "goog/cdp/execute",
                json!({"cmd": "Page.captureScreenshot", "params": params}),
            );
            let png = BASE64_STANDARD.decode(taken["data"].as_str().unwrap_or_default());
            let path = std::path::Path::new(&dir).join(format!("{name}.png"));
            std::fs::write(path, png.expect("a screenshot")).expect("write a screenshot");
        }
    }

    #[track_caller]
    fn command(&self, path: &str, body: Value) -> Value {
        post(&format!("{}/{path}", self.session), &body)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = http::send(http::client(None).request(Method::DELETE, &self.session));
    }
}

#[track_caller]
fn post(url: &str, body: &Value) -> Value {
    match http::send(http::client(None).post(url).json(body)).and_then(http::Response::success) {
        Ok(response) => response.json()["value"].take(),
        Err(error) => panic!("{url} failed: {error}"),
    }
}
