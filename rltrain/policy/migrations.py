"""How an older policy file keeps its meaning. It is upgraded once, as it is read."""

from typing import Any

from rltrain.config.migrations import upgraded_section


def upgraded(contents: dict[str, Any]) -> dict[str, Any]:
    """A policy file's contents in today's format. Raises `KeyError` if a part is missing.

    It goes by the keys, not by the version: a resume saves the best policy of an older checkpoint
    as it is, under today's version.
    """
    architecture, origin = dict(contents["architecture"]), dict(contents["origin"])
    architecture["network"] = upgraded_section("network", architecture["network"])
    if ensemble := architecture.get("ensemble"):
        architecture["ensemble"] = {"quantiles": None, "dropped": 0} | ensemble
    if "env" in origin:
        origin["env"] = upgraded_section("env", origin["env"])
    model = contents.get("model") or {"kind": _kind_in_version_1(architecture), "arguments": {}}
    return contents | {"architecture": architecture, "model": model, "origin": origin}


def _kind_in_version_1(architecture: dict[str, Any]) -> str:
    if architecture["head"]["kind"] == "greedy":
        return "actor"
    return "actor_q" if architecture.get("ensemble") else "actor_critic"
