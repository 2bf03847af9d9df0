"""The same source as the main package, from the folder above. Only the dependencies differ."""

from setuptools import find_packages, setup

FOLDERS = {"multihead": "../multihead"} | {
    f"multihead.{part}": f"../{part}" for part in ("readers", "backbones", "heads")
}

setup(
    packages=sorted(
        {*FOLDERS, *(f"{top}.{name}" for top, folder in FOLDERS.items() for name in find_packages(folder))}
    ),
    package_dir=FOLDERS,
    package_data={"": ["py.typed", "*.html", "*.css", "*.js"]},
    include_package_data=False,
)
