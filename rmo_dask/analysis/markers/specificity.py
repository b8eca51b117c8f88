"""Which class a feature's reversal pairs are specific to.

A list is the pairs between two classes. Lists differ in length a thousandfold, so a feature's
weight in a list is its pairs over those of the list's busiest feature.
"""

import numpy as np
import pandas as pd

LEAST_SPECIFICITY = 0.5
PAIR_COLUMNS = ("score", "specificity", "pairs", "lists", "against", "most_pairs", "most_elsewhere")


def count_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    """feature, class, against, pairs, net: each list as seen from both of its classes.

    `net` is the pairs in which the feature is the higher in `class`, less the others.
    """
    ends = {"higher": 1, "lower": -1}
    counts = pd.concat(
        pairs.groupby([end, "class_a", "class_b"], sort=False)
        .size()
        .rename_axis(["feature", "class", "against"])
        .reset_index(name="pairs")
        .assign(net=lambda table, sign=sign: sign * table["pairs"])
        for end, sign in ends.items()
    )
    mirrored = counts.rename(columns={"class": "against", "against": "class"})
    both = pd.concat([counts, mirrored.assign(net=-mirrored["net"])])
    return both.groupby(["feature", "class", "against"], as_index=False).sum()


def specific_features(counts: pd.DataFrame) -> pd.DataFrame:
    """class, feature, direction and PAIR_COLUMNS, for each feature and each class that it marks.

    `score` is the feature's mean signed weight in the class's lists, less its mean weight in the
    other lists. `specificity` is the first of those means as a share of both. A feature marks only
    the class in which it scores best, or both where there are just two.
    """
    busiest = counts.groupby(["class", "against"])["pairs"].transform("max")
    lists = counts.assign(weight=counts["pairs"] / busiest, signed=counts["net"] / busiest)
    own_lists = lists.groupby("class")["against"].nunique()
    table = lists.groupby(["feature", "class"], as_index=False).agg(
        pairs=("pairs", "sum"),
        lists=("pairs", "size"),
        weight=("weight", "sum"),
        signed=("signed", "sum"),
    )
    size = table["class"].map(own_lists)
    # Each list is counted from both of its classes.
    elsewhere = table.groupby("feature")["weight"].transform("sum") / 2 - table["weight"]
    inside = table["signed"].abs() / size
    outside = elsewhere.clip(lower=0) / np.maximum(own_lists.sum() / 2 - size, 1)
    table = table.assign(
        direction=np.where(table["signed"] > 0, "higher", "lower"),
        score=(inside - outside).round(12),
        specificity=inside / (inside + outside),
    )
    best = table["score"] == table.groupby("feature")["score"].transform("max")
    marks = table[best & (table["specificity"] > LEAST_SPECIFICITY)]
    return _with_strongest_list(marks, counts)[["class", "feature", "direction", *PAIR_COLUMNS]]


def _with_strongest_list(marks: pd.DataFrame, counts: pd.DataFrame) -> pd.DataFrame:
    """Add the list with most of the feature's pairs, and the most in its rival's other lists."""
    keys = ["feature", "class"]
    ranked = counts.sort_values("pairs", ascending=False, kind="stable")
    strongest = ranked.drop_duplicates(keys).rename(columns={"pairs": "most_pairs"})
    marks = marks.merge(strongest[[*keys, "against", "most_pairs"]], on=keys)
    rivals = ranked.groupby(keys).head(2)[[*keys, "against", "pairs"]]
    rivals.columns = ["feature", "against", "third", "most_elsewhere"]
    others = marks[[*keys, "against"]].merge(rivals).query("third != `class`")
    most = others.groupby(keys, as_index=False)["most_elsewhere"].max()
    marks = marks.merge(most, how="left", on=keys)
    return marks.assign(most_elsewhere=marks["most_elsewhere"].fillna(0).astype(int))
