import json
import re
import runpy

import pytest
from PIL import Image

from rltrain.config.nesting import is_under, leaves
from tests.helpers import ROOT, compose

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_keys_that_the_text_names_exist():
    listed = (ROOT / "docs" / "keys.md").read_text(encoding="utf-8")
    keys = set(re.findall(r"^\| `(.*?)` \|", listed, re.MULTILINE))
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    named = re.findall(r"[` ']((?:algo|env|network|device|eval|log|checkpoint)\.[\w.]+)=", text)
    for key in {key.replace("eval.env.", "env.") for key in named}:
        assert is_under(key, *keys) or any(is_under(each, key) for each in keys), key


def test_the_readme_lists_every_page():
    listed = PAGES[0].read_text(encoding="utf-8").partition("\n## Docs")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in listed] == []


def test_the_speed_figure_shows_todays_table():
    table = runpy.run_path(str(ROOT / "scripts" / "draw_speed.py"))["ratios"]()
    with Image.open(ROOT / "docs" / "speed.png") as picture:
        assert json.loads(picture.info["Description"]) == table, "run scripts/draw_speed.py"


def test_the_page_of_keys_follows_the_yaml_and_explains_every_key():
    page = (ROOT / "docs" / "keys.md").read_text(encoding="utf-8")
    assert page == runpy.run_path(str(ROOT / "scripts" / "list_keys.py"))["page"]()
    explained = re.findall(r"^\| `(.*?)` \| `.*?` \| \S.* \|$", page, re.MULTILINE)
    for algo in (ROOT / "configs" / "algo").glob("*.yaml"):
        values = compose(f"algo={algo.stem}", "env=CartPole-v1", "preset=none").stored()
        keys = {key for key, _ in leaves(values)} - {"preset", "config_version"}
        assert [key for key in keys if not is_under(key, *explained)] == []
