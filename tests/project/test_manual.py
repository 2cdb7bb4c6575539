"""The manual is true: its examples run, its links lead somewhere, and its reference is whole.

CONTRIBUTING.md says how a page marks its blocks.
"""

import contextlib
import doctest
import io
import json
import os
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import manual
import numpy as np
import partita
import pytest
from conftest import _run, unavailable
from manual import PAGES, ROOT

REFERENCE = ROOT / "docs/reference/commands.md"
EXAMPLES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
MOST_EXCUSES = 6


def name(page):
    return str(page.relative_to(ROOT))


def to_run(page):
    return [b for b in manual.blocks(page) if not b.excuse and b.language != "rust"]


def matches(shown, printed):
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)


class Reader:
    """Follows one page from the top, in an empty folder, with one Python session."""

    def __init__(self, page, tools, monkeypatch, request):
        self.page, self.session = page, types.ModuleType("manual_page")
        self.request, self.tools, self.printed = request, tools, ""
        vars(self.session).update(np=np, partita=partita)
        monkeypatch.setitem(sys.modules, self.session.__name__, self.session)
        monkeypatch.syspath_prepend(Path.cwd())
        # A real job's variables would send the examples to its nodes.
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("SLURM_")} | {
            "PATH": manual.commands_in(tools),
            "OPENBLAS_NUM_THREADS": "1",
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        }

    def follow(self, block):
        if block.file:
            Path(block.file).write_text(block.text)
        match block.language:
            case "python" | "sh" if block.file:
                later = (b.text for b in to_run(self.page) if b.line > block.line)
                used = rf"{re.escape(block.file)}|from {Path(block.file).stem} import"
                assert any(re.search(used, text) for text in later), f"nothing runs {block.file}"
            case "python":
                # Partita reads a function's source, so that must be in a file.
                source = self.tools / f"line_{block.line}.py"
                source.write_text(block.text)
                with contextlib.redirect_stdout(io.StringIO()) as printed:
                    exec(compile(block.text, str(source), "exec"), vars(self.session))
                self.printed = printed.getvalue()
            case "text":
                assert matches(block.text, self.printed), self.printed
            case "sh":
                self.shell(block.text)
            case "console":
                for step in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
                    command, _, shown = step.partition("\n")
                    assert matches(shown, self.shell(command))
            case "toml":
                Path("example.toml").write_text(block.text)
                partita.Cluster.from_file("example.toml")
            case "json":
                partita.schedule(json.loads(block.text))
            case other:
                pytest.fail(f"there is no way to run a block of {other!r}")

    def shell(self, script):
        if re.search("mpiexec|launch|sbatch|srun|run -n", script) and not shutil.which(
            "mpiexec.openmpi"
        ):
            unavailable("mpiexec.openmpi is missing: install Debian's openmpi-bin package")
        is_job = re.match("sbatch|srun", script)
        slurm = self.request.getfixturevalue("slurm") if is_job else None
        environment = self.environment | (slurm.variables if slurm else {})
        done = _run(["bash", "-e", "-o", "pipefail", "-c", script], environment)
        print(script, done.stdout, done.stderr, sep="\n")
        assert done.returncode == 0
        if slurm:
            assert slurm.last_outcome() == "COMPLETED", [*map(Path.read_text, Path().glob("*.out"))]
        return done.stdout


@pytest.mark.parametrize("page", [page for page in EXAMPLES if to_run(page)], ids=name)
def test_the_examples_run(page, tmp_path_factory, tmp_path, monkeypatch, request):
    if page.name == "gpus.md":
        request.getfixturevalue("opencl")
        monkeypatch.setenv("PARTITA_CACHE_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    reader = Reader(page, tmp_path_factory.mktemp("tools"), monkeypatch, request)
    for block in to_run(page):
        print(f"{name(page)}:{block.line}")
        reader.follow(block)


def test_few_examples_are_excused():
    excused = [(name(p), b.excuse) for p in EXAMPLES for b in manual.blocks(p) if b.excuse]
    assert len(excused) <= MOST_EXCUSES, excused


def test_rust_examples_are_doctests():
    with_rust = [name(p) for p in PAGES if any(b.language == "rust" for b in manual.blocks(p))]
    crate = (ROOT / "crates/partita/src/lib.rs").read_text()
    assert with_rust == re.findall(r'include_str!\("../../../(.*?)"\)', crate)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_and_paths_lead_somewhere(page):
    for target, anchor in manual.links(page):
        assert target.exists()
        assert not anchor or anchor in manual.anchors(target), f"{name(target)}#{anchor}"
    folders = "benchmarks|crates|docs|examples|fuzz/src|python|scripts|tests"
    for path in re.findall(rf"`((?:{folders})/[\w./-]+)", manual.prose(page)):
        assert (ROOT / path).exists()


def test_the_readme_lists_every_page():
    listed = {target for target, _ in manual.links(ROOT / "README.md")}
    assert {name(page) for page in PAGES if page not in listed} == {"README.md"}


def section(title):
    found = re.search(rf"^#+ {title}\n(.*?)(?=^#|\Z)", manual.prose(REFERENCE), re.M | re.S)
    assert found, f"the reference has no section {title}"
    return found[1]


def test_the_python_reference_is_that_of_the_docstrings():
    subprocess.run([sys.executable, ROOT / "scripts/write-reference", "--check"], check=True)


def test_the_python_reference_has_every_member_and_option():
    rows = set(re.findall(r"^\| `(\w+)", (REFERENCE.parent / "python.md").read_text(), re.M))
    members = {*vars(partita.Plan), *vars(partita.Cluster), *partita.Run._fields}
    members |= {*partita.SpmdOptions.__annotations__, *partita.errors.__all__}
    assert {member for member in members if member[0] != "_"} - rows == set()


def test_the_site_builds_with_every_page_and_no_warning(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/build-site", tmp_path], check=True)
    index = json.loads((tmp_path / "site/search.json").read_text())
    searched = {entry["location"].partition("#")[0] for entry in index["items"]}
    built = {name(page).replace("README", "index").replace(".md", ".html") for page in PAGES}
    assert built - searched == set()
    in_menu = re.findall(r"\S+\.md$", (ROOT / "docs/site.yml").read_text(), re.MULTILINE)
    assert sorted(in_menu) == sorted(map(name, PAGES))


def test_the_reference_has_every_flag(capfd):
    def usage(*words):
        assert partita._native.run_command(["partita", *words, "-h"]) == 0
        return capfd.readouterr().out

    commands = set(re.findall(r"^  ([a-z]+) ", usage(), re.MULTILINE)) - {"help"}
    assert "run" in commands
    for command in commands:
        flags = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", usage(command), re.MULTILINE))
        documented = re.findall(r"`(?:-\w, )?(--[\w-]+)", section(f"`partita {command}.*?`"))
        assert set(documented) == flags - {"--help"}, command


def test_the_reference_has_every_variable():
    sources = [*ROOT.glob("crates/*/src/**/*.rs"), *ROOT.glob("python/**/*.py")]
    read = {v for path in sources for v in re.findall(r'"(PARTITA_\w+)"', path.read_text())}
    assert set(re.findall(r"^\| `(PARTITA_\w+)", section("Environment"), re.MULTILINE)) == read
