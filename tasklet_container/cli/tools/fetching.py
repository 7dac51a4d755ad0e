"""Getting a copy of what `tasklets install` was given: the thing itself if it is here, else a wheel of it."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from ...container.discovery.metadata import read_toml
from ...container.discovery.package_sources import project_sources, workspace_of
from ...container.discovery.sources import NEVER_CODE
from ...container.discovery.uv import install_command, uv_environment
from ...model.errors import InvalidInput, NotFound
from ...model.home import Home
from ...model.plugins import COMMANDS_SUFFIX, PackageSources
from ...model.secrets import mask_text

#: uv adds these to a distribution's metadata as it installs it.
_INSTALLERS_OWN = {"INSTALLER", "REQUESTED", "RECORD", "direct_url.json", "uv_cache.json", "uv_build.json"}
#: The repository ends where a revision or a subdirectory begins. An `@` before the path is a user's.
_GIT_URL = re.compile(r"git\+(?P<repository>\w+://[^/]*/[^@#\s]*)")


def fetch(home: Home, source: str, into: Path) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if path.is_dir():
        return _copy_folder(home, path, into)
    if path.is_file() and path.name.endswith((".py", ".whl", COMMANDS_SUFFIX)):
        return Path(shutil.copyfile(path, into / path.name))
    if path.is_file() and path.name.endswith((".tar.gz", ".zip")):
        return _download(home, str(path), into)
    if path.exists():
        raise InvalidInput(
            f"{source} is not a .py or commands file, a package, a project, a wheel or a source archive"
        )
    if match := re.fullmatch(r"([\w.-]+@[\w.-]+):(?!//)(.+)", source):
        source = f"git+ssh://{match[1]}/{match[2]}"
    elif re.match(r"(git|ssh)://|(https?|file)://\S+\.git/?([@#]|$)", source):
        source = f"git+{source}"
    elif "://" not in source and (os.sep in source or source.endswith((".py", ".whl"))):
        raise NotFound(f"There is no file or folder {source}")
    if re.match(r"[\w.-]+\s*\[", source):
        raise InvalidInput("A plugin in a profile is installed without extras; leave out the [...]")
    return _download(home, source, into)


def _copy_folder(home: Home, folder: Path, into: Path) -> Path:
    if not any((folder / mark).is_file() for mark in ("pyproject.toml", "__init__.py")):
        raise InvalidInput(f"{folder} is not a plugin: it has neither pyproject.toml nor __init__.py")

    workspace = workspace_of(home, folder.resolve())
    if workspace and workspace[0] != folder.resolve() and _names_sources(home, workspace[0]):
        raise InvalidInput(
            f"{folder.name} takes the sources of its requirements from its uv workspace, which a copy "
            "would lose. Link to it from the profile's folder instead, with ln -s."
        )

    def left_out(parent: str, names: list[str]) -> list[str]:
        return [
            name
            for name in names
            if name.startswith(".")
            or name in NEVER_CODE
            or os.path.exists(os.path.join(parent, name, "pyvenv.cfg"))
            or os.path.join(parent, name) in (home.profiles, str(folder / "dist"))
        ]

    return shutil.copytree(folder, into / folder.name, ignore=left_out, ignore_dangling_symlinks=True)


def _names_sources(home: Home, project: Path) -> bool:
    if not (file := project / "pyproject.toml").is_file():
        return False
    return project_sources(home, str(project), read_toml(home, file)) != PackageSources()


def _download(home: Home, requirement: str, into: Path) -> Path:
    """uv can fetch and build anything, but not leave a wheel behind. So its install is packed up again."""
    with TemporaryDirectory(prefix="tasklets-fetch-") as scratch:
        target, environment = Path(scratch, "target"), uv_environment(scratch)

        def run(*command: str | Path) -> None:
            done = subprocess.run(
                command, cwd=home.root, env=environment,
                stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace",
            )  # fmt: skip
            if done.returncode:
                raise InvalidInput(mask_text(f"Cannot get {requirement}:\n{done.stderr.strip()[-4000:]}"))

        run(*install_command(str(target)), "--no-deps", "--", requirement)
        if (info := next(target.glob("*.dist-info"), None)) is None:
            raise InvalidInput(mask_text(f"{requirement} names nothing to install on this machine"))
        # A wheel holds only the names of its requirements, so a project that gives their sources is kept.
        if git := _GIT_URL.search(requirement):
            origin = json.loads((info / "direct_url.json").read_bytes())
            checkout = Path(scratch, "checkout", info.stem.partition("-")[0])
            run("git", "clone", "--quiet", "--no-checkout", "--", git["repository"], checkout)
            commit = origin["vcs_info"]["commit_id"]
            run("git", "-C", checkout, "fetch", "--quiet", "origin", commit)  # It may be on no branch.
            run("git", "-C", checkout, "checkout", "--quiet", commit)
            if _names_sources(home, project := checkout / origin.get("subdirectory", "")):
                return _copy_folder(home, project, into)
        return _pack(info, into)


def _pack(info: Path, into: Path) -> Path:
    tags = [tag.split("-") for tag in re.findall(r"^Tag: *(\S+)", (info / "WHEEL").read_text(), re.MULTILINE)]
    parts = [".".join(dict.fromkeys(part)) for part in zip(*tags, strict=True)]
    rows = [
        row
        for row in csv.reader((info / "RECORD").read_text().splitlines())
        if not row[0].startswith(("../", "bin/"))
        and row[0].removeprefix(f"{info.name}/") not in _INSTALLERS_OWN
    ]
    record = io.StringIO()
    csv.writer(record).writerows([*rows, (f"{info.name}/RECORD", "", "")])
    path = into / f"{'-'.join([info.stem, *parts])}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as wheel:
        for name, *_ in rows:
            wheel.write(info.parent / name, name)
        wheel.writestr(f"{info.name}/RECORD", record.getvalue())
    return path
