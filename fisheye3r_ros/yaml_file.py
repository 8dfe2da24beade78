"""YAML as people and robotics tools write it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from fisheye3r_ros.errors import Fisheye3RError


class _TextLoader(yaml.BaseLoader):
    """Builds only text, lists and mappings, so a camera called `no` or `007` keeps its name and no tag runs code."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
        inherited = mapping.pop("<<", [])
        for parent in inherited if isinstance(inherited, list) else [inherited]:
            mapping = {**parent, **mapping} if isinstance(parent, dict) else mapping
        return mapping


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's mapping. Every scalar in it is text: the caller knows which are numbers."""
    try:
        # OpenCV's header is not valid YAML.
        document = yaml.load(path.read_bytes().replace(b"%YAML:", b"#YAML:", 1), _TextLoader) or {}
    except OSError as error:
        raise Fisheye3RError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " It holds no-break spaces: retype them." * ("\xa0" in path.read_text("utf-8", "replace"))
        raise Fisheye3RError(f"{path}{line}: not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise Fisheye3RError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(document, dict):
        raise Fisheye3RError(f"{path} must hold lines of the form 'name: value'.")
    return document
