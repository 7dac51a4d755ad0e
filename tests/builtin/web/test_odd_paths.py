import os
from pathlib import Path


def test_a_path_that_is_not_utf_8_is_spelled_out(web):
    job = web.container.queue("odd-paths", create=True).add(Path(os.fsdecode(b"/in/caf\xe9.txt")))
    for address in ("/jobs?queue=odd-paths", f"/jobs/{job.id}"):
        assert r"/in/caf\udce9.txt" in web.page(address)
