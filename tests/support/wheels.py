"""Wheels made on the spot, so that no test needs a package index."""

import zipfile


def write_wheel(folder, name, version="1.0", requires=(), plugin=None, files=None):
    folder.mkdir(exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    with zipfile.ZipFile(path, "w") as wheel:
        for file, content in (files or {f"{name}.py": f"VERSION = {version!r}"}).items():
            wheel.writestr(file, content)
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
        if plugin:
            wheel.writestr(f"{info}/entry_points.txt", f"[tasklet_container.plugins]\n{plugin} = {name}\n")
    return path


def write_index(folder, name, *versions):
    """A folder that is laid out as a package index."""
    (folder / name).mkdir(parents=True)
    wheels = [write_wheel(folder / name, name, version) for version in versions]
    (folder / name / "index.html").write_text("".join(f'<a href="{each.name}"></a>' for each in wheels))
    return folder


def local_index(rig):
    """Makes a folder the container's only source of packages."""
    folder = rig.home / "index"
    folder.mkdir()
    rig.write("uv.toml", "no-index = true\noffline = true")
    rig.env = {name: value for name, value in rig.env.items() if not name.startswith("UV_")}
    rig.env |= {
        "UV_CONFIG_FILE": str(rig.home / "uv.toml"),
        "UV_FIND_LINKS": str(folder),
        "UV_CACHE_DIR": str(rig.home / "cache"),
    }
    return folder
