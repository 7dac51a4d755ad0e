"""A run that writes faster than its log can be sent has to wait, and does not fill its host's memory."""

import re
from pathlib import Path

FLOODS = """
    def flood():
        for _ in range(100):
            print("x" * 1_000_000)
        print("the end")

    @tasklet
    def on_a_thread(): flood()

    @tasklet(isolated=True)
    def in_a_process(): flood()
"""


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def test_a_flood_of_output_waits_for_its_log(bare_rig):
    rig = bare_rig
    rig.settings("limits: {log: 100KB}")
    rig.plugin("python", FLOODS)
    rig.write(
        "profiles/default/shell.commands.yaml", "commands: {flood: {run: yes | head -c 100M; echo the end}}"
    )
    client = rig.start()
    for name in ("shell.flood", "on_a_thread", "in_a_process"):
        (job := client.tasklet(name).submit()).result()
        assert job.log().endswith("the end\n")
    assert max(map(peak_megabytes, rig.hosts())) < 70
