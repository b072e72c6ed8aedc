"""Execute notebooks: `python notebooks/run.py [--store] [NOTEBOOK...]`."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient


def run(path: Path, store: bool) -> None:
    notebook = nbformat.read(path, as_version=4)
    with TemporaryDirectory() as folder:
        NotebookClient(notebook, timeout=1800, record_timing=False).execute(cwd=folder)
    if store:
        for cell in notebook.cells:
            if cell.cell_type == "code":  # logs and warnings name the folders of whoever ran them
                cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        notebook.metadata.pop("widgets", None)
        nbformat.write(notebook, path)
    print(f"ran {path.name}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all")
    parser.add_argument("--store", action="store_true", help="write the outputs into the notebooks")
    options = parser.parse_args()
    paths = options.notebooks or sorted(Path(__file__).parent.glob("*.ipynb"))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(partial(run, store=options.store), paths))
