"""Opens a starting dashboard in Chromium, and fails unless it shows a finding from the samples."""

import shutil
import sys
import time

from playwright.sync_api import Error, sync_playwright

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    for _ in range(120):
        try:
            page.goto(sys.argv[1])
            break
        except Error:  # not listening yet
            time.sleep(0.5)
    page.get_by_text("dropped it on entry").first.wait_for(timeout=120_000)
