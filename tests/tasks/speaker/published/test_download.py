"""Models by name. Every download is from a server that the test runs."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

from subtools.backend.backend import Backend
from subtools.errors import SubtoolsError
from subtools.models.hub import from_hub
from subtools.tasks.speaker.experiment import load_experiment
from subtools.tasks.speaker.importers import IMPORTERS
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.published import resolve_backend, resolve_model
from subtools.tasks.speaker.published.catalogue import SEGMENTATION, Entry, catalogue
from subtools.tasks.speaker.published.download import cached_file
from subtools.tasks.speaker.published.recognition import CALIBRATIONS
from tests.support import ROOT, refusal, run_tool, save_arrays, scores, sets, write_lines
from tests.tasks.publishers import save_wespeaker, small_resnet

COMMIT = "c0" * 20


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """Serves `files` under any folder, and lists them as Hugging Face does."""

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.agents.add(self.headers["User-Agent"])
        name = re.sub(r"^.*/resolve/\w+/|^.*/", "", path)
        if path.startswith("/api/models/owner/name"):
            files = [
                {"rfilename": name, "lfs": {"sha256": hub.hashes.get(name, sha256(data)), "size": 1, "pointerSize": 1}}
                for name, data in hub.files.items()
            ]
            listing = {"id": "owner/name", "sha": COMMIT, "cardData": {"license": "cc-by-4.0"}, "siblings": files}
            data = json.dumps(listing).encode()
        elif name in hub.files:
            data = hub.files[name]
        else:
            self.send_error(404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        if start and hub.breaks:
            self.send_error(503)
            return
        self.send_response(206 if start else 200)
        for header in {
            "Content-Length": len(data) - start,
            "ETag": f'"{sha256(data)}"',
            "X-Repo-Commit": COMMIT,
        }.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            hub.sent.append((path, start))
            self.wfile.write(data[start : 1000 if hub.breaks else None])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(shared, monkeypatch, tmp_path):
    """Publishes a small WeSpeaker model, which the catalogue knows as `small` while the test runs."""
    from huggingface_hub import constants

    weights = save_wespeaker(small_resnet(shared), "ResNet34", {"embed_dim": 16})
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.url, hub.sent, hub.hashes, hub.breaks = f"http://127.0.0.1:{hub.server_port}", [], {}, False
        hub.agents = set()
        hub.files = {path.name: path.read_bytes() for path in weights.parent.iterdir()}
        config = {"model": "ResNet34", "model_args": {"embed_dim": 16}}
        facts = {"licence": "Ours-1.0", "training_data": "none", "parameters": 0.1, "config": config}
        facts |= {"network": "ResNet34", "toolkit": "wespeaker"}
        entry = Entry(name="small", address=f"{hub.url}/v1", files=[weights.name], **facts)
        monkeypatch.setitem(catalogue(), "small", replace(entry, sha256=sha256(weights.read_bytes())))
        for name in ("SUBTOOLS_OFFLINE", "SUBTOOLS_MIRROR", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        # The library would otherwise ask the real hub what to report, and use the user's token and cache.
        switches = {"HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_OFFLINE": False}
        for name, value in (switches | {"HF_HUB_CACHE": str(tmp_path / "hf")}).items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.shutdown()


def change_entry(**facts):
    catalogue()["small"] = replace(catalogue()["small"], **facts)


def identity(name):
    return ModelDescription(resolve_model(name)).identity()


def failure(name):
    with pytest.raises(SubtoolsError) as raised:
        resolve_model(name)
    assert not list(Path("cache/models").glob("*"))
    return str(raised.value)


def test_the_catalogue_is_sound_and_is_listed():
    listed = {entry["name"]: entry for entry in json.loads(run_tool("list-models", "--json").out)}
    assert listed["campplus"]["files"] == ["campplus_cn_en_common.pt"]
    assert listed["campplus"]["cached"] is None
    hashes = [entry["sha256"] for entry in listed.values() if entry["sha256"]]
    assert len(set(hashes)) == len(hashes)
    assert all(re.fullmatch("[0-9a-f]{64}", found) for found in hashes)
    shown, manual = run_tool("list-models").out, (ROOT / "docs" / "models.md").read_text()
    for name, entry in listed.items():
        assert entry["toolkit"] in IMPORTERS
        assert entry["address"].startswith(("https://", "hf:"))
        assert set(entry["unconfirmed"]) <= entry.keys()
        assert f"\n{name} " in shown
        assert f"`{name}`" in manual


def test_addresses_are_pinned():
    pinned = re.compile(r"hf:.*@[0-9a-f]{40}|https://.*/v\d+\.\d+\.\d+")
    loose = {one.name for one in (SEGMENTATION, *catalogue().values()) if not pinned.fullmatch(one.address)}
    assert loose == {"wespeaker-redimnet2-b6", "kaldi-voxceleb", "kaldi-sre16"}  # no commit or tag is known


def test_a_path_wins_and_a_mistyped_name_gets_a_suggestion():
    assert "did you mean campplus?" in failure("camplus")
    assert "write hf:owner/name" in failure("hf:name")
    assert "give hf:owner/name" in failure("owner/name")
    Path("exp").mkdir()
    assert resolve_model("exp/absent") == Path("exp/absent")
    Path("campplus").mkdir()
    assert resolve_model("campplus") == Path("campplus")


def test_a_name_is_downloaded_once_and_then_needs_no_network(hub, capsys, monkeypatch, speech):
    with ThreadPoolExecutor(3) as pool:
        (directory,) = set(pool.map(resolve_model, ["small"] * 3))
    assert hub.sent == [("/v1/avg_model.pt", 0)]
    assert hub.agents == {"subtools"}
    assert capsys.readouterr().err.count("licence: Ours-1.0") == 1
    before = {path: path.read_bytes() for path in Path("cache").rglob("*") if path.is_file()}
    assert not [path for path in before if path.name == "avg_model.pt"]
    monkeypatch.setenv("SUBTOOLS_OFFLINE", "true")
    assert "score" in run_tool("verify", "small", *sorted(speech.glob("*.wav"))[:2]).out
    run_tool("import-model", "auto", "small", "copy")
    assert identity("copy") == identity("small")
    assert resolve_model("small") == directory
    after = [path for path in Path("cache").rglob("*") if path.is_file() and "graphs" not in path.parts]
    assert before == {path: path.read_bytes() for path in after}

    directory.rename(directory.with_name("campplus"))
    script = "import sys; from subtools.tasks.speaker.published import resolve_model; resolve_model('campplus')\n"
    assert not subprocess.run([sys.executable, "-c", f"{script}sys.exit('torch' in sys.modules)"]).returncode


@pytest.mark.slow
def test_jobs_share_one_download(hub, monkeypatch):
    monkeypatch.setenv("SUBTOOLS_MIRROR", hub.url)
    script = "from subtools.tasks.speaker.published import resolve_model; print(resolve_model('wespeaker-campplus'))"
    jobs = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(3)]
    assert len({job.communicate()[0] for job in jobs}) == 1
    assert not any(job.returncode for job in jobs)
    assert hub.sent == [("/wespeaker-campplus/avg_model.pt", 0), ("/wespeaker-campplus/config.yaml", 0)]


def test_a_download_resumes_is_checked_and_may_come_from_a_mirror(hub, monkeypatch):
    whole = hub.files["avg_model.pt"]
    hub.files["avg_model.pt"] = whole[:-1] + b"x"
    assert "arrived with the checksum" in failure("small")
    hub.files["avg_model.pt"], hub.breaks = whole, True
    assert "cannot download" in failure("small")
    hub.breaks = False
    monkeypatch.setenv("SUBTOOLS_MIRROR", f"{hub.url}/mirror/")
    resolve_model("small")
    assert hub.sent[-1] == ("/mirror/small/avg_model.pt", 1000)
    shutil.rmtree("cache")
    monkeypatch.setenv("SUBTOOLS_MIRROR", shutil.copytree("theirs", Path("disk/small")).parent.absolute().as_uri())
    assert (resolve_model("small") / "final.params").is_file()


def test_a_mirror_delivers_a_file_in_a_folder_such_as_the_segmentation_model(hub, monkeypatch):
    monkeypatch.setenv("SUBTOOLS_MIRROR", hub.url)
    hub.files["model.onnx"] = b"graph"
    with pytest.raises(SubtoolsError, match=r"arrived with the checksum.* save it as .*onnx/model\.onnx"):
        cached_file(SEGMENTATION)
    hub.sent.clear()
    release = replace(SEGMENTATION, sha256=sha256(b"graph"))
    assert [cached_file(release).read_bytes() for _ in range(2)] == [b"graph"] * 2
    assert hub.sent == [("/segmentation-3.0/onnx/model.onnx", 0)]


def test_settings_that_name_a_model_fetch_it_only_for_work(hub, tiny):
    changes = ["transfer.exist_model=small", "transfer.inherit=true"]
    assert load_experiment(None, changes).transfer.exist_model == "small"
    assert "not been downloaded" in run_tool("show-config", *sets(*changes)).err
    assert not hub.sent
    run_tool("subset-data", "--num-utts=2", tiny / "test", "data")
    run_tool("make-features", "--nj=1", *sets(*changes), "data")
    assert json.loads(Path("data/frontend.json").read_text())["features"]["window_type"] == "hamming"
    experiment = load_experiment(None, changes)
    assert (experiment.transfer.exist_model, experiment.model.encoder) == (str(resolve_model("small")), "resnet34")


def test_a_models_name_stands_for_its_back_end(hub):
    save_arrays("x", dict(zip("ab", np.random.default_rng(0).normal(size=(2, 192)), strict=True)))
    write_lines("trials", ["a b"])
    for backend, out in (("campplus", "named"), (CALIBRATIONS / "campplus", "given")):
        run_tool("score", "--backend", backend, "--calibrated=false", "trials", "x.scp", "x.scp", out)
    assert scores("named") == scores("given")
    assert not hub.sent
    assert "small has no back end" in refusal("score", "--backend=small", "trials", "x.scp", "x.scp", "-")
    Backend().save(shutil.copytree(resolve_model("small"), Path("mine")) / "backend")
    assert resolve_backend("mine") == Path("mine/backend")


@pytest.mark.parametrize("hashed", [True, False])
def test_a_failure_gives_the_command_after_which_the_name_works(hub, monkeypatch, hashed):
    if not hashed:
        change_entry(sha256=None, files=["avg_model.pt", "config.yaml"])
    monkeypatch.setenv("SUBTOOLS_OFFLINE", "true")
    told = failure("small")
    assert "SUBTOOLS_OFFLINE forbids" in told
    assert not hub.sent
    for url in re.findall(r"http://\S+", told):
        name = url.rpartition("/")[2]
        Path(name).write_bytes(hub.files[name])
    run_tool(*shlex.split(re.search("`subtools (.*)`", told)[1]))
    origin = ModelDescription(resolve_model("small")).manifest["imported"]
    assert (origin["name"], origin["licence"]) == ("small", "Ours-1.0")
    assert identity("small") == identity("exp/small")


def test_the_offline_switch_also_stops_transformers(hub, monkeypatch):
    template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", hub.url)
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setenv("SUBTOOLS_OFFLINE", "true")
    with pytest.raises(SubtoolsError, match="SUBTOOLS_OFFLINE is set"), from_hub("owner/name") as transformers:
        transformers.PretrainedConfig.get_config_dict("owner/name")
    assert not hub.agents


def test_a_known_file_gets_its_entrys_front_end_however_it_arrives(hub):
    expected = identity("small")
    shutil.rmtree("cache")
    assert "is the published model small" in run_tool("import-model", "3d-speaker", "theirs", "model").err
    assert identity("model") == expected
    assert "its SHA-256 differs" in refusal("import-model", "--as", "campplus", "auto", "theirs", "other")
    assert not Path("other").exists()


def test_hugging_face_gives_only_the_needed_files(hub, capsys):
    hub.files |= {"README.md": b"Hello", "model.onnx": b"large", "example.wav": b"RIFF"}
    hub.hashes["config.yaml"] = sha256(b"")
    assert "config.yaml of owner/name arrived with the checksum" in failure("hf:owner/name")
    hub.hashes.clear()
    expected = identity("hf:owner/name")
    assert "licence: cc-by-4.0" in capsys.readouterr().err
    assert {path.rpartition("/")[2] for path, _ in hub.sent} == {"name", "avg_model.pt", "config.yaml"}
    assert all(agent.startswith("subtools/") for agent in hub.agents)
    hub.sent.clear()
    assert identity("hf:owner/name") == expected
    assert not hub.sent

    change_entry(address=f"hf:owner/name@{COMMIT}")
    assert identity("small") == expected
    assert hub.sent == [(f"/owner/name/resolve/{COMMIT}/avg_model.pt", 0)]

    ours = resolve_model("small")
    hub.files = {str(path.relative_to(ours)): path.read_bytes() for path in ours.rglob("*") if path.is_file()}
    assert identity("hf:owner/name@v2") == expected


def test_repositories_that_cannot_be_used_are_refused(hub):
    assert "--as hf:owner/absent" in failure("hf:owner/absent")
    hub.files = {"a.pt": hub.files["avg_model.pt"], "b.pt": b"damaged", "config.yaml": hub.files["config.yaml"]}
    assert "as in hf:owner/name/a.pt" in failure("hf:owner/name")
    assert "has no c.pt" in failure("hf:owner/name/c.pt")
    assert "b.pt is damaged" in failure("hf:owner/name/b.pt")
    assert (resolve_model("hf:owner/name/a.pt") / "final.params").is_file()
