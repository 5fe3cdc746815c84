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


def install(patch):
    """`patch` is a `pytest.MonkeyPatch`, which can undo it."""
    for kind in (DictConfig, ListConfig):
        patch.setattr(kind, "__deepcopy__", lambda node, memo: _copy_of(node, node._get_parent()))
    for owner, name, key, handed_out in (
        (omegaconf.base, "parse", _arguments, _as_it_is),
        (overrides_parser, "create_functions", _arguments, _as_it_is),
        (OverridesParser, "parse_rule", lambda parser, *words: words, copy.deepcopy),
        (defaults_list, "_create_interpolation_map", _choices_so_far, _as_it_is),
        (ConfigLoaderImpl, "_compose_config_from_defaults_list", _files_to_merge, copy.deepcopy),
    ):
        patch.setattr(owner, name, _remembering(getattr(owner, name), key, handed_out))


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


def _remembering(function, key_of, handed_out):
    results = {}

    @functools.wraps(function)
    def remembered(*arguments, **named):
        key = key_of(*arguments, **named)
        if key not in results:
            results[key] = function(*arguments, **named)
        return handed_out(results[key])

    return remembered


def _as_it_is(result):
    return result


def _arguments(*arguments, **named):
    return arguments, tuple(named.items())


def _choices_so_far(overrides, defaults_list, self_added):
    return repr((overrides.known_choices, defaults_list, self_added))


def _files_to_merge(loader, defaults, repo):
    """With their contents and schemas, which a test may change under the same name."""
    paths, schemas = [each.config_path for each in defaults], repo.get_schema_source()
    files = [(file.header, file.config) for file in map(repo.load_config, paths)]
    return repr((defaults, files, [schemas.is_config(path) for path in paths]))
