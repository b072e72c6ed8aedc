"""Execute notebooks and store their outputs: `python notebooks/run.py [NOTEBOOK...]`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def run(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=1800, record_timing=False).execute(cwd=path.parent)
    for cell in notebook.cells:
        if cell.cell_type == "code":  # logs and warnings name the folders of whoever ran them
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    notebook.metadata.pop("widgets", None)
    nbformat.write(notebook, path)
    print(f"ran {path.name}", flush=True)


if __name__ == "__main__":
    paths = list(map(Path, sys.argv[1:])) or sorted(Path(__file__).parent.glob("*.ipynb"))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, paths))
