"""Chromium and Firefox behind one WebDriver API. Playwright drives only its own build of Firefox."""

import os

from selenium import webdriver

from deploy.local.programs import find_executable
from tests.support.browser import OFFLINE_FLAGS
from tests.support.web import BROWSER_USER_AGENT

INSECURE_HOST = "site.test"
"""Resolves to 127.0.0.1 in these browsers. Unlike that address, it is not a secure context over HTTP."""

_FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "browser.newtabpage.enabled": False,
    "dom.ipc.keepProcessesAlive.web": 1,
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.security.https_first": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.forceResolve": "127.0.0.1",
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "ui.prefersReducedMotion": 1,
    "toolkit.telemetry.enabled": False,
}


def _require_executable(*names):
    path = next(filter(None, map(find_executable, names)), None)
    assert path, f"these tests need {names[0]} on PATH"
    return path


def start_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = _require_executable("chromium", "chromium-browser", "google-chrome")
    for argument in (
        *OFFLINE_FLAGS,
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        "--headless",
        "--window-size=500,400",
        "--disable-gpu",
        "--no-proxy-server",
        f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-agent={BROWSER_USER_AGENT}",
    ):
        options.add_argument(argument)
    return webdriver.Chrome(options, webdriver.ChromeService(_require_executable("chromedriver")))


def start_firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = _require_executable("firefox-esr", "firefox")
    for argument in ("--headless", "--width=500", "--height=400"):
        options.add_argument(argument)
    for name, value in _FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(_require_executable("geckodriver")))
