"""Tries a user's vector env before training, to refuse a wrong kind of reset."""

import time

import numpy as np

from rltrain.envs.restore.checksums import differing, state_checksums
from rltrain.envs.vector.batched import NO_FINAL_OBS, BatchedEnvs
from rltrain.envs.vector.interface import random_actions
from rltrain.errors import BadInput
from rltrain.spaces.observations import MASK, Arrays

_MOST_STEPS, _MOST_SECONDS = 1_100, 10.0
_DECLARE = "say so with metadata = {'autoreset_mode': AutoresetMode.NEXT_STEP}"
_ENOUGH_ENDS = 4  # an episode may end where the next begins by chance, but not every time


def probe(envs: BatchedEnvs) -> bool:
    """Try the env. False if that has left a trace in it, such as a step of its curriculum."""
    envs.rewind()  # notes its state, if it offers one
    envs.reset([envs.first_seed])
    before = state_checksums(envs.env)
    _act_at_random(envs)
    envs.rewind()
    envs.reset([envs.first_seed])
    return not differing(before, state_checksums(envs.env))


def _act_at_random(envs: BatchedEnvs) -> None:
    """Until a time limit has shown a true last observation."""
    is_excused = envs.metadata.get("final_obs") is False
    random, deadline = np.random.default_rng(0), time.monotonic() + _MOST_SECONDS
    first, everyone = envs.reset([envs.first_seed]), list(range(envs.count))
    obs, ends, obs_varies, resets_show = first, 0, False, False
    for _ in range(_MOST_STEPS):
        result, has_final_obs = envs.step_unchecked(random_actions(envs, obs, random))
        obs, ended = result.obs, list(result.last_infos)
        cut_short = (result.truncated & ~result.terminated).any()
        if ended and not (has_final_obs or envs.declares_same_step or is_excused):
            raise BadInput(
                "The vector env ended an episode without info['final_obs']. If it resets on the "
                f"next step, {_DECLARE}. If it resets in the same step, put the observations from "
                "before the reset in info['final_obs']."
            )
        if cut_short and not (has_final_obs or is_excused):
            raise BadInput(NO_FINAL_OBS)
        ends += len(ended) * has_final_obs
        obs_varies |= not _equal(first, result.obs, everyone)
        resets_show |= not _equal(result.obs, result.next_obs, ended)
        if (cut_short and (resets_show or is_excused)) or time.monotonic() > deadline:
            break
    if ends >= _ENOUGH_ENDS and obs_varies and not resets_show:
        raise BadInput(
            "The vector env's info['final_obs'] always equals its new observation. If it resets "
            f"on the next step, {_DECLARE}. If it resets its buffer in place, "
            "copy the buffer for final_obs first."
        )


def _equal(one: Arrays, other: Arrays, rows: list[int]) -> bool:
    return all(bool((one[key][rows] == other[key][rows]).all()) for key in one if key != MASK)
