"""The page at / in Chromium. With $BATON_SCREENSHOTS set to a folder, it leaves pictures there."""

import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from checkpoints import MODELS, copy_model
from crowd import frozen
from fleet import start_pair
from scripted_model import END_THINK, scripted_model
from server import Server, wait_until
from worker_kills import kill_and_await_replacement

MARKUP = "<img src=x onerror=\"document.title='run'\"> <b>bold</b> &amp; </div><script>alert(1)</script> 北京"
SCRIPTS = {"markup": MARKUP, "ponder": ["Six sevens make forty-two.", END_THINK, "It is 42."]}


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, server, width=1200, height=760, scheme="light"):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        self.driver.get(server.url)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
        return self.driver.execute_script(script, selector)

    def expect(self, selector, holds):
        """`holds` is the text of the last element that matches, or a test of it."""
        test = holds if callable(holds) else holds.__eq__
        wait_until(lambda: any(map(test, self.texts(selector)[-1:])), f"{selector} to be {holds}", 60)

    def set(self, **settings):
        self.find("#settings summary").click()
        for name, value in settings.items():
            self.find(f"#{name}").send_keys(str(value))
        self.find("#settings summary").click()

    def send(self, text):
        self.find("#prompt").send_keys(text, Keys.ENTER)

    def ask(self, text):
        before = len(self.texts(".assistant > small"))
        self.send(text)
        wait_until(lambda: len(self.texts(".assistant > small")) > before, "the answer", 60)
        return self.texts(".assistant > .text")[-1]

    def shoot(self, name):
        if folder := os.environ.get("BATON_SCREENSHOTS"):
            self.driver.save_screenshot(str(Path(folder, f"{name}.png")))


@pytest.fixture(scope="module")
def driver():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in "headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "no-proxy-server":
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def page(driver):
    """No script may fail, and nothing may run into the policy."""
    yield Page(driver)
    driver.get("about:blank")
    assert [entry for entry in driver.get_log("browser") if entry["source"] != "network"] == []


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    model = scripted_model(tmp_path_factory.mktemp("model"), SCRIPTS)
    with Server(model, "--served-model-name", "<i>scripted</i>") as server:
        yield server


def test_text_stays_text_and_reasoning_stands_apart(page, scripted):
    page.open(scripted)
    page.expect("#model", "<i>scripted</i>")
    assert page.ask("markup") == MARKUP
    assert not page.find(".reasoning").is_displayed()
    assert page.ask("ponder") == "It is 42."
    assert page.texts(".reasoning div")[-1] == "Six sevens make forty-two."
    page.ask(MARKUP)
    assert page.texts(".user")[-1] == MARKUP
    assert page.texts("#turns :is(img, b, script), header i") == []
    assert page.driver.title == "baton"
    page.shoot("light")


def test_it_fits_a_phone_and_follows_the_dark(page, scripted):
    page.open(scripted)
    light = page.find("body").value_of_css_property("background-color")
    page.open(scripted, 360, 720, "dark")
    assert page.find("body").value_of_css_property("background-color") != light
    page.ask("markup")
    page.ask("ponder")
    for part in "#send", "#prompt", "#clear", "#speed", "#workers", ".assistant":
        box = page.find(part).rect
        assert 0 <= box["x"] < box["x"] + box["width"] <= 360 and box["y"] + box["height"] <= 720, part
    page.shoot("phone")


def test_the_vitals_are_live_and_stop_ends_the_request(page, tmp_path):
    endless = {"eos_token_id": None, "max_position_embeddings": 131072}
    files = {"generation_config.json": "{}", "tokenizer_config.json": {"eos_token": None}}
    with Server(copy_model("llama", tmp_path, endless, files), "--threads", 1) as server:
        page.open(server)
        page.expect("#workers b", "1/1")
        page.set(temperature=0)
        page.send("Go on")
        page.expect(".assistant > .text", bool)
        page.expect("#speed b", lambda text: text != "0")
        with frozen(server):
            page.expect("#queue small", "1 running")
            page.expect("#cache b", lambda text: text != "0")
            page.find("#stop").click()
            page.expect(".assistant > small", lambda text: text.endswith("stopped"))
        page.expect("#queue small", "0 running")
        assert 'finished_reason="abort"' in next(
            line
            for line in server.get("/metrics").text.splitlines()
            if "success" in line and line.endswith(" 1.0")
        )
        assert page.find("#send").is_displayed()
        page.expect("#workers > small", "replacements: 0")
        kill_and_await_replacement(server)
        page.expect("#workers > small", "replacements: 1")
    page.expect("#health", "unreachable")


def test_it_asks_for_the_key_of_replicas_and_shows_their_refusals(page):
    with Server(MODELS / "llama", "--api-key", "sesame", "-dp", 2) as server:
        page.open(server)
        wait_until(page.find("#key").is_displayed, "the dialog")
        page.find("#key").send_keys("wrong", Keys.ENTER)
        page.expect("#refusal", "The server refused that key.")
        page.shoot("key")
        page.find("#key").send_keys("sesame", Keys.ENTER)
        page.expect("#workers b", "2/2")
        page.driver.refresh()
        page.set(max_tokens=4, temperature=0)
        assert page.ask("Hello")
        page.set(seed=0.5)
        page.ask("Hello")
        page.expect(".failure", lambda text: "seed" in text)


def test_a_conversation_through_the_router_is_that_of_the_api(page):
    with start_pair(MODELS / "llama", router=True, prefill=["-tp", 2]) as pair:
        page.open(pair.front, scheme="dark")
        page.expect("#workers b", "3/3")
        page.set(system="Be brief.", max_tokens=24, seed=7)
        messages = [{"role": "system", "content": "Be brief."}]
        for question in "Hello", "And then?":
            messages.append({"role": "user", "content": question})
            answer = pair.front.chat(messages, max_tokens=24, seed=7)["choices"][0]["message"]["content"]
            assert page.ask(question) == answer
            messages.append({"role": "assistant", "content": answer})
        assert sorted(row.split()[0] for row in page.texts("#workers li")) == ["decode", "prefill"]
        page.shoot("router")
        page.find("#clear").click()
        assert page.texts("#turns > *") == []
