"""Makes Hydra faster in the tests' own process, where it would take half of each tiny run.

Only Hydra's and OmegaConf's own work is cut short, and `test_quick_hydra.py` checks that they give
the same configs as without this. All of rltrain's code runs.
"""

import copy
import functools
from collections import defaultdict

import omegaconf.base
from hydra._internal import defaults_list  # noqa: TID251
from hydra._internal.config_loader_impl import ConfigLoaderImpl  # noqa: TID251
from hydra.core.override_parser import overrides_parser
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, ListConfig
from omegaconf.errors import OmegaConfBaseException


def install(patch):
    """`patch` is a `pytest.MonkeyPatch`, which can undo it."""
    for kind in (DictConfig, ListConfig):
        patch.setattr(kind, "__deepcopy__", lambda node, memo: _copy_of(node, node._get_parent()))
    for owner, name, quicker in (
        (omegaconf.base, "parse", functools.cache),
        (overrides_parser, "create_functions", functools.cache),
        (OverridesParser, "parse_rule", _parsing_once),
        (defaults_list, "_create_interpolation_map", _only_if_needed),
        (ConfigLoaderImpl, "_compose_config_from_defaults_list", _merging_the_start_once),
    ):
        patch.setattr(owner, name, quicker(getattr(owner, name)))


def _copy_of(node, parent):
    """What OmegaConf's `deepcopy` gives, without building and validating each node."""
    new, metadata = object.__new__(type(node)), object.__new__(type(node._metadata))
    cache = node._metadata.resolver_cache
    vars(metadata).update(
        vars(node._metadata),
        flags=dict(node._metadata.flags),
        resolver_cache=copy.deepcopy(cache) if cache else defaultdict(dict),
    )
    fields = vars(new)
    fields.update(vars(node), _metadata=metadata, _parent=parent, _flags_cache=None)
    if isinstance(content := fields.get("_content"), dict):
        fields["_content"] = {key: _copy_of(child, new) for key, child in content.items()}
    elif isinstance(content, list):
        fields["_content"] = [_copy_of(child, new) for child in content]
    return new


def _parsing_once(parse):
    known = {}

    def parse_rule(parser, word, rule_name):
        if (word, rule_name) not in known:
            known[word, rule_name] = parse(parser, word, rule_name)
        return copy.deepcopy(known[word, rule_name])

    return parse_rule


def _only_if_needed(create):
    """Hydra builds this for each file, but reads it only for a default like `${algo}/${env}`."""

    def interpolation_map(overrides, defaults, self_added):
        needed = any(each.is_interpolation() for each in defaults)
        return create(overrides, defaults, self_added) if needed else None

    return interpolation_map


def _merging_the_start_once(merge):
    """The files up to the algorithm's are the largest, and few tests differ in them."""
    known = {}

    def merged(loader, defaults, repo):
        paths = [each.config_path for each in defaults]
        count = next((n for n, path in enumerate(paths) if path.startswith("env/")), len(paths))
        # With their contents and schemas, which a test may change under the same name.
        schemas = list(map(repo.get_schema_source().is_config, paths[:count]))
        files = [(file.header, file.config) for file in map(repo.load_config, paths[:count])]
        key = repr((defaults[:count], files, schemas))
        if key not in known:
            known[key] = merge(loader, defaults[:count], repo)
        config = copy.deepcopy(known[key])
        try:
            for default in defaults[count:]:
                config.merge_with(loader._load_single_config(default, repo).config)
        except OmegaConfBaseException:
            return merge(loader, defaults, repo)  # for Hydra's own message
        return config

    return merged
