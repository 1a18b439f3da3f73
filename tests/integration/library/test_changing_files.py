"""Files and folders that a factory reads count without being named."""

import contextlib
import os
import shutil
import sqlite3

import numpy as np
import pytest

import datalayer

# Arrow opens files without Python seeing it.
NATIVE = "import pyarrow\ndef native(path): return pyarrow.OSFile(str(path)).read().decode()\n"
HERE = "HERE = Path(__file__).parent\n"

ONE_FILE = {
    "open": "def make(): return [open('data/a.txt').read()]",
    "a generator": "def make(): yield Path('data', 'a.txt').read_text()",
    "beside the code": HERE + "def make(): return [(HERE / 'data' / 'a.txt').read_text()]",
    "a computed name": "def make(): return [open(''.join(reversed('txt.a/atad'))).read()]",
    "lazily, in a library": "def make(): return map(Path.read_text, [Path('txt.a/atad'[::-1])])",
    "a thread": "from concurrent.futures import ThreadPoolExecutor as T\n"
    "def make():\n with T() as t: return [t.submit(lambda: open('txt.a/atad'[::-1]).read()).result()]",
    "a forked child": "import multiprocessing as m\ndef read(p): return open(p[::-1]).read()\n"
    "def make():\n with m.get_context('fork').Pool(1) as pool: return pool.map(read, ['txt.a/atad'])",
    "a command": "def make(): return [subprocess.check_output(['cat', 'txt.a/atad'[::-1]], text=True)]",
    "a remembered result": "import functools\n@functools.cache\n"
    "def read(): return open('txt.a/atad'[::-1]).read()\nread()\ndef make(): return [read()]",
    "native, a constant": NATIVE + "def make(): return [native('data/a.txt')]",
    "native, a default": NATIVE + "def make(path=Path('data/a.txt')): return [native(path)]",
    "native, joined": NATIVE + HERE + "def make(): return [native(os.path.join(HERE, 'data', 'a.txt'))]",
    "native, __file__": NATIVE + "def make(): return [native(Path(__file__).parent / 'data/a.txt')]",
    "native, in a helper": NATIVE + HERE + "def read(root): return native(f'{root}/data/a.txt')\n"
    "def make(): return [read(HERE)]",
    "native, in a list": NATIVE + "PATHS = ['data/a.txt'] * 100\ndef make(): return map(native, PATHS)",
    "native, in an object": NATIVE + "class R:\n def __init__(s, p): s.p = p\nR = [R('data/a.txt')]\n"
    "def make(): return [native(r.p) for r in R]",
}
A_FOLDER = {
    "listdir": "def make(): return [open(f'data/{n}').read() for n in sorted(os.listdir('atad'[::-1]))]",
    "iterdir": HERE + "def make(): return [p.read_text() for p in sorted((HERE / 'data').iterdir())]",
    "glob": "def make(): return [open(p).read() for p in sorted(glob.glob('txt.*/atad'[::-1]))]",
    "rglob from the top": HERE + "def make(): return [p.read_text() for p in sorted(HERE.rglob('?.txt'))]",
    "walk": "def make(): return [open(f'{d}/{n}').read() for d, _, f in os.walk('data') for n in sorted(f)]",
    "an argument": "def make(top=Path('data')): return [p.read_text() for p in sorted(top.glob('*'))]",
    "listed, read natively": NATIVE + "def make(): return map(native, sorted(Path('atad'[::-1]).iterdir()))",
    "listed natively": NATIVE + "import pyarrow.fs as fs\ndef make():\n"
    " found = fs.LocalFileSystem().get_file_info(fs.FileSelector('data'))\n"
    " return [native(p) for p in sorted(each.path for each in found)]",
}


@pytest.fixture
def project(checkout):
    checkout.write("data/a.txt", "one")
    checkout.write("data/b.txt", "two")
    return checkout


