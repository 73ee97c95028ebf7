"""Fails if a Rust module imports from a layer above its own, or if modules import each other in a circle.

It also fails if a crate depends on one that it has to build without.

Usage: layers.py [WORKSPACE]

Paths that begin with `crate`, `super`, `self` or the name of a child module are followed through
re-exports to the file that defines the item. A folder counts as one module among its siblings. A child may
use what its parent defines, because Rust treats a module and its children as one unit of privacy.
"""

import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# A module's path from the root of its crate.
ModulePath = tuple[str, ...]

# Top-level modules, from the lowest layer to the highest. Every module of these crates has to be listed.
LAYERS: dict[str, list[list[str]]] = {
    "central": [
        ["model"],
        ["database"],
        ["repository"],
        ["api", "config"],
        ["features"],
        ["hub"],
        ["runtime"],
        ["transport"],
        ["service"],
    ],
}

# What a crate and its tests have to build without, so that the work on it stays quick.
FORBIDDEN_DEPENDENCIES: dict[str, set[str]] = {
    "weir-cdm": {"weir-relay", "weir-query", "tokio"},
    "weir-relay": {"weir-query", "tokio"},
    "weir-query": {"weir-central", "tokio"},
    "weir-central": {"weir-gateway", "weir-dashboards", "wasmtime"},
    "weir-gateway": {"weir-central", "weir-dashboards"},
}

COMMENT_OR_LITERAL = re.compile(r'//[^\n]*|\bb?r(#*)".*?"\1|"(?:[^"\\]|\\.)*"|\'(?:[^\'\\]|\\.)\'', re.DOTALL)
UNIT_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}", re.DOTALL | re.MULTILINE)
USE = re.compile(r"\buse\s+([^;]+);")
INLINE_PATH = re.compile(r"(?<![:\w])\w+(?:::\w+)+")


@dataclass
class Module:
    file: Path
    # The path that each name of a `use` stands for, as written.
    names: dict[str, list[str]]
    # Every path in the file, as written.
    paths: list[list[str]]


def expand_use(tree: str) -> Iterator[str]:
    """Turns `a::{b, c::{d, e as f}}` into `a::b`, `a::c::d` and `a::c::e as f`."""
    prefixes = [""]
    path = ""
    for token in re.split(r"([{},])", tree + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in (",", "}") and path:
            yield (prefixes[-1] + path).removesuffix("::self")
        if token == "}":
            prefixes.pop()
        path = "" if token in ("{", "}", ",") else token.strip()


def read_module(file: Path) -> Module:
    code = UNIT_TESTS.sub("", COMMENT_OR_LITERAL.sub("", file.read_text()))
    names: dict[str, list[str]] = {}
    paths = [path.split("::") for path in INLINE_PATH.findall(USE.sub("", code))]
    for tree in USE.findall(code):
        for item in expand_use(tree):
            path, _, alias = item.partition(" as ")
            segments = path.split("::")
            names[alias or segments[-1]] = segments
            paths.append(segments)
    return Module(file, names, paths)


def read_crate(source: Path) -> dict[ModulePath, Module]:
    modules: dict[ModulePath, Module] = {}
    for file in sorted(source.rglob("*.rs")):
        path = file.relative_to(source).with_suffix("").parts
        # `deprecated` holds only aliases, which the modules that they name re-export.
        if path[0] in ("bin", "deprecated") or path[-1] == "tests":
            continue
        is_named_by_folder = path[-1] == "mod" or path in (("lib",), ("main",))
        modules[path[:-1] if is_named_by_folder else path] = read_module(file)
    return modules


def resolve(modules: dict[ModulePath, Module], at: ModulePath, segments: list[str]) -> ModulePath:
    """Returns the module that defines what a path names. That is `at` for an item of another crate."""
    for index, segment in enumerate(segments):
        if segment == "crate":
            at = ()
        elif segment == "super":
            at = at[:-1]
        elif (*at, segment) in modules:
            at = (*at, segment)
        elif segment != "self":
            imported = modules[at].names.get(segment)
            if imported is None or imported[0] == segment:
                break
            return resolve(modules, at, imported + segments[index + 1 :])
    return at


def sibling_imports(modules: dict[ModulePath, Module]) -> dict[ModulePath, dict[ModulePath, Path]]:
    """Returns the siblings that each module or its children import, each with a file that does so."""
    imports: dict[ModulePath, dict[ModulePath, Path]] = defaultdict(dict)
    for user, module in modules.items():
        for segments in module.paths:
            used = resolve(modules, user, segments)
            for depth, (left, right) in enumerate(zip(user, used, strict=False), start=1):
                if left != right:
                    imports[user[:depth]].setdefault(used[:depth], module.file)
                    break
    return imports


def find_circles(imports: dict[ModulePath, dict[ModulePath, Path]]) -> Iterator[str]:
    remaining = {user: dict(used) for user, used in imports.items()}
    while True:
        try:
            graphlib.TopologicalSorter(remaining).prepare()
            return
        except graphlib.CycleError as error:
            circle: list[ModulePath] = error.args[1][::-1]
            yield f"{imports[circle[0]][circle[1]]}: a circle: " + " -> ".join(map("::".join, circle))
            del remaining[circle[0]][circle[1]]


def find_upward_imports(modules: dict[ModulePath, Module], layers: list[list[str]]) -> Iterator[str]:
    height = {name: index for index, layer in enumerate(layers) for name in layer}
    for user, module in modules.items():
        if not user:
            continue
        if user[0] not in height:
            yield f"{module.file}: `{user[0]}` is in no layer; add it to LAYERS in .ci/layers.py"
            continue
        used_paths = {resolve(modules, user, segments) for segments in module.paths}
        for used in sorted({path[0] for path in used_paths if path}):
            if height.get(used, 0) > height[user[0]]:
                yield f"{module.file}: `{user[0]}` imports `{used}`, which is in a higher layer"


def check_modules(workspace: Path) -> list[str]:
    """Returns a line for each wrong import in the crates of the workspace."""
    faults = [f"{name}/src is not there" for name in LAYERS if not (workspace / name / "src").is_dir()]
    for source in sorted([*workspace.glob("*/src"), *workspace.glob("*/*/src")]):
        modules = read_crate(source)
        faults += find_circles(sibling_imports(modules))
        if layers := LAYERS.get(str(source.parent.relative_to(workspace))):
            faults += find_upward_imports(modules, layers)
    return faults


def check_dependencies(workspace: Path) -> list[str]:
    """Returns a line for each forbidden dependency, whether direct or not."""
    faults = []
    for crate, forbidden in FORBIDDEN_DEPENDENCIES.items():
        command = ["cargo", "tree", "--locked", "--prefix", "none", "--package", crate]
        tree = subprocess.run(command, cwd=workspace, stdout=subprocess.PIPE, text=True, check=True).stdout
        used = {line.partition(" ")[0] for line in tree.splitlines()}
        faults += [f"{crate} must not depend on {name}" for name in sorted(used & forbidden)]
    return faults


if __name__ == "__main__":
    root = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    if found := check_modules(root) + check_dependencies(root):
        sys.exit("\n".join(found))
