"""Downloads, put where every worker can reach them."""

import shutil
from collections.abc import Sequence
from itertools import chain

from shardmill.manifest import fingerprint
from shardmill.storage import Folder
from transforms.engine.context import WORK
from transforms.inputs.cache import cache_folder
from transforms.inputs.input import Input
from transforms.inputs.streams import open_file
from transforms.spill import Spool


def share_downloads(inputs: Sequence[Input], out: Folder) -> Sequence[Input]:
    """Copies the inputs that are in the launcher's cache into OUT's work folder.

    OUT is the one place that the workers of any runner are known to see.
    """
    cache = f"{cache_folder()}/downloads/"
    copies = {}
    files = chain(inputs, (sidecar for item in inputs for _, sidecar in item.sidecars))
    for url in dict.fromkeys(file.url for file in files if file.url.startswith(cache)):
        name = f"{WORK}/fetched/{fingerprint(url)}"
        with open_file(url) as download, out.create(name) as copy:
            shutil.copyfileobj(download, copy, 4 << 20)
        copies[url] = out.locate(name)

    def shared(item: Input) -> Input:
        sidecars = tuple((name, shared(sidecar)) for name, sidecar in item.sidecars)
        return item._replace(url=copies.get(item.url, item.url), sidecars=sidecars)

    return Spool(map(shared, inputs)) if copies else inputs