@pytest.mark.parametrize("way", ONE_FILE | A_FOLDER)
def test_an_edit_is_seen_and_nothing_else_builds(project, way):
    source = (ONE_FILE | A_FOLDER)[way]
    project.define(source)
    assert project.is_rebuilt()
    os.utime("data/a.txt", (1, 1))
    project.define(f"# A comment.\n{source}")
    project.write("notes.md", "Unrelated.")
    assert not project.is_rebuilt(), project.said
    project.move("elsewhere")
    assert not project.is_rebuilt(), project.said
    before = os.stat("data/a.txt")
    project.write("data/a.txt", "uno")
    os.utime("data/a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.is_rebuilt() and "a.txt changed" in project.said[0]
    project.write("data/a.txt", "one")
    assert not project.is_rebuilt()
    project.write("data/c.txt", "three")
    assert project.is_rebuilt() == (way in A_FOLDER)
    os.remove("data/b.txt")
    assert project.is_rebuilt() == (way in A_FOLDER)
    expected = project.direct()
    project.move("without the data")
    shutil.rmtree("data")
    if "remembered" not in way:  # That one reads the file when it is imported.
        assert project.call() == expected and not project.has_built
        os.mkdir("data")
        project.write("data/.gitkeep", "")
        assert project.call() == expected and not project.has_built


@pytest.mark.parametrize(
    "test",
    [
        "if os.path.exists('extra.txt'): yield open('extra.txt').read()",
        "try: yield open('extra.txt').read()\n except FileNotFoundError: pass",
    ],
)
def test_an_optional_file_counts_when_it_comes_and_when_it_goes(project, test):
    project.define(f"def make():\n yield open('data/a.txt').read()\n {test}")
    project.write("extra.txt", "more")
    assert project.is_rebuilt()
    os.remove("extra.txt")
    assert project.is_rebuilt()
    project.write("extra.txt", "other")
    assert project.is_rebuilt()


@pytest.mark.parametrize(
    "test", ["os.path.exists(p)", "Path(p).is_file()", "Path(p).exists() and os.path.getsize(p)"]
)
def test_a_file_that_the_data_names_counts_even_if_it_is_only_tested_for(project, test):
    project.write("index.txt", "data/a.txt data/b.txt data/c.txt")
    project.define(f"def make(): return [p for p in open('index.txt').read().split() if {test}]")
    stat = os.stat
    assert project.is_rebuilt()
    project.write("data/c.txt", "three")
    assert project.is_rebuilt()
    os.remove("data/a.txt")
    assert project.is_rebuilt() and os.stat is stat


def test_records_that_hold_paths_in_the_checkout_follow_it(project):
    project.define(HERE + "def make(): return sorted(map(str, (HERE / 'data').iterdir()))")
    assert project.is_rebuilt()
    project.move("elsewhere")
    assert project.is_rebuilt()


@pytest.mark.parametrize(
    "opening",
    [
        "def make(): return [n for n, in sqlite3.connect('a.db').execute('select n from t')]",
        "DB = sqlite3.connect('a.db')\ndef make(): return [n for n, in DB.execute('select n from t')]",
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_sqlite_file_counts_with_its_log(checkout, opening):
    checkout.define(f"import sqlite3\n{opening}")
    with contextlib.closing(sqlite3.connect("a.db", isolation_level=None)) as writer:
        writer.executescript("pragma journal_mode=wal; create table t(n); insert into t values (1)")
    assert checkout.is_rebuilt()
    with contextlib.closing(sqlite3.connect("a.db", isolation_level=None)) as writer:
        writer.execute("insert into t values (2)")
        assert checkout.is_rebuilt()


def test_an_open_archive_counts_by_its_file(checkout):
    checkout.define("import numpy\nDATA = numpy.load('a.npz')\ndef make(): return DATA['n']")
    for number in (1, 2):
        np.savez("a.npz", n=[number])
        assert checkout.is_rebuilt()


def test_a_second_rank_builds_nothing_if_its_rank_is_only_shown(checkout, monkeypatch):
    checkout.define("""
        from tqdm import tqdm

        def make():
            rank = int(os.environ.get("APP_RANK", 0))
            if rank == 0:
                print("Building")
            return tqdm(range(3), disable=os.getenv("APP_RANK") != "7")
    """)
    for rank in "01":
        monkeypatch.setenv("APP_RANK", rank)
        assert checkout.is_rebuilt() == (rank == "0")


def test_a_link_that_is_turned_to_another_folder_is_a_change(project):
    project.write("next/a.txt", "uno")
    os.symlink("data", "current")
    project.define("def make(): return [open('current/a.txt').read()]")
    assert project.is_rebuilt()
    os.remove("current")
    os.symlink("next", "current")
    assert project.is_rebuilt()


OWN_WORK = {
    "a log": "with open('data/log', 'a') as log: log.write('ran')",
    "a temporary folder": "with tempfile.TemporaryDirectory() as d: "
    "shutil.copy('data/a.txt', d); os.listdir(d)",
    "a scratch file": "Path('data/x').write_text('1'); Path('data/x').read_text(); os.remove('data/x')",
    "a download": "os.makedirs('got', exist_ok=True); "
    "shutil.copy('data/a.txt', 'got/x'); open('got/x').read()",
    "a count": "p = Path('n.txt'); p.write_text(str(int(p.read_text() if p.exists() else 0) + 1))",
    "a native download": "subprocess.run(['cp', 'data/a.txt', 'copy.txt']); open('copy.txt').read()",
    "the system's files": "open('/proc/uptime').read(); open(json.__file__).read(); import wave",
}


@pytest.mark.parametrize("work", OWN_WORK)
@pytest.mark.parametrize("parts", [None, [1, 2, 3]])
def test_what_the_factory_itself_does_builds_nothing(project, work, parts):
    project.define(
        f"def make(part=0, top='data'):\n {OWN_WORK[work]}\n return [open(top + '/a.txt').read(), top]"
    )
    project.call(parts=parts)
    project.call(parts=parts)
    assert not project.has_built, project.said


def test_a_file_that_the_factory_fetched_counts_as_it_left_it(project):
    project.define("""
        def make():
            if not os.path.exists("got.txt"):
                Path("got.txt").write_text("fetched")
            return [Path("got.txt").read_text()]
    """)
    assert project.is_rebuilt()
    project.write("got.txt", "mended")
    assert project.is_rebuilt()


def test_a_tree_can_be_left_out(project):
    project.define(A_FOLDER["walk"])
    assert project.call() == ["one", "two"]
    project.write("data/a.txt", "uno")
    assert project.call(unwatched="data") == ["one", "two"]
    assert project.call() == ["uno", "two"]


def test_only_the_joined_path_is_watched_and_not_all_of_its_root(project):
    project.write("data/other/x.txt", "1")
    project.define(NATIVE + "def make(root='data'):\n root = Path(root)\n return [native(root / 'a.txt')]")
    assert project.is_rebuilt()
    project.write("data/other/x.txt", "22")
    assert not project.is_rebuilt()


def test_a_storage_inside_a_watched_folder_is_left_out(project):
    project.storage_root = project.folder / "data" / "cache"
    project.define("def make(top='data'): return [p.read_text() for p in sorted(Path(top).rglob('*.txt'))]")
    assert project.is_rebuilt()
    datalayer.open_storage(project.storage_root).submit([1], "another", 1)
    assert not project.is_rebuilt()


def test_sources_adds_what_nothing_else_shows(project):
    project.define(NATIVE + "def make(): return [native('txt.a/atad'[::-1])]")
    project.call()
    project.write("data/a.txt", "uno")
    assert project.is_rebuilt(sources="data/*.txt")
    project.write("data/a.txt", "eins")
    assert project.is_rebuilt(sources="data/*.txt")


def test_a_long_list_of_files_is_stored_beside_the_manifest(project):
    for number in range(500):
        project.write(f"data/{number}.txt", str(number))
    project.define(A_FOLDER["walk"])
    assert project.is_rebuilt()
    (table,), (manifest,) = project.storage_root.rglob("*.zst"), project.storage_root.rglob("0*.json")
    assert manifest.stat().st_size < 5000
    table.write_bytes(b"damaged")
    assert project.is_rebuilt() and "missing or damaged" in project.said[0]
    project.write("data/77.txt", "78")
    assert project.is_rebuilt() and "file data/77.txt changed" in project.said[0]


PARTS = {
    "paths": ("sorted(Path('days').glob('*.txt'))", "part.read_text()"),
    "absolute paths": ("sorted(HERE.glob('days/*.txt'))", "native(part)"),
    "numbers": ("range(len(os.listdir('days')))", "open(f'days/day-{part}.txt').read()"),
    "numbers, natively": ("range(len(os.listdir('days')))", "native(HERE / 'days' / f'day-{part}.txt')"),
    "names": ("sorted(os.listdir('days'))", "native(HERE / 'days' / part)"),
}


@pytest.mark.parametrize("kind", PARTS)
def test_a_part_is_built_again_for_its_own_file_and_all_for_a_shared_one(project, kind):
    parts, read = PARTS[kind]
    project.define(
        f"{NATIVE}{HERE}import functools\nOPTIONS = dict(parts={parts})\n"
        "@functools.cache\ndef shared(): return open('txt.a/atad'[::-1]).read()\n"
        f"def make(part): return [shared() + {read}]"
    )

    def built_parts():
        return int(project.said[0].split()[1]) if project.is_rebuilt() else 0

    for day in range(3):
        project.write(f"days/day-{day}.txt", str(day))
    assert built_parts() == 3
    project.move("elsewhere")
    assert built_parts() == 0
    project.write("days/day-1.txt", "7")
    assert built_parts() == 1
    project.write("days/day-3.txt", "3")
    assert built_parts() == 1
    project.write("data/a.txt", "uno")
    assert built_parts() == 4
    if "paths" in kind:
        expected = project.direct()
        shutil.rmtree("days")
        assert project.call() == expected


def test_the_records_of_a_part_that_grows_keep_their_sides(storage, tmp_path):
    paths = [tmp_path / "a.txt", tmp_path / "b.txt"]
    make = storage.cacheable("d", 1, parts=paths)(lambda path: range(*map(int, path.read_text().split())))
    paths[1].write_text("1000 1200")
    held_out = []
    for length in (200, 210, 300):
        paths[0].write_text(f"0 {length}")
        held_out.append({int(n) for n in make().split([0.8, 0.2], seed=1)[1] if not 200 <= n < 1000})
    assert held_out[0] == held_out[1] == held_out[2] and len(held_out[0]) > 60
