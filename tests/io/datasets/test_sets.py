import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pooch
import pytest
from scipy.io import loadmat

from bayesmotion.io import datasets
from bayesmotion.io.datasets import downloads
from bayesmotion.trials.events import events_of

CONTENT = b"1 2 3 4\n5 1 2 3\n2 9 4 1\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server, whose one address is the whole registry."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.send_response(served.status)
            self.end_headers()
            self.wfile.write(served.content)

        def log_message(self, *_):
            pass

    served = HTTPServer(("127.0.0.1", 0), Handler)
    served.requests, served.status, served.content = 0, 200, CONTENT
    served.address = f"http://127.0.0.1:{served.server_port}/a.4d"
    served.file = tmp_path / "cmu" / "86_01_four_angles.txt"
    entry = downloads.Entry(hashlib.sha256(CONTENT).hexdigest(), served.address)
    monkeypatch.setattr(downloads, "registry", lambda: {"cmu/86_01_four_angles.txt": entry})
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path)
    monkeypatch.delenv("BAYESMOTION_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()


def test_a_file_is_downloaded_once_and_again_if_damaged(server, capsys):
    for _ in range(2):
        trials = datasets.cmu_86("86_01", progressbar=False)
    assert (server.requests, trials.values[0, 1].tolist()) == (1, [5, 1, 2, 3])
    assert "NSF" in trials.attrs["source"] and not capsys.readouterr().err.strip()
    server.file.write_bytes(CONTENT[:8])
    assert datasets.cmu_86("86_01").n_frames == 3


@pytest.mark.parametrize("fault", ["checksum", "HTTPError", "ConnectionError"])
def test_a_failed_download_says_what_to_put_where(server, monkeypatch, fault):
    server.content, server.status = b"changed", 404 if fault == "HTTPError" else 200
    if fault == "ConnectionError":
        monkeypatch.setattr(server, "verify_request", lambda *_: False)  # hangs up
    advice = re.escape(f"Save {server.address} as {server.file}")
    with pytest.raises(ValueError, match=f"{fault}.*{advice}.*BAYESMOTION_DATA"):
        datasets.cmu_86("86_01", progressbar=False)
    assert not list(server.file.parent.iterdir())


def test_the_users_folder_is_checked_and_never_written(server, monkeypatch, tmp_path):
    monkeypatch.setenv("BAYESMOTION_DATA", str(tmp_path))
    with pytest.raises(ValueError, match="is missing"):
        datasets.cmu_86("86_01")
    server.file.parent.mkdir()
    server.file.write_bytes(b"mine")
    with pytest.raises(ValueError, match="wrong checksum"):
        datasets.cmu_86("86_01")
    assert (server.requests, server.file.read_bytes()) == (0, b"mine")


def test_unknown_choices_list_the_known_ones(server):
    with pytest.raises(ValueError, match="'deep_squat', 'hurdle_step', not 'lunge'"):
        datasets.uiprmd("lunge")


def test_every_address_is_pinned_to_a_commit():
    files = datasets.files()
    assert len(files) == 412 and files["address"].is_unique
    assert files["address"].str.fullmatch(r"https://\S+/[0-9a-f]{40}/\S+").all()


def test_uiprmd(data_dir):
    trials = datasets.uiprmd("hurdle_step", subject=[3, 7])
    (trial,) = trials[
        (trials.subject == 7) & (trials.technique == "incorrect") & (trials.repetition == 4)
    ]
    raw = pd.read_csv(data_dir / "uiprmd" / "m02_s07_e04_angles_inc.txt.gz", header=None).values
    columns = np.add.outer([21, 30, 45, 48, 57, 60, 69, 72], range(3)).ravel()
    np.testing.assert_allclose(trial[: len(raw)], raw[:, columns])
    assert (len(trials), trial.rate, trial.joint[12], trial.unit[0]) == (
        40,
        100,
        "left_tibia",
        "deg",
    )
    assert datasets.uiprmd(subject=1, technique="correct", channels="all").shape[::2] == (20, 117)


def test_walks_and_jogs_are_labelled_as_the_amc_file_is(data_dir):
    trials, walk = datasets.cmu_walk_jog(), datasets.cmu_amc("35_01")
    np.testing.assert_allclose(trials[0, :90], walk.sel(channel=trials.channel)[0, ::4], atol=1e-9)
    assert (len(trials), (trials.gait == "jog").sum()) == (33, 10)


def test_the_other_sets(data_dir):
    exercises, stored = (
        datasets.mocap6(),
        loadmat(data_dir / "mocap6/mocap6.mat", simplify_cells=True),
    )
    codes = stored["DataBySeq"][3]["TrueZ"]
    assert len(events_of(exercises)[3]) == 1 + np.count_nonzero(np.diff(codes))
    for label, time in events_of(exercises)[3]:
        assert stored["ActionNames"][codes[round(10 * time)] - 1] == label
    emg = datasets.emg_sit_to_stand()
    assert (emg.shape, len(set(emg.subject.values))) == ((99, 100, 12), 20)
    assert list(datasets.cmu_86().n_frames) == [4579, 10617, 8702, 5674]
