"""A few cases in which every pair of features occurs."""

import random
from itertools import combinations


def covering_cases(features, impossible=()):
    """Each case names a choice for each of `features`, and holds no `impossible` pair of names.

    It is greedy: a case grows from a pair that is still missing, by the choices that add most.
    """
    groups = [[(feature, name) for name in names] for feature, names in features.items()]
    names_apart, generator = set(map(frozenset, impossible)), random.Random(0)

    def pairs_in(case):
        return set(combinations(sorted(case), 2))

    def can_be(case):
        return names_apart.isdisjoint(frozenset((a[1], b[1])) for a, b in pairs_in(case))

    def grown_from(pair):
        case = list(pair)
        for group in generator.sample(groups, len(groups)):
            if not set(group) & set(pair):
                fitting = [[*case, choice] for choice in group if can_be([*case, choice])]
                generator.shuffle(fitting)
                case = max(fitting, key=lambda case: len(pairs_in(case) & missing), default=[])
        return case

    pairs = pairs_in(choice for group in groups for choice in group)
    missing, cases = {(a, b) for a, b in pairs if a[0] != b[0] and can_be([a, b])}, []
    while missing:
        tried = map(grown_from, generator.choices(sorted(missing), k=20))
        whole = [case for case in tried if len(case) == len(groups)]
        best = max(whole, key=lambda case: len(pairs_in(case) & missing))
        missing -= pairs_in(best)
        cases.append({feature: dict(best)[feature] for feature in features})
    return cases
